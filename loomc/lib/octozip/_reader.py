"""Reads and checks encoded blocks, on threads that keep ahead of the device."""

from __future__ import annotations

import heapq
import itertools
import os
import threading
import zlib
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from io import BufferedIOBase, BytesIO

import numpy as np

from loomc.lib.octozip._decoder import SLACK, Batch
from loomc.lib.octozip._format import FormatError
from loomc.lib.octozip._layouts import Bytes

THREADS = 4
CHANGED = "the file changed while it was being read"


class Reader:
    def __init__(self, file: BufferedIOBase, path: str) -> None:
        self.file, self.path, self.lock = file, path, threading.Lock()

    def read_into(self, out: Bytes, offset: int) -> None:
        try:
            count = self._fill(out.data, offset)
        except OSError as error:
            raise OSError(error.errno, error.strerror, self.path) from None
        if count != len(out):
            raise FormatError(self.path, CHANGED)

    def _fill(self, out: memoryview, offset: int) -> int:
        with self.lock:
            if self.file.closed:
                raise ValueError(f"{self.path} is closed")
            if isinstance(self.file, BytesIO) or not hasattr(os, "preadv"):
                self.file.seek(offset)
                return self.file.readinto(out)
            # Reads that name their place can run side by side, also in a forked process, and may outlast `close`.
            descriptor = os.dup(self.file.fileno())
        try:
            done = 0
            while done < len(out) and (count := os.preadv(descriptor, [out[done:]], offset + done)):
                done += count
            return done
        finally:
            os.close(descriptor)

    def read(self, batch: Batch) -> Bytes:
        """Its blocks as they lie in the file. No kernel sees one whose checksum is wrong."""
        encoded, at = np.empty(batch.stored_bytes + SLACK, np.uint8), 0
        for array, blocks, first in batch.parts:
            self.read_into(encoded[at : at + int(blocks["size"].sum())], int(blocks["offset"][0]))
            for index, (offset, size, checksum, _, _) in enumerate(blocks.tolist(), first):
                if zlib.crc32(encoded.data[at : at + size]) != checksum:
                    place = f"block {index} of {array.name!r}, at byte {offset:,},"
                    raise FormatError(self.path, f"{place} is damaged: its checksum is wrong")
                at += size
        encoded[at:] = 0
        return encoded


class _Queue:
    """The reads that wait for a thread, of all archives. Those of the highest priority go first."""

    def __init__(self) -> None:
        self._threads, self._lock = ThreadPoolExecutor(THREADS, "octozip"), threading.Lock()
        self._waiting: list[tuple[int, int, Callable[[], Bytes], Future[Bytes]]] = []
        self._tickets = itertools.count()

    def submit(self, priority: int, read: Callable[[], Bytes]) -> Future[Bytes]:
        future: Future[Bytes] = Future()
        with self._lock:
            heapq.heappush(self._waiting, (-priority, next(self._tickets), read, future))
        try:
            self._threads.submit(self._serve)
        except RuntimeError:
            # Python starts no threads once it is exiting.
            self._serve()
        return future

    def _serve(self) -> None:
        with self._lock:
            _, _, read, future = heapq.heappop(self._waiting)
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(read())
            except Exception as error:
                future.set_exception(error)


@cache
def _queue(process: int) -> _Queue:
    """One for each process, since threads do not survive a fork."""
    return _Queue()


class ReadAhead:
    """Gives each batch with its bytes, in order, while the next few are being read."""

    def __init__(self, reader: Reader, batches: Iterable[Batch], ahead: int = THREADS, priority: int = 0) -> None:
        self._reader, self._batches, self._priority = reader, iter(batches), priority
        self._pending: deque[tuple[Batch, Future[Bytes]]] = deque()
        self._start(ahead)

    def _start(self, count: int) -> None:
        for batch in itertools.islice(self._batches, count):
            self._pending.append((batch, _queue(os.getpid()).submit(self._priority, partial(self._reader.read, batch))))

    @property
    def ready(self) -> bool:
        return not self._pending or self._pending[0][1].done()

    def __iter__(self) -> ReadAhead:
        return self

    def __next__(self) -> tuple[Batch, Bytes]:
        if not self._pending:
            raise StopIteration
        batch, future = self._pending.popleft()
        self._start(1)
        return batch, future.result()

    def close(self) -> None:
        self._batches = iter(())
        while self._pending:
            self._pending.pop()[1].cancel()
