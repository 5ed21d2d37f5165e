"""The threads of a pool.

`ThreadPoolExecutor` cannot change its size, and Python joins its threads before any clean-up at exit, so a task that
waits for mail would hang the process.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from loomc.runtime.errors import DeviceError
from loomc.support import forks

#: Closing waits this long for the tasks that have begun.
_GRACE_SECONDS = 1.0

_T = TypeVar("_T")


def cpu_count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Workers:
    def __init__(self) -> None:
        self.size = 0
        self._threads: list[threading.Thread] = []
        #: None tells one thread to end.
        self._tasks: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._lock = forks.rlock()

    def resize(self, count: int) -> None:
        """Threads that are to go first finish the tasks so far."""
        with self._lock:
            count = min(count, max(cpu_count() - 1, 1))
            self._threads = [each for each in self._threads if each.is_alive()]
            while self.size < count:
                self._threads.append(threading.Thread(target=self._serve, name="loomc-worker", daemon=True))
                self._threads[-1].start()
                self.size += 1
            while self.size > count:
                self.size -= 1
                self._tasks.put(None)

    def submit(self, task: Callable[[], _T]) -> Future[_T]:
        future: Future[_T] = Future()
        with self._lock:
            # A worker does its own subtasks, since all the others may be waiting for theirs.
            if self.size and threading.current_thread() not in self._threads:
                self._tasks.put((future, task))
                return forks.future(future, DeviceError)
        _run(future, task, Exception)
        return future

    def stop(self) -> None:
        with self._lock:
            self.size = 0
            with suppress(Empty):
                while True:
                    # In a forked child, the futures have already failed and cannot be cancelled.
                    if (waiting := self._tasks.get_nowait()) and waiting[0].cancel():
                        waiting[0].set_running_or_notify_cancel()
            for _ in self._threads:
                self._tasks.put(None)

    def join(self) -> None:
        end = time.monotonic() + _GRACE_SECONDS
        for thread in self._threads:
            if thread is not threading.current_thread() and thread.is_alive():
                thread.join(max(end - time.monotonic(), 0))

    def _serve(self) -> None:
        while waiting := self._tasks.get():
            _run(*waiting, BaseException)
            # It would otherwise keep the task's arguments until the next one comes.
            del waiting


def _run(future: Future[_T], task: Callable[[], _T], caught: type[BaseException]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            result = task()
        except caught as error:
            future.set_exception(error)
        else:
            future.set_result(result)
