"""The hash of an archive's source. In version 1 of the format it is serial, and in version 2 threads share it."""

from __future__ import annotations

import hashlib
import sys
from collections import deque
from concurrent.futures import Future
from functools import partial

from loomc.lib.octozip._ahead import submit
from loomc.lib.octozip._layouts import Bytes

#: Version 2 hashes the hashes of chunks of this size.
CHUNK_BYTES = 1 << 20
#: A thread takes this many chunks at once, and the caller runs at most this many such tasks ahead.
_TASK_CHUNKS, _MOST_TASKS = 4, 16


class Digest:
    """Threads compute it while the caller goes on to the next bytes."""

    def __init__(self, version: int) -> None:
        self._is_serial, self._hash = version != 2, hashlib.sha256()
        #: Each gives what is left to add to the hash.
        self._tasks: deque[Future[bytes]] = deque()
        #: The pieces of the chunks that no thread has yet, and the room in the last.
        self._chunks: list[list[Bytes]] = []
        self._room = 0

    def update(self, pieces: list[Bytes]) -> None:
        """The pieces must not change afterwards."""
        if self._is_serial:
            self._wait(0)
            self._tasks.append(submit(sys.maxsize, partial(self._add, pieces)))
            return
        for piece in pieces:
            while len(piece):
                if not self._room:
                    if len(self._chunks) == _TASK_CHUNKS:
                        self._hand_over()
                    self._chunks.append([])
                    self._room = CHUNK_BYTES
                self._chunks[-1].append(taken := piece[: self._room])
                piece, self._room = piece[len(taken) :], self._room - len(taken)

    def digest(self) -> bytes:
        """Call this last."""
        if self._chunks:
            self._hand_over()
        self._wait(0)
        return self._hash.digest()

    def _add(self, pieces: list[Bytes]) -> bytes:
        for each in pieces:
            self._hash.update(each.data)
        return b""

    def _hand_over(self) -> None:
        self._wait(_MOST_TASKS - 1)
        # These hold on to memory, so they go before all other work.
        self._tasks.append(submit(sys.maxsize, partial(_hashes, self._chunks)))
        self._chunks = []

    def _wait(self, most: int) -> None:
        while len(self._tasks) > most:
            self._hash.update(self._tasks.popleft().result())


def _hashes(chunks: list[list[Bytes]]) -> bytes:
    # Each call takes the interpreter's lock again, so the pieces of a chunk are joined first.
    joined = (each[0].data if len(each) == 1 else b"".join(piece.data for piece in each) for each in chunks)
    return b"".join(hashlib.sha256(each).digest() for each in joined)
