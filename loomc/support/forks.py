"""Puts right what a forked child inherits. It has only the thread that forked, so it must wait for no other.

`_at_fork_reinit` is how the standard library frees its own locks there.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

if TYPE_CHECKING:
    from concurrent.futures import Future

_T = TypeVar("_T")

_locks: WeakKeyDictionary[Any, None] = WeakKeyDictionary()
_repairs: WeakKeyDictionary[Any, Callable[[Any], object]] = WeakKeyDictionary()


def in_child(thing: _T, repair: Callable[[_T], object]) -> _T:
    """Have each forked child call `repair(thing)`, for as long as the thing lives."""
    _repairs[thing] = repair
    return thing


def lock() -> threading.Lock:
    """A lock that a forked child finds free."""
    made = threading.Lock()
    _locks[made] = None
    return made


def rlock() -> threading.RLock:
    """A reentrant lock that a forked child finds free, unless the thread that forked holds it."""
    made = threading.RLock()
    _locks[made] = None
    return made


def future(pending: Future[_T], error: Callable[[str], BaseException]) -> Future[_T]:
    """Have a forked child find a future failed if it was not done, since nothing there would ever finish it."""

    def fail(inherited: Any) -> None:
        inherited._condition._at_fork_reinit()
        if not inherited.done():
            # Its callbacks are the parent's to run.
            inherited._done_callbacks.clear()
            inherited.set_exception(error("work in progress does not survive fork"))

    return in_child(pending, fail)


def _repair() -> None:
    for each in list(_locks):
        if not (hasattr(each, "_is_owned") and each._is_owned()):
            each._at_fork_reinit()
    for thing, repair in list(_repairs.items()):
        repair(thing)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_repair)
