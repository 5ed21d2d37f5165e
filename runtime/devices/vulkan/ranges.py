"""The book-keeping of sub-allocation: which ranges of an address space are free."""

from __future__ import annotations

from bisect import bisect_left, insort


class FreeRanges:
    """Best fit, with neighbours merged as they are given back."""

    def __init__(self) -> None:
        self._by_size: list[tuple[int, int]] = []
        self._size_at: dict[int, int] = {}
        self._start_before: dict[int, int] = {}

    def take(self, size: int) -> int | None:
        """The start of a range of this size, which is no longer free; or None if there is none."""
        position = bisect_left(self._by_size, (size, 0))
        if position == len(self._by_size):
            return None
        found, start = self._by_size[position]
        self.remove(start)
        if found > size:
            self._add(start + size, found - size)
        return start

    def give(self, start: int, size: int) -> tuple[int, int]:
        """Free a range. Returns the start and the size of the free range that it is now part of."""
        if start + size in self._size_at:
            size += self.remove(start + size)
        if start in self._start_before:
            start = self._start_before[start]
            size += self.remove(start)
        self._add(start, size)
        return start, size

    def remove(self, start: int) -> int:
        """Withdraw the whole free range that begins at `start`, and return its size."""
        size = self._size_at.pop(start)
        del self._start_before[start + size]
        del self._by_size[bisect_left(self._by_size, (size, start))]
        return size

    def _add(self, start: int, size: int) -> None:
        self._size_at[start] = size
        self._start_before[start + size] = start
        insort(self._by_size, (size, start))
