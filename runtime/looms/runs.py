"""The runs of a stack: how each receives, launches and sends, and how a failure spreads."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from loomc.runtime.errors import LoomError
from loomc.runtime.looms.binder import Binder
from loomc.runtime.looms.dispatches import Launch
from loomc.runtime.looms.loom import Loom
from loomc.runtime.looms.mailbox import Mailbox
from loomc.runtime.looms.program import Program
from loomc.runtime.looms.resource import Container
from loomc.runtime.looms.scheduler import Flight, Receipt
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
    def is_remote(self) -> bool:
        """Whether its messages pass through the host."""
        return self.words._binder.device is not self.mailbox._device

    def is_spent(self, closed: bool) -> bool:
        """Whether an input is empty, and every stack that sent to it is closed or, unless `closed`, has failed."""
        gone = all(each.closed or (each._error is not None and not closed) for each in self.sources)
        return bool(self.sources) and gone and not self.mailbox.depth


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
        #: What mail the oldest run waits for.
        self._waits_for: str | None = None
        #: The last run that has put something on the device.
        self._latest = Receipt()
        #: Why it has failed, and the error that has spoiled the results of its runs on the device, if one has.
        self._error: BaseException | None = None
        self._fault: BaseException | None = None
        self._context.scheduler.stacks.append(self)

    def _own_looms(self) -> list[Loom]:
        return [each for each in self._children if isinstance(each, Loom)]

    def _queue(self, pieces: Sequence[Program]) -> None:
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
        elif self._streamed is not None and not self._runs:
            for port in self._inputs:
                if port.is_spent(closed=False) and any(each._error for each in port.sources):
                    self._fail(_starved(port))

    def _is_hungry(self) -> bool:
        if self._streamed is None or self._runs:
            return False
        # A run fails at a closed mailbox.
        return any(each.mailbox.closed for each in self._inputs) or all(each.mailbox.depth for each in self._inputs)

    def _is_active(self) -> bool:
        return bool(self._runs) or self._streamed is not None

    def _delay(self) -> float:
        """The seconds until a pace lets the oldest run go on."""
        pieces = self._runs[0].pieces
        return pieces[0]._loom._delay() if pieces else 0

    def _refill(self) -> None:
        self._credit, self._is_spent = self._quota, False

    def _receive(self) -> bool:
        """Take the messages that have come for the oldest run, and say whether it has them all."""
        run, self._waits_for = self._runs[0], None
        if run.inputs is None:
            run.inputs = deque(self._inputs)
        while run.inputs:
            port = run.inputs[0]
            receipt = port.mailbox._next_receipt()
            if receipt and receipt.is_pending and port.is_remote:
                return False
            if port.mailbox._try_receive(port.words) is None:
                if port.is_spent(closed=False):
                    raise _starved(port)
                self._waits_for = "a message"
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
                    self._waits_for = "room in a mailbox"
                    return
            self._board(run, flight)
            run.outputs.popleft()
        self._board(run, flight)
        self._runs.popleft()

    def _board(self, run: Run, flight: Flight) -> None:
        self._steps += 1
        if run.flight is not flight:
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
        self._error, self._waits_for, self._streamed, self._is_spent = self._error or error, None, None, False
        self._runs.clear()
        self._steps += 1
        self._context.notify()

    def _awaited(self) -> list[Runner]:
        """Itself and its nested stacks, and the stacks that may still bring mail to those of them that stream."""

        def feeders(stack: Runner) -> list[Runner]:
            return [] if stack._streamed is None else [each for port in stack._inputs for each in port.sources]

        own = [self, *self._within(Runner)]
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
            return next((each._error for each in (self, *self._within(Runner)) if each._error), None)

    def _told_error(self) -> BaseException | None:
        """The same for the caller's eyes, after which no wait on the device raises the failed check behind it."""
        with self._lock:
            error = cause = self._first_error()
            while cause:
                for loom in self._root._within(Loom):
                    if loom._status and loom._status.untold is cause:
                        loom._status.untold = None
                cause = cause.__cause__
            return error

    def _check_healthy(self) -> None:
        self._check()
        if error := self._told_error():
            which = "the stack" if self._error else "a stack within the stack"
            raise LoomError(f"{which} has failed: {str(error) or type(error).__name__}") from error

    def _release(self) -> None:
        self._runs.clear()
        self._inputs, self._outputs, self._streamed, self._waits_for = [], [], None, None
        if self in (stacks := self._context.scheduler.stacks):
            stacks.remove(self)


def _inherited(cause: BaseException) -> LoomError:
    error = LoomError(f"a stack that it receives from has failed: {cause}")
    error.__cause__ = cause
    return error


def _starved(port: Port) -> LoomError:
    cause = next((each._error for each in port.sources if each._error), None)
    return _inherited(cause) if cause else LoomError("a stack that it receives from is closed")
