"""The Support Loom: shares each device's queue among the stacks of a pool.

In a *frame*, each stack may launch its quota of dispatches. A frame is issued in *waves*: the stacks of one priority
all receive, then launch together, and then send. So independent stacks, and the stages of a pipeline, can overlap.
Whoever waits takes the steps itself, which saves waking a thread. When nobody does, a thread of the pool takes them.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence, Sized
from contextlib import suppress
from enum import Enum, auto
from itertools import groupby
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, Protocol

from loomc.runtime.device import Device
from loomc.runtime.errors import DeviceError, DeviceLost
from loomc.runtime.looms.dispatches import Launch, issue
from loomc.runtime.looms.slices import Costs, Slice
from loomc.runtime.looms.timeline import Label, Timeline
from loomc.runtime.transfers import on_behalf_of
from loomc.runtime.waiting import SLICE_SECONDS, Fence

#: The thread leaves the steps for this long to a caller who may be about to wait, or has just taken one.
_GRACE_SECONDS = 0.001
#: It ends after this long without work, so that a pool which is dropped can be collected.
_LINGER_SECONDS = 0.05
#: How soon a caller looks again if a pace holds its stack up, and how soon anyone looks at a second device.
_POLL_SECONDS = 0.0005
#: Locks are not fair, so the thread lets others in after a step that had nothing to wait for.
_YIELD_SECONDS = 0.00005


class Outcome(Enum):
    MOVED = auto()
    #: A device or a loom's pace holds the work up.
    BUSY = auto()
    #: There is no work, or all of it waits for mail.
    STALLED = auto()


class Step(NamedTuple):
    """What came of a step, and what to wait for before the next is worth taking."""

    outcome: Outcome
    fence: Fence | None = None
    seconds: float = _POLL_SECONDS

    def rest(self, most: float) -> None:
        """The caller does not hold the lock."""
        if self.fence is not None:
            # The next step meets a lost device again, and fails the stacks.
            with suppress(DeviceError):
                self.fence.wait(min(self.seconds, most))
        elif self.outcome is not Outcome.MOVED:
            time.sleep(min(self.seconds, most, _POLL_SECONDS))


class Flight:
    """What one wave has put on one device. Times are in nanoseconds on the host's clock."""

    def __init__(self, frame: int, part: Slice | None = None) -> None:
        self.frame, self.slice, self.fence, self.is_done = frame, part, Fence(), False
        #: Each looks at what a run has reported, once the flight is done.
        self.checks: list[Callable[[], None]] = []
        self.labels: list[Label] = []
        #: The earliest and the latest that the device can have begun it, and when it was last seen to be unfinished.
        self.earliest = self.latest = self.pending_at = time.perf_counter_ns()


class Receipt:
    """What a run's messages carry: whether its kernels are done, and whether their results can be trusted."""

    flight: Flight | None = None
    error: BaseException | None = None

    @property
    def is_pending(self) -> bool:
        return self.flight is not None and not self.flight.is_done


class Schedulable(Protocol):
    """What the scheduler needs of a stack. `runs.Runner` says what each does."""

    priority: int
    _device: Device
    _waits_for: str | None
    _is_spent: bool
    _steps: int

    @property
    def _runs(self) -> Sized: ...
    def _feed(self) -> None: ...
    def _is_active(self) -> bool: ...
    def _delay(self) -> float: ...
    def _refill(self) -> None: ...
    def _receive(self) -> bool: ...
    def _take(self, part: Slice | None, launches: list[Launch]) -> None: ...
    def _send(self, flight: Flight, has_moved: bool) -> None: ...
    def _fail(self, error: BaseException) -> None: ...


