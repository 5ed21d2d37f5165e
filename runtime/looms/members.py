"""What looms, mailboxes and stacks have in common: a pool tracks them, and they can be closed."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Self

from loomc.runtime.errors import DeviceError, LoomError

if TYPE_CHECKING:
    from loomc.runtime.looms.owner import Owner
    from loomc.runtime.looms.pool import Pool


class Member(ABC):
    _noun: str
    _pool: Pool

    def __init__(self, owner: Owner | None) -> None:
        self._owner, self._closed = owner, False
        if owner is not None:
            self._pool = owner._pool

    @property
    def closed(self) -> bool:
        return self._closed

    @property
    @abstractmethod
    def nbytes(self) -> int:
        """The device memory that it holds."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Free it, once the work that uses it is done. Closing twice is harmless; any other use raises LoomError."""
        with self._pool._changed:
            # Each step may be repeated, so a close that Ctrl-C has cut short is finished by the next.
            self._closed = True
            self._pool._changed.notify_all()
            self._release()
            if self._owner is not None and self in self._owner._members:
                self._owner._members.remove(self)
                self._pool._announce("close", self)

    @abstractmethod
    def _release(self) -> None: ...

    def _claim(self) -> int:
        """What it takes of its owner's budget."""
        return self.nbytes

    def _check(self) -> None:
        if self._closed:
            raise LoomError(f"the {self._noun} is closed")
        if self._pool._inherited:
            raise DeviceError(f"a {self._noun} does not survive fork: make a new pool in the child")


def at_least(least: int, name: str, value: int) -> int:
    count = operator.index(value)
    if count < least:
        raise ValueError(f"{name} must be at least {least}, not {count}")
    return count
