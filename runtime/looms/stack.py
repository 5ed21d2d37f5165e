"""A stack: a group of looms with a budget and a share of the device, linked to other stacks by mailboxes."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loomc.runtime.device import Device
from loomc.runtime.errors import LoomError, OverBudget
from loomc.runtime.looms.binder import Binder, HasBinder
from loomc.runtime.looms.dispatches import DispatchList
from loomc.runtime.looms.loom import BUFFERS, Loom, Shape, shape_of
from loomc.runtime.looms.mailbox import Mailbox, check_delivery
from loomc.runtime.looms.ordering import ready_for
from loomc.runtime.looms.program import Program
from loomc.runtime.looms.resource import Container, at_least
from loomc.runtime.looms.runs import Port, Runner
from loomc.runtime.looms.scheduler import Outcome, Step
from loomc.runtime.looms.words import Words
from loomc.runtime.waiting import Deadline
from loomc.runtime.watchers import notify
from loomc.support.reachability import reachable

MAX_DEPTH = 4


class Owner(Container):
    """The base of `Pool` and `Stack`, which both make and own looms, mailboxes and stacks."""

    @property
    def looms(self) -> list[Loom]:
        """The open looms that it owns, parked or not, including those of nested stacks."""
        with self._lock:
            return self._within(Loom)

    def boot(
        self,
        instances: int = 1,
        reg_size: int = 0,
        globals_size: int = 0,
        precision: str = "f32",
        *,
        device: Device | HasBinder | None = None,
    ) -> Loom:
        """Make a loom whose buffers are all zeros. `reg_size` and `globals_size` count 32-bit words.

        Raises `OverBudget` if the pool's cap on looms or a memory budget would be exceeded. `device` is one of the
        pool's, and is the first of them by default. A stack's looms are on the stack's device.
        """
        return self._boot(shape_of(instances, reg_size, globals_size, precision), device)

    def mailbox(
        self,
        slot_size: int,
        slots: int,
        *,
        convert: bool = False,
        senders: Sequence[Loom] | None = None,
        device: Device | HasBinder | None = None,
    ) -> Mailbox:
        """Make a mailbox that holds `slots` messages of up to `slot_size` words each.

        With `convert`, a message is converted to its receiver's precision instead of being refused. With `senders`,
        only those looms may send, and a wait that none of them can end raises `LoomError`.
        """
        slot_size, slots = at_least(1, "slot_size", slot_size), at_least(1, "slots", slots)
        senders = None if senders is None else list(senders)
        if not all(isinstance(each, Loom) for each in senders or ()):
            raise TypeError("a mailbox's senders are looms")
        with self._lock:
            make = partial(Mailbox, self, self._binder_for(device), slot_size, slots, convert, senders)
            return self._add(4 * slot_size * slots, make)

    def stack(
        self,
        *,
        budget: int | None = None,
        priority: int = 0,
        quota: int = 256,
        device: Device | HasBinder | None = None,
    ) -> Stack:
        """Make a stack. In each frame it launches at most `quota` dispatches, ahead of stacks of lower priority."""
        limit, quota = None if budget is None else at_least(0, "a budget", budget), at_least(1, "a quota", quota)
        with self._lock:
            return self._add(limit or 0, partial(Stack, self, self._binder_for(device), limit, priority, quota))

    def _binder_for(self, device: Device | HasBinder | None) -> Binder:
        return self._binder if device is None else self._context.binder_for(device)

    def _boot(self, shape: Shape, device: Device | HasBinder | None = None) -> Loom:
        with self._lock:
            self._check()
            binder = self._binder_for(device)
            if self._owner is not None and binder is not self._binder:
                raise ValueError("a stack's looms are on its own device: make a stack on the other device")
            root, most, nbytes = self._root, self._context.max_looms, sum(shape.sizes())
            if len(root._within(Loom)) >= most:
                if not root._idle():
                    raise OverBudget(f"cannot boot another loom: the pool allows {most}")
                self._make_room(nbytes)
                if len(root._within(Loom)) >= most:
                    root._idle()[0].close()
            return self._add(nbytes, partial(Loom, self, binder, shape, next(self._context.loom_numbers)))

    def _settle(self, deadline: Deadline | None = None) -> None:
        if self not in self._context.frozen:
            with self._lock:
                members = [self, *self._walk()]
            self._context.scheduler.settle({user for each in members for user in each._users()}, deadline)

    def _check_idle(self) -> None:
        if any(each._runs for each in (self, *self._walk()) if isinstance(each, Runner)):
            raise LoomError(f"the {self._noun} has runs that are not done: wait for them first")

    def _release(self) -> None:
        # A stack is closed after those that it sends to. The other resources follow, the newest first.
        stacks = self._within(Stack)
        for stack in stacks:
            stack._drop_runs()
        for stack in TopologicalSorter({each: each._consumers() for each in reversed(stacks)}).static_order():
            if stack in stacks:
                stack.close()
        while self._children:
            self._children[-1].close()


class Stack(Runner, Owner):
    """A group of looms with a memory budget and a share of the device. `Pool.stack` and `Stack.stack` make one.

    A run takes one message from each input, launches its dispatches, and sends one message to each output.
    """

    _noun = "stack"

    def __init__(self, owner: Owner, binder: Binder, budget: int | None, priority: int, quota: int) -> None:
        self._depth: int = owner._depth + 1 if isinstance(owner, Stack) else 1
        if self._depth > MAX_DEPTH:
            raise LoomError(f"stacks nest at most {MAX_DEPTH} deep")
        super().__init__(owner, binder, budget, priority, quota)

    def __repr__(self) -> str:
        state = "closed " if self._closed else "failed " if self._first_error() else ""
        return f"<{state}stack of {len(self.looms)} looms>"

    @property
    def main(self) -> Loom:
        """The oldest of the stack's own looms."""
        self._check()
        if not (own := self._own_looms()):
            raise LoomError("the stack has no loom: boot one first")
        return own[0]

    @property
    def error(self) -> BaseException | None:
        """The exception with which this stack, or an open stack within it, has failed. Otherwise None."""
        return self._told_error()

    def chain(
        self,
        consumer: Stack,
        source: Words | None = None,
        target: Words | None = None,
        *,
        slots: int = 4,
        convert: bool = False,
    ) -> Mailbox:
        """Connect this stack to a consumer through a new mailbox, which the consumer owns.

        `source` is sent after each run of this stack, and arrives in `target` before a run of the consumer. By default
        both are the globals of the main looms.
        """
        with self._lock:
            self._check_peer(consumer, Stack)
            source = self.main.globals if source is None else source
            target = consumer.main.globals if target is None else target
            check_delivery(source, target, convert)
            _check_acyclic([self], [consumer])
            mailbox = consumer.mailbox(len(source), slots, convert=convert)
            try:
                self.send_to(mailbox, source)
                consumer.receive_from(mailbox, target[: source._size_as(target.precision)])
            except BaseException:
                self._outputs = [each for each in self._outputs if each.mailbox is not mailbox]
                mailbox.close()
                raise
            return mailbox

    def send_to(self, mailbox: Mailbox, source: Words | None = None) -> None:
        """Send `source` to a mailbox after each run. The default is the globals of the main loom."""
        self._check_peer(mailbox, Mailbox)
        source = self.main.globals if source is None else source
        mailbox._check_message(source)
        with self._connecting(mailbox, source):
            fed = [(each, port) for each in self._stacks() for port in each._inputs if port.mailbox is mailbox]
            _check_acyclic([self], [each for each, _ in fed])
            for _, port in fed:
                port.sources.append(self)
            self._outputs.append(Port(mailbox, source, []))
            mailbox._producers.append(self)

    def receive_from(self, mailbox: Mailbox, target: Words | None = None) -> None:
        """Receive a message into `target` before each run. The default is the globals of the main loom.

        An earlier input into the same words is replaced if its senders are all closed and its mailbox is empty.
        """
        self._check_peer(mailbox, Mailbox)
        target = self.main.globals if target is None else target
        mailbox._check_words(target)
        with self._connecting(mailbox, target):
            sources: list[Runner] = [
                each for each in self._stacks() if any(out.mailbox is mailbox for out in each._outputs)
            ]
            _check_acyclic(sources, [self])
            replaced = [each for each in self._inputs if _overlap(each.words, target)]
            if not all(each.mailbox.closed or each.is_spent for each in replaced):
                raise ValueError("another input of the stack arrives in the same words")
            port = Port(mailbox, target, sources)
            if self._runs and (left := self._runs[0].inputs) and any(each in replaced for each in left):
                self._runs[0].inputs = deque([*(each for each in left if each not in replaced), port])
            for each in replaced:
                self._inputs.remove(each)
            self._inputs.append(port)
            mailbox._consumers.append(self)
            for each in replaced:
                if each.sources and each.mailbox._owner is self:
                    each.mailbox._consumers.remove(self)
                    each.mailbox.close()
            self._context.notify()

    def submit(self, *programs: Program) -> None:
        """Queue a run of these programs, or if there are none, of the dispatches that the stack's looms hold.

        Nested stacks that hold dispatches get a run too. A later use of a run's looms or mailboxes comes after it.
        """
        with self._lock:
            if streams := [each for each in self._family() if each._streamed is not None]:
                self._context.scheduler.settle(streams)
            self._queue(self._pieces(programs))
            for inner in self._family()[1:]:
                if any(each._pending for each in inner._own_looms()):
                    inner._queue(inner._pieces(()))

    def stream(self, *programs: Program) -> None:
        """From now on, make a run whenever every input has a message. The programs are chosen as `submit` does."""
        with self._lock:
            self._check()
            if not self._inputs:
                raise LoomError("a stack that streams needs an input: call chain or receive_from first")
            if self._streamed is not None:
                self._context.scheduler.settle([self])
            pieces = self._pieces(programs)
            self._streamed = None if self._error else pieces
            self._context.scheduler.submitted()

    def stop(self) -> None:
        """End `stream`. The messages that have been sent so far get their runs first, as far as those can go."""
        self._context.scheduler.settle([self])
        with self._lock:
            self._check()
            self._streamed = None

    def poll(self) -> bool:
        """Say whether the runs of this stack and its nested stacks are done, after advancing all stacks by a frame.

        Raises `LoomError` if one of them has failed.
        """
        with self._lock:
            scheduler, frame = self._context.scheduler, self._context.scheduler.frame
            step = self._drive(turn=True)
            while step.outcome is Outcome.MOVED and scheduler.frame == frame and not self._is_done():
                step = self._drive(turn=False)
            return self._is_done()

    def wait(self, timeout: float | None = None) -> None:
        """Wait until the runs are done. With no timeout, a wait for mail that no run will bring raises `LoomError`."""
        deadline, scheduler = Deadline(timeout), self._context.scheduler
        # The held stacks get one turn, and more only while this one needs them, however long the device takes.
        turns = scheduler.turns
        while True:
            with self._context.changed:
                step = self._drive(scheduler.turns == turns or scheduler.holds(self._awaited()))
                has_had_turn = scheduler.turns != turns and not scheduler.is_in_turn
                if self._is_done() and (has_had_turn or not deadline.left()):
                    return
                if step.outcome is Outcome.STALLED and (reason := self._stall()):
                    if deadline.endless:
                        raise LoomError(f"the stack waits for {reason}, and no queued run will bring that")
                    self._context.changed.wait(deadline.slice(f"the stack still waits for {reason}"))
                    continue
            scheduler.rest(step, deadline.slice("the stack is still running"))
            if step.fence is not None and has_had_turn:
                # If that was the last of its work, the next step is left to the pool's thread.
                with self._lock:
                    scheduler.retire()
                    if self._is_done():
                        return

    def run(self, *programs: Program, timeout: float | None = None) -> None:
        """Call `submit` and then `wait`."""
        deadline = Deadline(timeout)
        self.submit(*programs)
        self.wait(None if deadline.endless else deadline.left())

    def move(self, device: Device | HasBinder) -> None:
        """Move the stack and all that it owns to another of the pool's devices, where its waiting runs go on.

        Its programs, views and connections stay valid. If it raises, nothing has moved.
        """
        self._settle()
        with self._lock:
            self._check()
            self._context.check_not_recording()
            binder = self._context.binder_for(device)
            members = [each for each in (self, *self._walk()) if each._binder is not binder]
            # Even if nothing moves, so that whether a failed check is seen does not depend on timing.
            for origin in {each._device for each in (self, *members)}:
                origin.fence().wait()
            self._context.scheduler.retire()
            self._check_healthy()
            for loom in self.looms:
                loom._check_results()
            commits = [each._prepare_move(binder) for each in members]
            try:
                for commit in commits:
                    commit()
            except BaseException as error:
                self._fail(error)
                raise

    def checkpoint(self) -> dict[str, NDArray[np.uint32]]:
        """Copy the words of all its looms to the host, under names such as "0.globals". Mail is not included."""
        return {name: each.bits.numpy() for name, each in self._state().items()}

    def restore(self, checkpoint: Mapping[str, NDArray[Any]]) -> None:
        """Load a checkpoint, which must come from a stack whose looms have the same sizes."""
        self._settle()
        with self._lock:
            if set(self._state()) != set(checkpoint):
                raise ValueError(f"the checkpoint is not of {len(self.looms)} looms")
            looms = self.looms
            saved = [{name: np.asarray(checkpoint[f"{at}.{name}"]) for name in BUFFERS} for at in range(len(looms))]
            for at, loom in enumerate(looms):
                loom._check_fit(str(at), saved[at])
            for loom, buffers in zip(looms, saved, strict=True):
                loom._restore(buffers)

    def _shows_runs(self) -> bool:
        return any(each._inputs or each._outputs or each._reaches_out() for each in self._family())

    def _reaches_out(self) -> bool:
        """Whether its runs can have an effect that outlasts the pool. A kernel that prints has a status word too."""
        return any(each.is_exposed for each in self._claims()) or any(each._status for each in self._own_looms())

    @contextmanager
    def _connecting(self, mailbox: Mailbox, words: Words) -> Iterator[None]:
        """Surround the adding of a port, which the runs that can already go on do not get."""
        scheduler, loom = self._context.scheduler, words._loom
        assert isinstance(loom, Loom)
        scheduler.settle([self])
        is_near = loom._context is self._context
        with self._lock, scheduler.regrouping([self, *mailbox._users(), *(loom._stacks if is_near else ())]):
            self._check_peer(mailbox, Mailbox)
            if is_near and self not in loom._stacks:
                loom._stacks = [*(each for each in loom._stacks if each in scheduler.stacks), self]
            yield

    def _state(self) -> dict[str, Words]:
        self._settle()
        with self._lock:
            self._check()
            self._check_idle()
            return {f"{at}.{name}": getattr(loom, name) for at, loom in enumerate(self.looms) for name in BUFFERS}

    def _stacks(self) -> list[Stack]:
        """All the stacks of the pool."""
        return self._root._within(Stack)

    def _pieces(self, programs: Sequence[Program]) -> list[Program]:
        """The programs, or else the dispatches that its looms hold, as programs that each fit in the quota."""
        self._check()
        # Whether the thread has met a failure yet is a matter of timing, so the wait is left to report a new one.
        if any(each._is_told for each in self._family()):
            self._check_healthy()
        self._context.check_not_recording()
        notify("replay", self._device)
        drained, pieces = [] if programs else self._own_looms(), []
        for program in programs:
            program._check()
            if program._loom._owner is not self:
                raise ValueError("the program is not of one of the stack's own looms")
            if len(program._dispatch_list) <= self._quota:
                pieces.append(program)
            else:
                pieces += [Program(program._loom, each) for each in program._dispatch_list.pieces(self._quota)]
        for loom in drained:
            pieces += [Program(loom, each) for each in loom._pending.pieces(self._quota)]
        for loom in drained:
            loom._pending = DispatchList()
        return pieces

    def _stall(self) -> str | None:
        """The mail that it waits for, if no run can bring that."""
        stacks = self._awaited()
        return None if ready_for(stacks) else next(filter(None, (each._waits_for() for each in stacks)), None)

    def _drive(self, turn: bool) -> Step:
        self._check_healthy()
        self._context.check_not_recording()
        step = self._context.scheduler.drive(turn)
        for each in self._awaited():
            each._give_up()
        self._check_healthy()
        return step

    def _consumers(self) -> list[Stack]:
        return [each for each in self._stacks() if any(self in port.sources for port in each._inputs)]

    def _check_peer(self, other: Stack | Mailbox, kind: type[Stack | Mailbox]) -> None:
        if not isinstance(other, kind):
            raise TypeError(f"expected a {kind._noun}, not {type(other).__name__}")
        self._check()
        other._check()
        if other._context is not self._context:
            raise ValueError(f"the {other._noun} belongs to another pool")

    def _release(self) -> None:
        # Its producers go on without it.
        own = [each.mailbox for each in self._inputs if each.mailbox._owner is self]
        for stack in self._stacks():
            stack._outputs = [each for each in stack._outputs if each.mailbox not in own]
        for mailbox in own:
            mailbox._producers.clear()
        Runner._release(self)
        Owner._release(self)


def _overlap(one: Words, other: Words) -> bool:
    if one._loom is not other._loom or one._find() is not other._find():
        return False
    return one._start < other._start + len(other) and other._start < one._start + len(one)


def _check_acyclic(producers: Sequence[Runner], consumers: list[Stack]) -> None:
    if any(each in producers for each in reachable(consumers, Stack._consumers)):
        raise LoomError("the stacks would wait for each other in a cycle")
