"""A compact list of dispatches, and the guard that is dispatched before each indirect one."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from loomc.runtime.device import Buffer, Device, Pipeline, Recording, Triple
from loomc.runtime.errors import LoomError
from loomc.runtime.failures import ReadbackWord
from loomc.runtime.looms.binder import Source
from loomc.runtime.transfers import Command
from loomc.runtime.waiting import Fence


class Bound(NamedTuple):
    """A kernel and its buffers, which many dispatches share."""

    pipeline: Pipeline
    buffers: tuple[Buffer, ...]
    #: What the pipeline was loaded from, if that is known.
    source: Source | None = None
    is_guard: bool = False


class DispatchList:
    """The items are in one flat list, since an object for each dispatch would double the time to record it."""

    def __init__(self, items: list[Any] | None = None) -> None:
        #: For each dispatch a `Bound`, its immediates, and either its three counts or the buffer and offset of those.
        self.items = items or []

    def __len__(self) -> int:
        return len(self.items) // 3

    def __iter__(self) -> Iterator[Command]:
        items = iter(self.items)
        for (pipeline, buffers, _, _), immediates, grid in zip(items, items, items, strict=True):
            if len(grid) == 3:
                yield "dispatch", (pipeline, buffers, immediates, grid)
            else:
                yield "dispatch_indirect", (pipeline, buffers, immediates, *grid)

    def __getitem__(self, part: slice) -> DispatchList:
        return DispatchList(self.items[3 * part.start : 3 * part.stop])

    def count_guards(self) -> int:
        return sum(bound.is_guard for bound in self.items[::3])

    def boundary(self, at: int) -> int:
        """The first place from `at` on where the list can be cut. A guard stays with its dispatch."""
        return len(self) if at >= len(self) else at + (at > 0 and self.items[3 * at - 3].is_guard)

    def pieces(self, most: int) -> Iterator[DispatchList]:
        first = 0
        while first < len(self):
            stop = self.boundary(first + most)
            yield self[first:stop]
            first = stop

    def rebound(self, old: Buffer, new: Buffer) -> DispatchList | None:
        """The same with one buffer in place of another, if it uses that."""
        users = [bound for bound in set(self.items[::3]) if old in bound.buffers]
        if not users:
            return None
        changed = {at: at._replace(buffers=tuple(new if each is old else each for each in at.buffers)) for at in users}
        items = self.items.copy()
        items[::3] = [changed.get(each, each) for each in items[::3]]
        return DispatchList(items)


class Launch(NamedTuple):
    """A program or a part of one, which has passed its checks and is about to be issued."""

    #: The number of its loom.
    loom: int
    dispatches: DispatchList
    recording: Recording
    #: It must be called with a fence that follows the launch.
    issued: Callable[[Fence], None]


def issue(device: Device, launches: Sequence[Launch], priority: int | None) -> None:
    """A `priority` of None says that nothing else is to overlap them, which spares a single launch some work."""
    if priority is None and len(launches) == 1:
        device.replay(launches[0].recording)
    else:
        device.replay_together([each.recording for each in launches], priority or 0)


class Guard:
    """Checks the counts of a loom's indirect dispatches, on the device.

    Counts beyond the device's limits can hang it, and the bits of the float 1.0 are such a count.
    """

    def __init__(self, device: Device, pipeline: Pipeline, control: Buffer) -> None:
        self._device, self.counts = device, device.allocate(control.nbytes)
        #: How many dispatches were skipped.
        self._skipped = ReadbackWord(device)
        self._bound = Bound(pipeline, (control, self.counts, self._skipped.buffer), is_guard=True)
        self._reported = 0

    def dispatch(self, word: int, most: Triple) -> tuple[Bound, bytes, Triple]:
        """The dispatch that copies the counts at a word of control to `counts`, or zeros if they exceed `most`."""
        return self._bound, struct.pack("<4I", word, *most), (1, 1, 1)

    def check(self) -> None:
        """Raise if a dispatch has been skipped since the last call."""
        if (skipped := self._skipped.read()) != self._reported:
            self._reported = skipped
            most = self._device.limits.max_groups
            raise LoomError(f"an indirect dispatch was skipped: its counts must be u32 within {most}, and not floats")
