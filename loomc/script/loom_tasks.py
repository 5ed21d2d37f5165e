"""The builtins of the pool's threads.

A task's arguments are checked at once, on the program's thread, and a worker gets only the runtime's objects.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from typing import Any

from loomc.frontends.flow import values
from loomc.frontends.flow.values import Fault, counted, expect, whole
from loomc.runtime import DeviceError
from loomc.runtime.looms.workers import cpu_count
from loomc.script import arrays
from loomc.script.archives import decompressing, decompressing_to, saving
from loomc.script.checkpoints import checkpointing
from loomc.script.context import Host
from loomc.script.engine import Engine, Task, pipeline_of
from loomc.script.files import reading_from
from loomc.script.loom_mail import receiving, sending
from loomc.support.diagnostics import CompileError, Span
from loomc.support.paths import write_whole


def _reading(engine: Engine, path: Any) -> Task:
    allowed = engine.host.permissions.to_read(path)

    def read() -> list[float]:
        with reading_from(path):
            values.check_length(allowed.stat().st_size)
            return arrays.from_bytes(allowed.read_bytes())

    return read


def _writing(engine: Engine, path: Any, data: Any) -> Task:
    allowed, raw = engine.host.permissions.to_write(path), arrays.to_bytes(data)
    return engine.writing(allowed, partial(write_whole, data=raw), counted(len(raw)))


def _compiling(engine: Engine, kernel: Any) -> Task:
    loaded = engine.host.kernels.load(kernel)

    def load() -> float:
        pipeline_of(engine.host, loaded)
        return 1.0

    return load


_KINDS: dict[str, Callable[..., Task]] = {
    "read": _reading,
    "write": _writing,
    "compile": _compiling,
    "mail_send": sending,
    "mail_recv": receiving,
    "octozip_save": saving,
    "octozip_decompress": decompressing,
    "octozip_decompress_to": decompressing_to,
    "octozip_checkpoint": checkpointing,
}


class _Writes:
    """The program does not end with a file still to be written, nor end well if one was not."""

    def __init__(self, host: Host) -> None:
        self._host = host
        #: Those that have not been awaited, and the call that began each.
        self.open: dict[Future[Any], Span | None] = {}

    def add(self, future: Future[Any]) -> None:
        if self._check not in self._host.last_checks:
            self._host.at_exit(self._end)
            self._host.last_checks.append(self._check)
        self.open[future] = self._host.machine.span

    def _check(self) -> None:
        for future, span in self.open.items():
            try:
                future.result()
            except (Fault, DeviceError, ValueError) as fault:
                raise CompileError(str(fault), span) from None

    def _end(self) -> None:
        """After Ctrl-C only those that have begun, since the others may be behind a long wait for mail."""
        is_interrupted = isinstance(sys.exception(), KeyboardInterrupt)
        wait([each for each in self.open if not (is_interrupted and each.cancel())])


def table(engine: Engine) -> dict[str, Callable[..., Any]]:
    host, handles, writes = engine.host, engine.handles, _Writes(engine.host)

    def start(kind: Any, *args: Any) -> float:
        if expect(kind, str) not in _KINDS:
            raise Fault(f"there is no task '{kind}': choose from {', '.join(_KINDS)}")
        try:
            inspect.signature(_KINDS[kind]).bind(engine, *args)
        except TypeError as error:
            raise Fault(f"the task '{kind}': {error}") from None
        future = engine.pool.submit(_KINDS[kind](engine, *args))
        if kind in ("write", "octozip_save", "octozip_checkpoint"):
            writes.add(future)
        return handles.add(future)

    def finish(handle: Any) -> Any:
        future = handles.remove(handle, Future, "task")
        try:
            return future.result()
        finally:
            if future.done():
                writes.open.pop(future, None)
            host.kernels.forget_paths()

    def finish_all(given: Any) -> list[Any]:
        tasks = list(values.array(given))
        wait([handles.get(each, Future, "task") for each in tasks])
        return [finish(each) for each in tasks]

    def threads(wanted: Any = 0) -> float:
        engine.pool.threads = whole(wanted) or cpu_count()
        return counted(engine.pool.threads)

    return {
        "threads": threads,
        "cpu_count": lambda: counted(cpu_count()),
        "async": start,
        "async_read": lambda path: start("read", path),
        "async_poll": lambda handle: float(handles.get(handle, Future, "task").done()),
        "await": finish,
        "await_all": finish_all,
    }
