"""A loom's dispatches, recorded once and run in one submission."""

from __future__ import annotations

import math
import time
import weakref

from loomc.runtime.device import Recording
from loomc.runtime.errors import LoomError
from loomc.runtime.failures import Status
from loomc.runtime.looms.dispatches import DispatchList, Guard
from loomc.runtime.looms.resource import Container, Resource
from loomc.runtime.waiting import SLICE_SECONDS, Deadline, Fence
from loomc.support.closing import Closing


class Launcher(Resource):
    """The part of a loom that its programs use: whether it may launch, and where its kernels report failures."""

    def __init__(self, owner: Container) -> None:
        super().__init__(owner._context, owner)
        self._programs: weakref.WeakSet[Program] = weakref.WeakSet()
        self._guard: Guard | None = None
        #: Where its kernels report a failed check, so that another loom's wait does not raise it.
        self._status: Status | None = None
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
        self._pace = float(seconds)

    def park(self) -> None:
        """Keep the loom's data, but refuse to run. The pool may close a parked loom to reuse its memory."""
        with self._lock:
            self._check()
            if not self.parked:
                self._parked_at = time.monotonic()
                self._context.announce("park", self)

    def unpark(self) -> None:
        """Let a parked loom run again."""
        with self._lock:
            self._check()
            if self.parked:
                self._parked_at = None
                self._context.announce("unpark", self)

    def _count(self, dispatches: DispatchList) -> int:
        """The number of the caller's dispatches in a list, which leaves out those of the guard."""
        return len(dispatches) - (dispatches.count_indirect() if self._guard else 0)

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
        if done := self._last().wait(0):
            self._loom._check_results()
        return done

    def wait(self, timeout: float | None = None) -> None:
        """Wait for the last launch. After a `TimeoutError` it keeps running, and you can wait again."""
        self._wait(Deadline(timeout))

    def run(self, timeout: float | None = None) -> None:
        """Launch the program and wait for it."""
        deadline = Deadline(timeout)
        self._launch(deadline)
        self._wait(deadline)

    def close(self) -> None:
        """Free the program once its launches are done. Closing its loom does the same."""
        with self._loom._lock:
            self._closed, self._dispatch_list, self._recording, self._fence = True, DispatchList(), None, None

    def _launch(self, deadline: Deadline) -> None:
        while not self._try_launch():
            time.sleep(min(self._loom._delay(), deadline.slice("the loom's pace allowed no launch in time")))

    def _try_launch(self) -> bool:
        loom, device = self._loom, self._loom._device
        with loom._lock:
            loom._check_active()
            self._check()
            loom._context.check_not_recording()
            if loom._delay():
                return False
            if self._recording is None:
                self._recording = device.assemble(self._dispatch_list)
            # If Ctrl-C comes next, the fence of an earlier launch must not pass for this one's.
            self._fence = None
            device.replay(self._recording)
            self._fence = device.fence()
            if loom._status:
                loom._status.watch(self._fence)
            loom._launched_at = time.monotonic()
            loom._dispatches += self._count
            return True

    def _wait(self, deadline: Deadline) -> None:
        fence = self._last()
        while not fence.wait(min(deadline.left(), SLICE_SECONDS)):
            deadline.slice("the program is still running")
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
