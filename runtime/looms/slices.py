"""Keeps the work of a low priority that is on a device short, since the queue's later work must wait for it."""

from __future__ import annotations

import math
from weakref import WeakKeyDictionary

from loomc.runtime.device import Pipeline
from loomc.runtime.looms.dispatches import DispatchList

#: The most work of one priority that a higher one should find ahead of it. The host must submit more in that time.
BACKLOG_SECONDS = 0.0005

#: The estimated seconds that a workgroup of each kernel takes.
Costs = WeakKeyDictionary[Pipeline, float]


class Slice:
    """The dispatches of one priority that go to a device at once. Two slices make up its backlog."""

    def __init__(self, costs: Costs, priority: int, ahead: list[Slice]) -> None:
        """`ahead` has the slices that are on the device already."""
        self._costs, self.priority = costs, priority
        self._ahead = [each for each in ahead if each.priority == priority]
        has_room = len(self._ahead) < 2 and sum(each.seconds for each in self._ahead) < BACKLOG_SECONDS
        self._room = BACKLOG_SECONDS / 2 if has_room else 0
        self._pipelines: set[Pipeline] = set()
        #: The estimate for what it has taken.
        self.seconds: float = 0.0
        #: Whether that estimate has held other dispatches back.
        self.is_full = False

    def take(self, dispatches: DispatchList, first: int) -> int:
        """Take the dispatches from `first` on that fit, and return where they stop."""
        at = first
        while at < len(dispatches) and self.seconds < self._room:
            bound, _, grid = dispatches.items[3 * at : 3 * at + 3]
            groups = math.prod(grid) if len(grid) == 3 else 1
            # A kernel is taken to be long until it has been timed.
            seconds = self._costs.setdefault(bound.pipeline, BACKLOG_SECONDS / groups) * groups
            if self.seconds and self.seconds + seconds > self._room:
                break
            self.seconds += seconds
            self._pipelines.add(bound.pipeline)
            at += 1
        if at < len(dispatches):
            for each in [self] if self._room else [self, *self._ahead]:
                each.is_full = True
        return dispatches.boundary(at)

    def learn(self, at_least: float, ran_dry: bool = True) -> None:
        """Correct the estimates by how long the device was seen to be busy with it.

        How late it was seen to be done says nothing, since the host may have been busy itself. So they are lowered
        only if the device `ran_dry`, which shows that the slices are too short for the host.
        """
        factor = 1.0
        if at_least > self.seconds > 0:
            factor = at_least / self.seconds
        elif self.is_full and ran_dry and at_least < self.seconds / 2:
            factor = 0.7
        for each in self._pipelines:
            self._costs[each] *= factor
        self._ahead, self._pipelines = [], set()
