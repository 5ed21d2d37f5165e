"""The pool: every loom, mailbox and stack of one program on one device."""

from __future__ import annotations

import atexit
import warnings
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from loomc.runtime.device import Device
from loomc.runtime.errors import OverBudget
from loomc.runtime.looms.binder import HasBinder, binder_of
from loomc.runtime.looms.loom import Loom, Shape, shape_of
from loomc.runtime.looms.resource import Context, at_least
from loomc.runtime.looms.stack import Owner
from loomc.runtime.looms.workers import Workers
from loomc.support import forks

_BUDGET_PERCENT = 85
#: `scale` boots for a demand that has lasted this many frames, and parks a loom that has been idle for more than this.
_GROW_FRAMES, _IDLE_FRAMES = 3, 10

_T = TypeVar("_T")
_open: weakref.WeakSet[Pool] = weakref.WeakSet()


class Pool(Owner):
    """Makes looms on a device, within a cap on their number and a memory budget.

    Closing the pool closes all that it owns, and so does Python's exit. The default budget is 85% of the device's
    memory, or None if the device does not report that. `on_event` is called with "open", "park", "unpark" or "close",
    and with the loom, mailbox or stack concerned.
    """

    _noun = "pool"

    def __init__(
        self,
        device: Device | HasBinder,
        *,
        max_looms: int = 64,
        budget: int | None = None,
        threads: int = 0,
        on_event: Callable[[str, Any], object] | None = None,
    ) -> None:
        binder = binder_of(device)
        share = binder.device.limits.memory_bytes * _BUDGET_PERCENT // 100
        limit = share or None if budget is None else at_least(0, "a budget", budget)
        super().__init__(Context(binder, at_least(0, "max_looms", max_looms), on_event), None, limit)
        #: For `scale`, the looms of each shape and the latest demands for them.
        self._scaled: dict[Shape, tuple[list[Loom], deque[int]]] = {}
        self._workers = Workers()
        self.threads = threads
        weakref.finalize(self, self._workers.stop)
        _open.add(self)
        forks.in_child(self, Pool._forked)

    def __repr__(self) -> str:
        return f"<{'closed ' * self._closed}pool of {len(self.looms)} looms on {self._device!r}>"

    @property
    def max_looms(self) -> int:
        """The most looms that may be open at once, including parked ones."""
        return self._context.max_looms

    @max_looms.setter
    def max_looms(self, count: int) -> None:
        with self._lock:
            self._check()
            excess, idle = len(self.looms) - at_least(0, "max_looms", count), self._idle()
            if excess > len(idle):
                raise OverBudget(f"the pool has {len(self.looms)} looms, which is over a cap of {count}")
            for loom in idle[: max(excess, 0)]:
                loom.close()
            self._context.max_looms = count

    @property
    def threads(self) -> int:
        """The number of worker threads for `submit`. It is capped at the number of cores less one, or at 1."""
        return self._workers.size

    @threads.setter
    def threads(self, count: int) -> None:
        with self._lock:
            self._check()
            self._workers.resize(at_least(0, "threads", count))

    def submit(self, task: Callable[..., _T], /, *args: Any, **named: Any) -> Future[_T]:
        """Call a function on a worker thread, or at once if there are none. The future holds its result or error."""
        self._check()
        return self._workers.submit(lambda: task(*args, **named))

    def acquire(self, instances: int = 1, reg_size: int = 0, globals_size: int = 0, precision: str = "f32") -> Loom:
        """Like `boot`, but first close the smallest parked loom that is large enough, to reuse its memory."""
        shape = shape_of(instances, reg_size, globals_size, precision)
        with self._lock:
            self._check()
            self._context.check_not_recording()
            parked = [each for each in self._children if isinstance(each, Loom) and each.parked]
            if fitting := [each for each in parked if each.nbytes >= sum(shape.sizes())]:
                min(fitting, key=lambda each: each.nbytes).close()
            return self._boot(shape)

    def scale(
        self, wanted: int, instances: int = 1, reg_size: int = 0, globals_size: int = 0, precision: str = "f32"
    ) -> list[Loom]:
        """Return up to `wanted` looms of one shape. Call it once a frame.

        It boots more looms once a demand has lasted 3 frames, and parks those that have been idle for over 10.
        """
        looms, refusal = self._scale(wanted, instances, reg_size, globals_size, precision)
        if refusal:
            warnings.warn(refusal, RuntimeWarning, stacklevel=2)
        return looms

    def close(self) -> None:
        """Close all that it owns, cancel the tasks that have not begun, and stop the workers. The device stays open."""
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
            looms, demands = self._scaled.setdefault(shape, ([], deque([0] * _GROW_FRAMES, _IDLE_FRAMES + 1)))
            looms[:] = [each for each in looms if not each.closed and not each.parked]
            demands.append(wanted)
            while len(looms) > max(demands):
                looms.pop().park()
            try:
                while len(looms) < max(min(list(demands)[-_GROW_FRAMES:]), min(wanted, 1)):
                    looms.append(self.acquire(*shape))
            except OverBudget as error:
                if not looms:
                    raise
                return looms[:wanted], f"there are only {len(looms)} of {wanted} looms: {error}"
            return looms[:wanted], None

    def _forked(self) -> None:
        """Refuse all use in a forked child, since another thread may have left the resources half changed."""
        self._context.forked = True
        _open.discard(self)

    def _release(self) -> None:
        super()._release()
        self._scaled.clear()


@atexit.register
def _close_all() -> None:
    for pool in list(_open):
        pool.close()
