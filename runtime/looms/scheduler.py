"""The Support Loom: shares each device's queue among the stacks of a pool.

In a *frame*, each stack may launch its quota of dispatches. A frame is issued in *waves*: the stacks of one priority
all receive, then launch together, and then send. So independent stacks, and the stages of a pipeline, can overlap.
Whoever waits takes the steps itself, which saves waking a thread. When nobody does, a thread of the pool takes them.
That thread leaves out the stacks that are held, for which see `ordering`.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence, Sized
from contextlib import contextmanager, nullcontext, suppress
from enum import Enum, auto
from itertools import groupby, islice
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, Protocol

from loomc.runtime.device import Device
from loomc.runtime.errors import DeviceError, DeviceLost
from loomc.runtime.looms.dispatches import Launch, issue
from loomc.runtime.looms.ordering import Node, held_among, linked, ready_for
from loomc.runtime.looms.slices import Costs, Slice
from loomc.runtime.looms.timeline import Label, Timeline
from loomc.runtime.transfers import on_behalf_of, unrecorded
from loomc.runtime.waiting import SLICE_SECONDS, Deadline, Fence
from loomc.runtime.watchers import unwatched, watchers

#: The thread leaves the steps for this long to a caller who may be about to wait, or has just taken one.
_GRACE_SECONDS = 0.001
#: It ends after this long without work, so that a pool which is dropped can be collected.
_LINGER_SECONDS = 0.05
#: How soon a caller looks again if a pace holds its stack up, and how soon anyone looks at a second device.
_POLL_SECONDS = 0.0005
#: Locks are not fair, so the thread lets others in after a step that leaves it little or nothing to wait for.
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

    def __init__(self, frame: int, priority: int = 0, part: Slice | None = None) -> None:
        self.frame, self.priority, self.slice, self.fence, self.is_done = frame, priority, part, Fence(), False
        #: The flights whose results its checks need.
        self.after: list[Flight] = []
        #: Each looks at what a run has reported, once the flight is done.
        self.checks: list[Callable[[], None]] = []
        self.labels: list[Label] = []
        #: The earliest and the latest that the device can have begun it, and when it was last seen to be unfinished.
        self.earliest = self.latest = self.pending_at = time.perf_counter_ns()

    def follows(self, earlier: Flight) -> bool:
        """Whether it must land after a flight that was issued before it, even if the device has let it overtake."""
        return earlier.priority >= self.priority or earlier in self.after


class Receipt:
    """What a run's messages carry: whether its kernels are done, and whether their results can be trusted."""

    flight: Flight | None = None
    error: BaseException | None = None

    @property
    def is_pending(self) -> bool:
        return self.flight is not None and not self.flight.is_done


class Schedulable(Node, Protocol):
    """What the scheduler needs of a stack. `runs.Runner` says what each does."""

    priority: int
    _device: Device
    _is_spent: bool
    _steps: int
    _finished: int

    @property
    def _runs(self) -> Sized: ...
    def _feed(self) -> None: ...
    def _is_active(self) -> bool: ...
    def _runs_to_come(self, known: dict[Any, int]) -> int: ...
    def _has_remote_work(self) -> bool: ...
    def _has_remote_mail(self) -> bool: ...
    def _may_follow(self, other: Any) -> bool: ...
    def _delay(self) -> float: ...
    def _refill(self) -> None: ...
    def _receive(self) -> bool: ...
    def _take(self, part: Slice | None, launches: list[Launch]) -> None: ...
    def _send(self, flight: Flight, has_moved: bool) -> None: ...
    def _fail(self, error: BaseException) -> None: ...
    def _report(self) -> None: ...


class _Turn:
    """What is left of a turn. It is suspended while mail between devices waits for kernels."""

    def __init__(self, stacks: Sequence[Schedulable]) -> None:
        self.stacks, self.thread, self.has_moved = deque(stacks), threading.get_ident(), False
        #: A stack that has had its wave, and is still to send through the host.
        self.sender: Schedulable | None = None

    def next_wave(self) -> list[Schedulable]:
        wave: list[Schedulable] = []
        for stack in self.stacks:
            if not all(map(stack._may_follow, wave)):
                break
            wave.append(stack)
        return wave