class Scheduler:
    """Its callers hold the pool's lock, except for `stop`, `join` and `abandon`."""

    def __init__(self, devices: Sequence[Device], lock: Any, trace: bool) -> None:
        self._lock = lock
        #: The open stacks, from the oldest.
        self.stacks: list[Schedulable] = []
        #: The thread takes no step while this has a member.
        self.pauses: set[object] = set()
        self.timeline = Timeline(devices) if trace else None
        #: How many frames have begun, and the number of each device's current one.
        self.frame, self._frames = 0, dict.fromkeys(devices, 0)
        self._flights: dict[Device, deque[Flight]] = {each: deque() for each in devices}
        self._costs = Costs()
        #: The thread that submitted last, and when a caller last took a step.
        self._submitter, self._driven_at = 0, 0.0
        #: The thread that serves, if one does, and all that may not have ended.
        self._server: threading.Thread | None = None
        self._threads: list[threading.Thread] = []
        self._wakeup: SimpleQueue[None] = SimpleQueue()
        self._is_stopped = False

    def submitted(self) -> None:
        self._submitter = threading.get_ident()
        self.wake()

    def wake(self) -> None:
        """Have the thread take a step soon."""
        if not self.stacks and not self.timeline:
            return
        is_serving = self._server is not None and self._server.is_alive()
        if self._is_stopped or (is_serving and not self._wakeup.empty()):
            return
        if not any(self._flights.values()) and not any(each._is_active() for each in self.stacks):
            return
        if is_serving:
            self._wakeup.put(None)
        else:
            self._server = threading.Thread(target=self._serve, name="loomc-support-loom", daemon=True)
            self._threads = [*(each for each in self._threads if each.is_alive()), self._server]
            # No thread starts once the interpreter has begun to exit. Waits still take the steps.
            with suppress(RuntimeError):
                self._server.start()

    def drive(self) -> Step:
        """Take a step in a thread that waits."""
        step = self._step()
        self._driven_at = time.monotonic()
        if step.outcome is not Outcome.STALLED:
            self.wake()
        return step

    def watch(self, device: Device, fence: Fence, began: int, launches: Sequence[Launch]) -> None:
        """Put launches that no stack has made in the trace."""
        flight = Flight(self.frame)
        flight.fence, flight.earliest, flight.labels = fence, began, [Label.of(each) for each in launches]
        self._flights[device].append(flight)
        self.wake()

    def retire(self) -> None:
        """Look at the results of the flights that are done."""
        for device, flights in self._flights.items():
            try:
                while flights and self._land(device, flights):
                    flights.popleft()
            except Exception as error:
                self._lose(device, error)

    def stop(self) -> None:
        self._is_stopped = True
        self._wakeup.put(None)
        with self._lock:
            self.retire()
            for each in self._flights.values():
                each.clear()

    def join(self) -> None:
        # A callback may close the pool under its lock, without which the thread cannot end.
        for thread in () if self._lock._is_owned() else self._threads:
            if thread.is_alive() and thread is not threading.current_thread():
                thread.join()

    def abandon(self) -> None:
        """A forked child has no thread, and must not touch the parent's fences."""
        self._is_stopped, self._threads, self._flights = True, [], {}

    def _serve(self) -> None:
        time.sleep(_GRACE_SECONDS)
        while not self._is_stopped:
            if time.monotonic() - self._driven_at < _GRACE_SECONDS:
                time.sleep(_GRACE_SECONDS)
                continue
            with self._lock, on_behalf_of(self._submitter, self._flights):
                step = Step(Outcome.STALLED) if self.pauses or self._is_stopped else self._step()
            if step.fence is not None:
                step.rest(SLICE_SECONDS)
            elif step.outcome is Outcome.MOVED:
                if not any(self._flights.values()):
                    time.sleep(_YIELD_SECONDS)
            elif not self._sleep(step):
                return

    def _sleep(self, step: Step) -> bool:
        """Wait for a change or for a pace, and say whether the thread goes on."""
        is_idle = step.outcome is Outcome.STALLED
        try:
            self._wakeup.get(timeout=_LINGER_SECONDS if is_idle else min(step.seconds, SLICE_SECONDS))
        except Empty:
            with self._lock:
                if is_idle and self._wakeup.empty():
                    self._server = None
                    return False
        else:
            time.sleep(0 if self._is_stopped else _GRACE_SECONDS)
        return True

    def _step(self) -> Step:
        self.retire()
        if self._advance():
            self.retire()
            return Step(Outcome.MOVED)
        if oldest := [each[0] for each in self._flights.values() if each]:
            flight, seconds = oldest[0], SLICE_SECONDS if len(self._flights) == 1 else _POLL_SECONDS
            if flight.slice:
                # Its time is known only from when it is seen to be unfinished.
                seconds = min(seconds, max(0.6 * flight.slice.seconds, (flight.pending_at - flight.latest) * 1e-9))
            return Step(Outcome.BUSY, flight.fence, max(seconds, _YIELD_SECONDS))
        running = [each for each in self.stacks if each._runs]
        for device in {each._device for each in running}:
            try:
                # This finds a lost device where every stack is waiting.
                device.fence()
            except Exception as error:
                self._lose(device, error)
        delays = [each._delay() for each in running if each._runs and not each._waits_for]
        return Step(Outcome.BUSY, None, min(delays) or _POLL_SECONDS) if delays else Step(Outcome.STALLED)

    def _advance(self) -> bool:
        """Issue a wave for each priority, from the highest, until one has more to do in this frame."""
        has_moved = False
        for each in self.stacks:
            before = each._steps
            each._feed()
            has_moved |= each._steps != before
        for device in self._flights:
            stacks = sorted((each for each in self.stacks if each._device is device), key=lambda each: -each.priority)
            has_moved |= self._advance_on(device, stacks)
        return has_moved

    def _advance_on(self, device: Device, stacks: list[Schedulable]) -> bool:
        flights, has_moved = self._flights[device], False
        for priority, group in groupby([each for each in stacks if each._runs], lambda each: each.priority):
            level, part = list(group), None
            if priority < stacks[0].priority:
                part = Slice(self._costs, priority, [each.slice for each in flights if each.slice])
            moved = self._wave(device, level, part)
            has_moved |= moved
            if (part and part.is_full) or (moved and any(each._runs for each in level)):
                return has_moved
        # At most two frames are on the device. The second keeps it busy while the host issues the next.
        if any(each._is_spent for each in stacks) and (not flights or flights[0].frame >= self._frames[device]):
            self.frame += 1
            self._frames[device] = self.frame
            for each in stacks:
                each._refill()
            return True
        return has_moved

    def _wave(self, device: Device, stacks: list[Schedulable], part: Slice | None) -> bool:
        steps = {each: each._steps for each in stacks}
        ready: dict[Schedulable, list[Launch]] = {}
        current: list[Schedulable] = []
        flight = Flight(self._frames[device], part)
        try:
            for each in stacks:
                current = [each]
                with _Failing(current):
                    if each._receive():
                        each._take(part, ready.setdefault(each, []))
            flight.earliest, current = time.perf_counter_ns(), list(ready)
            # Where nothing can overlap, an error need fail only the stack that it comes from.
            for together in [current] if device.overlaps else [[each] for each in current]:
                with _Failing(together):
                    issue(device, [launch for each in together for launch in ready[each]])
            for each in stacks:
                if each._runs and (each in ready or each._steps != steps[each]):
                    with _Failing([each]):
                        each._send(flight, each._steps != steps[each])
            if all(each._steps == steps[each] for each in stacks):
                return False
            self._launch(device, flight, [launch for own in ready.values() for launch in own])
            return True
        except BaseException as error:
            # Ctrl-C leaves it unknown how far these have come.
            flight.is_done = flight not in self._flights[device]
            for each in stacks:
                if each in current or each in ready or each._steps != steps[each]:
                    each._fail(error)
            raise

    def _launch(self, device: Device, flight: Flight, launches: list[Launch]) -> None:
        try:
            flight.fence = device.fence()
        except Exception as error:
            flight.is_done = True
            self._lose(device, error)
            return
        flight.pending_at = time.perf_counter_ns()
        # A device without fences of its own has done the work within the calls.
        flight.latest = flight.earliest if type(flight.fence) is Fence else flight.pending_at
        flight.labels = [Label.of(each) for each in launches] if self.timeline else []
        for each in launches:
            each.issued(flight.fence)
        self._flights[device].append(flight)

    def _land(self, device: Device, flights: deque[Flight]) -> bool:
        """Retire the oldest flight if it is done. After Ctrl-C, this may be repeated."""
        flight, now = flights[0], time.perf_counter_ns()
        if not flight.fence.wait(0):
            flight.pending_at = now
            return False
        now = time.perf_counter_ns()
        if flight.slice:
            flight.slice.learn((flight.pending_at - flight.latest) * 1e-9)
        if self.timeline:
            self.timeline.add(device, flight.labels, (flight.earliest, now))
        for check in flight.checks:
            check()
        flight.is_done, flight.checks, flight.labels = True, [], []
        if len(flights) > 1:
            flights[1].earliest = flights[1].latest = now
        return True

    def _lose(self, device: Device, error: Exception) -> None:
        stacks = [each for each in self.stacks if each._device is device]
        for each in stacks:
            each._fail(error)
        if not stacks and not isinstance(error, DeviceLost) and not device.closed:
            # A fence raises a host task's error only once.
            device._host_queue.report(error)
        for flight in self._flights[device]:
            flight.is_done, flight.checks = True, []
        self._flights[device].clear()


class _Failing(NamedTuple):
    """Turns an exception in a `with` block into the failure of some stacks."""

    stacks: Sequence[Schedulable]

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception):
            return False
        for each in self.stacks:
            each._fail(error)
        return True
