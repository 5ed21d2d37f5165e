"""Shares out a queue of work among as many looms as are measured to pay."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from itertools import pairwise
from time import perf_counter
from typing import Any

from loomc.runtime.errors import LoomError, OutOfMemory, OverBudget
from loomc.runtime.looms.loom import Loom
from loomc.runtime.looms.program import Program, launch_together
from loomc.runtime.looms.stack import Owner
from loomc.runtime.waiting import Deadline
from loomc.support.closing import Closing

#: Looms are added for a load that has lasted this many frames, and are parked when they have been idle for more.
GROW_FRAMES, IDLE_FRAMES = 3, 10
#: A split pays if it takes at most this share of the time.
_PAYS = 0.9
#: The frames from a trial that was lost to the next. They double each time.
_LEAST_PATIENCE, _MOST_PATIENCE = 32, 1024
#: The frames of a trial. The rival's first is not judged, since it boots looms and may compile. The two widths then
#: alternate, so that a load which drifts does not pass for a gain.
_TRIAL = ("warm", "rival", "own", "rival", "own", "rival")


class Policy:
    """Chooses how many looms each frame gets, from the times of the frames before it."""

    def __init__(self, threshold: float, most: int) -> None:
        self._threshold, self._most = threshold, most
        self.width = self._rival = 1
        #: What is left of a trial, and the seconds for an item in the last frame of the settled width.
        self._trial: list[str] = []
        self._cost = 0.0
        #: How many frames in a row have been over the threshold, and would have been under it on one loom.
        self._heavy = self._light = 0
        self._rest, self._patience, self._prefers_more = 0, _LEAST_PATIENCE, True

    @property
    def wanted(self) -> int:
        return self._rival if self._trial and self._trial[0] != "own" else self.width

    def observe(self, seconds: float, items: int, looms: int) -> None:
        """Take in a frame, which may have had fewer looms than were wanted."""
        is_whole, turn = looms == self.wanted, self._trial.pop(0) if self._trial else ""
        self._heavy = self._heavy + 1 if seconds > self._threshold else 0
        self._light = self._light + 1 if seconds * looms <= self._threshold else 0
        self._rest -= 1
        if turn and not is_whole:
            self._end_trial(won=False)
        elif turn == "rival":
            cost, is_wider = seconds / items, self._rival > self.width
            won = cost <= _PAYS * self._cost if is_wider else self._cost > _PAYS * cost
            if not (won and self._trial):
                self._end_trial(won)
        elif turn != "warm" and items:
            self._cost = seconds / items
        if self._light >= GROW_FRAMES:
            self.width, self._trial, self._prefers_more = 1, [], True
        elif not turn and is_whole and self._rest <= 0:
            more, fewer = min(2 * self.width, self._most, items), -(-self.width // 2)
            may_grow = self._heavy >= GROW_FRAMES and more > self.width
            self._rival = more if may_grow and (self._prefers_more or self.width == 1) else fewer
            self._trial = list(_TRIAL) if self._rival != self.width else []

    def _end_trial(self, won: bool) -> None:
        self._trial, self._prefers_more = [], (self._rival > self.width) == won
        if won:
            self.width, self._rest, self._patience = self._rival, GROW_FRAMES, _LEAST_PATIENCE
        else:
            self._rest, self._patience = self._patience, min(2 * self._patience, _MOST_PATIENCE)


class Balancer(Closing):
    """Shares out the work of each frame among a loom and others like it. `Pool.balancer` makes one.

    It is for one thread at a time.
    """

    def __init__(self, pool: Owner, loom: Loom, threshold: float, most: int) -> None:
        self._pool, self._loom, self._policy = pool, loom, Policy(threshold, most)
        #: The looms that it has booted, each with the last frame that used it.
        self._extra: dict[Loom, int] = {}
        self._frame, self._closed = 0, False

    def __repr__(self) -> str:
        return "<closed balancer>" if self._closed else f"<balancer over {self.width} looms>"

    @property
    def width(self) -> int:
        """The number of looms that it has settled on. The frames of a trial get more or fewer."""
        return self._policy.width

    def run(
        self,
        items: Sequence[Any],
        start: Callable[[Loom, Any], Program | None],
        finish: Callable[[Loom, Any], Any] | None = None,
    ) -> list[Any]:
        """Do one frame's work, and wait for it. Each loom gets a slice of `items`, and the balancer's own the first.

        `start(loom, share)` records the loom's dispatches, or returns a program of that loom. When all have been
        launched, `finish(loom, share)` is called for each loom in order, and a list of its results is returned.
        """
        if self._closed:
            raise LoomError("the balancer is closed")
        looms = self._staff(min(self._policy.wanted, len(items)))
        began, results = perf_counter(), []
        if looms:
            edges = [len(items) * at // len(looms) for at in range(len(looms) + 1)]
            shares = {loom: items[first:stop] for loom, (first, stop) in zip(looms, pairwise(edges), strict=True)}
            programs = [_program(start, *each) for each in shares.items()]
            launch_together(programs, Deadline(None))
            results = [finish(*each) for each in shares.items()] if finish else []
            for each in programs:
                each.wait()
        self._policy.observe(perf_counter() - began if looms else 0, len(items), len(looms))
        return results

    def close(self) -> None:
        """Close the looms that it has booted."""
        self._closed = True
        while self._extra:
            self._extra.popitem()[0].close()

    def _staff(self, count: int) -> list[Loom]:
        """The looms for a frame. It parks those that have been idle for long, which the pool may then close."""
        self._frame += 1
        with self._pool._lock:
            self._loom._check_active()
            self._extra = {loom: used for loom, used in self._extra.items() if not loom.closed}
            looms, binders = [self._loom, *self._extra][:count], self._pool._context.binders
            for loom in looms[1:]:
                loom.unpark()
            try:
                while len(looms) < count:
                    emptiest = min(binders, key=lambda binder: sum(each._binder is binder for each in looms))
                    looms.append(self._pool._boot(self._loom._shape, emptiest.device))
            except (OverBudget, OutOfMemory) as error:
                warnings.warn(f"there are only {len(looms)} of {count} looms: {error}", RuntimeWarning, stacklevel=3)
            self._extra |= dict.fromkeys(looms[1:], self._frame)
            for loom, used in self._extra.items():
                if self._frame - used > IDLE_FRAMES:
                    loom.park()
            return looms


def _program(start: Callable[[Loom, Any], Program | None], loom: Loom, share: Any) -> Program:
    try:
        given = start(loom, share)
    except BaseException:
        # What it has recorded must not run in the next frame.
        loom._pending.items.clear()
        raise
    if given is None:
        return loom.build()
    if not isinstance(given, Program) or given._loom is not loom:
        raise TypeError("start must return None, or a program of the loom that it was given")
    return given
