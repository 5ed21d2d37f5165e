"""A least-recently-used cache, for results that `functools.lru_cache` cannot key by their arguments."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Generic, TypeVar

from loomc.support import forks

_T = TypeVar("_T")


class LruCache(Generic[_T]):
    """Keeps the entries that were used last. Any thread may use it."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._entries: dict[Hashable, _T] = {}
        self._lock = forks.lock()

    def get(self, key: Hashable) -> _T | None:
        with self._lock:
            found = self._entries.pop(key, None)
            if found is not None:
                self._entries[key] = found
            return found

    def put(self, key: Hashable, entry: _T) -> _T:
        with self._lock:
            self._entries[key] = entry
            if len(self._entries) > self.capacity:
                del self._entries[next(iter(self._entries))]
        return entry
