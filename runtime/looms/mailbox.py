"""A queue of messages between looms. The payloads stay on the device, and the host keeps their headers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from loomc.runtime.errors import LoomError
from loomc.runtime.looms import words
from loomc.runtime.looms.resource import Container, Resource
from loomc.runtime.looms.words import Words
from loomc.runtime.waiting import Deadline


class Mailbox(Resource):
    """A first-in, first-out queue of messages between looms. `Pool.mailbox` makes one, and any thread may use it.

    Sending and receiving are copies in the device's queue. A message therefore holds what earlier work wrote, and a
    slot is free again as soon as the copy out of it is issued.
    """

    _noun = "mailbox"

    def __init__(
        self, owner: Container, slot_size: int, slots: int, convert: bool, senders: Sequence[Resource] | None
    ) -> None:
        super().__init__(owner._context, owner)
        self._slot_size, self._slots, self._convert = slot_size, slots, convert
        self._senders, self._root = senders, owner._root
        #: The looms that wait for a message with no timeout.
        self._receivers: list[Resource | None] = []
        self._ring: Words | None = words.over(self._binder, self._device.allocate(4 * slot_size * slots), words.BITS)
        #: The length and the precision of the message in each slot that has been used.
        self._headers: dict[int, tuple[int, str]] = {}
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
                self._pause(deadline, "the mailbox is full")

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
                    self._pause(deadline, "the mailbox is empty")
                return count
            finally:
                if deadline.endless and target._loom in self._receivers:
                    self._receivers.remove(target._loom)

    def _try_send(self, message: Words) -> bool:
        self._check_use(message)
        if self.depth == self._slots:
            return False
        slot = self._sent % self._slots
        self._headers[slot] = len(message), message.precision
        self._payload(slot).assign(message)
        self._context.changed.notify_all()
        self._sent += 1
        return True

    def _try_receive(self, target: Words) -> int | None:
        self._check_use(target)
        if not self.depth:
            return None
        message = self._payload(self._received % self._slots)
        check_delivery(message, target, self._convert)
        count = message._size_as(target.precision)
        target[:count].assign(message, convert=True)
        self._context.changed.notify_all()
        self._received += 1
        return count

    def _payload(self, slot: int) -> Words:
        assert self._ring is not None
        return self._ring._view(slot * self._slot_size, *self._headers[slot])

    def _waiting(self) -> list[Words]:
        return [self._payload(each % self._slots) for each in range(self._received, self._sent)]

    def _restore(self, mail: Sequence[tuple[ArrayLike, str]], sent: int) -> None:
        """Each message is its bits and its precision."""
        self._sent = self._received = sent - len(mail)
        for bits, precision in mail:
            slot = self._sent % self._slots
            self._headers[slot] = np.size(bits), precision
            self._payload(slot).bits.assign(bits)
            self._sent += 1
        self._context.changed.notify_all()

    def _pause(self, deadline: Deadline, problem: str) -> None:
        # Making a fence raises if the device is lost, and the other side may then never come.
        self._device.fence()
        self._context.changed.wait(deadline.slice(problem))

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
        if given._binder.device is not self._device:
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
        self._ring = None


def check_delivery(message: Words, target: Words, convert: bool) -> None:
    if words.needs_conversion(message.precision, target.precision) and not convert:
        problem = f"the message is {message.precision}, not {target.precision}"
        raise ValueError(f"{problem}, and the mailbox does not convert")
    if (count := message._size_as(target.precision)) > len(target):
        raise ValueError(f"the message takes {count} words, and there is room for {len(target)}")
