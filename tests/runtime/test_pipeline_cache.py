"""The driver's compiled pipelines on disk."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from numpy.testing import assert_array_equal

from loomc.runtime import DeviceUnavailable
from tests.runtime.kernels import ONE, download, load_step, random_words, u32, upload

try:
    from loomc.runtime.devices.vulkan.cache import DiskCache
except DeviceUnavailable as error:
    pytest.skip(str(error), allow_module_level=True)


def assert_runs(device):
    x = random_words(64)
    buffers = [upload(device, x), upload(device, x)]
    device.dispatch(load_step(device), buffers, u32(2), ONE)
    assert_array_equal(download(buffers[1]), x * 3)


def test_a_second_device_reuses_the_entry(fresh, cache_folder):
    assert_runs(fresh())
    (path,) = (cache_folder / "pipelines").iterdir()
    os.utime(path, (1, 1))
    written = path.stat().st_ino
    assert_runs(fresh())
    assert path.stat().st_ino == written and path.stat().st_mtime > 1


def test_a_damaged_entry_is_rebuilt(fresh, cache_folder):
    device = fresh()
    assert_runs(device)
    (path,) = (cache_folder / "pipelines").iterdir()
    whole = path.read_bytes()
    for damaged in (b"", whole[:-1], whole[:-1] + bytes([whole[-1] ^ 1])):
        path.write_bytes(damaged)
        assert DiskCache(b"").load(path.name) is None
        assert_runs(device)
        assert DiskCache(b"").load(path.name)


def test_no_cache_and_a_blocked_cache(fresh, cache_folder, monkeypatch):
    cache_folder.mkdir()
    (cache_folder / "pipelines").write_text("in the way")
    assert_runs(fresh())
    monkeypatch.setenv("LOOMC_CACHE", "")
    assert_runs(fresh())


def test_keys_tell_drivers_and_parts_apart():
    old, new = DiskCache(b"driver 1"), DiskCache(b"driver 2")
    assert len({old.key(b"ab", b"c"), old.key(b"a", b"bc"), new.key(b"ab", b"c")}) == 3


def test_the_entries_used_longest_ago_go_first(cache_folder):
    cache, data = DiskCache(b""), bytes(100_000)
    for age, key in enumerate("abcde"):
        cache.store(key, data)
        os.utime(cache_folder / "pipelines" / key, (age, age))
    cache.load("a")
    DiskCache(b"", most_bytes=350_000).store("f", data)
    assert sorted(each.name for each in (cache_folder / "pipelines").iterdir()) == ["a", "e", "f"]


def test_independent_writers_never_show_a_mixture():
    versions = [bytes([number]) * 50_000 for number in range(4)]

    def work(data):
        cache = DiskCache(b"")
        for _ in range(50):
            cache.store("key", data)
            assert cache.load("key") in versions

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, versions))
