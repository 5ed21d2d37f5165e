"""The runs of a stack: how each receives, launches and sends, and how a failure spreads."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple, Self, cast

from loomc.runtime.errors import LoomError
from loomc.runtime.looms.binder import Binder
from loomc.runtime.looms.dispatches import Launch
from loomc.runtime.looms.loom import Loom
from loomc.runtime.looms.mailbox import Mailbox
from loomc.runtime.looms.ordering import Claim
from loomc.runtime.looms.program import Program
from loomc.runtime.looms.resource import Container
from loomc.runtime.looms.scheduler import Flight, Receipt, Schedulable
from loomc.runtime.looms.slices import Slice
from loomc.runtime.looms.words import Words
from loomc.support.reachability import reachable


class Port(NamedTuple):
    """An input or an output of a stack."""

    mailbox: Mailbox
    words: Words
    #: For an input, the stacks that have ever sent to it.
    sources: list[Runner]

    @property
    def loom(self) -> Loom:
        return cast(Loom, self.words._loom)

    @property
    def is_remote(self) -> bool:
        """Whether its messages pass through the host."""
        return self.words._binder.device is not self.mailbox._device

    @property
    def is_spent(self) -> bool:
        """Whether an input is empty, and every stack that sent to it is closed."""
        return bool(self.sources) and not self.mailbox._depth and all(each.closed for each in self.sources)

    @property
    def failure(self) -> BaseException | None:
        """For an input that is empty, and whose senders have all failed or are closed, the first of their errors."""
        if self.mailbox._depth or not all(each.closed or each._error for each in self.sources):
            return None
        return next((each._error for each in self.sources if each._error), None)


class Run(Receipt):
    """It has what is left to do. The ports are those that the stack has when the run gets to them."""

    def __init__(self, pieces: Sequence[Program]) -> None:
        self.inputs: deque[Port] | None = None
        self.outputs: deque[Port] | None = None
        #: The programs, and how many dispatches of the first have been launched.
        self.pieces, self.offset = deque(pieces), 0
        #: Those of the messages that it has taken.
        self.receipts: list[Receipt] = []


class Runner(Container):
    """The part of a stack that the scheduler uses. All that it does is under the pool's lock."""

    def __init__(self, owner: Container, binder: Binder, budget: int | None, priority: int, quota: int) -> None:
        super().__init__(owner._context, owner, binder, budget)
        #: In each frame, stacks with a higher priority take their turn first.
        self.priority = operator.index(priority)
        #: The dispatches of each frame, those that are left of this one, and whether a run needs more.
        self._quota, self._credit, self._is_spent = quota, quota, False
        self._inputs: list[Port] = []
        self._outputs: list[Port] = []
        self._runs: deque[Run] = deque()
        #: The programs of a stack that streams.
        self._streamed: list[Program] | None = None
        #: Counts what the runs have done, which tells a turn that moved from one that did not.
        self._steps = 0
        #: How many runs have launched and sent all that they had.
        self._finished = 0
        #: The last run that has put something on the device.
        self._latest = Receipt()
        #: Why it has failed, and the error that has spoiled the results of its runs on the device, if one has.
        self._error: BaseException | None = None
        self._fault: BaseException | None = None
        #: Whether the program has been told of that failure.
        self._is_told = False
        #: Whether a stack has ever been made within it.
        self._nests = False
        if isinstance(owner, Runner):
            owner._nests = True
        self._context.scheduler.stacks.append(self)

    def _family(self) -> list[Self]:
        """Itself and its nested stacks."""
        return [self, *self._within(type(self))] if self._nests else [self]

    def _users(self) -> Sequence[Schedulable]:
        return [self]

    def _claims(self) -> Iterator[Claim]:
        for loom in {*self._own_looms(), *(each.loom for each in (*self._inputs, *self._outputs))}:
            yield Claim(loom, is_exposed=loom._is_exposed() or loom._context is not self._context)
        yield from (Claim(each.mailbox, "receiving") for each in self._inputs)
        yield from (Claim(each.mailbox, "sending") for each in self._outputs)

    def _own_looms(self) -> list[Loom]:
        return [each for each in self._children if isinstance(each, Loom)]

    def _queue(self, pieces: Sequence[Program]) -> None:
        if self._error is None:
            self._begin(pieces)
            self._context.scheduler.submitted()

    def _begin(self, pieces: Sequence[Program]) -> None:
        if not self._runs and not self._latest.is_pending:
            self._refill()
            for loom in self._own_looms():
                if loom._status:
                    # The failure of a launch outside the stack is no longer its concern once that has been raised.
                    loom._status.latest = loom._status.untold
        self._runs.append(Run(pieces))

    def _feed(self) -> None:
        """If it streams and is idle, begin a run for the next messages, or fail if a failure keeps those away."""
        if self._is_hungry():
            self._begin(self._streamed or ())
            self._steps += 1
        elif cause := self._starvation():
            self._fail(_inherited(cause))

    def _starvation(self) -> BaseException | None:
        """The failure that keeps an input of an idle stream empty for good."""
        ports = self._inputs if self._streamed is not None and not self._runs else []
        return next(filter(None, (port.failure for port in ports)), None)

    def _give_up(self) -> None:
        """Fail the runs, of this stack and those that it waits for, whose senders are closed.

        Only a wait does this. Until then, the program may still chain another stack in a closed one's place.
        """
        for each in list(reachable([self], Runner._blockers)) if self._inputs or self._outputs else ():
            if each._runs and (inputs := each._runs[0].inputs) and inputs[0].is_spent and not inputs[0].failure:
                each._fail(LoomError("a stack that it receives from is closed"))

    def _is_hungry(self) -> bool:
        if self._streamed is None or self._runs:
            return False
        # A run fails at a closed mailbox.
        return any(each.mailbox.closed for each in self._inputs) or all(each.mailbox._depth for each in self._inputs)

    def _is_active(self) -> bool:
        return bool(self._runs) or self._streamed is not None

    def _is_ready(self) -> bool:
        """Whether it has something to do that needs no more mail."""
        return not self._waits_for() if self._runs else self._is_hungry() or self._starvation() is not None

    def _waits_for(self) -> str | None:
        """What mail the oldest run waits for."""
        run = self._runs[0] if self._runs else None
        if run and run.inputs:
            port = run.inputs[0]
            return None if port.mailbox.closed or port.mailbox._depth or port.failure else "a message"
        if run and run.outputs and run.outputs[0] in self._outputs:
            box = run.outputs[0].mailbox
            return "room in a mailbox" if box._depth == box._slots and not box.closed else None
        return None

    def _blockers(self) -> list[Runner]:
        """The stacks that could bring the mail that it waits for."""
        if not self._runs:
            ports = [] if self._streamed is None else self._inputs
            return [each for port in ports if not port.mailbox._depth for each in port.sources]
        if not self._waits_for():
            return []
        run = self._runs[0]
        if run.inputs:
            return run.inputs[0].sources
        assert run.outputs
        return cast(list[Runner], run.outputs[0].mailbox._consumers)

    def _runs_to_come(self, known: dict[Runner, int]) -> int:
        """The most runs that it can finish unless the program submits or sends more."""

        def messages(port: Port) -> int:
            senders = [each for each in set(port.sources) for out in each._outputs if out.mailbox is port.mailbox]
            return port.mailbox._depth + sum(each._runs_to_come(known) for each in senders)

        if self not in known:
            streamed = 0 if self._streamed is None else min(map(messages, self._inputs), default=0)
            known[self] = len(self._runs) + streamed
        return known[self]

    def _has_remote_work(self) -> bool:
        """Whether mail through the host may be held up by what it, or a stack that feeds it, has on a device."""
        senders = [each for port in self._inputs if port.is_remote for each in port.sources]
        senders += [self] * any(each.is_remote for each in self._outputs)
        return any(each._latest.is_pending for each in senders)

    def _has_remote_mail(self) -> bool:
        """Whether only its own kernels keep the oldest run from sending a message through the host."""
        run = self._runs[0] if self._runs else None
        return bool(run and run.is_pending and run.outputs and run.outputs[0].is_remote and not self._waits_for())

    def _may_follow(self, other: Runner) -> bool:
        """Whether sharing a wave gives the same results as taking its turn after the other's."""
        if self._device is not other._device or self.priority != other.priority:
            return False
        if any(each.is_remote for each in other._outputs):
            return False
        return not any(other in port.sources for port in self._inputs) and all(
            port.loom._owner is stack and port.loom._keeps_to_itself(port.words)
            for stack in (self, other)
            for port in (*stack._inputs, *stack._outputs)
        )

    def _delay(self) -> float:
        """The seconds until a pace lets the oldest run go on."""
        run = self._runs[0] if self._runs else None
        if run is None or run.inputs is None or run.inputs or run.offset or not run.pieces:
            return 0
        return run.pieces[0]._loom._delay()

    def _refill(self) -> None:
        self._credit, self._is_spent = self._quota, False

    def _receive(self) -> bool:
        """Take the messages that have come for the oldest run, and say whether it has them all."""
        run = self._runs[0]
        if run.inputs is None:
            run.inputs = deque(self._inputs)
        while run.inputs:
            port = run.inputs[0]
            receipt = port.mailbox._next_receipt()
            if receipt and receipt.is_pending and port.is_remote:
                return False
            if port.mailbox._try_receive(port.words) is None:
                if cause := port.failure:
                    raise _inherited(cause)
                return False
            self._steps += 1
            run.receipts += [receipt] if receipt else []
            run.inputs.popleft()
        return True

    def _take(self, part: Slice | None, launches: list[Launch]) -> None:
        """Add what the oldest run may launch now: no more than its credit, and than fits in `part`."""
        run = self._runs[0]
        while run.pieces:
            piece, first = run.pieces[0], run.offset
            piece._check_launch()
            if not first:
                self._is_spent = len(piece) > self._credit
                if self._is_spent or piece._loom._delay():
                    return
            size = len(piece._dispatch_list)
            stop = part.take(piece._dispatch_list, first) if part else size
            if stop == first < size:
                return
            self._steps += 1
            self._credit -= 0 if first else len(piece)
            launches.append(piece._prepare(first, stop))
            run.offset = stop if stop < size else 0
            if run.offset:
                return
            run.pieces.popleft()

    def _send(self, flight: Flight, has_moved: bool) -> None:
        """Send what the oldest run can, and end it if that is all. `has_moved` is about this wave so far."""
        run = self._runs[0]
        if has_moved:
            self._board(run, flight)
        if run.inputs or run.pieces:
            return
        if run.outputs is None:
            run.outputs = deque(self._outputs)
        while run.outputs:
            if (port := run.outputs[0]) in self._outputs:
                # The host would otherwise wait for the kernels while it holds the lock.
                if port.is_remote and run.is_pending:
                    return
                if not port.mailbox._try_send(port.words, run):
                    return
            self._board(run, flight)
            run.outputs.popleft()
        self._board(run, flight)
        self._runs.popleft()
        self._finished += 1

    def _board(self, run: Run, flight: Flight) -> None:
        self._steps += 1
        if run.flight is not flight:
            flight.after += [each for each in (self._latest.flight, *(x.flight for x in run.receipts)) if each]
            flight.checks.append(partial(self._check_run, run, self._own_looms()))
            run.flight, self._latest = flight, run

    def _check_run(self, run: Run, looms: list[Loom]) -> None:
        """A status word does not say which run has failed, so all that are on the device then count as failed."""
        for loom in looms:
            if loom._status and (failure := loom._status.peek()):
                self._fault = self._fault or failure
            try:
                if loom._guard:
                    loom._guard.check()
            except LoomError as error:
                self._fault = self._fault or error
        if cause := next((each.error for each in run.receipts if each.error), None):
            self._fault = self._fault or _inherited(cause)
        run.receipts = [each for each in run.receipts if each.is_pending]
        if self._fault:
            run.error = self._fault
            self._fail(self._fault)

    def _fail(self, error: BaseException) -> None:
        self._error, self._streamed, self._is_spent = self._error or error, None, False
        self._runs.clear()
        self._steps += 1
        self._context.notify()

    def _awaited(self) -> list[Runner]:
        """Itself and its nested stacks, and the stacks that may still bring mail to those of them that stream."""

        def feeders(stack: Runner) -> list[Runner]:
            return [] if stack._streamed is None else [each for port in stack._inputs for each in port.sources]

        own: list[Runner] = self._family()
        return [*own, *reachable(own, feeders)] if any(each._streamed is not None for each in own) else own

    def _is_done(self) -> bool:
        stacks = self._awaited()
        # A failure is passed down a stream one stack at a time.
        for each in stacks * len(stacks) if any(each._error for each in stacks) else ():
            each._feed()
        self._check_healthy()
        return not any(each._runs or each._latest.is_pending or each._is_hungry() for each in stacks)

    def _first_error(self) -> BaseException | None:
        with self._lock:
            return next((each._error for each in self._family() if each._error), None)

    def _told_error(self) -> BaseException | None:
        """The same for the caller's eyes, after which no wait on the device raises the failed check behind it."""
        with self._lock:
            error = cause = self._first_error()
            while cause:
                for stack in self._root._within(Runner):
                    stack._is_told |= stack._error is cause
                for loom in self._root._within(Loom):
                    if loom._status and loom._status.untold is cause:
                        loom._status.untold = None
                cause = cause.__cause__
            return error

    def _report(self) -> None:
        """Raise a failure that nobody knows of, so that a loom's old words do not pass for the results of its runs."""
        if self._error and not self._is_told and not self._closed:
            # The wait of a read raises a failed check itself.
            with self._lock:
                if not any(each._status and each._status.untold for each in self._own_looms()):
                    self._check_healthy()

    def _check_healthy(self) -> None:
        self._check()
        if error := self._told_error():
            which = "the stack" if self._error else "a stack within the stack"
            raise LoomError(f"{which} has failed: {str(error) or type(error).__name__}") from error

    def _drop_runs(self) -> None:
        self._runs.clear()
        self._streamed = None

    def _release(self) -> None:
        self._drop_runs()
        self._inputs, self._outputs = [], []
        if self in (stacks := self._context.scheduler.stacks):
            stacks.remove(self)


def _inherited(cause: BaseException) -> LoomError:
    error = LoomError(f"a stack that it receives from has failed: {cause}")
    error.__cause__ = cause
    return error
