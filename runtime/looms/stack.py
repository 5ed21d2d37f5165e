"""A stack: a group of looms with a budget and a share of the device, linked to other stacks by mailboxes."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Iterator, Mapping, Sequence, Sized
from functools import partial
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from loomc.runtime.errors import DeviceError, LoomError, OverBudget
from loomc.runtime.failures import is_failure
from loomc.runtime.looms.dispatches import DispatchList
from loomc.runtime.looms.loom import BUFFERS, Loom, Shape, shape_of
from loomc.runtime.looms.mailbox import Mailbox, check_delivery
from loomc.runtime.looms.program import Launcher, Program
from loomc.runtime.looms.resource import Container, at_least
from loomc.runtime.looms.scheduler import Outcome
from loomc.runtime.looms.words import Words
from loomc.runtime.waiting import Deadline, Fence
from loomc.support.reachability import reachable

MAX_DEPTH = 4


class Owner(Container):
    """The base of `Pool` and `Stack`, which both make and own looms, mailboxes and stacks."""

    #: The runs that are not done, which only a stack has.
    _runs: Sized = ()

    @property
    def looms(self) -> list[Loom]:
        """The open looms that it owns, parked or not, including those of nested stacks."""
        with self._lock:
            return self._within(Loom)

    def boot(self, instances: int = 1, reg_size: int = 0, globals_size: int = 0, precision: str = "f32") -> Loom:
        """Make a loom whose buffers are all zeros. `reg_size` and `globals_size` count 32-bit words.

        Raises `OverBudget` if the pool's cap on looms or a memory budget would be exceeded.
        """
        return self._boot(shape_of(instances, reg_size, globals_size, precision))

    def mailbox(
        self, slot_size: int, slots: int, *, convert: bool = False, senders: Sequence[Loom] | None = None
    ) -> Mailbox:
        """Make a mailbox that holds `slots` messages of up to `slot_size` words each.

        With `convert`, a message is converted to its receiver's precision instead of being refused. With `senders`,
        only those looms may send, and a wait that none of them can end raises `LoomError`.
        """
        slot_size, slots = at_least(1, "slot_size", slot_size), at_least(1, "slots", slots)
        senders = None if senders is None else list(senders)
        if not all(isinstance(each, Loom) for each in senders or ()):
            raise TypeError("a mailbox's senders are looms")
        return self._add(4 * slot_size * slots, partial(Mailbox, self, slot_size, slots, convert, senders))

    def stack(self, *, budget: int | None = None, priority: int = 0, quota: int = 256) -> Stack:
        """Make a stack. In each frame it launches at most `quota` dispatches, ahead of stacks of lower priority."""
        limit = None if budget is None else at_least(0, "a budget", budget)
        return self._add(limit or 0, partial(Stack, self, limit, priority, at_least(1, "a quota", quota)))

    def _boot(self, shape: Shape) -> Loom:
        with self._lock:
            self._check()
            root, most, nbytes = self._root, self._context.max_looms, sum(shape.sizes())
            if len(root._within(Loom)) >= most:
                if not root._idle():
                    raise OverBudget(f"cannot boot another loom: the pool allows {most}")
                self._make_room(nbytes)
                if len(root._within(Loom)) >= most:
                    root._idle()[0].close()
            return self._add(nbytes, partial(Loom, self, shape))

    def _check_idle(self) -> None:
        if any(each._runs for each in (self, *self._within(Stack))):
            raise LoomError(f"the {self._noun} has runs that are not done: wait for them first")

    def _release(self) -> None:
        # A stack is closed after those that it sends to. The other resources follow, the newest first.
        stacks = self._within(Stack)
        for stack in TopologicalSorter({each: each._consumers() for each in reversed(stacks)}).static_order():
            if stack in stacks:
                stack.close()
        while self._children:
            self._children[-1].close()


class _Port(NamedTuple):
    """An input or an output of a stack."""

    mailbox: Mailbox
    words: Words
    #: For an input, the stacks that have ever sent to it.
    sources: list[Stack]


class Stack(Owner):
    """A group of looms with a memory budget and a share of the device. `Pool.stack` and `Stack.stack` make one.

    A run takes one message from each input, launches its dispatches, and sends one message to each output.
    """

    _noun = "stack"

    def __init__(self, owner: Owner, budget: int | None, priority: int, quota: int) -> None:
        super().__init__(owner._context, owner, budget)
        self._depth: int = owner._depth + 1 if isinstance(owner, Stack) else 1
        if self._depth > MAX_DEPTH:
            raise LoomError(f"stacks nest at most {MAX_DEPTH} deep")
        #: In each frame, stacks with a higher priority take their turn first.
        self.priority = operator.index(priority)
        self._quota = quota
        self._inputs: list[_Port] = []
        self._outputs: list[_Port] = []
        #: Each run is a generator that yields to end its turn. It yields what mail it waits for, or else None.
        self._runs: deque[Iterator[str | None]] = deque()
        #: Counts what the runs have done, which tells a turn that moved from one that did not.
        self._steps = 0
        self._waits_for: str | None = None
        self._fence: Fence | None = None
        self._error: BaseException | None = None

    def __repr__(self) -> str:
        state = "closed " if self._closed else "failed " if self.error else ""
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
        with self._lock:
            return next((each._error for each in (self, *self._within(Stack)) if each._error), None)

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
        with self._lock:
            self._check_peer(mailbox, Mailbox)
            source = self.main.globals if source is None else source
            mailbox._check_message(source)
            fed = [(each, port) for each in self._stacks() for port in each._inputs if port.mailbox is mailbox]
            _check_acyclic([self], [each for each, _ in fed])
            for _, port in fed:
                port.sources.append(self)
            self._outputs.append(_Port(mailbox, source, []))

    def receive_from(self, mailbox: Mailbox, target: Words | None = None) -> None:
        """Receive a message into `target` before each run. The default is the globals of the main loom.

        An earlier input into the same words is replaced if its senders are all closed and its mailbox is empty.
        """
        with self._lock:
            self._check_peer(mailbox, Mailbox)
            target = self.main.globals if target is None else target
            mailbox._check_words(target)
            sources = [each for each in self._stacks() if any(out.mailbox is mailbox for out in each._outputs)]
            _check_acyclic(sources, [self])
            replaced = [each for each in self._inputs if _overlap(each.words, target)]
            if not all(each.mailbox.closed or _is_spent(each, closed=True) for each in replaced):
                raise ValueError("another input of the stack arrives in the same words")
            for each in replaced:
                self._inputs.remove(each)
                if each.sources and each.mailbox._owner is self:
                    each.mailbox.close()
            self._inputs.append(_Port(mailbox, target, sources))

    def submit(self, *programs: Program) -> None:
        """Queue a run of these programs, or if there are none, of the dispatches that the stack's looms hold.

        Nested stacks that hold dispatches get a run too. Runs advance only while some stack is polled or waited for.
        """
        with self._lock:
            self._check_healthy()
            self._context.check_not_recording()
            for program in programs:
                program._check()
                if program._loom._owner is not self:
                    raise ValueError("the program is not of one of the stack's own looms")
            self._queue(programs)
            for inner in self._within(Stack):
                if any(each._pending for each in inner._own_looms()):
                    inner._queue(())

    def poll(self) -> bool:
        """Advance all stacks by one frame, and say whether the runs of this stack and its nested stacks are done.

        Raises `LoomError` if one of them has failed.
        """
        return self._poll()[0]

    def wait(self, timeout: float | None = None) -> None:
        """Poll until the runs are done. With no timeout, a wait for mail that no run will bring raises `LoomError`."""
        deadline = Deadline(timeout)
        while True:
            with self._context.changed:
                done, outcome = self._poll()
                if done:
                    return
                reason = next((each._waits_for for each in (self, *self._within(Stack)) if each._waits_for), None)
                if outcome is Outcome.STALLED and reason:
                    if deadline.endless:
                        raise LoomError(f"the stack waits for {reason}, and no queued run will bring that")
                    self._context.changed.wait(deadline.slice(f"the stack still waits for {reason}"))
                    continue
            pause = deadline.slice("the stack is still running")
            if outcome is not Outcome.MOVED:
                self._context.scheduler.rest(pause)

    def run(self, *programs: Program, timeout: float | None = None) -> None:
        """Call `submit` and then `wait`."""
        deadline = Deadline(timeout)
        self.submit(*programs)
        self.wait(None if deadline.endless else deadline.left())

    def checkpoint(self) -> dict[str, NDArray[np.uint32]]:
        """Copy the words of all its looms to the host, under names such as "0.globals". Mail is not included."""
        return {name: each.bits.numpy() for name, each in self._state().items()}

    def restore(self, checkpoint: Mapping[str, NDArray[Any]]) -> None:
        """Load a checkpoint, which must come from a stack whose looms have the same sizes."""
        with self._lock:
            if set(self._state()) != set(checkpoint):
                raise ValueError(f"the checkpoint is not of {len(self.looms)} looms")
            looms = self.looms
            saved = [{name: np.asarray(checkpoint[f"{at}.{name}"]) for name in BUFFERS} for at in range(len(looms))]
            for at, loom in enumerate(looms):
                loom._check_fit(str(at), saved[at])
            for loom, buffers in zip(looms, saved, strict=True):
                loom._restore(buffers)

    def _state(self) -> dict[str, Words]:
        with self._lock:
            self._check()
            self._check_idle()
            return {f"{at}.{name}": getattr(loom, name) for at, loom in enumerate(self.looms) for name in BUFFERS}

    def _stacks(self) -> list[Stack]:
        """All the stacks of the pool."""
        return self._root._within(Stack)

    def _own_looms(self) -> list[Loom]:
        return [each for each in self._children if isinstance(each, Loom)]

    def _queue(self, programs: Sequence[Program]) -> None:
        drained, pieces = [] if programs else self._own_looms(), []
        for program in programs:
            fits = len(program._dispatch_list) <= self._quota
            pieces += [program] if fits else self._split(program._loom, program._dispatch_list)
        for loom in drained:
            pieces += self._split(loom, loom._pending)
        self._runs.append(self._perform(pieces))
        for loom in drained:
            loom._pending = DispatchList()

    def _split(self, loom: Launcher, dispatches: DispatchList) -> list[Program]:
        return [Program(loom, each) for each in dispatches.pieces(self._quota)]

    def _perform(self, pieces: list[Program]) -> Iterator[str | None]:
        for port in list(self._inputs):
            while port.mailbox._try_receive(port.words) is None:
                if _is_spent(port, closed=False):
                    cause = next((each._error for each in port.sources if each._error), None)
                    problem = f"has failed: {cause}" if cause else "is closed"
                    raise LoomError(f"a stack that it receives from {problem}") from cause
                yield "a message"
            self._steps += 1
        left = self._quota
        for piece in pieces:
            while len(piece) > left or not piece._try_launch():
                yield None
                left = self._quota
            left -= len(piece)
            self._steps += 1
        for port in list(self._outputs):
            while port in self._outputs and not port.mailbox._try_send(port.words):
                yield "room in a mailbox"
            self._steps += 1
        self._fence = self._device.fence()
        self._steps += 1

    def _turn(self) -> Outcome:
        if not self._runs:
            return Outcome.STALLED
        before = self._steps
        try:
            try:
                self._waits_for = next(self._runs[0])
            except StopIteration:
                self._waits_for = None
                self._runs.popleft()
        except Exception as error:
            self._fail(error)
            return Outcome.MOVED
        except BaseException as error:
            # Ctrl-C ends the generator, and the rest of the run with it.
            self._fail(error)
            raise
        return Outcome.MOVED if self._steps != before else Outcome.STALLED if self._waits_for else Outcome.BUSY

    def _poll(self) -> tuple[bool, Outcome]:
        with self._lock:
            self._check_healthy()
            self._context.check_not_recording()
            outcome = self._context.scheduler.frame(self._stacks())
            done = all([each._is_done() for each in (self, *self._within(Stack))])
            self._check_healthy()
            return done, outcome

    def _is_done(self) -> bool:
        try:
            if self._fence is not None and self._fence.wait(0):
                self._fence = None
                for loom in self._own_looms():
                    loom._check_results()
        except Exception as error:
            if not isinstance(error, (DeviceError, LoomError)) and not is_failure(error):
                raise
            self._fail(error)
        return not self._runs and self._fence is None

    def _fail(self, error: BaseException) -> None:
        self._error, self._waits_for = self._error or error, None
        self._runs.clear()
        self._context.changed.notify_all()

    def _consumers(self) -> list[Stack]:
        return [each for each in self._stacks() if any(self in port.sources for port in each._inputs)]

    def _check_healthy(self) -> None:
        self._check()
        if error := self.error:
            which = "the stack" if self._error else "a stack within the stack"
            raise LoomError(f"{which} has failed: {str(error) or type(error).__name__}") from error

    def _check_peer(self, other: Stack | Mailbox, kind: type[Stack | Mailbox]) -> None:
        if not isinstance(other, kind):
            raise TypeError(f"expected a {kind._noun}, not {type(other).__name__}")
        self._check()
        other._check()
        if other._context is not self._context:
            raise ValueError(f"the {other._noun} belongs to another pool")

    def _release(self) -> None:
        self._runs.clear()
        # Its producers go on without it.
        own = [each.mailbox for each in self._inputs if each.mailbox._owner is self]
        for stack in self._stacks():
            stack._outputs = [each for each in stack._outputs if each.mailbox not in own]
        self._inputs, self._outputs, self._fence = [], [], None
        super()._release()


def _is_spent(port: _Port, closed: bool) -> bool:
    """Whether an input is empty, and every stack that sent to it is closed or, unless `closed`, has failed."""
    gone = all(each.closed or (each._error is not None and not closed) for each in port.sources)
    return bool(port.sources) and gone and not port.mailbox.depth


def _overlap(one: Words, other: Words) -> bool:
    if one._loom is not other._loom or one._find() is not other._find():
        return False
    return one._start < other._start + len(other) and other._start < one._start + len(one)


def _check_acyclic(producers: list[Stack], consumers: list[Stack]) -> None:
    if any(each in producers for each in reachable(consumers, Stack._consumers)):
        raise LoomError("the stacks would wait for each other in a cycle")
