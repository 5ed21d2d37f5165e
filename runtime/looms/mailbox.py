"""A queue of messages between looms. The payloads stay on the device, and the host keeps their headers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from loomc.runtime.errors import LoomError
from loomc.runtime.looms import words
from loomc.runtime.looms.binder import Binder
from loomc.runtime.looms.ordering import ready_for
from loomc.runtime.looms.resource import Container, Resource
from loomc.runtime.looms.scheduler import Outcome, Receipt, Schedulable, Step
from loomc.runtime.looms.words import Words
from loomc.runtime.waiting import SLICE_SECONDS, Deadline

_T = TypeVar("_T")


class Peer(Schedulable, Protocol):
    """A stack that sends to a mailbox or receives from it."""

    _closed: bool
    _error: BaseException | None

    def _check_healthy(self) -> None: ...
    def _give_up(self) -> None: ...


class Mailbox(Resource):
    """A first-in, first-out queue of messages between looms. `Pool.mailbox` makes one, and any thread may use it.

    Sending and receiving are copies in the device's queue. A message therefore holds what earlier work wrote, and a
    slot is free again as soon as the copy out of it is issued.
    """

    _noun = "mailbox"

    def __init__(
        self,
        owner: Container,
        binder: Binder,
        slot_size: int,
        slots: int,
        convert: bool,
        senders: Sequence[Resource] | None,
    ) -> None:
        super().__init__(owner._context, owner, binder)
        self._slot_size, self._slots, self._convert = slot_size, slots, convert
        self._senders, self._root = senders, owner._root
        #: The looms that wait for a message with no timeout, by their calls.
        self._receivers: dict[object, Resource | None] = {}
        self._ring: Words | None = words.over(self._binder, self._device.allocate(4 * slot_size * slots), words.BITS)
        #: The length and the precision of the message in each slot that has been used.
        self._headers: dict[int, tuple[int, str]] = {}
        #: The run that sent each of those messages, if a stack did.
        self._receipts: dict[int, Receipt | None] = {}
        self._producers: list[Peer] = []
        self._consumers: list[Peer] = []
        # A message comes or goes by one increment, so Ctrl-C cannot leave half of one.
        self._sent = self._received = 0

    def __repr__(self) -> str:
        return "<closed mailbox>" if self._closed else f"<mailbox: {self._depth} of {self._slots} slots in use>"

    @property
    def nbytes(self) -> int:
        """The bytes of device memory that its slots take."""
        return 0 if self._ring is None else 4 * self._slot_size * self._slots

    @property
    def slot_size(self) -> int:
        """The most words that one message may have."""
        return self._slot_size

    @property
    def depth(self) -> int:
        """The number of messages that wait to be received, after the runs that have been submitted."""
        self._settle()
        with self._lock:
            self._check()
            return self._depth

    @property
    def _depth(self) -> int:
        return self._sent - self._received

    @property
    def sent(self) -> int:
        """The number of messages that have ever been sent to it."""
        self._settle()
        self._check()
        return self._sent

    def send(self, message: Words, timeout: float | None = None) -> None:
        """Copy a loom's words into the next slot. Raises `TimeoutError` if none is free within `timeout` seconds."""
        self._check_message(message)
        self._retry(lambda: self._try_send(message) or None, message, timeout, is_sending=True)

    def receive(self, target: Words, timeout: float | None = None) -> int:
        """Copy the oldest message to the start of a loom's words, and return the number of words that it filled.

        Raises `TimeoutError` if none comes within `timeout` seconds. A message that is refused stays in the mailbox.
        """
        self._check_words(target)

        def attempt() -> int | None:
            self._receivers.pop(attempt, None)
            if (count := self._try_receive(target)) is None and timeout is None:
                self._receivers[attempt] = target._loom
                if self._is_starved(set()):
                    raise LoomError("deadlock: every sender of the mailbox is closed, or waits for mail in a circle")
            return count

        try:
            return self._retry(attempt, target, timeout, is_sending=False)
        finally:
            self._receivers.pop(attempt, None)

    def _users(self) -> Sequence[Schedulable]:
        return [*self._producers, *self._consumers]

    def _retry(self, attempt: Callable[[], _T | None], given: Words, timeout: float | None, is_sending: bool) -> _T:
        """The stacks at this end go first. Those at the other end need to move only if an attempt fails."""
        deadline, scheduler = Deadline(timeout), self._context.scheduler
        problem = "the mailbox is full" if is_sending else "the mailbox is empty"
        rivals, peers = (self._producers, self._consumers) if is_sending else (self._consumers, self._producers)
        self._context.check_not_recording()
        # What a single try finds must not depend on the time that earlier runs take.
        given._settle(deadline if timeout else None)
        if rivals:
            scheduler.settle(rivals[:], deadline if timeout else None)
        while True:
            with self._context.changed:
                finishes_turn = scheduler.is_in_turn and (timeout == 0 or deadline.left() > 0)
                if not finishes_turn and (result := attempt()) is not None:
                    return result
                is_due = timeout == 0 and (finishes_turn or scheduler.due(peers))
                seconds = SLICE_SECONDS if is_due else deadline.slice(problem)
                step = scheduler.drive(True) if finishes_turn else self._pause(seconds, problem, peers, timeout != 0)
            scheduler.rest(step, seconds)

    def _try_send(self, message: Words, receipt: Receipt | None = None) -> bool:
        self._check_use(message)
        if self._depth == self._slots:
            return False
        slot = self._sent % self._slots
        self._headers[slot], self._receipts[slot] = (len(message), message.precision), receipt
        self._payload(slot)._copy(message)
        self._context.notify()
        self._sent += 1
        return True

    def _try_receive(self, target: Words) -> int | None:
        self._check_use(target)
        if not self._depth:
            return None
        message = self._payload(self._received % self._slots)
        check_delivery(message, target, self._convert)
        count = message._size_as(target.precision)
        target[:count]._copy(message)
        self._context.notify()
        self._received += 1
        return count

    def _next_receipt(self) -> Receipt | None:
        """That of the oldest message."""
        return self._receipts.get(self._received % self._slots) if self._depth else None

    def _payload(self, slot: int) -> Words:
        assert self._ring is not None
        return self._ring._view(slot * self._slot_size, *self._headers[slot])

    def _waiting(self) -> list[Words]:
        return [self._payload(each % self._slots) for each in range(self._received, self._sent)]

    def _restore(self, mail: Sequence[tuple[ArrayLike, str]], sent: int) -> None:
        """Each message is its bits and its precision."""
        self._sent = self._received = sent - len(mail)
        self._receipts.clear()
        for bits, precision in mail:
            slot = self._sent % self._slots
            self._headers[slot] = np.size(bits), precision
            self._payload(slot).bits.assign(bits)
            self._sent += 1
        self._context.notify()

    def _prepare_move(self, binder: Binder) -> Callable[[], None]:
        assert self._ring is not None
        ring = words.over(binder, binder.device.allocate(self.nbytes), words.BITS)
        ring._copy(self._ring)
        return lambda: vars(self).update(_binder=binder, _device=binder.device, _ring=ring)

    def _pause(self, seconds: float, problem: str, peers: list[Peer], may_give_up: bool) -> Step:
        """Move the `peers`, which are the stacks that could end the wait. If none can move, wait for a change."""
        # Making a fence raises if the device is lost, and the other side may then never come.
        self._device.fence()
        peers[:] = [each for each in peers if not each._closed]
        for each in peers if may_give_up else ():
            each._give_up()
        if peers and all(each._error for each in peers):
            try:
                peers[0]._check_healthy()
            except LoomError as error:
                raise LoomError(f"{problem}, and at its other end {error}") from error.__cause__
        scheduler, ready = self._context.scheduler, ready_for(peers)
        step = scheduler.drive(scheduler.holds(ready))
        if step.outcome is Outcome.MOVED or scheduler.is_in_turn or any(not each._delay() for each in ready):
            return step
        self._context.changed.wait(min([seconds, *(each._delay() for each in ready)]))
        return Step(Outcome.MOVED)

    def _is_starved(self, assumed: set[Mailbox]) -> bool:
        """Whether no message can ever come, given that none comes to the `assumed` mailboxes."""
        if self._closed or self._depth or self._senders is None:
            return False
        boxes = self._root._within(Mailbox)
        return self in assumed or all(
            sender.closed
            or any(sender in list(box._receivers.values()) and box._is_starved(assumed | {self}) for box in boxes)
            for sender in self._senders
        )

    def _check_words(self, given: Words) -> None:
        if not isinstance(given, Words):
            kind = type(given).__name__
            raise TypeError(f"mail goes from and to a loom's words, as in loom.globals[0:4], not {kind}")
        device = given._binder.device
        if device is not self._device and all(device is not each.device for each in self._context.binders):
            raise ValueError("the loom and the mailbox are on different devices")

    def _check_message(self, message: Words) -> None:
        self._check_words(message)
        if not 0 < len(message) <= self._slot_size:
            raise ValueError(f"a message has 1 to {self._slot_size} words, not {len(message)}")
        if self._senders is not None and message._loom not in self._senders:
            raise ValueError("the loom is not one of the mailbox's senders")

    def _check_use(self, given: Words) -> None:
        self._check()
        given._find()
        self._context.check_not_recording()

    def _release(self) -> None:
        self._ring, self._receipts = None, {}


def check_delivery(message: Words, target: Words, convert: bool) -> None:
    if words.needs_conversion(message.precision, target.precision) and not convert:
        problem = f"the message is {message.precision}, not {target.precision}"
        raise ValueError(f"{problem}, and the mailbox does not convert")
    if (count := message._size_as(target.precision)) > len(target):
        raise ValueError(f"the message takes {count} words, and there is room for {len(target)}")
