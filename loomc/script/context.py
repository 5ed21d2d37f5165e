"""What the builtins of one run share."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import loomc
from loomc import runtime
from loomc.driver.options import Options
from loomc.frontends.flow.execution.interpreter import Interpreter
from loomc.frontends.flow.loader import Unit
from loomc.frontends.flow.values import Fault
from loomc.runtime.device import Device
from loomc.script.handles import Handles
from loomc.script.kernels import Kernels
from loomc.script.permissions import Permissions
from loomc.support.diagnostics import CompileError, Diagnostic, KernelWarning, Span
from loomc.support.paths import write_whole

_MOST_WARNINGS = 3
_MOMENT_SECONDS = 0.2


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """A failure names the path, and not the draft that was to take its place."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Fault(f"cannot write {path}: {error.strerror}") from None


class Host:
    #: It is made once the tables of builtins have been.
    machine: Interpreter

    def __init__(
        self,
        unit: Unit,
        options: Options,
        permissions: Permissions,
        arguments: Sequence[str],
        device: loomc.Device | str | None,
        report: Callable[[Diagnostic], object],
    ) -> None:
        self.unit, self.options, self.permissions, self.arguments = unit, options, permissions, arguments
        self.handles, self.kernels = Handles(), Kernels(unit, options, lambda: self.device)
        self._wanted, self._report = device, report
        self._warned: dict[Span | None, set[str]] = {}
        self._exits = ExitStack()
        #: What `finish` calls, to raise the errors of work that the program did not wait for.
        self.last_checks: list[Callable[[], object]] = []

    @cached_property
    def device(self) -> loomc.Device:
        return loomc.device(self._wanted)

    @property
    def backend(self) -> Device:
        return self.device._backend

    def write(self, path: Any, data: bytes) -> float:
        allowed = self.permissions.to_write(path)
        with writing_to(allowed):
            write_whole(allowed, data)
        self.kernels.forget_paths()
        return 0.0

    def warn(self, message: str) -> None:
        """A call in a loop warns only of its first few troubles."""
        said = self._warned.setdefault(self.machine.span, set())
        if message not in said and len(said) < _MOST_WARNINGS:
            said.add(message)
            self._report(Diagnostic("warning", message, self.machine.span))

    def pass_on(self, warning: Warning | str) -> None:
        """Show one of Python's warnings. A kernel's is a whole message already, with its own place."""
        if not isinstance(warning, KernelWarning):
            self.warn(str(warning))
        elif str(warning) not in (said := self._warned.setdefault(None, set())):
            said.add(str(warning))
            print(warning, file=sys.stderr)

    def finish(self) -> None:
        """Wait for the device, so that a failure of the last launches is not lost."""
        for check in self.last_checks:
            check()
        try:
            if "device" in vars(self):
                self.device.synchronize()
        except runtime.DeviceError as error:
            raise CompileError(str(error), self.unit.source.name) from None

    def is_busy(self) -> bool:
        """Whether the device has more than a moment's work left."""
        try:
            return "device" in vars(self) and not self.backend.fence().wait(_MOMENT_SECONDS)
        except runtime.DeviceError:
            return False

    def at_exit(self, function: Callable[[], object]) -> None:
        self._exits.callback(function)

    def close(self) -> None:
        self._exits.close()
