"""Lets the compiler recurse as deeply as `limits` allows, without raising Python's limit for the whole process.

Python counts frames for each thread. So when a thread's stack is getting deep, the recursion goes on in a new thread
while the old one waits, as Clang's does. A kernel of ordinary depth never needs one.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from functools import partial, wraps
from threading import Thread
from typing import Any, TypeVar, cast

_F = TypeVar("_F", bound=Callable[..., Any])
_T = TypeVar("_T")

#: Enough for every nesting in `limits` at once.
_MOST_THREADS = 600
#: A process may have set a limit that the C stack could not hold.
_MOST_FRAMES = 40_000
_threads = ContextVar("threads", default=0)


def recursive(function: _F) -> _F:
    """Marks one function in each recursion that the input can make deep, such as one over blocks or expressions."""

    @wraps(function)
    def call(*args: Any, **named: Any) -> Any:
        # The rest of the stack is for calls through C, which have no frames, and for recursions over types.
        if _is_deeper(min(sys.getrecursionlimit(), _MOST_FRAMES) * 3 // 10):
            return on_new_stack(partial(function, *args, **named))
        return function(*args, **named)

    return cast(_F, call)


def _is_deeper(frames: int) -> bool:
    try:
        sys._getframe(frames)
    except ValueError:
        return False
    return True


def on_new_stack(work: Callable[[], _T]) -> _T:
    if _threads.get() >= _MOST_THREADS:
        raise RecursionError("maximum recursion depth exceeded")
    results: list[_T] = []
    errors: list[BaseException] = []

    def run() -> None:
        _threads.set(_threads.get() + 1)
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)

    thread = Thread(target=copy_context().run, args=(run,), name="loomc-stack", daemon=True)
    thread.start()
    thread.join()
    if errors:
        raise errors.pop()
    return results.pop()
