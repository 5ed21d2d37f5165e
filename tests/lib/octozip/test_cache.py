"""The cache makes an archive once, and again whenever it would not give the source back."""

import os
from pathlib import Path

import numpy as np
import pytest

from loomc.lib import octozip
from tests.lib.octozip import oracle

FIELD = np.sin(np.arange(3000, dtype=np.float32) / 99)


@pytest.fixture
def source(tmp_path):
    np.save(tmp_path / "field.npy", FIELD)
    return tmp_path / "field.npy"


@pytest.fixture
def load(source, native):
    """Gives the array, and whether it had to be compressed."""

    def load_cached(**options):
        calls = []
        with octozip.cached(source, device=native, progress=lambda *_: calls.append(1), **options) as archive:
            return archive["array"].numpy(), bool(calls)

    return load_cached


def change_last_number(source):
    """The size and the time of modification stay."""
    before = source.stat()
    with source.open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(np.float32(7).tobytes())
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_cache_invalidation(source, load):
    assert [load()[1], load()[1]] == [True, False]
    source.touch()
    assert not load()[1]
    change_last_number(source)
    with octozip.open(f"{source}.octozip") as archive:
        assert octozip.is_stale(archive, source)
    array, is_new = load()
    assert is_new and array.tolist() == [*FIELD[:-1], 7]
    assert octozip.invalidate(f"{source}.octozip") and not octozip.invalidate(f"{source}.octozip")
    assert load()[1]


def test_a_write_through_a_memory_map_is_noticed(source, load, monkeypatch):
    monkeypatch.setattr("time.time", lambda: 1e10)
    mapped = np.load(source, "r+")
    for value in (5, 6, 7):
        mapped[0] = value
        assert [load()[0][0], load()[0][0]] == [value, value]


def test_other_options_make_another_archive(load):
    assert [load()[1], load(abs_error=0.1)[1], load(abs_error=0.1)[1], load(abs_error=0.01)[1]] == [1, 1, 0, 1]
    assert load(block_size=256)[1] and (load()[0] == FIELD).all()


@pytest.mark.parametrize("metadata", [None, {"options": {"mine": 1}}])
def test_a_users_own_archive_may_serve_and_is_never_replaced(source, load, native, metadata):
    path = Path(f"{source}.octozip")
    octozip.zip_file(source, path, metadata=metadata, device=native)
    kept = path.read_bytes()
    assert not load()[1]
    for call in (lambda: load(abs_error=0.1), lambda: octozip.invalidate(path), lambda: [np.save(source, [1]), load()]):
        with pytest.raises(octozip.FormatError, match="not made by the cache"):
            call()
    assert path.read_bytes() == kept
    path.write_bytes(kept[:-1])
    with pytest.raises(octozip.FormatError, match=r"cut short.*left as it is"):
        load()
    assert path.read_bytes() == kept[:-1]


def test_a_cache_becomes_as_private_as_its_source(source, load):
    load()
    source.chmod(0o600)
    assert not load()[1]
    assert os.stat(f"{source}.octozip").st_mode & 0o777 == 0o600


def test_a_broken_archive_is_replaced_and_any_other_file_is_not(source, load, native):
    load()
    path = Path(f"{source}.octozip")
    path.write_bytes(path.read_bytes()[:-1])
    assert load()[1]
    for write in (
        lambda: path.write_text("notes"),
        lambda: octozip.checkpoint(path, {"step": 1}, device=native),
        lambda: path.write_bytes(oracle.forged(path.read_bytes(), lambda header, *_: header.__setitem__(1, 2))),
    ):
        write()
        kept = path.read_bytes()
        for call in (load, lambda: octozip.invalidate(path)):
            with pytest.raises(octozip.FormatError, match="left as it is"):
                call()
        assert path.read_bytes() == kept


def test_a_missing_source_is_an_error_even_with_an_archive(source, load):
    load()
    source.unlink()
    with pytest.raises(FileNotFoundError, match=r"field\.npy'"):
        load()
