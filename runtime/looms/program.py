"""A loom's dispatches, recorded once and run in one submission."""

from __future__ import annotations

import math
import time
import weakref
from collections.abc import Sequence
from functools import partial
from time import perf_counter_ns

from loomc.runtime.device import Device, Recording
from loomc.runtime.errors import LoomError
from loomc.runtime.failures import Status
from loomc.runtime.looms.binder import Binder
from loomc.runtime.looms.dispatches import DispatchList, Guard, Launch, issue
from loomc.runtime.looms.resource import Container, Resource
from loomc.runtime.looms.scheduler import Schedulable
from loomc.runtime.waiting import SLICE_SECONDS, Deadline, Fence
from loomc.support import forks
from loomc.support.closing import Closing


class LoomStatus(Status):
    """A status word with two readers. The next wait raises a failure, and the loom's stack fails with it as well."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        #: The latest failure, and one that nobody has been told of.
        self.latest: Exception | None = None
        self.untold: Exception | None = None
        self._noting = forks.rlock()

    def peek(self) -> Exception | None:
        """The latest failure. The next wait still raises it."""
        with self._noting:
            if failure := super().take():
                self.latest, self.untold = failure, self.untold or failure
            if self.untold:
                self.buffer.device._failure_checks[self.check] = None
            return self.latest

    def take(self) -> Exception | None:
        with self._noting:
            self.peek()
            failure, self.untold = self.untold, None
            return failure


class Launcher(Resource):
    """The part of a loom that its programs use: whether it may launch, and where its kernels report failures."""

    def __init__(self, owner: Container, binder: Binder, number: int) -> None:
        super().__init__(owner._context, owner, binder)
        self._number = number
        #: The stack that owns it, and any others with an input or an output in it. The list is never changed in place.
        self._stacks: list[Schedulable] = list(owner._users())
        self._programs: weakref.WeakSet[Program] = weakref.WeakSet()
        self._guard: Guard | None = None
        #: Where its kernels report a failed check, so that another loom's wait does not raise it.
        self._status: LoomStatus | None = None
        self._pace, self._launched_at, self._dispatches = 0.0, -math.inf, 0

    @property
    def parked(self) -> bool:
        """Whether the loom is parked."""
        return self._parked_at is not None

    @property
    def dispatches(self) -> int:
        """The number of dispatches that the loom has launched."""
        return self._dispatches

    @property
    def pace(self) -> float:
        """The least time between two launches, in seconds."""
        return self._pace

    @pace.setter
    def pace(self, seconds: float) -> None:
        self._check()
        if not 0 <= seconds < math.inf:
            raise ValueError(f"a pace must be finite and at least 0, not {seconds}")
        self._settle()
        self._pace = float(seconds)

    def park(self) -> None:
        """Keep the loom's data, but refuse to run. The pool may close a parked loom to reuse its memory."""
        self._settle()
        with self._lock:
            self._check()
            if not self.parked:
                self._parked_at = time.monotonic()
                self._context.announce("park", self)

    def unpark(self) -> None:
        """Let a parked loom run again."""
        self._settle()
        with self._lock:
            self._check()
            if self.parked:
                self._parked_at = None
                self._context.announce("unpark", self)

    def _users(self) -> Sequence[Schedulable]:
        return self._stacks

    def _count(self, dispatches: DispatchList) -> int:
        """The number of the caller's dispatches in a list, which leaves out those of the guard."""
        return len(dispatches) - (dispatches.count_guards() if self._guard else 0)

    def _check_results(self) -> None:
        """Raise what a launch that is now done has reported."""
        with self._lock:
            if self._status:
                self._status.check()
            if self._guard:
                self._guard.check()

    def _check_active(self) -> None:
        self._check()
        if self.parked:
            raise LoomError("the loom is parked: unpark it first")

    def _delay(self) -> float:
        """The seconds until its pace allows a launch."""
        return max(self._launched_at + self._pace - time.monotonic(), 0)


