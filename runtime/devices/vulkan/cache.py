"""The driver's compiled pipelines on disk.

Each has a file of its own, replaced in one step, so processes need no lock and have nothing to merge. A driver may
crash on damaged data, so a file is used only if its checksum holds. A failing disk only makes the cache miss.
"""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress

from loomc.support.paths import cache_directory, write_whole

_FORMAT = b"loomc pipeline cache 1"
_DIGEST_BYTES = 32
#: Every file counts as at least this large, which bounds their number too.
_LEAST_CHARGE = 64 << 10
#: Listing the folder costs more than a store, so only the first store and every so many after it do.
_STORES_PER_TRIM = 32


class DiskCache:
    def __init__(self, driver: bytes, most_bytes: int = 256 << 20) -> None:
        root = cache_directory()
        self._folder = None if root is None else root / "pipelines"
        self._driver, self._most_bytes = driver, most_bytes
        self._stores = 0

    def key(self, *parts: bytes) -> str:
        return _digest(_FORMAT, self._driver, *parts).hex()

    def load(self, key: str) -> bytes | None:
        if self._folder is None:
            return None
        try:
            stored = (self._folder / key).read_bytes()
        except OSError:
            return None
        data = stored[_DIGEST_BYTES:]
        if stored[:_DIGEST_BYTES] != _digest(key.encode(), data):
            return None
        with suppress(OSError):
            os.utime(self._folder / key)
        return data

    def store(self, key: str, data: bytes) -> None:
        if self._folder is None:
            return
        with suppress(OSError):
            self._folder.mkdir(exist_ok=True)
            write_whole(self._folder / key, _digest(key.encode(), data) + data)
            if self._stores % _STORES_PER_TRIM == 0:
                self._trim()
        self._stores += 1

    def _trim(self) -> None:
        """Delete the files that were used longest ago until the rest fit."""
        files = []
        with os.scandir(self._folder) as entries:
            for entry in entries:
                with suppress(OSError):
                    files.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
        total = 0
        for _, size, path in sorted(files, reverse=True):
            total += max(size, _LEAST_CHARGE)
            if total > self._most_bytes:
                with suppress(OSError):
                    os.unlink(path)


def _digest(*parts: bytes) -> bytes:
    state = hashlib.sha256()
    for part in parts:
        state.update(len(part).to_bytes(8, "little"))
        state.update(part)
    return state.digest()
