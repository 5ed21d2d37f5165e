"""Where caches live, and how a file is written whole or not at all."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO, TextIO


def cache_directory() -> Path | None:
    """The folder for disposable caches, or None if there can be none. An empty LOOMC_CACHE turns them off."""
    chosen = os.environ.get("LOOMC_CACHE")
    if chosen == "":
        return None
    try:
        folder = Path(chosen or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "loomc")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return None
    return folder


def _standard_stream(path: Path) -> TextIO | None:
    """The standard output or error, if a path names one. Either may be a file that has more in it."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError):
            # On Windows, pipes and devices such as NUL all have the inode 0.
            if (status := path.stat()).st_ino and os.path.samestat(status, os.fstat(stream.fileno())):
                return stream
    return None


def write_to_output(path: Path, data: bytes) -> bool:
    """If a path names the standard output or error, write there in turn."""
    if stream := _standard_stream(path):
        stream.flush()
        stream.buffer.write(data)
        stream.flush()
    return stream is not None


def _is_replaceable(path: Path) -> bool:
    """A device, a pipe or a file that the shell has opened must be written to instead."""
    if not path.exists():
        return True
    return path.is_file() and path.parent.resolve() != Path("/dev/fd").resolve() and not _standard_stream(path)


def write_whole(path: Path, data: bytes) -> None:
    """Replace a file in one step, so that a reader or a crash sees the old bytes or the new."""
    if not write_to_output(path, data):
        with replacing(path) if _is_replaceable(path) else path.open("ab") as file:
            file.write(data)


@contextmanager
def replacing(path: Path, durable: bool = False, source: os.stat_result | None = None) -> Iterator[BinaryIO]:
    """A seekable file that takes a path's place in one step, unless an exception ends its writing.

    A durable one is on the disk before that step, and the step is too when this returns. Nobody gains access
    to it whom the old file kept out, or whom the file with the status `source` keeps out.
    """
    if not _is_replaceable(path):
        with _spooled(path) as spool:
            yield spool
        return
    path = Path(os.path.realpath(path))
    draft = path.with_name(f".loomc-{os.urandom(8).hex()}.tmp")
    old = path.stat() if path.exists() else None
    if old:
        # Renaming would get round a file's own write protection.
        path.open("ab").close()
    mode = 0o600 if old else 0o666 & (source.st_mode | 0o700 if source else 0o777)
    try:
        if not (nameless := _nameless(path.parent, mode) if durable else None):
            draft.touch(mode, exist_ok=False)
        with nameless or draft.open("wb") as file:
            if old:
                _inherit_access(file.fileno(), old)
            if source:
                restrict_access(file.fileno(), source)
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
            if nameless:
                # Without a descriptor for the folder, Python calls link(), which does not follow the one in /proc.
                os.link(f"/proc/self/fd/{file.fileno()}", draft, src_dir_fd=file.fileno())
        draft.replace(path)
    except OSError as error:
        if error.filename == os.fspath(draft):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        draft.unlink(missing_ok=True)
    if durable:
        # Not every system can open or flush a folder.
        with suppress(OSError):
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)


def _inherit_access(descriptor: int, old: os.stat_result) -> None:
    if os.name == "posix":
        for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
            with suppress(OSError):
                os.fchown(descriptor, owner, group)
        _set_mode(descriptor, _allowed(descriptor, old) & old.st_mode)


def restrict_access(descriptor: int, source: os.stat_result) -> None:
    """Take from others whatever access to an open file another file denies them."""
    if os.name == "posix":
        _set_mode(descriptor, _allowed(descriptor, source) & os.fstat(descriptor).st_mode)


def _allowed(descriptor: int, model: os.stat_result) -> int:
    """The most permissions that a file may have. The members of another group than the model's count as anybody."""
    if os.fstat(descriptor).st_gid == model.st_gid:
        return 0o700 | model.st_mode & 0o077
    return 0o700 | (model.st_mode & model.st_mode >> 3 & 0o007) * 0o011


def _set_mode(descriptor: int, mode: int) -> None:
    # Not every file system has permissions.
    with suppress(OSError):
        os.fchmod(descriptor, mode)


def _nameless(folder: Path, mode: int) -> BinaryIO | None:
    """Where there is such a thing, a file that vanishes if the process is killed before naming it."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            return open(os.open(folder, os.O_TMPFILE | os.O_WRONLY, mode), "wb")
    return None


@contextmanager
def _spooled(path: Path) -> Iterator[BinaryIO]:
    import shutil
    import tempfile

    stream = _standard_stream(path)
    with nullcontext(stream.buffer) if stream else path.open("ab") as out, tempfile.TemporaryFile() as spool:
        yield spool
        if stream:
            stream.flush()
        spool.seek(0)
        shutil.copyfileobj(spool, out)
        out.flush()
