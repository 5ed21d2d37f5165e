"""A compressed copy of a file that is made once, and again when the file changes."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from loomc import Device
from loomc.formats.files import FormatError, PathLike, open_regular
from loomc.lib.octozip._archive import Archive, open
from loomc.lib.octozip._decoder import BATCH_BYTES
from loomc.lib.octozip._digest import Digest
from loomc.lib.octozip._files import zip_file
from loomc.lib.octozip._format import HEADER_BYTES, MAGIC, VERSIONS, OtherVersion, digest_in
from loomc.lib.octozip._writer import Options
from loomc.support.paths import restrict_access
from loomc.support.progress import Progress

_OPTIONS = {"abs_error", "rel_error", "block_size"}


def _matches(source: PathLike, version: int, expected: bytes) -> bool:
    digest = Digest(version)
    with open_regular(source) as file:
        while piece := file.read(BATCH_BYTES):
            digest.update([np.frombuffer(piece, np.uint8)])
    return digest.digest() == expected


def is_stale(archive: Archive, source: PathLike) -> bool:
    """Whether a file's bytes differ from those that an archive was made of.

    The file is read every time, since a write through a memory map need not move any of its times.
    """
    with open_regular(source) as file:
        size = os.fstat(file.fileno()).st_size
    return size != archive.nbytes or not _matches(source, archive._directory.version, archive._directory.digest)


def _is_cache(archive: Archive) -> bool:
    options = archive.metadata.get("options")
    is_marked = len(archive.metadata) == 1 and isinstance(options, dict) and options.keys() <= _OPTIONS
    return is_marked and archive.is_file


def _kept(path: PathLike, reason: str) -> FormatError:
    return FormatError(os.fspath(path), f"{reason}, so it is left as it is; move it, or give the cache another path")


def _check_disposable(path: PathLike, source: PathLike | None = None) -> None:
    """Raise unless the cache may replace a file: one that it made, or a damaged archive of the same source."""
    with open_regular(path) as file:
        header = file.read(HEADER_BYTES)
    if not MAGIC.startswith(header[: len(MAGIC)]):
        raise _kept(path, "this is not an .octozip file")
    try:
        with open(path) as archive:
            is_cache = _is_cache(archive)
    except OtherVersion as error:
        raise _kept(path, error.problem) from None
    except FormatError as error:
        if source is None or len(header) < HEADER_BYTES:
            return
        # The damage may be in the version.
        if not any(_matches(source, each, digest_in(header)) for each in reversed(VERSIONS)):
            raise _kept(path, f"{error.problem}; it is no copy of {os.fspath(source)} as that is now") from None
        return
    if not is_cache:
        raise _kept(path, "this archive was not made by the cache")


def default_path(source: PathLike) -> str:
    return os.fspath(source) + ".octozip"


def cached(
    source: PathLike,
    path: PathLike | None = None,
    *,
    abs_error: float | None = None,
    rel_error: float | None = None,
    block_size: int | None = None,
    device: Device | str | None = None,
    progress: Progress | None = None,
) -> Archive:
    """Open a compressed copy of a file. The copy is made first if it is missing, stale, or has other options."""
    path, options = default_path(source) if path is None else path, Options(abs_error, rel_error, block_size)
    errors: dict[str, Any] = {"abs_error": abs_error, "rel_error": rel_error}
    wanted = {name: float(each) for name, each in errors.items() if each is not None}
    wanted |= {} if block_size is None else {"block_size": options.words}
    with suppress(FileNotFoundError, FormatError):
        archive, is_good = open(path, device=device), False
        try:
            # One from `loomc zip` has no options on record, and serves if it lost nothing.
            is_exact = not any(each.bound for each in archive.values())
            made_with = archive.metadata["options"] if _is_cache(archive) else {} if is_exact else None
            if is_good := archive.is_file and made_with == wanted and not is_stale(archive, source):
                if _is_cache(archive):
                    restrict_access(archive._reader.file.fileno(), os.stat(source))
                return archive
        finally:
            if not is_good:
                archive.close()
    with suppress(FileNotFoundError):
        _check_disposable(path, source)
    metadata = {"options": wanted}
    zip_file(source, path, **errors, block_size=block_size, metadata=metadata, device=device, progress=progress)
    return open(path, device=device)


def invalidate(path: PathLike) -> bool:
    """Delete an archive that `cached` made, and return whether there was one."""
    try:
        _check_disposable(path)
        Path(path).unlink()
    except FileNotFoundError:
        return False
    return True
