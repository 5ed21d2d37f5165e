"""A device's streams: entering their context, waiting for them, and freeing what their work may still use."""

from __future__ import annotations

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from threading import get_ident
from typing import Any

from loomc.runtime.devices.cuda.api import check, cu, is_done
from loomc.runtime.devices.cuda.branches import Branches
from loomc.runtime.devices.hazards import Footprint
from loomc.runtime.errors import DeviceError
from loomc.runtime.waiting import Deadline, Fence

#: A wait polls, so that Ctrl-C and timeouts can end it. It starts to sleep after this long.
_SPIN_SECONDS, _LONGEST_SLEEP = 2e-3, 1e-3
_CLOSING_SECONDS = 10
_UNTIMED = cu.CUevent_flags.CU_EVENT_DISABLE_TIMING


class Queue:
    """Calls to the driver go within `with queue:`, which leaves the thread's own context as it was. It does not nest.

    The context is the one that PyTorch, CuPy and JAX use, and the streams synchronize with their default one.
    """

    def __init__(self, gpu: Any) -> None:
        self.context = check(cu.cuDevicePrimaryCtxRetain(gpu))
        #: Empty while the queue takes work, and then the reason why it no longer does.
        self.closed = ""
        #: The threads that are inside `with queue:`. Closing waits for them.
        self._users: set[int] = set()
        #: What must be freed with the device if it has not been before: each handle, and the function that does it.
        self._owned: dict[int, Callable[[], object]] = {}
        #: Finalisers only add to this, since they can run in the middle of anything.
        self._dropped: deque[object] = deque()
        self._waiting: deque[tuple[Event, list[object]]] = deque()
        self._collecting = threading.Lock()
        self._spare: list[Any] = []
        with self:
            #: The main stream as it is. Work may go straight on it only while no branch is open.
            self.trunk = self.own(check(cu.cuStreamCreate(0)), cu.cuStreamDestroy)
            self.branches = Branches(self.trunk, self.own, self.order)
            flags = cu.CUstream_flags.CU_STREAM_NON_BLOCKING
            #: For copies that run concurrently with the main stream.
            self.copy_stream = self.own(check(cu.cuStreamCreate(flags)), cu.cuStreamDestroy)

    def __enter__(self) -> None:
        self._users.add(get_ident())
        if self.closed:
            self._users.discard(get_ident())
            raise DeviceError(self.closed)
        cu.cuCtxPushCurrent(self.context)

    def __exit__(self, *_: object) -> None:
        cu.cuCtxPopCurrent()
        self._users.discard(get_ident())

    def stream(self, footprint: Footprint | None = None) -> Any:
        """The main stream, once it follows the branches that work of this footprint must, and by default all."""
        if self.branches.open:
            self.branches.join(footprint)
        return self.trunk

    def own(self, handle: Any, free: Callable[[Any], object]) -> Any:
        self._owned[id(handle)] = lambda: free(handle)
        return handle

    def free(self, handle: object) -> None:
        """Free a handle now, if the queue owns it."""
        if action := self._owned.pop(id(handle), None):
            action()

    def disown(self, handle: object) -> None:
        del self._owned[id(handle)]

    def drop(self, handle: object) -> None:
        """Free a handle later, once the work so far is done."""
        if not self.closed:
            self._dropped.append(handle)

    def collect(self) -> None:
        if (self._dropped or self._waiting) and not self._collecting.locked():
            with self._collecting:
                if dropped := [self._dropped.popleft() for _ in range(len(self._dropped))]:
                    self._waiting.append((self.mark(self.stream()), dropped))
                while self._waiting and is_done(cu.cuEventQuery(self._waiting[0][0].handle)):
                    for each in self._waiting.popleft()[1]:
                        self.free(each)

    def order(self, first: Any, then: Any) -> None:
        """Make the later work of the stream `then` wait for the work that `first` has so far."""
        event = self.mark(first)
        check(cu.cuStreamWaitEvent(then, event.handle, 0))

    def mark(self, stream: Any) -> Event:
        """Record an event after the work that a stream has so far."""
        try:
            handle = self._spare.pop()
        except IndexError:
            handle = self.own(check(cu.cuEventCreate(_UNTIMED)), cu.cuEventDestroy)
        check(cu.cuEventRecord(handle, stream))
        return Event(self, handle, self._spare)

    def fence(self, priority: float = -math.inf) -> Fence:
        """It follows the main stream and the branches of at least this priority, and holds none of them up."""
        with self:
            # The main stream comes last, since another thread may join a branch to it meanwhile.
            events = [self.mark(each) for each in self.branches.streams(priority)]
            last = self.mark(self.trunk)
        return _Events([*events, last]) if events else last

    def wait(self) -> None:
        with self:
            self.collect()
            stream = self.stream()
            event = None if is_done(cu.cuStreamQuery(stream)) else self.mark(stream)
        if event:
            event.wait()
        with self:
            self.collect()

    def close(self) -> None:
        self.closed, deadline = "the device is closed", time.monotonic() + _CLOSING_SECONDS
        # Ctrl-C can leave a thread listed that is no longer inside.
        self._users.discard(get_ident())
        while self._users and time.monotonic() < deadline:
            time.sleep(_LONGEST_SLEEP)
        cu.cuCtxPushCurrent(self.context)
        for each in (*self.branches.open, self.trunk, self.copy_stream):
            cu.cuStreamSynchronize(each)
        self.branches.open.clear()
        while self._owned:
            self._owned.popitem()[1]()
        self._dropped.clear()
        self._waiting.clear()
        cu.cuCtxPopCurrent()
        # The context stays, since an array that another library holds may outlive the device.


class Event(Fence):
    handle: Any = None

    def __init__(self, queue: Queue, handle: Any, spare: list[Any]) -> None:
        self._queue, self._spare = queue, spare
        self.handle = handle

    def __del__(self) -> None:
        if self.handle is not None:
            self._spare.append(self.handle)

    def wait(self, timeout: float | None = None) -> bool:
        if timeout is None and threading.current_thread() is not threading.main_thread():
            # Ctrl-C never comes here, and polling would keep the interpreter's lock from the other threads.
            with self._queue:
                check(cu.cuEventSynchronize(self.handle))
            return True
        start, limit = time.monotonic(), math.inf if timeout is None else timeout
        while not self._is_done():
            waited = time.monotonic() - start
            if waited >= limit:
                return False
            if waited > _SPIN_SECONDS:
                time.sleep(min(waited / 64, _LONGEST_SLEEP, limit - waited))
        return True

    def _is_done(self) -> bool:
        with self._queue:
            return is_done(cu.cuEventQuery(self.handle))


class _Events(Fence):
    def __init__(self, events: list[Event]) -> None:
        self._events = events

    def wait(self, timeout: float | None = None) -> bool:
        deadline = Deadline(timeout and max(timeout, 0))
        return all(each.wait(timeout and deadline.left()) for each in self._events)
