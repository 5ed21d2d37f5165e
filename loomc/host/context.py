"""What the builtins of one run share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Any

import loomc
from loomc import runtime
from loomc.diagnostics import Diagnostic, Span
from loomc.driver.options import Options
from loomc.frontends.flow.interpreter import Interpreter
from loomc.frontends.flow.loader import Unit
from loomc.frontends.flow.values import Fault
from loomc.host.handles import Handles
from loomc.host.permissions import Permissions
from loomc.paths import write_whole

if TYPE_CHECKING:
    from loomc.host.kernels import Kernels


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
        self.handles = Handles()
        self._wanted, self._report = device, report
        self._warned: set[Span | None] = set()
        self._exits = ExitStack()

    @cached_property
    def device(self) -> loomc.Device:
        return loomc.device(self._wanted)

    @property
    def backend(self) -> runtime.Device:
        return self.device._backend

    @cached_property
    def kernels(self) -> Kernels:
        from loomc.host.kernels import Kernels

        return Kernels(self)

    def write(self, path: Any, data: bytes) -> None:
        try:
            write_whole(self.permissions.to_write(path), data)
        except BrokenPipeError:
            raise
        except OSError as error:
            raise Fault(f"cannot write {path}: {error.strerror}") from None
        if "kernels" in vars(self):
            self.kernels.forget_paths()

    def warn(self, message: str) -> None:
        if self.machine.span not in self._warned:
            self._warned.add(self.machine.span)
            self._report(Diagnostic("warning", message, self.machine.span))

    def at_exit(self, function: Callable[[], object]) -> None:
        self._exits.callback(function)

    def close(self) -> None:
        self._exits.close()
