"""Runs host tasks in order with a device's work, as `cudaLaunchHostFunc` does, so that the caller need not wait.

While a task is pending, the device work that is issued after it is queued here too.
"""

from __future__ import annotations

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from loomc.runtime.errors import FORKED, DeviceError
from loomc.runtime.waiting import SLICE_SECONDS, Fence
from loomc.runtime.watchers import unwatched


class HostFence(Fence):
    """A point in a host queue. It uses only primitives written in C, which Ctrl-C cannot leave half changed."""

    def __init__(self, queue: HostQueue) -> None:
        self._queue, self._signaled = queue, False
        self._wakeup: SimpleQueue[None] = SimpleQueue()

    def signal(self) -> None:
        self._signaled = True
        self._wakeup.put(None)

    def wait(self, timeout: float | None = None) -> bool:
        end = math.inf if timeout is None else time.monotonic() + timeout
        while not self._signaled:
            if self._queue.abandoned:
                raise DeviceError(FORKED)
            if (left := end - time.monotonic()) <= 0:
                return False
            with suppress(Empty):
                self._wakeup.put(self._wakeup.get(timeout=min(left, SLICE_SECONDS)))
        self._queue.raise_failure()
        return True


class HostQueue:
    """Tasks that one background thread runs in order. The thread starts with the first task and ends with `close`."""

    def __init__(self) -> None:
        #: A task stays here until it is done.
        self.tasks: deque[Callable[[], object]] = deque()
        #: Whether this is a forked child, which lacks the thread.
        self.abandoned = False
        self._failures: deque[Exception] = deque(maxlen=1)
        self._wakeup: SimpleQueue[bool] = SimpleQueue()
        self._serving = threading.Lock()
        self._thread: threading.Thread | None = None
        self._serving_thread = 0

    def must_wait(self) -> bool:
        """Whether what this thread issues now must wait for pending tasks. What a task itself issues need not."""
        return bool(self.tasks) and threading.get_ident() != self._serving_thread

    def add(self, task: Callable[[], object]) -> None:
        if self._thread is None:
            thread = threading.Thread(target=self._serve, name="loomc-host-queue", daemon=True)
            try:
                thread.start()
            except RuntimeError:
                # No thread starts once the interpreter has begun to exit.
                task()
                return
            self._thread = thread
        self.tasks.append(task)
        self._wakeup.put(True)

    def fence(self) -> HostFence:
        fence = HostFence(self)
        self.add(fence.signal)
        return fence

    def wait(self) -> None:
        """Wait for the tasks so far, and raise what one of them raised."""
        if self.must_wait():
            self.fence().wait()
        elif not self.tasks:
            self.raise_failure()

    def report(self, error: Exception) -> None:
        """Have the next wait raise an error."""
        self._failures.append(error)

    def raise_failure(self) -> None:
        if self._failures:
            raise self._failures.pop()

    def stop(self) -> None:
        """End the thread after the tasks so far. A finaliser may call this."""
        self._wakeup.put(False)

    def close(self) -> None:
        self.stop()
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join()

    def _serve(self) -> None:
        while self._wakeup.get():
            # Two callers that add the first tasks at once each start a thread.
            # Any tape was told of a task's work when the task was added.
            with self._serving, unwatched():
                self._serving_thread = threading.get_ident()
                while self.tasks:
                    try:
                        self.tasks[0]()
                    except Exception as error:
                        self.report(error)
                    self.tasks.popleft()
        self._wakeup.put(False)
