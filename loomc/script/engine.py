"""What the `loom_*` builtins of one run share: its pool, and the ways from their arguments to its objects."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from loomc.frontends.flow.values import Fault, expect, number, whole
from loomc.runtime import Loom, Mailbox, OverBudget, Pool, Stack, Words
from loomc.runtime.device import Pipeline
from loomc.script.context import Host, writing_to
from loomc.script.kernels import LoadedKernel

#: What a builtin gives in place of a handle that it could not make.
REFUSED = -1.0
#: A call whose arguments have been checked. Any thread may make it.
Task = Callable[[], Any]


class Engine:
    def __init__(self, host: Host) -> None:
        self.host, self.handles = host, host.handles
        #: For each file that tasks write, the end of the latest.
        self._writes: dict[str, threading.Event] = {}

    @cached_property
    def pool(self) -> Pool:
        pool = Pool(self.host.device)
        self.host.at_exit(pool.close)
        return pool

    def loom(self, handle: Any) -> Loom:
        return self.handles.get(handle, Loom, "loom")

    def mailbox(self, handle: Any) -> Mailbox:
        return self.handles.get(handle, Mailbox, "mailbox")

    def stack(self, handle: Any) -> Stack:
        return self.handles.get(handle, Stack, "stack")

    def make(self, make: Callable[..., object], *args: Any, **named: Any) -> float:
        """The handle of a new member of the pool. Programs test for one that is over budget, so that is no error."""
        try:
            return self.handles.add(make(*args, **named))
        except OverBudget as error:
            self.host.warn(str(error))
            return REFUSED

    def writing(self, path: Path, write: Callable[[Path], object], result: float) -> Task:
        """A task that writes a file, whose permission has been checked, and gives `result`.

        It goes after the writes to that file that were asked for before, so an old state never replaces a new.
        """
        file = os.path.realpath(path)
        earlier, self._writes[file] = self._writes.get(file), (done := threading.Event())

        def write_in_turn() -> float:
            try:
                if earlier:
                    earlier.wait()
                with writing_to(path):
                    write(path)
                return result
            finally:
                done.set()

        return write_in_turn


def pipeline_of(host: Host, loaded: LoadedKernel) -> Pipeline:
    """A kernel as looms dispatch it."""
    return host.device._binder.bind(loaded.kernel, (b"",), {})[0]


def shape(instances: Any, reg_size: Any, globals_size: Any, precision: Any) -> tuple[int, int, int, str]:
    return whole(instances), whole(reg_size), whole(globals_size), expect(precision, str)


def part(words: Words, offset: Any, count: Any = None) -> Words:
    """`count` words from an offset, or all of those that follow."""
    first = whole(offset)
    size = max(len(words) - first, 0) if count is None else whole(count)
    if first < 0 or size < 0 or first + size > len(words):
        what = f"offset {first} is not" if count is None else f"{size} words at offset {first} do not fit"
        raise Fault(f"{what} in a buffer of {len(words)}")
    return words[first : first + size]


def in_time(wait: Callable[..., object], *args: Any) -> float:
    """1 if a call ends before its timeout, and 0 if not."""
    try:
        wait(*args)
    except TimeoutError:
        return 0.0
    return 1.0


def seconds(milliseconds: Any) -> float | None:
    if milliseconds is None:
        return None
    if not number(milliseconds) >= 0:
        raise Fault("a timeout must be at least 0 milliseconds")
    return float(milliseconds / 1000)
