"""The tree of resources that a pool owns, and the memory budgets of its inner nodes."""

from __future__ import annotations

import itertools
import operator
import sys
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from loomc.runtime.device import Device
from loomc.runtime.errors import DeviceError, LoomError, OutOfMemory, OverBudget
from loomc.runtime.looms.binder import Binder, HasBinder, binder_of
from loomc.runtime.looms.scheduler import Schedulable, Scheduler
from loomc.runtime.waiting import Deadline
from loomc.support import forks
from loomc.support.closing import Closing

#: A loom that has been parked for this long may be closed to make room.
RECLAIM_SECONDS = 5.0

_T = TypeVar("_T")
_R = TypeVar("_R", bound="Resource")


class Context:
    """The state that all the resources of one pool share."""

    def __init__(
        self, binders: Sequence[Binder], max_looms: int, on_event: Callable[[str, Any], object] | None, trace: bool
    ) -> None:
        self.binders, self.max_looms, self._on_event = binders, max_looms, on_event
        self.loom_numbers = itertools.count()
        #: One lock guards all that the pool owns. Waits for programs, stacks and mail release it.
        self.lock = forks.rlock()
        self.changed = threading.Condition(self.lock)
        self.scheduler = Scheduler([each.device for each in binders], self.lock, trace)
        #: The resources of an open `Checkpointer`, which has settled them and keeps the lock.
        self.frozen = frozenset[Resource]()
        #: Whether this process is a forked child of the one that made the pool.
        self.forked = False

    def notify(self) -> None:
        """Wake whatever may have waited for a change that the caller has made under the lock."""
        self.changed.notify_all()
        self.scheduler.wake()

    def binder_for(self, device: Device | HasBinder) -> Binder:
        wanted = binder_of(device).device
        for each in self.binders:
            if each.device is wanted:
                return each
        raise ValueError(f"{wanted!r} is not one of the pool's devices")

    def announce(self, event: str, resource: Resource) -> None:
        if self._on_event:
            self._on_event(event, resource)

    def check_not_recording(self) -> None:
        for each in self.binders:
            if each.device.is_recording:
                raise LoomError("looms cannot boot, run or send mail while the device is recording")


class Resource(Closing):
    """A loom, a mailbox, a stack or a pool."""

    _noun: str
    #: When it was parked, which only a loom can be.
    _parked_at: float | None = None
    #: Whether a graph copies from it or to it, which only a loom can be.
    _is_recorded = False

    def __init__(self, context: Context, owner: Container | None, binder: Binder) -> None:
        self._context, self._owner, self._closed = context, owner, False
        self._binder, self._device, self._lock = binder, binder.device, context.lock

    @property
    def closed(self) -> bool:
        """Whether it has been closed."""
        return self._closed

    @property
    @abstractmethod
    def nbytes(self) -> int:
        """The bytes of device memory that it holds."""

    def close(self) -> None:
        """Free it once the work that uses it is done. Closing twice is harmless. Other uses raise `LoomError`."""
        if not self._closed:
            self._settle_to_close()
        with self._context.changed, self._context.scheduler.regrouping():
            # Each step may be repeated, so a close that Ctrl-C has cut short is finished by the next.
            self._closed = True
            self._context.notify()
            self._release()
            if self._owner is not None and self in self._owner._children:
                self._owner._children.remove(self)
                self._context.announce("close", self)

    @abstractmethod
    def _release(self) -> None: ...

    def _users(self) -> Sequence[Schedulable]:
        """The stacks whose runs use it."""
        return ()

    def _settle(self, deadline: Deadline | None = None) -> None:
        """Put the caller's use of it after the runs that have been submitted, as far as those can go."""
        if (users := self._users()) and self not in self._context.frozen:
            self._context.scheduler.settle(users, deadline)

    def _settle_to_close(self) -> None:
        """A `with` block that Ctrl-C ends does not wait for any run."""
        if self._shows_runs() and not isinstance(sys.exception(), KeyboardInterrupt):
            self._settle()

    def _shows_runs(self) -> bool:
        """Whether anything could tell, once it is closed, how far the runs that use it had come."""
        return True

    def _prepare_move(self, binder: Binder) -> Callable[[], None]:
        """Copy what it holds itself to another device. Nothing changes until the result is called."""
        return lambda: vars(self).update(_binder=binder, _device=binder.device)

    def _claim(self) -> int:
        """The bytes that it takes from its owner's budget."""
        return self.nbytes

    def _check(self) -> None:
        if self._closed:
            raise LoomError(f"the {self._noun} is closed")
        if self._context.forked:
            raise DeviceError(f"a {self._noun} does not survive fork: make a new pool in the child")


