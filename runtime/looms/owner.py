"""What a pool and a stack have in common: they own looms, mailboxes and stacks, within a budget."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence, Sized
from functools import partial
from graphlib import TopologicalSorter
from typing import TYPE_CHECKING, TypeVar

from loomc.runtime.errors import LoomError, OutOfMemory, OverBudget
from loomc.runtime.looms.loom import Loom, Shape, shape_of
from loomc.runtime.looms.mailbox import Mailbox
from loomc.runtime.looms.members import Member, at_least

if TYPE_CHECKING:
    from loomc.runtime.looms.stack import Stack

#: A loom that has been parked for this long may be closed to make room.
RECLAIM_SECONDS = 5.0

_T = TypeVar("_T")
_M = TypeVar("_M", bound=Member)


class Owner(Member):
    """Sizes are added up from the members when they are needed, so no failure can leave a count wrong."""

    #: Only a stack has any.
    _runs: Sized = ()

    def __init__(self, owner: Owner | None, budget: int | None) -> None:
        super().__init__(owner)
        self._budget = budget
        self._members: list[Member] = []

    @property
    def looms(self) -> list[Loom]:
        """Those that are open, parked or not, with those of the stacks within."""
        with self._pool._lock:
            return [each for each in self._walk() if isinstance(each, Loom)]

    @property
    def nbytes(self) -> int:
        with self._pool._lock:
            return sum(each.nbytes for each in self._members)

    @property
    def budget(self) -> int | None:
        """The most bytes that it may hold. A stack's budget is set aside from its owner's, used or not."""
        return self._budget

    @budget.setter
    def budget(self, nbytes: int | None) -> None:
        with self._pool._lock:
            self._check()
            limit = None if nbytes is None else at_least(0, "a budget", nbytes)
            if limit is not None:
                if self._owner is not None:
                    self._owner._make_room(limit - self._claim())
                self._fit(0, limit)
            self._budget = limit

    def boot(self, instances: int = 1, reg_size: int = 0, globals_size: int = 0, precision: str = "f32") -> Loom:
        """A new loom, all zeros. Sizes count 32-bit words."""
        return self._boot(shape_of(instances, reg_size, globals_size, precision))

    def mailbox(
        self, slot_size: int, slots: int, *, convert: bool = False, senders: Sequence[Loom] | None = None
    ) -> Mailbox:
        """A new mailbox for `slots` messages of up to `slot_size` words.

        With `convert`, a message takes its receiver's precision, rather than being refused. With `senders`, only those
        looms may send, and a wait that none of them can end raises LoomError.
        """
        slot_size, slots = at_least(1, "slot_size", slot_size), at_least(1, "slots", slots)
        senders = None if senders is None else list(senders)
        if not all(isinstance(each, Loom) for each in senders or ()):
            raise TypeError("a mailbox's senders are looms")
        return self._add(4 * slot_size * slots, partial(Mailbox, self, slot_size, slots, convert, senders))

    def stack(self, *, budget: int | None = None, priority: int = 0, quota: int = 256) -> Stack:
        """A new stack. In each frame it launches at most `quota` dispatches, ahead of stacks of lower priority."""
        from loomc.runtime.looms.stack import Stack

        limit = None if budget is None else at_least(0, "a budget", budget)
        return self._add(limit or 0, partial(Stack, self, limit, priority, at_least(1, "a quota", quota)))

    def _boot(self, shape: Shape) -> Loom:
        pool = self._pool
        with pool._lock:
            self._check()
            nbytes = sum(shape.sizes())
            if len(pool.looms) >= pool.max_looms:
                if not pool._idle():
                    raise OverBudget(f"cannot boot another loom: the pool allows {pool.max_looms}")
                self._make_room(nbytes)
                if len(pool.looms) >= pool.max_looms:
                    pool._idle()[0].close()
            return self._add(nbytes, partial(Loom, self, shape))

    def _add(self, nbytes: int, make: Callable[[], _M]) -> _M:
        with self._pool._lock:
            self._check()
            self._pool._check_immediate()
            member = self._admit(nbytes, make)
            self._members.append(member)
            self._pool._announce("open", member)
            return member

    def _admit(self, nbytes: int, make: Callable[[], _T], sparing: Loom | None = None) -> _T:
        """Call what takes this many more bytes, once there is room for them. It never closes `sparing`."""
        self._make_room(nbytes, sparing)
        while True:
            try:
                return make()
            except OutOfMemory:
                if not (idle := self._pool._idle(sparing)):
                    raise
            idle[0].close()

    def _make_room(self, nbytes: int, sparing: Loom | None = None) -> None:
        payer = self._payer()
        if payer._budget is not None:
            payer._fit(nbytes, payer._budget, sparing)

    def _fit(self, nbytes: int, limit: int, sparing: Loom | None = None) -> None:
        """Close idle looms until more bytes fit in a limit. If that would not be enough, close none."""
        excess = self._committed() + nbytes - limit
        if excess <= 0:
            return
        idle = [each for each in self._idle(sparing) if each._owner and each._owner._payer(self) is self]
        if excess > sum(each.nbytes for each in idle):
            raise OverBudget(f"the {self._noun} would need {limit + excess} bytes, which is over a budget of {limit}")
        while excess > 0:
            excess -= idle[0].nbytes
            idle.pop(0).close()

    def _payer(self, top: Owner | None = None) -> Owner:
        """The nearest owner that has a budget, or else the outermost."""
        return self if self._budget is not None or self._owner is None or self is top else self._owner._payer(top)

    def _idle(self, sparing: Loom | None = None) -> list[Loom]:
        """The looms that may be closed to make room, the longest parked first."""
        before = time.monotonic() - RECLAIM_SECONDS
        since = {each: each._parked_at for each in self.looms if each._parked_at is not None and each is not sparing}
        return sorted((each for each in since if since[each] <= before), key=since.__getitem__)

    def _committed(self) -> int:
        return sum(each._claim() for each in self._members)

    def _claim(self) -> int:
        return self._committed() if self._budget is None else self._budget

    def _walk(self) -> Iterator[Member]:
        for member in self._members:
            yield member
            if isinstance(member, Owner):
                yield from member._walk()

    def _stacks(self) -> list[Stack]:
        from loomc.runtime.looms.stack import Stack

        return [each for each in self._walk() if isinstance(each, Stack)]

    def _check_idle(self) -> None:
        if any(each._runs for each in (self, *self._stacks())):
            raise LoomError(f"the {self._noun} has runs that are not done: wait for them first")

    def _release(self) -> None:
        # A stack goes after those that it sends to, and then the other members go, the newest first.
        stacks = self._stacks()
        for stack in TopologicalSorter({each: each._consumers() for each in reversed(stacks)}).static_order():
            if stack in stacks:
                stack.close()
        while self._members:
            self._members[-1].close()
