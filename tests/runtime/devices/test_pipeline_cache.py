"""The driver's compiled pipelines on disk."""

import os
from concurrent.futures import ThreadPoolExecutor

from numpy.testing import assert_array_equal

from loomc.support import cache
from tests.runtime.kernels import ONE, download, load_step, random_words, u32, upload


def assert_runs(device):
    x = random_words(64)
    buffers = [upload(device, x), upload(device, x)]
    device.dispatch(load_step(device), buffers, u32(2), ONE)
    assert_array_equal(download(buffers[1]), x * 3)


def test_a_second_device_reuses_the_entry(fresh, cache_folder):
    assert_runs(fresh())
    (path,) = cache_folder.glob("pipelines/*/*")
    os.utime(path, (1, 1))
    written = path.stat().st_ino
    assert_runs(fresh())
    assert path.stat().st_ino == written and path.stat().st_mtime > 1


def test_a_damaged_entry_is_rebuilt(fresh, cache_folder):
    device = fresh()
    assert_runs(device)
    (path,) = cache_folder.glob("pipelines/*/*")
    whole = path.read_bytes()
    for damaged in (b"", whole[:-1], whole[:-1] + bytes([whole[-1] ^ 1])):
        path.write_bytes(damaged)
        assert cache.read(path) is None
        assert_runs(device)
        assert cache.read(path)


def test_no_cache_and_a_blocked_cache(fresh, cache_folder, monkeypatch):
    cache_folder.mkdir()
    (cache_folder / "pipelines").write_text("in the way")
    assert_runs(fresh())
    monkeypatch.setenv("LOOMC_CACHE", "")
    assert_runs(fresh())


def test_keys_tell_parts_apart():
    assert cache.digest(b"ab", b"c") != cache.digest(b"a", b"bc")


def test_a_robust_device_has_entries_of_its_own(fresh, cache_folder):
    assert_runs(fresh())
    assert_runs(fresh(robust=True))
    assert len(list(cache_folder.glob("pipelines/*/*"))) == 2


def test_the_entries_used_longest_ago_go_first(monkeypatch):
    entries, data = {name: cache.locate("pipelines", f"0{name}") for name in "abcdef"}, bytes(100_000)
    for age, name in enumerate("abcde"):
        cache.write(entries[name], data)
        os.utime(entries[name], (age, age))
    cache.read(entries["a"])
    monkeypatch.setattr(cache, "MOST_BYTES", 16 * 350_000)
    cache.write(entries["f"], data)
    assert [name for name, entry in entries.items() if entry.exists()] == ["a", "e", "f"]


def test_independent_writers_never_show_a_mixture():
    versions = [bytes([number]) * 50_000 for number in range(4)]

    def work(data):
        entry = cache.locate("pipelines", "0123")
        for _ in range(50):
            cache.write(entry, data)
            assert cache.read(entry) in versions

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, versions))
