"""Fences, and the deadlines of those who wait for them."""

from __future__ import annotations

import math
import time

#: A blocked thread wakes this often, to notice a lost device or a wake-up that Ctrl-C has swallowed.
SLICE_SECONDS = 0.05


class Fence:
    """A point in a device's queue. This base class serves a device that finishes each operation before it returns."""

    def wait(self, timeout: float | None = None) -> bool:
        """Wait up to `timeout` seconds for the work before the fence, and say whether it is done. 0 only polls."""
        return True


class Deadline:
    def __init__(self, timeout: float | None) -> None:
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"a timeout is None or at least 0 seconds, not {timeout}")
        self.endless = timeout is None
        self._end = math.inf if timeout is None else time.monotonic() + timeout

    def left(self) -> float:
        return max(self._end - time.monotonic(), 0)

    def slice(self, problem: str) -> float:
        """How many seconds to wait next. Raises `TimeoutError(problem)` once the deadline has passed."""
        if not (left := self.left()):
            raise TimeoutError(problem)
        return min(left, SLICE_SECONDS)
