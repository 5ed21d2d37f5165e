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
            if os.path.samestat(path.stat(), os.fstat(stream.fileno())):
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
def replacing(path: Path, durable: bool = False) -> Iterator[BinaryIO]:
    """A seekable file that takes a path's place in one step, unless an exception ends its writing.

    A durable one is on the disk before that step, and the step is too when this returns.
    """
    if not _is_replaceable(path):
        with _spooled(path) as spool:
            yield spool
        return
    path = Path(os.path.realpath(path))
    draft = path.with_name(f".loomc-{os.urandom(8).hex()}.tmp")
    if path.exists():
        # Renaming would get round a file's own write protection.
        path.open("ab").close()
    try:
        nameless = _nameless(path.parent) if durable else None
        with nameless or draft.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
            if nameless:
                # Without a descriptor for the folder, Python calls link(), which does not follow the one in /proc.
                os.link(f"/proc/self/fd/{file.fileno()}", draft, src_dir_fd=file.fileno())
        if path.exists():
            draft.chmod(path.stat().st_mode)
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


def _nameless(folder: Path) -> BinaryIO | None:
    """Where there is such a thing, a file that vanishes if the process is killed before naming it."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            return open(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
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
