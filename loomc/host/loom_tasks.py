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

import numpy as np

from loomc.diagnostics import CompileError, Span
from loomc.frontends.flow import values
from loomc.frontends.flow.values import Fault, counted, expect, whole
from loomc.host import arrays
from loomc.host.archives import decompressing, decompressing_to, saving
from loomc.host.checkpoints import checkpointing
from loomc.host.context import replace_file
from loomc.host.engine import Engine, pipeline_of
from loomc.host.loom_mail import Task, receiving, sending
from loomc.runtime import DeviceError
from loomc.runtime.workers import cpu_count


def table(engine: Engine) -> dict[str, Callable[..., Any]]:
    host, handles = engine.host, engine.handles
    #: The writes that have not been awaited, and the call that began each.
    writes: dict[Future[Any], Span | None] = {}

    def check_writes() -> None:
        for future, span in writes.items():
            try:
                future.result()
            except (Fault, DeviceError, ValueError) as fault:
                raise CompileError(str(fault), span) from None

    def end_writes() -> None:
        """After Ctrl-C only those that have begun, since the others may be behind a long wait for mail."""
        is_interrupted = isinstance(sys.exception(), KeyboardInterrupt)
        wait([each for each in writes if not (is_interrupted and each.cancel())])

    def reading(path: Any) -> Task:
        allowed = host.permissions.to_read(path)

        def read() -> list[float]:
            try:
                values.check_length(allowed.stat().st_size)
                return arrays.from_bytes(allowed.read_bytes())
            except OSError as error:
                raise Fault(f"cannot read {path}: {error.strerror}") from None

        return read

    def writing(path: Any, data: Any) -> Task:
        allowed, raw = host.permissions.to_write(path), arrays.to_numpy(data, np.dtype(np.uint8)).tobytes()

        def write() -> float:
            replace_file(allowed, raw)
            return counted(len(raw))

        return engine.in_turn(path, write)

    def compiling(kernel: Any) -> Task:
        loaded = host.kernels.load(kernel)

        def load() -> float:
            pipeline_of(host, loaded)
            return 1.0

        return load

    kinds: dict[str, Callable[..., Task]] = {
        "read": reading,
        "write": writing,
        "compile": compiling,
        "mail_send": partial(sending, engine),
        "mail_recv": partial(receiving, engine),
        "octozip_save": partial(saving, engine),
        "octozip_decompress": partial(decompressing, engine),
        "octozip_decompress_to": partial(decompressing_to, engine),
        "octozip_checkpoint": partial(checkpointing, engine),
    }

    def start(kind: Any, *args: Any) -> float:
        if expect(kind, str) not in kinds:
            raise Fault(f"there is no task '{kind}': choose from {', '.join(kinds)}")
        try:
            inspect.signature(kinds[kind]).bind(*args)
        except TypeError as error:
            raise Fault(f"the task '{kind}': {error}") from None
        future = engine.pool.submit(kinds[kind](*args))
        if kind in ("write", "octozip_save", "octozip_checkpoint"):
            if check_writes not in host.last_checks:
                # The program does not end with a file still to be written, nor end well if one was not.
                host.at_exit(end_writes)
                host.last_checks.append(check_writes)
            writes[future] = host.machine.span
        return handles.add(future)

    def finish(handle: Any) -> Any:
        future = handles.remove(handle, Future, "task")
        try:
            return future.result()
        finally:
            if future.done():
                writes.pop(future, None)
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