class Scheduler:
    """Its callers hold the pool's lock, except for `settle`, `rest`, `stop`, `join` and `abandon`."""

    def __init__(self, devices: Sequence[Device], lock: Any, trace: bool) -> None:
        self._lock = lock
        #: The open stacks, from the oldest.
        self.stacks: list[Schedulable] = []
        #: While this has a member, every stack is held and `settle` does nothing.
        self.pauses: set[object] = set()
        #: The stacks that are held because of what they share, if that is known.
        self._sharing: set[Schedulable] | None = None
        #: How many turns the held stacks have been given, and the last flights of the two latest.
        self.turns, self._turn_ends = 0, deque[list[Flight]](maxlen=2)
        self._turn: _Turn | None = None
        self.timeline = Timeline(devices) if trace else None
        #: How many frames have begun, and the number of each device's current one.
        self.frame, self._frames = 0, dict.fromkeys(devices, 0)
        self._flights: dict[Device, deque[Flight]] = {each: deque() for each in devices}
        self._costs = Costs()
        #: The thread that submitted last, and when a caller last took a step, or will next at the latest.
        self._submitter, self._driven_at = 0, 0.0
        #: The thread that serves, if one does, and all that may not have ended.
        self._server: threading.Thread | None = None
        self._threads: list[threading.Thread] = []
        self._wakeup: SimpleQueue[None] = SimpleQueue()
        self.is_stopped = False

    def submitted(self) -> None:
        self._submitter = threading.get_ident()
        self.wake()

    def wake(self) -> None:
        """Have the thread take a step soon."""
        if not self.stacks and not self.timeline:
            return
        is_serving = self._server is not None and self._server.is_alive()
        if self.is_stopped or (is_serving and not self._wakeup.empty()):
            return
        if not any(self._flights.values()) and not any(each._is_active() for each in self._free()):
            return
        if is_serving:
            self._wakeup.put(None)
        else:
            self._server = threading.Thread(target=self._serve, name="loomc-support-loom", daemon=True)
            self._threads = [*(each for each in self._threads if each.is_alive()), self._server]
            # No thread starts once the interpreter has begun to exit. Waits still take the steps.
            with suppress(RuntimeError):
                self._server.start()

    def holds(self, stacks: Sequence[Schedulable]) -> bool:
        """Whether these stacks need a held one to move."""
        return bool(held := self._held()) and not held.isdisjoint(ready_for(stacks))

    @property
    def is_in_turn(self) -> bool:
        """Whether this thread has begun a turn that is not over. It drives on until it is, unless its time runs out."""
        return self._turn is not None and self._turn.thread == threading.get_ident()

    def settle(self, stacks: Collection[Schedulable], deadline: Deadline | None = None) -> None:
        """Launch the runs of these stacks as far as they can go, so that what the caller does next comes after them.

        It waits neither for a pace, nor for the runs that other threads add meanwhile.
        """
        if not any(each._is_active() for each in stacks):
            return
        with self._lock:
            known: dict[Schedulable, int] = {}
            goals = {each: each._finished + each._runs_to_come(known) for each in stacks}
        while True:
            with self._lock, unrecorded(self._flights):
                ready = self.due([each for each, goal in goals.items() if each._finished < goal])
                if not ready and (self.pauses or not self.is_in_turn):
                    return
                step = self.drive(self.holds(ready))
            if step.outcome is not Outcome.MOVED:
                self.rest(step, deadline.slice("earlier runs are still running") if deadline else SLICE_SECONDS)

    def due(self, stacks: Sequence[Schedulable]) -> list[Schedulable]:
        """The stacks that must move before the program uses what these stacks use."""
        return [] if self.pauses or not self._flights else [each for each in ready_for(stacks) if not each._delay()]

    @contextmanager
    def regrouping(self, stacks: Sequence[Schedulable] = ()) -> Iterator[None]:
        """Surround a change to what stacks share. All that are linked to `stacks` may become held, so they settle."""
        if stacks:
            self.settle(linked(self.stacks, stacks) - self._held())
        try:
            yield
        finally:
            self._sharing = None
            self.wake()

    def drive(self, turn: bool) -> Step:
        """Take a step in a thread that waits. With `turn`, the held stacks get one if their devices have room."""
        # A tape has had its say when the runs were submitted, and does not see the thread take steps either.
        with unwatched() if watchers else nullcontext():
            step = self._step(turn or self.is_in_turn)
        self._driven_at = time.monotonic()
        if step.outcome is not Outcome.STALLED:
            self.wake()
        return step

    def rest(self, step: Step, most: float) -> None:
        """Wait in a thread that drives. The pool's thread would only compete with it for the interpreter afterwards."""
        if step.fence is not None:
            self._driven_at = time.monotonic() + min(step.seconds, most)
        step.rest(most)
        self._driven_at = min(self._driven_at, time.monotonic())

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
                pending: list[Flight] = []
                for flight in list(flights):
                    if not any(map(flight.follows, pending)) and self._land(device, flight):
                        flights.remove(flight)
                    else:
                        pending.append(flight)
            except Exception as error:
                self._lose(device, error)

    def stop(self) -> None:
        self.is_stopped = True
        self._wakeup.put(None)
        with self._lock:
            self.retire()
            self._turn = None
            for each in self._flights.values():
                each.clear()

    def join(self) -> None:
        # A callback may close the pool under its lock, without which the thread cannot end.
        for thread in () if self._lock._is_owned() else self._threads:
            if thread.is_alive() and thread is not threading.current_thread():
                thread.join()

    def abandon(self) -> None:
        """A forked child has no thread, and must not touch the parent's fences."""
        self.is_stopped, self._threads, self._flights, self._turn = True, [], {}, None

    def _serve(self) -> None:
        time.sleep(_GRACE_SECONDS)
        while not self.is_stopped:
            if self._is_driven():
                time.sleep(_GRACE_SECONDS)
                continue
            with self._lock, on_behalf_of(self._submitter, self._flights):
                if self._is_driven():
                    continue
                step = Step(Outcome.STALLED) if self.is_stopped else self._step(turn=False)
                may_hog = all(not each or each[-1].slice for each in self._flights.values())
            if step.fence is not None and step.seconds < _GRACE_SECONDS:
                # So short a wait would poll throughout, and keep the interpreter's lock from the program.
                time.sleep(step.seconds)
            elif step.fence is not None:
                step.rest(SLICE_SECONDS)
            elif step.outcome is Outcome.MOVED:
                if may_hog:
                    time.sleep(_YIELD_SECONDS)
            elif not self._sleep(step):
                return

    def _is_driven(self) -> bool:
        return time.monotonic() - self._driven_at < _GRACE_SECONDS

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
            time.sleep(0 if self.is_stopped else _GRACE_SECONDS)
        return True

    def _held(self) -> set[Schedulable]:
        if self.pauses:
            return set(self.stacks)
        if self._sharing is None:
            self._sharing = held_among(self.stacks)
        return self._sharing

    def _free(self) -> list[Schedulable]:
        held = self._held()
        return [each for each in self.stacks if each not in held] if held else self.stacks

    def _step(self, turn: bool) -> Step:
        self.retire()
        free = self._free()
        if self._advance(free) | (turn and self._take_turn()):
            self.retire()
            return Step(Outcome.MOVED)
        if flights := next(filter(None, self._flights.values()), None):
            flight, seconds = flights[0], SLICE_SECONDS if len(self._flights) == 1 else _POLL_SECONDS
            if flight.slice:
                # Its time is known only from when it is seen to be unfinished.
                seconds = min(seconds, max(0.6 * flight.slice.seconds, (flight.pending_at - flight.latest) * 1e-9))
                # Whoever waits is likeliest to wait for the most urgent of those that can land next.
                *_, flight = (x for at, x in enumerate(flights) if not any(map(x.follows, islice(flights, at))))
            return Step(Outcome.BUSY, flight.fence, max(seconds, _YIELD_SECONDS))
        running = [each for each in self.stacks if each._runs]
        for device in {each._device for each in running}:
            try:
                # This finds a lost device where every stack is waiting.
                device.fence()
            except Exception as error:
                self._lose(device, error)
        delays = [each._delay() for each in (self.stacks if turn else free) if each._is_ready()]
        return Step(Outcome.BUSY, None, min(delays) or _POLL_SECONDS) if delays else Step(Outcome.STALLED)

    def _take_turn(self) -> bool:
        """Give each held stack one frame's share of its oldest run, by priority and then by age.

        Nothing that it does depends on how far the devices have come: until they have room, it does nothing. Mail
        between devices arrives within the turn, as it would on one device, so later steps may have to finish it.
        """
        if not (turn := self._turn or self._begin_turn()):
            return False
        has_moved, is_resumed, self._turn = False, self._turn is not None, turn
        while turn.stacks or turn.sender:
            sender = turn.sender
            wave = [sender] if sender else turn.next_wave()
            if sender._has_remote_mail() if sender else any(each._has_remote_work() for each in wave):
                # It has not stalled, since the flights that it waits for are still to be retired.
                return has_moved
            for each in () if sender else wave:
                turn.stacks.popleft()
                each._feed()
                each._refill()
            has_moved |= self._wave(wave[0]._device, wave[0].priority, [each for each in wave if each._runs], None)
            turn.sender, turn.has_moved = wave[-1] if wave[-1]._has_remote_mail() else None, turn.has_moved or has_moved
        self._turn = None
        if turn.has_moved:
            self._turn_ends.append([each[-1] for each in self._flights.values() if each])
        return has_moved or is_resumed

    def _begin_turn(self) -> _Turn | None:
        if not (held := self._held()):
            self.turns += 1
            return None
        stacks = sorted((each for each in self.stacks if each in held), key=lambda each: -each.priority)
        if any(each._is_ready() for each in stacks):
            is_full = len(self._turn_ends) == 2 and not all(each.is_done for each in self._turn_ends[0])
            if is_full or any(each._has_remote_work() for each in stacks):
                return None
        self.turns += 1
        return _Turn([each for each in stacks if each._is_active()])

    def _advance(self, free: list[Schedulable]) -> bool:
        """Issue a wave for each priority, from the highest, until one has more to do in this frame."""
        has_moved = False
        for each in free:
            before = each._steps
            each._feed()
            has_moved |= each._steps != before
        for device in self._flights:
            stacks = sorted((each for each in free if each._device is device), key=lambda each: -each.priority)
            has_moved |= self._advance_on(device, stacks)
        return has_moved

    def _advance_on(self, device: Device, stacks: list[Schedulable]) -> bool:
        flights, has_moved = self._flights[device], False
        for priority, group in groupby([each for each in stacks if each._runs], lambda each: each.priority):
            level, part = list(group), None
            if any(each.priority > priority and each._device is device for each in self.stacks):
                part = Slice(self._costs, priority, [each.slice for each in flights if each.slice])
            moved = self._wave(device, priority, level, part)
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

    def _wave(self, device: Device, priority: int, stacks: list[Schedulable], part: Slice | None) -> bool:
        steps = {each: each._steps for each in stacks}
        ready: dict[Schedulable, list[Launch]] = {}
        current: list[Schedulable] = []
        flight = Flight(self._frames[device], priority, part)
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
                    launches = [launch for each in together for launch in ready[each]]
                    issue(device, launches, priority if len(self.stacks) > 1 else None)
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
            flight.fence = device.fence_at(flight.priority)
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

    def _land(self, device: Device, flight: Flight) -> bool:
        """Retire a flight if it is done. After Ctrl-C, this may be repeated."""
        flights, now = self._flights[device], time.perf_counter_ns()
        if not flight.fence.wait(0):
            flight.pending_at = now
            return False
        now = time.perf_counter_ns()
        if flight.slice:
            flight.slice.learn((flight.pending_at - flight.latest) * 1e-9, ran_dry=len(flights) == 1)
        if self.timeline:
            self.timeline.add(device, flight.labels, (flight.earliest, now))
        for check in flight.checks:
            check()
        flight.is_done, flight.checks, flight.labels, flight.after = True, [], [], []
        if len(flights) > 1 and flight is flights[0]:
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
            flight.is_done, flight.checks, flight.after = True, [], []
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
