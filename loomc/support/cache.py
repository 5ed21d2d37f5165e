"""The disk cache, which holds builds, tuning results and the pipelines that drivers have compiled.

Each entry is one file that is replaced atomically, so processes need no lock. It starts with a checksum, since a
driver may crash on damaged data. A failing disk only causes misses.
"""

from __future__ import annotations

import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from loomc.support.paths import cache_directory, write_whole

#: The size limit of each section of the cache.
MOST_BYTES = 256 << 20
#: A section is sharded by the first hex digit of the key, so that an eviction has few files to look at.
_SHARDS = 16
_CHECKSUM_BYTES = 32


def digest(*parts: bytes) -> bytes:
    """A hash that also depends on where each part ends."""
    return sha256(b"".join(len(part).to_bytes(8, "little") + part for part in parts)).digest()


def locate(section: str, key: str) -> Path | None:
    """The path of the entry for a hex key, or None if caching is off."""
    folder = cache_directory()
    return folder and folder / section / key[0] / key[1:]


def read(entry: Path) -> bytes | None:
    """The contents of an entry, or None if it is missing or damaged."""
    try:
        stored = entry.read_bytes()
    except OSError:
        return None
    body = stored[_CHECKSUM_BYTES:]
    if stored[:_CHECKSUM_BYTES] != digest(entry.name.encode(), body):
        return None
    with suppress(OSError):
        os.utime(entry)
    return body


def write(entry: Path, body: bytes, least_bytes: int = 4096) -> None:
    """Store an entry, and evict the least recently used ones. Each file counts as at least `least_bytes`."""
    with suppress(OSError):
        entry.parent.mkdir(parents=True, exist_ok=True)
        write_whole(entry, digest(entry.name.encode(), body) + body)
        room, files = MOST_BYTES // _SHARDS, [(path.stat(), path) for path in entry.parent.iterdir()]
        for status, path in sorted(files, key=lambda each: -each[0].st_mtime_ns):
            room -= max(status.st_size, least_bytes)
            if room < 0:
                path.unlink(missing_ok=True)
