"""Tells tapes what is about to happen to buffers. With no tape alive, whatever writes one only tests an empty list."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from threading import get_ident
from typing import Any
from weakref import ref

#: Each has a method for every event that is passed to `notify`.
watchers: list[ref[Any]] = []
#: The threads whose work is a watcher's own, or is what a watcher has just been told of.
_unwatched: set[int] = set()


def watch(watcher: object) -> None:
    watchers.append(ref(watcher, watchers.remove))


def unwatch(watcher: object) -> None:
    # In one step, since another thread may be adding its own.
    watchers.remove(ref(watcher))


def is_watched() -> bool:
    return bool(watchers) and get_ident() not in _unwatched


@contextmanager
def unwatched() -> Iterator[list[Any]]:
    """Hide what this thread does for a while. It gives the watchers that would have seen it."""
    if (thread := get_ident()) in _unwatched:
        yield []
        return
    _unwatched.add(thread)
    try:
        yield [watcher for each in watchers.copy() if (watcher := each())]
    finally:
        _unwatched.discard(thread)


def notify(event: str, *args: Any) -> None:
    if is_watched():
        with unwatched() as found:
            for each in found:
                getattr(each, event)(*args)
