"""A compact list of dispatches."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from loomc.runtime.device import Buffer, Pipeline
from loomc.runtime.transfers import Command


class Bound(NamedTuple):
    """A kernel and its buffers, which many dispatches share."""

    pipeline: Pipeline
    buffers: tuple[Buffer, ...]


class DispatchList:
    """The items are in one flat list, since an object for each dispatch would double the time to record it."""

    def __init__(self, items: list[Any] | None = None) -> None:
        #: For each dispatch a `Bound`, its immediates, and either its three counts or the buffer and offset of those.
        self.items = items or []

    def __len__(self) -> int:
        return len(self.items) // 3

    def __iter__(self) -> Iterator[Command]:
        items = iter(self.items)
        for (pipeline, buffers), immediates, grid in zip(items, items, items, strict=True):
            if len(grid) == 3:
                yield "dispatch", (pipeline, buffers, immediates, grid)
            else:
                yield "dispatch_indirect", (pipeline, buffers, immediates, *grid)

    def count_indirect(self) -> int:
        return sum(len(grid) != 3 for grid in self.items[2::3])

    def pieces(self, most: int) -> list[DispatchList]:
        return [DispatchList(self.items[first : first + 3 * most]) for first in range(0, len(self.items), 3 * most)]

    def rebound(self, old: Buffer, new: Buffer) -> DispatchList | None:
        """The same with one buffer in place of another, if it uses that."""
        changed = {
            bound: Bound(bound.pipeline, tuple(new if each is old else each for each in bound.buffers))
            for bound in set(self.items[::3])
            if old in bound.buffers
        }
        if not changed:
            return None
        items = self.items.copy()
        items[::3] = [changed.get(each, each) for each in items[::3]]
        return DispatchList(items)
