"""A compressed copy of a file that is made once, and again when the file changes."""

from __future__ import annotations

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path

from loomc import Device
from loomc.driver import cache
from loomc.lib.octozip._archive import Archive, PathLike, open, seekable
from loomc.lib.octozip._files import zip_file
from loomc.lib.octozip._format import MAGIC, FormatError, OtherVersion
from loomc.lib.octozip._writer import Options, Progress

#: File times tick this coarsely at worst, so a file that changed more recently could change again under the same time.
_TICK_SECONDS = 2.0


def _note(status: os.stat_result, source_hash: str) -> Path | None:
    """The entry of loomc's cache that says that a file had this hash. No write can leave its ctime as it was."""
    stamp = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, source_hash
    return cache.entry_for(hashlib.sha256(repr(stamp).encode()).hexdigest())


def is_stale(archive: Archive, source: PathLike) -> bool:
    """Whether a file's bytes differ from those that an archive was made of. One that is untouched is read only once."""
    with seekable(source) as file:
        began, status = time.time(), os.fstat(file.fileno())
        if (note := _note(status, archive.source_hash)) and cache.read(note) is not None:
            return False
        if status.st_size != archive.nbytes or hashlib.file_digest(file, "sha256").hexdigest() != archive.source_hash:
            return True
    # On Windows, ctime is the time of creation.
    if note and os.name == "posix" and began - status.st_ctime > _TICK_SECONDS:
        cache.write(note, b"")
    return False


def _check_disposable(path: PathLike) -> None:
    """A damaged archive is, and so is that of a file, which can be made again. Raises if there is no such file."""
    with seekable(path) as file:
        if not MAGIC.startswith(file.read(len(MAGIC))):
            raise FormatError(os.fspath(path), "this is not an .octozip file, so it is left as it is")
    try:
        with open(path) as archive:
            is_copy = archive._directory.is_file
    except OtherVersion as error:
        raise FormatError(error.path, f"{error.problem}, so it is left as it is") from None
    except FormatError:
        return
    if not is_copy:
        raise FormatError(os.fspath(path), "this has arrays that were saved, not a file's copy, so it is left as it is")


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
    """Open a file's archive, first making it if it is missing, or is of other bytes or other options."""
    path, options = default_path(source) if path is None else path, Options(abs_error, rel_error, block_size)
    errors = {"abs_error": abs_error, "rel_error": rel_error}
    wanted = {name: float(each) for name, each in errors.items() if each is not None}
    wanted |= {} if block_size is None else {"block_size": options.words}
    with suppress(FileNotFoundError):
        _check_disposable(path)
    with suppress(FileNotFoundError, FormatError):
        archive, is_good = open(path, device=device), False
        try:
            # One from `loomc zip` has no options on record, and serves if it lost nothing.
            is_exact = not any(each.bound for each in archive.values())
            is_alike = archive.metadata.get("options", {} if is_exact else None) == wanted
            if is_good := is_alike and not is_stale(archive, source):
                return archive
        finally:
            if not is_good:
                archive.close()
    zip_file(
        source,
        path,
        abs_error=abs_error,
        rel_error=rel_error,
        block_size=block_size,
        metadata={"options": wanted},
        device=device,
        progress=progress,
    )
    return open(path, device=device)


def invalidate(path: PathLike) -> bool:
    """Delete a file's archive, so that `cached` makes it again. It gives whether there was one."""
    try:
        _check_disposable(path)
        Path(path).unlink()
    except FileNotFoundError:
        return False
    return True
