"""Where caches live, and how a file is written whole or not at all."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from pathlib import Path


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


def write_to_output(path: Path, data: bytes) -> bool:
    """If a path names the standard output or error, write there in turn. Either may be a file that has more in it."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        is_same = False
        with suppress(OSError):
            is_same = os.path.samestat(path.stat(), os.fstat(stream.fileno()))
        if is_same:
            stream.flush()
            stream.buffer.write(data)
            stream.flush()
            return True
    return False


def write_whole(path: Path, data: bytes) -> None:
    """Replace a file in one step, so that a reader or a crash sees the old bytes or the new."""
    if write_to_output(path, data):
        return
    if path.exists() and (not path.is_file() or path.parent.resolve() == Path("/dev/fd").resolve()):
        # A device, a pipe or a file that the shell has opened must be written to and not replaced.
        with path.open("ab") as stream:
            stream.write(data)
        return
    path = Path(os.path.realpath(path))
    draft = path.with_name(f".loomc-{os.urandom(8).hex()}.tmp")
    try:
        draft.write_bytes(data)
        if path.exists():
            # Renaming would get round a file's own write protection.
            path.open("ab").close()
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
