"""Compiles jobs in other processes, so that a compilation never holds this one's interpreter lock."""

from __future__ import annotations

import atexit
import os
import pickle
import subprocess
import sys
import tempfile
import threading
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
_starting, _is_exiting = forks.lock(), threading.Event()
_PROCESSORS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
#: However many kernels turn hot at once, their workers leave one processor to the program.
_idle = threading.Semaphore(max(_PROCESSORS - 1, 1))


class BuildFailed(Exception):
    """The compiler refused a job, as it would again."""


class _Pickler(pickle.Pickler):
    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, (type, FunctionType)) and thing.__module__.partition(".")[0] not in _PACKAGES:
            raise pickle.PicklingError(f"it refers to {thing.__qualname__}")
        return NotImplemented


def build_all(jobs: Sequence[Job], cached: bool) -> list[Build | BuildFailed | ChildProcessError]:
    """Each job's build, or why there is none."""
    found: dict[int, Any] = {at: build for at, job in enumerate(jobs) if cached and (build := job.cached_build())}
    missing = [at for at in range(len(jobs)) if at not in found]
    with ExitStack() as stack:
        count = 0
        # It waits for one processor, and takes as many more as are idle.
        while count < len(missing) and _idle.acquire(blocking=not count):
            stack.callback(_idle.release)
            count += 1
        shares = [missing[first::count] for first in range(count)]
        started = [_Worker(stack, [jobs[at] for at in share], cached) for share in shares]
        for share, each in zip(shares, started, strict=True):
            found.update(zip(share, each.results(), strict=True))
    return [found[at] for at in range(len(jobs))]


class _Worker:
    """A process that finds its jobs in a file, and leaves their builds there. Whatever it prints goes nowhere."""

    def __init__(self, stack: ExitStack, jobs: Sequence[Job], cached: bool) -> None:
        self._count, self._problem = len(jobs), ""
        try:
            if getattr(sys, "frozen", False):
                raise OSError("the executable of a frozen program is that program, not Python")
            self._file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            _Pickler(self._file).dump(([(job, job.key) for job in jobs], cached))
            self._file.flush()
            self._end = self._file.tell()
            self._file.seek(0)
            self._start(stack)
        except (OSError, TypeError, AttributeError, RecursionError, pickle.PickleError) as error:
            self._problem = str(error)

    def _start(self, stack: ExitStack) -> None:
        files: dict[str, Any] = {"stdin": self._file, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with _starting:
            if _is_exiting.is_set():
                raise OSError("Python is exiting")
            # In a session of its own, it does not get the Ctrl-C that a program may catch and go on from.
            command = [sys.executable, "-P", "-m", __name__]
            self._process = subprocess.Popen(command, env=python_environment(), start_new_session=True, **files)
            _running.add(stack.enter_context(self._process))
        stack.callback(_running.discard, self._process)
        stack.callback(self._process.kill)

    def results(self) -> list[Build | BuildFailed | ChildProcessError]:
        if not self._problem:
            status = self._process.wait()
            self._file.seek(self._end)
            try:
                return [BuildFailed(each) if isinstance(each, str) else each for each in pickle.load(self._file)]
            except (EOFError, pickle.PickleError):
                self._problem = f"that ended with the status {status}"
        return [ChildProcessError(f"it cannot be compiled in another process: {self._problem}")] * self._count


@atexit.register
def _stop() -> None:
    with _starting:
        _is_exiting.set()
    for process in list(_running):
        process.kill()


def _build(job: Job, key: str, cached: bool) -> Build | str | ChildProcessError:
    if job.key != key:
        return ChildProcessError("another process does not have the same compiler and plug-ins")
    try:
        return job.build(lambda warning: None, cached)
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def main() -> None:
    with open(sys.stdin.fileno(), "r+b", closefd=False) as file:
        jobs, cached = pickle.loads(file.read())
        pickle.dump([_build(job, key, cached) for job, key in jobs], file)


if __name__ == "__main__":
    main()
