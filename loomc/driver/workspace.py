"""Settings of the whole process that hold while any thread compiles."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable
from contextlib import ContextDecorator

from loomc.support import forks

#: Enough frames for every nesting in `limits` at once. Python's frames do not use the C stack.
_FRAMES = 200_000


class _Setting(ContextDecorator):
    """`change` runs when the first user enters, and what it returns when the last one leaves."""

    def __init__(self, change: Callable[[], Callable[[], None]]) -> None:
        self._change = change
        self._lock = forks.lock()
        self._users = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._restore = self._change()
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._restore()


def _deepen() -> Callable[[], None]:
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(max(before, _FRAMES))
    return lambda: sys.setrecursionlimit(before)


def _pause() -> Callable[[], None]:
    restore = gc.enable if gc.isenabled() else gc.disable
    gc.disable()
    return restore


deep_stack = _Setting(_deepen)
#: A compilation's objects mostly live until it ends, so scanning them again and again is wasted time.
paused_collector = _Setting(_pause)
