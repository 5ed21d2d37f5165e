"""A queue of messages between looms. The payloads stay on the device, and the host keeps their headers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from loomc.runtime.errors import LoomError
from loomc.runtime.looms import words
from loomc.runtime.looms.binder import Binder
from loomc.runtime.looms.resource import Container, Resource
from loomc.runtime.looms.scheduler import Outcome, Receipt
from loomc.runtime.looms.words import Words
from loomc.runtime.waiting import Deadline


class Peer(Protocol):
    """A stack that sends to a mailbox or receives from it."""

    _closed: bool
    _error: BaseException | None

    def _check_healthy(self) -> None: ...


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
        #: The looms that wait for a message with no timeout.
        self._receivers: list[Resource | None] = []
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
        return "<closed mailbox>" if self._closed else f"<mailbox: {self.depth} of {self._slots} slots in use>"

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
        """The number of messages that wait to be received."""
        with self._lock:
            self._check()
            return self._sent - self._received

    @property
    def sent(self) -> int:
        """The number of messages that have ever been sent to it."""
        self._check()
        return self._sent

    def send(self, message: Words, timeout: float | None = None) -> None:
        """Copy a loom's words into the next slot. Raises `TimeoutError` if none is free within `timeout` seconds."""
        self._check_message(message)
        deadline = Deadline(timeout)
        with self._context.changed:
            while not self._try_send(message):
                self._pause(deadline, "the mailbox is full", self._consumers)

    def receive(self, target: Words, timeout: float | None = None) -> int:
        """Copy the oldest message to the start of a loom's words, and return the number of words that it filled.

        Raises `TimeoutError` if none comes within `timeout` seconds. A message that is refused stays in the mailbox.
        """
        self._check_words(target)
        deadline = Deadline(timeout)
        with self._context.changed:
            try:
                if deadline.endless:
                    self._receivers.append(target._loom)
                while (count := self._try_receive(target)) is None:
                    if deadline.endless and self._is_starved(set()):
                        problem = "every sender of the mailbox is closed, or waits for mail in a circle"
                        raise LoomError(f"deadlock: {problem}")
                    self._pause(deadline, "the mailbox is empty", self._producers)
                return count
            finally:
                if deadline.endless and target._loom in self._receivers:
                    self._receivers.remove(target._loom)

    def _try_send(self, message: Words, receipt: Receipt | None = None) -> bool:
        self._check_use(message)
        if self.depth == self._slots:
            return False
        slot = self._sent % self._slots
        self._headers[slot], self._receipts[slot] = (len(message), message.precision), receipt
        self._payload(slot)._copy(message)
        self._context.notify()
        self._sent += 1
        return True

    def _try_receive(self, target: Words) -> int | None:
        self._check_use(target)
        if not self.depth:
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
        return self._receipts.get(self._received % self._slots) if self.depth else None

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

    def _pause(self, deadline: Deadline, problem: str, peers: list[Peer]) -> None:
        """`peers` are the stacks that could end the wait."""
        # Making a fence raises if the device is lost, and the other side may then never come.
        self._device.fence()
        seconds = deadline.slice(problem)
        peers[:] = [each for each in peers if not each._closed]
        if peers and all(each._error for each in peers):
            try:
                peers[0]._check_healthy()
            except LoomError as error:
                raise LoomError(f"{problem}, and at its other end {error}") from error.__cause__
        has_moved = self._context.scheduler.drive().outcome is Outcome.MOVED
        self._context.changed.wait(0 if has_moved else seconds)

    def _is_starved(self, assumed: set[Mailbox]) -> bool:
        """Whether no message can ever come, given that none comes to the `assumed` mailboxes."""
        if self._closed or self.depth or self._senders is None:
            return False
        boxes = self._root._within(Mailbox)
        return self in assumed or all(
            sender.closed or any(sender in box._receivers and box._is_starved(assumed | {self}) for box in boxes)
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
