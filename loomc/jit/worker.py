"""Compiles jobs in other processes, so that a compilation never holds this one's interpreter lock."""

from __future__ import annotations

import atexit
import io
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from types import FunctionType
from typing import Any

from loomc.driver.artifacts import Build
from loomc.driver.job import Job
from loomc.support import forks
from loomc.support.children import python_environment

#: To unpickle a class or a function from anywhere else, the other process would import the user's own code.
_PACKAGES = ("loomc", "numpy", "builtins", "functools", "copyreg")
_running: set[subprocess.Popen[bytes]] = set()
forks.in_child(sys.modules[__name__], lambda _: _running.clear())


class _Pickler(pickle.Pickler):
    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, (type, FunctionType)) and thing.__module__.partition(".")[0] not in _PACKAGES:
            raise pickle.PicklingError(f"it refers to {thing.__qualname__}")
        return NotImplemented


def build_all(jobs: Sequence[Job], cached: bool) -> list[Build | str]:
    """Each job's build, or why there is none. It leaves one processor to the program."""
    found: list[Build | str | None] = [job.cached_build() if cached else None for job in jobs]
    missing = [at for at, each in enumerate(found) if each is None]
    count = min(len(missing), max((os.cpu_count() or 1) - 1, 1))
    try:
        with ExitStack() as stack:
            started = [_start(stack, [jobs[at] for at in missing[first::count]], cached) for first in range(count)]
            for first, process in enumerate(started):
                for at, build in zip(missing[first::count], pickle.loads(process.communicate()[0]), strict=True):
                    found[at] = build
    except (OSError, EOFError, TypeError, AttributeError, RecursionError, pickle.PickleError) as error:
        return [each or f"it cannot be compiled in another process: {error}" for each in found]
    return [each or "" for each in found]


def _start(stack: ExitStack, jobs: Sequence[Job], cached: bool) -> subprocess.Popen[bytes]:
    if getattr(sys, "frozen", False):
        raise OSError("the executable of a frozen program is that program, not Python")
    command = [sys.executable, "-P", "-m", __name__]
    with tempfile.TemporaryFile() as request:
        _Pickler(request).dump(([(job, job.key) for job in jobs], cached))
        request.seek(0)
        pipes: dict[str, Any] = {"stdin": request, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        # In a session of its own, it does not get the Ctrl-C that a program may catch and go on from.
        process = subprocess.Popen(command, env=python_environment(), start_new_session=True, **pipes)
    _running.add(stack.enter_context(process))
    stack.callback(_running.discard, process)
    stack.callback(process.kill)
    return process


@atexit.register
def _stop() -> None:
    for process in list(_running):
        process.kill()


def _build(job: Job, key: str, cached: bool) -> Build | str:
    if job.key != key:
        return "another process does not have the same compiler and plug-ins"
    try:
        return job.build(lambda warning: None, cached)
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def main() -> None:
    jobs, cached = pickle.load(sys.stdin.buffer)
    # A plug-in may print.
    answer, sys.stdout = sys.stdout.buffer, io.StringIO()
    pickle.dump([_build(job, key, cached) for job, key in jobs], answer)


if __name__ == "__main__":
    main()
