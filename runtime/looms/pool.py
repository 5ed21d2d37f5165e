"""The pool: every loom, mailbox and stack of one program on its devices."""

from __future__ import annotations

import atexit
import os
import sys
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, TypeVar

from loomc.runtime.device import Device
from loomc.runtime.errors import LoomError, OverBudget
from loomc.runtime.failures import raise_at_exit
from loomc.runtime.looms.balancer import GROW_FRAMES, IDLE_FRAMES, Balancer
from loomc.runtime.looms.binder import HasBinder, binder_of
from loomc.runtime.looms.loom import Loom, Shape, shape_of
from loomc.runtime.looms.resource import Context, at_least
from loomc.runtime.looms.stack import Owner, Stack
from loomc.runtime.looms.workers import Workers
from loomc.support import forks

_BUDGET_PERCENT = 85

_T = TypeVar("_T")
_open: weakref.WeakSet[Pool] = weakref.WeakSet()


class Pool(Owner):
    """Makes looms on a device or a list of devices, within a cap on their number and a memory budget.

    Closing the pool closes all that it owns, and so does Python's exit. The default budget is 85% of the devices'
    memory, or None if one does not report that. `on_event` is called with "open", "park", "unpark" or "close", and
    with the loom, mailbox or stack concerned. With `trace`, the pool keeps the time of each launch for `save_trace`.
    """

    _noun = "pool"

    def __init__(
        self,
        device: Device | HasBinder | Sequence[Device | HasBinder],
        *,
        max_looms: int = 64,
        budget: int | None = None,
        threads: int = 0,
        on_event: Callable[[str, Any], object] | None = None,
        trace: bool = False,
    ) -> None:
        binders = [binder_of(each) for each in (device if isinstance(device, Sequence) else [device])]
        if not 0 < len(binders) == len({each.device for each in binders}):
            raise ValueError("a pool needs at least one device, and none of them twice")
        shares = [each.device.limits.memory_bytes * _BUDGET_PERCENT // 100 for each in binders]
        limit = (sum(shares) if all(shares) else None) if budget is None else at_least(0, "a budget", budget)
        context = Context(binders, at_least(0, "max_looms", max_looms), on_event, trace)
        super().__init__(context, None, binders[0], limit)
        #: For `scale`, the looms of each shape and the latest demands for them.
        self._scaled: dict[Shape, tuple[list[Loom], deque[int]]] = {}
        self._workers = Workers()
        self.threads = threads
        weakref.finalize(self, self._workers.stop)
        _open.add(self)
        # Closing may launch runs, so this must come before the devices are torn down, and be registered after that.
        atexit.unregister(_close_all)
        atexit.register(_close_all)
        forks.in_child(self, Pool._forked)

    def __repr__(self) -> str:
        devices = " and ".join(repr(each.device) for each in self._context.binders)
        return f"<{'closed ' * self._closed}pool of {len(self.looms)} looms on {devices}>"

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
            if fitting := [
                each for each in parked if each.nbytes >= sum(shape.sizes()) and each._device is self._device
            ]:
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

    def balancer(self, loom: Loom, *, threshold: float = 0.001, most: int = 8) -> Balancer:
        """Make a balancer, which shares out work among a loom and others like it, up to `most` in all.

        It tries more looms once frames keep taking longer than `threshold` seconds.
        """
        self._check()
        if not isinstance(loom, Loom):
            raise TypeError(f"expected a loom, not {type(loom).__name__}")
        if loom._context is not self._context:
            raise ValueError("the loom belongs to another pool")
        if not threshold >= 0:
            raise ValueError(f"a threshold is at least 0 seconds, not {threshold}")
        return Balancer(self, loom, threshold, at_least(1, "most", most))

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Within a `with` block, runs advance only while a thread polls or waits for a stack, or waits for mail.

        The runs that were submitted before the block are launched first, as far as they can go.
        """
        pauses, token = self._context.scheduler.pauses, object()
        self._settle()
        try:
            with self._lock:
                self._check()
                pauses.add(token)
            yield
        finally:
            with self._lock:
                pauses.discard(token)
                self._context.notify()

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Wait for what has been launched, and write a JSON trace for Perfetto with a track for each loom."""
        scheduler = self._context.scheduler
        if scheduler.timeline is None:
            raise LoomError("the pool keeps no trace: make it with trace=True")
        for each in () if self._closed else self._context.binders:
            each.device.fence().wait()
        with self._lock:
            scheduler.retire()
            trace = scheduler.timeline.trace()
        trace.save(path)

    def close(self) -> None:
        """Close all that it owns, cancel the tasks that have not begun, and end its threads. The devices stay open."""
        self._workers.stop()
        self._settle_to_close()
        self._context.scheduler.stop()
        super().close()
        self._context.scheduler.join()
        self._workers.join()

    def _scale(
        self, wanted: int, instances: int, reg_size: int, globals_size: int, precision: str
    ) -> tuple[list[Loom], str | None]:
        """The looms, and why there are fewer than there should be, if so."""
        shape, wanted = shape_of(instances, reg_size, globals_size, precision), at_least(0, "wanted", wanted)
        with self._lock:
            self._check()
            looms, demands = self._scaled.setdefault(shape, ([], deque([0] * GROW_FRAMES, IDLE_FRAMES + 1)))
            looms[:] = [each for each in looms if not each.closed and not each.parked]
            demands.append(wanted)
            while len(looms) > max(demands):
                looms.pop().park()
            try:
                while len(looms) < max(min(list(demands)[-GROW_FRAMES:]), min(wanted, 1)):
                    looms.append(self.acquire(*shape))
            except OverBudget as error:
                if not looms:
                    raise
                return looms[:wanted], f"there are only {len(looms)} of {wanted} looms: {error}"
            return looms[:wanted], None

    def _shows_runs(self) -> bool:
        with self._lock:
            return not self._context.scheduler.is_stopped and any(each._reaches_out() for each in self._within(Stack))

    def _forked(self) -> None:
        """Refuse all use in a forked child, since another thread may have left the resources half changed."""
        self._context.forked = True
        self._context.scheduler.abandon()
        _open.discard(self)

    def _release(self) -> None:
        super()._release()
        self._scaled.clear()


def _close_all() -> None:
    for pool in list(_open):
        if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
            pool._context.scheduler.stop()
        pool.close()
    raise_at_exit()
