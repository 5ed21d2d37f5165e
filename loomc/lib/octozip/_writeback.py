"""Starts a file on its way to the disk while more of it is being made, which leaves its `fsync` little to do."""

from __future__ import annotations

import ctypes
import os
import sys
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import IO

from loomc.lib.octozip._ahead import submit

_SYNC_FILE_RANGE_WRITE = 2
_LEAST_BYTES = 8 << 20


class Writeback:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._started = file, 0
        self._task: Future[None] | None = None

    def advance(self) -> None:
        """Call it after each write. It is only a hint, and any error is left for `fsync` to report."""
        if sys.platform == "linux" and (self._task is None or self._task.done()):
            with suppress(OSError):
                if (end := self._file.tell()) - self._started >= _LEAST_BYTES:
                    # The task may outlast the file.
                    work = partial(_start, os.dup(self._file.fileno()), self._started, end - self._started)
                    self._task, self._started = submit(sys.maxsize, work), end


def _start(descriptor: int, offset: int, nbytes: int) -> None:
    try:
        ctypes.CDLL(None).sync_file_range(descriptor, *map(ctypes.c_int64, (offset, nbytes)), _SYNC_FILE_RANGE_WRITE)
    finally:
        os.close(descriptor)
