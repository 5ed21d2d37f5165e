"""A stack: a group of looms with a budget and a share of the device, linked to other stacks by mailboxes."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from loomc.runtime.errors import DeviceError, LoomError
from loomc.runtime.failures import is_failure
from loomc.runtime.looms.chain import Chain
from loomc.runtime.looms.loom import BUFFERS, Loom
from loomc.runtime.looms.mailbox import Mailbox, check_delivery
from loomc.runtime.looms.owner import Owner
from loomc.runtime.looms.program import Program
from loomc.runtime.looms.scheduler import Outcome
from loomc.runtime.looms.words import Words
from loomc.runtime.waiting import Deadline, Fence

MAX_DEPTH = 4


class _Link(NamedTuple):
    mailbox: Mailbox
    words: Words
    #: For an input, the stacks that have ever sent to it.
    sources: list[Stack]


class Stack(Owner):
    """`Pool.stack` and `Stack.stack` make one.

    A run takes one message from each of its inputs, launches its dispatches, and sends one to each of its outputs.
    """

    _noun = "stack"

    def __init__(self, owner: Owner, budget: int | None, priority: int, quota: int) -> None:
        super().__init__(owner, budget)
        self._depth: int = owner._depth + 1 if isinstance(owner, Stack) else 1
        if self._depth > MAX_DEPTH:
            raise LoomError(f"stacks nest at most {MAX_DEPTH} deep")
        self.priority, self._quota = operator.index(priority), quota
        self._inputs: list[_Link] = []
        self._outputs: list[_Link] = []
        #: Each run yields to end its turn: what mail it waits for, or else None.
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
        """The oldest of its own looms."""
        self._check()
        if not (own := self._own_looms()):
            raise LoomError("the stack has no loom: boot one first")
        return own[0]

    @property
    def error(self) -> BaseException | None:
        """Why it, or an open stack within it, has failed."""
        with self._pool._lock:
            return next((each._error for each in (self, *self._stacks()) if each._error), None)

    def chain(
        self,
        consumer: Stack,
        source: Words | None = None,
        target: Words | None = None,
        *,
        slots: int = 4,
        convert: bool = False,
    ) -> Mailbox:
        """Send `source` after each run, to arrive in `target` before one of the consumer's.

        They are by default the globals of the main looms. The consumer owns the new mailbox.
        """
        with self._pool._lock:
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
        """Add an output. Stacks that share one can be joined on its depth."""
        with self._pool._lock:
            self._check_peer(mailbox, Mailbox)
            source = self.main.globals if source is None else source
            mailbox._check_message(source)
            fed = [(each, link) for each in self._pool._stacks() for link in each._inputs if link.mailbox is mailbox]
            _check_acyclic([self], [each for each, _ in fed])
            for _, link in fed:
                link.sources.append(self)
            self._outputs.append(_Link(mailbox, source, []))

    def receive_from(self, mailbox: Mailbox, target: Words | None = None) -> None:
        """Add an input. It replaces one whose sources are all closed, and whose messages are all taken."""
        with self._pool._lock:
            self._check_peer(mailbox, Mailbox)
            target = self.main.globals if target is None else target
            mailbox._check_words(target)
            sources = [each for each in self._pool._stacks() if any(out.mailbox is mailbox for out in each._outputs)]
            _check_acyclic(sources, [self])
            replaced = [each for each in self._inputs if _overlap(each.words, target)]
            if not all(each.mailbox.closed or _is_spent(each, closed=True) for each in replaced):
                raise ValueError("another input of the stack arrives in the same words")
            for each in replaced:
                self._inputs.remove(each)
                if each.sources and each.mailbox._owner is self:
                    each.mailbox.close()
            self._inputs.append(_Link(mailbox, target, sources))

    def submit(self, *programs: Program) -> None:
        """Queue a run of these programs, or else of the dispatches that its looms hold.

        Stacks within it that hold dispatches get a run too. Runs move only while some stack is polled or waited for.
        """
        with self._pool._lock:
            self._check_healthy()
            self._pool._check_immediate()
            for program in programs:
                program._check()
                if program._loom._owner is not self:
                    raise ValueError("the program is not of one of the stack's own looms")
            self._queue(programs)
            for inner in self._stacks():
                if any(each._pending for each in inner._own_looms()):
                    inner._queue(())

    def poll(self) -> bool:
        """Move all stacks on by a frame, and say whether this one's runs, and those within it, are done.

        It raises LoomError if one of them has failed.
        """
        return self._poll()[0]

    def wait(self, timeout: float | None = None) -> None:
        """Poll until it is done. If it waits for mail that no queued run will bring, only a timeout lets it go on."""
        deadline = Deadline(timeout)
        while True:
            with self._pool._changed:
                done, outcome = self._poll()
                if done:
                    return
                reason = next((each._waits_for for each in (self, *self._stacks()) if each._waits_for), None)
                if outcome is Outcome.STALLED and reason:
                    if deadline.endless:
                        raise LoomError(f"the stack waits for {reason}, and no queued run will bring that")
                    self._pool._changed.wait(deadline.slice(f"the stack still waits for {reason}"))
                    continue
            pause = deadline.slice("the stack is still running")
            if outcome is not Outcome.MOVED:
                self._pool._scheduler.rest(pause)

    def run(self, *programs: Program, timeout: float | None = None) -> None:
        """Submit and wait."""
        deadline = Deadline(timeout)
        self.submit(*programs)
        self.wait(None if deadline.endless else deadline.left())

    def checkpoint(self) -> dict[str, NDArray[np.uint32]]:
        """The words of all its looms, on the host, under names such as "0.globals". Mail is not included."""
        return {name: each.bits.numpy() for name, each in self._state().items()}

    def restore(self, checkpoint: Mapping[str, NDArray[Any]]) -> None:
        """Take the checkpoint of a stack whose looms have the same sizes."""
        with self._pool._lock:
            if set(self._state()) != set(checkpoint):
                raise ValueError(f"the checkpoint is not of {len(self.looms)} looms")
            saved = [
                (loom, {name: np.asarray(checkpoint[f"{at}.{name}"]) for name in BUFFERS})
                for at, loom in enumerate(self.looms)
            ]
            for at, (loom, buffers) in enumerate(saved):
                loom._check_fit(str(at), buffers)
            for loom, buffers in saved:
                loom._restore(buffers)

    def _state(self) -> dict[str, Words]:
        with self._pool._lock:
            self._check()
            self._check_idle()
            return {f"{at}.{name}": getattr(loom, name) for at, loom in enumerate(self.looms) for name in BUFFERS}

    def _own_looms(self) -> list[Loom]:
        return [each for each in self._members if isinstance(each, Loom)]

    def _queue(self, programs: Sequence[Program]) -> None:
        drained, pieces = [] if programs else self._own_looms(), []
        for program in programs:
            fits = len(program._chain) <= self._quota
            pieces += [program] if fits else self._split(program._loom, program._chain)
        for loom in drained:
            pieces += self._split(loom, loom._pending)
        self._runs.append(self._perform(pieces))
        for loom in drained:
            loom._pending = Chain()

    def _split(self, loom: Loom, chain: Chain) -> list[Program]:
        return [Program(loom, each) for each in chain.pieces(self._quota)]

    def _perform(self, pieces: list[Program]) -> Iterator[str | None]:
        for link in list(self._inputs):
            while link.mailbox._try_receive(link.words) is None:
                if _is_spent(link, closed=False):
                    cause = next((each._error for each in link.sources if each._error), None)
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
        for link in list(self._outputs):
            while link in self._outputs and not link.mailbox._try_send(link.words):
                yield "room in a mailbox"
            self._steps += 1
        self._fence = self._pool._binder.device.fence()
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
        with self._pool._lock:
            self._check_healthy()
            self._pool._check_immediate()
            outcome = self._pool._scheduler.frame()
            done = all([each._is_done() for each in (self, *self._stacks())])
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
        self._pool._changed.notify_all()

    def _consumers(self) -> list[Stack]:
        return [each for each in self._pool._stacks() if any(self in link.sources for link in each._inputs)]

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
        if other._pool is not self._pool:
            raise ValueError(f"the {other._noun} belongs to another pool")

    def _release(self) -> None:
        self._runs.clear()
        # Its producers go on without it.
        own = [each.mailbox for each in self._inputs if each.mailbox._owner is self]
        for stack in self._pool._stacks():
            stack._outputs = [each for each in stack._outputs if each.mailbox not in own]
        self._inputs, self._outputs, self._fence = [], [], None
        super()._release()


def _is_spent(link: _Link, closed: bool) -> bool:
    """Whether an input is empty, and every stack that sent to it is closed or, unless `closed`, has failed."""
    gone = all(each.closed or (each._error is not None and not closed) for each in link.sources)
    return bool(link.sources) and gone and not link.mailbox.depth


def _overlap(one: Words, other: Words) -> bool:
    if one._loom is not other._loom or one._find() is not other._find():
        return False
    return one._start < other._start + len(other) and other._start < one._start + len(one)


def _check_acyclic(producers: list[Stack], consumers: list[Stack]) -> None:
    reached, waiting = set(), list(consumers)
    while waiting:
        if (stack := waiting.pop()) in producers:
            raise LoomError("the stacks would wait for each other in a cycle")
        if stack not in reached:
            reached.add(stack)
            waiting += stack._consumers()