class Program(Closing):
    """A sequence of dispatches that runs in one submission. `Loom.build` makes one.

    Each dispatch keeps its scalars, and sees the effects of those before it.
    """

    def __init__(self, loom: Launcher, dispatches: DispatchList) -> None:
        self._loom, self._dispatch_list, self._count = loom, dispatches, loom._count(dispatches)
        self._recording: Recording | None = loom._device.assemble(dispatches)
        self._fence: Fence | None = None
        self._closed = False
        loom._programs.add(self)

    def __len__(self) -> int:
        """The number of dispatches."""
        return self._count

    def __repr__(self) -> str:
        return "<closed program>" if self._closed else f"<program of {len(self)} dispatches>"

    def launch(self) -> None:
        """Start the program as soon as the loom's pace allows, and return without waiting for it."""
        self._launch(Deadline(None))

    def poll(self) -> bool:
        """Whether the last launch is done."""
        if self._fence is None:
            self._loom._settle()
        if done := self._last().wait(0):
            self._loom._check_results()
        return done

    def wait(self, timeout: float | None = None) -> None:
        """Wait for the last launch. After a `TimeoutError` it keeps running, and you can wait again."""
        self._loom._settle(deadline := Deadline(timeout))
        self._wait(deadline)

    def run(self, timeout: float | None = None) -> None:
        """Launch the program and wait for it."""
        deadline = Deadline(timeout)
        self._launch(deadline)
        self._wait(deadline)

    def close(self) -> None:
        """Free the program once its launches are done. Closing its loom does the same."""
        if not self._closed and not self._loom._closed:
            self._loom._settle_to_close()
        with self._loom._lock:
            self._closed, self._dispatch_list, self._recording, self._fence = True, DispatchList(), None, None

    def _launch(self, deadline: Deadline) -> None:
        loom = self._loom
        if loom._pace or loom._stacks or loom._context.scheduler.timeline:
            launch_together([self], deadline)
            return
        # The same, in the few calls that a short program can afford.
        with loom._lock:
            self._check_launch()
            loom._context.check_not_recording()
            loom._device.replay(self._begin())
            self._issued(self._count, loom._device.fence())

    def _check_launch(self) -> None:
        self._loom._check_active()
        self._check()

    def _prepare(self, first: int, stop: int) -> Launch:
        """Some of its dispatches, which the caller must issue before it releases the lock."""
        loom, dispatches = self._loom, self._dispatch_list
        if stop - first == len(dispatches):
            return Launch(loom._number, dispatches, self._begin(), partial(self._issued, self._count))
        if not first:
            self._begin()
        dispatches = dispatches[first:stop]
        recording = loom._device.assemble(dispatches, once=True)
        return Launch(loom._number, dispatches, recording, partial(self._issued, loom._count(dispatches)))

    def _begin(self) -> Recording:
        self._recording = self._recording or self._loom._device.assemble(self._dispatch_list)
        # If Ctrl-C comes next, the fence of an earlier launch must not pass for this one's.
        self._fence, self._loom._launched_at = None, time.monotonic()
        return self._recording

    def _issued(self, count: int, fence: Fence) -> None:
        loom, self._fence = self._loom, fence
        if loom._status:
            loom._status.watch(fence)
        loom._dispatches += count

    def _wait(self, deadline: Deadline) -> None:
        fence = self._last()
        while not fence.wait(min(deadline.left(), SLICE_SECONDS)):
            deadline.slice("the program is still running")
        if (scheduler := self._loom._context.scheduler).timeline:
            with self._loom._lock:
                scheduler.retire()
        self._loom._check_results()

    def _replace(self, dispatches: DispatchList) -> None:
        self._dispatch_list, self._recording = dispatches, None

    def _last(self) -> Fence:
        with self._loom._lock:
            self._check()
            if self._fence is None:
                raise LoomError("the program has not been launched")
            return self._fence

    def _check(self) -> None:
        self._loom._check()
        if self._closed:
            raise LoomError("the program is closed")


def launch_together(programs: Sequence[Program], deadline: Deadline) -> None:
    """Start programs of different looms of one pool, as soon as all their paces allow."""
    context = programs[0]._loom._context
    while True:
        for each in programs:
            each._loom._settle(deadline)
        with context.lock:
            delay, launches = 0.0, dict[Device, list[Launch]]()
            for each in programs:
                each._check_launch()
                delay = max(delay, each._loom._delay())
            context.check_not_recording()
            if not delay:
                for each in programs:
                    launches.setdefault(each._loom._device, []).append(each._prepare(0, len(each._dispatch_list)))
                for device, own in launches.items():
                    began = perf_counter_ns()
                    issue(device, own, None)
                    fence = device.fence()
                    for launch in own:
                        launch.issued(fence)
                    if context.scheduler.timeline:
                        context.scheduler.watch(device, fence, began, own)
                return
        time.sleep(min(delay, deadline.slice("the loom's pace allowed no launch in time")))
