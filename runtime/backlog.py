"""Keeps a device's work in order behind a dispatch that needs the host, without making the caller wait."""

from __future__ import annotations

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from loomc.runtime.errors import FORKED, DeviceError

#: A wait looks this often at what it waits for, in case Ctrl-C has kept another waiter from passing the news on.
_SLICE_SECONDS = 0.05


class Mark:
    """A point in a backlog. It uses only primitives that are written in C, which Ctrl-C cannot leave half changed."""

    def __init__(self, backlog: Backlog) -> None:
        self._backlog, self._reached = backlog, False
        self._news: SimpleQueue[None] = SimpleQueue()

    def reach(self) -> None:
        self._reached = True
        self._news.put(None)

    def wait(self, timeout: float | None = None) -> bool:
        end = math.inf if timeout is None else time.monotonic() + timeout
        while not self._reached:
            if self._backlog.abandoned:
                raise DeviceError(FORKED)
            if (left := end - time.monotonic()) <= 0:
                return False
            with suppress(Empty):
                self._news.put(self._news.get(timeout=min(left, _SLICE_SECONDS)))
        self._backlog.raise_failure()
        return True


class Backlog:
    """Jobs that a thread of its own does in order. The thread starts with the first, and ends with `close`."""

    def __init__(self) -> None:
        #: A job stays here until it is done.
        self.jobs: deque[Callable[[], object]] = deque()
        #: Whether this is a forked child, which lacks the thread.
        self.abandoned = False
        self._failures: deque[Exception] = deque(maxlen=1)
        self._bell: SimpleQueue[bool] = SimpleQueue()
        self._serving = threading.Lock()
        self._thread: threading.Thread | None = None
        self._server = 0

    def is_ahead(self) -> bool:
        """Whether jobs must be done before what this thread issues now. They need not be if it is doing one."""
        return bool(self.jobs) and threading.get_ident() != self._server

    def add(self, job: Callable[[], object]) -> None:
        if self._thread is None:
            thread = threading.Thread(target=self._serve, name="loomc-backlog", daemon=True)
            try:
                thread.start()
            except RuntimeError:
                # No thread starts once the interpreter has begun to exit.
                job()
                return
            self._thread = thread
        self.jobs.append(job)
        self._bell.put(True)

    def mark(self) -> Mark:
        mark = Mark(self)
        self.add(mark.reach)
        return mark

    def wait(self) -> None:
        """Wait for the jobs so far, and raise what one of them raised."""
        if self.is_ahead():
            self.mark().wait()
        elif not self.jobs:
            self.raise_failure()

    def raise_failure(self) -> None:
        if self._failures:
            raise self._failures.pop()

    def stop(self) -> None:
        """End the thread after the jobs so far. A finaliser may call this."""
        self._bell.put(False)

    def close(self) -> None:
        self.stop()
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join()

    def _serve(self) -> None:
        while self._bell.get():
            # Two callers that add the first jobs at once each start a thread.
            with self._serving:
                self._server = threading.get_ident()
                while self.jobs:
                    try:
                        self.jobs[0]()
                    except Exception as error:
                        self._failures.append(error)
                    self.jobs.popleft()
        self._bell.put(False)
