"""Copies host memory on several threads, since one core is several times slower at that than the bus."""

from __future__ import annotations

import os
import threading
from contextlib import suppress

# Unlike cffi's, this lets other threads run.
from ctypes import memmove
from queue import SimpleQueue

_THREADS = max(1, min(4, (os.cpu_count() or 1) // 2))
#: Less than this is not worth waking a thread for.
_PART_BYTES = 384 << 10
#: What the caller copies while a thread wakes up.
_LEAD_BYTES = 256 << 10


class _Part:
    """A piece of a copy. The first thread to reach it copies it, and any other waits until that is done."""

    def __init__(self, target: int, source: int, nbytes: int, owner: object) -> None:
        self._work: tuple[int, int, int, object] | None = target, source, nbytes, owner
        self._lock = threading.Lock()

    def finish(self) -> None:
        with self._lock:
            if self._work:
                memmove(*self._work[:3])
                self._work = None

    def cancel(self) -> None:
        with self._lock:
            self._work = None


class Copier:
    def __init__(self) -> None:
        self._parts: SimpleQueue[_Part | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []

    def copy(self, target: int, source: int, nbytes: int, owner: object) -> None:
        """Copy between addresses. `owner` keeps the caller's memory alive, in case Ctrl-C leaves a thread copying."""
        threads = min(_THREADS, (nbytes - _LEAD_BYTES) // _PART_BYTES)
        if threads < 2:
            memmove(target, source, nbytes)
            return
        if len(self._threads) < threads - 1:
            self._start_threads(threads - 1)
        share = (nbytes - _LEAD_BYTES) // threads & -4096
        own = nbytes - share * (threads - 1)
        parts = [_Part(target + at, source + at, share, owner) for at in range(own, nbytes, share)]
        try:
            for part in parts:
                self._parts.put(part)
            memmove(target, source, own)
            for part in reversed(parts):
                part.finish()
        except BaseException:
            for part in parts:
                part.cancel()
            raise

    def close(self) -> None:
        self._parts.put(None)
        for thread in self._threads:
            thread.join()

    def _start_threads(self, count: int) -> None:
        # No thread starts once the interpreter has begun to exit, and then the caller does every part.
        with suppress(RuntimeError):
            while len(self._threads) < count:
                thread = threading.Thread(target=self._serve, name="loomc-copier", daemon=True)
                thread.start()
                self._threads.append(thread)

    def _serve(self) -> None:
        while part := self._parts.get():
            part.finish()
        # The notice to stop goes on to the next thread.
        self._parts.put(None)
