"""The cache makes an archive once, and again whenever it would not give the source back."""

import hashlib
import os
from pathlib import Path

import numpy as np
import pytest

from loomc.lib import octozip
from loomc.lib.octozip import _cache
from tests.octozip import oracle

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


def test_a_source_at_rest_is_hashed_once(source, load, monkeypatch):
    hashed, digest = [], hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda *args: hashed.append(1) or digest(*args))
    monkeypatch.setattr(_cache, "_TICK_SECONDS", 1e9)
    load(), load(), load()
    assert len(hashed) == 2
    monkeypatch.setattr(_cache, "_TICK_SECONDS", 0)
    load(), load(), load()
    assert len(hashed) == 3
    change_last_number(source)
    assert load()[0][-1] == 7


def test_other_options_make_another_archive(source, load, native):
    octozip.zip_file(source, f"{source}.octozip", device=native)
    assert not load()[1]
    octozip.zip_file(source, f"{source}.octozip", abs_error=0.1, device=native)
    assert [load()[1], load(abs_error=0.1)[1], load(abs_error=0.1)[1], load(abs_error=0.01)[1]] == [1, 1, 0, 1]
    assert load(block_size=256)[1] and (load()[0] == FIELD).all()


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