class Container(Resource):
    """A resource that owns others. It adds up their sizes on demand, so that no failure can leave a total wrong."""

    def __init__(self, context: Context, owner: Container | None, binder: Binder, budget: int | None) -> None:
        super().__init__(context, owner, binder)
        self._root: Container = self if owner is None else owner._root
        self._budget = budget
        self._children: list[Resource] = []

    @property
    def nbytes(self) -> int:
        """The bytes of device memory that everything it owns holds."""
        with self._lock:
            return sum(each.nbytes for each in self._children)

    @property
    def budget(self) -> int | None:
        """The most bytes that it may hold, or None. A stack's whole budget is reserved from its owner's."""
        return self._budget

    @budget.setter
    def budget(self, nbytes: int | None) -> None:
        with self._lock:
            self._check()
            limit = None if nbytes is None else at_least(0, "a budget", nbytes)
            if limit is not None:
                if self._owner is not None:
                    self._owner._make_room(limit - self._claim())
                self._fit(0, limit)
            self._budget = limit

    def _add(self, nbytes: int, make: Callable[[], _R]) -> _R:
        with self._lock:
            self._check()
            self._context.check_not_recording()
            child = self._admit(nbytes, make)
            self._children.append(child)
            self._context.announce("open", child)
            return child

    def _admit(self, nbytes: int, make: Callable[[], _T], sparing: Resource | None = None) -> _T:
        """Make room for this many more bytes, and call `make`. The loom `sparing` is never closed for that."""
        self._make_room(nbytes, sparing)
        while True:
            try:
                return make()
            except OutOfMemory:
                if not (idle := self._root._idle(sparing)):
                    raise
            idle[0].close()

    def _make_room(self, nbytes: int, sparing: Resource | None = None) -> None:
        payer = self._payer()
        if payer._budget is not None:
            payer._fit(nbytes, payer._budget, sparing)

    def _fit(self, nbytes: int, limit: int, sparing: Resource | None = None) -> None:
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

    def _payer(self, top: Container | None = None) -> Container:
        """The nearest owner that has a budget, or else the outermost."""
        return self if self._budget is not None or self._owner is None or self is top else self._owner._payer(top)

    def _idle(self, sparing: Resource | None = None) -> list[Resource]:
        """The looms that may be closed to make room, the longest parked first."""
        before = time.monotonic() - RECLAIM_SECONDS
        since = {each: each._parked_at for each in self._walk() if each._parked_at is not None and each is not sparing}
        return sorted((each for each in since if since[each] <= before), key=since.__getitem__)

    def _committed(self) -> int:
        return sum(each._claim() for each in self._children)

    def _claim(self) -> int:
        return self._committed() if self._budget is None else self._budget

    def _walk(self) -> Iterator[Resource]:
        for child in self._children:
            yield child
            if isinstance(child, Container):
                yield from child._walk()

    def _within(self, kind: type[_R]) -> list[_R]:
        """Its descendants of one class."""
        return [each for each in self._walk() if isinstance(each, kind)]


def at_least(least: int, name: str, value: int) -> int:
    count = operator.index(value)
    if count < least:
        raise ValueError(f"{name} must be at least {least}, not {count}")
    return count
