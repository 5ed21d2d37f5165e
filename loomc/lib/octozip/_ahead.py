"""The threads that read, check and encode batches before they are asked for, and hash them afterwards."""

from __future__ import annotations

import heapq
import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import Any, Generic, TypeVar

from loomc.runtime import DeviceError
from loomc.support import forks

THREADS = min(max(os.cpu_count() or 1, 4), 16)
#: The batches that are worked on at once, for decoding and for writing an archive.
AHEAD, FAR_AHEAD = 4, max(THREADS // 2, 3)

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class _Queue:
    """The work that waits for a thread, of all archives. That of the highest priority goes first."""

    def __init__(self) -> None:
        self._threads, self._lock = ThreadPoolExecutor(THREADS, "octozip"), threading.Lock()
        self._waiting: list[tuple[int, int, Callable[[], Any], Future[Any]]] = []
        self._tickets = itertools.count()

    def submit(self, priority: int, work: Callable[[], _Result]) -> Future[_Result]:
        future: Future[_Result] = Future()
        with self._lock:
            heapq.heappush(self._waiting, (-priority, next(self._tickets), work, future))
        try:
            self._threads.submit(self._serve)
        except RuntimeError:
            # Python starts no threads once it is exiting.
            self._serve()
        return forks.future(future, DeviceError)

    def _serve(self) -> None:
        with self._lock:
            _, _, work, future = heapq.heappop(self._waiting)
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)


@cache
def _queue(process: int) -> _Queue:
    """One for each process, since threads do not survive a fork."""
    return _Queue()


def submit(priority: int, work: Callable[[], _Result]) -> Future[_Result]:
    return _queue(os.getpid()).submit(priority, work)


class Ahead(Iterator[tuple[_Item, _Result]], Generic[_Item, _Result]):
    """Gives each item with the result of `work` on it, in order, while threads work on the next `count`."""

    def __init__(
        self, work: Callable[[_Item], _Result], items: Iterable[_Item], count: int = AHEAD, priority: int = 0
    ) -> None:
        self._work, self._items, self._priority = work, iter(items), priority
        self._pending: deque[tuple[_Item, Future[_Result]]] = deque()
        self._start(count)

    def _start(self, count: int) -> None:
        for item in itertools.islice(self._items, count):
            self._pending.append((item, submit(self._priority, partial(self._work, item))))

    @property
    def ready(self) -> bool:
        return not self._pending or self._pending[0][1].done()

    def __next__(self) -> tuple[_Item, _Result]:
        if not self._pending:
            raise StopIteration
        item, future = self._pending.popleft()
        result = future.result()
        self._start(1)
        return item, result

    def close(self) -> None:
        self._items = iter(())
        while self._pending:
            self._pending.pop()[1].cancel()
