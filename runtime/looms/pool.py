"""The pool: every loom, mailbox and stack of one program on one device."""

from __future__ import annotations

import atexit
import threading
import warnings
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from loomc.runtime.device import Device
from loomc.runtime.errors import LoomError, OverBudget
from loomc.runtime.looms.binder import HasBinder, binder_of
from loomc.runtime.looms.loom import Loom, Shape, shape_of
from loomc.runtime.looms.mailbox import Mailbox
from loomc.runtime.looms.members import Member, at_least
from loomc.runtime.looms.owner import Owner
from loomc.runtime.looms.scheduler import Scheduler
from loomc.runtime.looms.workers import Workers
from loomc.support import forks

_BUDGET_PERCENT = 85
#: `scale` boots for a demand that has lasted this many frames, and parks a loom that has been idle for more than this.
_GROW_FRAMES, _IDLE_FRAMES = 3, 10

_T = TypeVar("_T")
_open: weakref.WeakSet[Pool] = weakref.WeakSet()


class Pool(Owner):
    """Boots looms on a device, within a cap and a memory budget. Closing it closes them all, as does Python's exit.

    The budget is by default 85% of the device's memory, or None where the device does not tell that. `on_event` is
    called with "open", "park", "unpark" or "close", and the loom, mailbox or stack.
    """

    _noun = "pool"
    #: Whether this is a forked child of the process that made it.
    _inherited = False

    def __init__(
        self,
        device: Device | HasBinder,
        *,
        max_looms: int = 64,
        budget: int | None = None,
        threads: int = 0,
        on_event: Callable[[str, Any], object] | None = None,
    ) -> None:
        self._pool, self._binder = self, binder_of(device)
        share = self._binder.device.limits.memory_bytes * _BUDGET_PERCENT // 100
        super().__init__(None, share or None if budget is None else at_least(0, "a budget", budget))
        self._max_looms, self._on_event = at_least(0, "max_looms", max_looms), on_event
        #: One lock guards all that the pool owns. Waits for programs, stacks and mail let go of it.
        self._lock = forks.rlock()
        self._changed = threading.Condition(self._lock)
        #: The looms that wait for mail with no timeout.
        self._receiving: list[tuple[Loom | None, Mailbox]] = []
        #: For `scale`, the looms of each shape and the latest demands for them.
        self._teams: dict[Shape, tuple[list[Loom], deque[int]]] = {}
        self._scheduler, self._workers = Scheduler(self), Workers()
        self.threads = threads
        weakref.finalize(self, self._workers.stop)
        _open.add(self)
        forks.in_child(self, Pool._forked)

    def __repr__(self) -> str:
        return f"<{'closed ' * self._closed}pool of {len(self.looms)} looms on {self._binder.device!r}>"

    @property
    def max_looms(self) -> int:
        """The cap, which parked looms count towards."""
        return self._max_looms

    @max_looms.setter
    def max_looms(self, count: int) -> None:
        with self._lock:
            self._check()
            excess, idle = len(self.looms) - at_least(0, "max_looms", count), self._idle()
            if excess > len(idle):
                raise OverBudget(f"the pool has {len(self.looms)} looms, which is over a cap of {count}")
            for loom in idle[: max(excess, 0)]:
                loom.close()
            self._max_looms = count

    @property
    def threads(self) -> int:
        """The workers of `submit`. There are at most one fewer than cores, but one is always allowed."""
        return self._workers.size

    @threads.setter
    def threads(self, count: int) -> None:
        with self._lock:
            self._check()
            self._workers.resize(at_least(0, "threads", count))

    def submit(self, task: Callable[..., _T], /, *args: Any, **named: Any) -> Future[_T]:
        """Call a function on a worker, or at once if there are none. What it raises fails only its future."""
        self._check()
        return self._workers.submit(lambda: task(*args, **named))

    def acquire(self, instances: int = 1, reg_size: int = 0, globals_size: int = 0, precision: str = "f32") -> Loom:
        """As `boot`, but it closes the smallest parked loom that is large enough, and takes its place and memory."""
        shape = shape_of(instances, reg_size, globals_size, precision)
        with self._lock:
            self._check()
            self._check_immediate()
            parked = [each for each in self._members if isinstance(each, Loom) and each.parked]
            if fitting := [each for each in parked if each.nbytes >= sum(shape.sizes())]:
                min(fitting, key=lambda each: each.nbytes).close()
            return self._boot(shape)

    def scale(
        self, wanted: int, instances: int = 1, reg_size: int = 0, globals_size: int = 0, precision: str = "f32"
    ) -> list[Loom]:
        """Call it once a frame, for up to `wanted` looms of one shape. It follows the demand, but not its spikes."""
        team, refusal = self._scale(wanted, instances, reg_size, globals_size, precision)
        if refusal:
            warnings.warn(refusal, RuntimeWarning, stacklevel=2)
        return team

    def close(self) -> None:
        """Close all that it owns, cancel the tasks that have not begun, and end its workers. The device stays open."""
        self._workers.stop()
        super().close()
        self._workers.join()

    def _scale(
        self, wanted: int, instances: int, reg_size: int, globals_size: int, precision: str
    ) -> tuple[list[Loom], str | None]:
        """The looms, and why there are fewer than there should be, if so."""
        shape, wanted = shape_of(instances, reg_size, globals_size, precision), at_least(0, "wanted", wanted)
        with self._lock:
            self._check()
            team, demands = self._teams.setdefault(shape, ([], deque([0] * _GROW_FRAMES, _IDLE_FRAMES + 1)))
            team[:] = [each for each in team if not each.closed and not each.parked]
            demands.append(wanted)
            while len(team) > max(demands):
                team.pop().park()
            try:
                while len(team) < max(min(list(demands)[-_GROW_FRAMES:]), min(wanted, 1)):
                    team.append(self.acquire(*shape))
            except OverBudget as error:
                if not team:
                    raise
                return team[:wanted], f"there are only {len(team)} of {wanted} looms: {error}"
            return team[:wanted], None

    def _forked(self) -> None:
        """Its members may be in the middle of what another thread was doing, or wait for it."""
        self._inherited = True
        _open.discard(self)

    def _release(self) -> None:
        super()._release()
        self._teams.clear()

    def _announce(self, event: str, member: Member) -> None:
        if self._on_event:
            self._on_event(event, member)

    def _check_immediate(self) -> None:
        if self._binder.device.is_recording:
            raise LoomError("looms cannot boot, run or send mail while the device is recording")


@atexit.register
def _close_all() -> None:
    for pool in list(_open):
        pool.close()
