"""The `ir_*` builtins of a running program, whose kernels become .spv files and bytes."""

from __future__ import annotations

from xdsl.dialects.builtin import ModuleOp

from loomc.frontends.flow.builder import Builder, Import
from loomc.frontends.flow.execution.interpreter import Interpreter
from loomc.frontends.flow.library import Builtin
from loomc.frontends.request import Request
from loomc.frontends.typed.program import Program
from loomc.script.context import Host


class _Emitter(Builder):
    def __init__(self, host: Host) -> None:
        super().__init__()
        self._host = host
        self._last = b""

    @property
    def machine(self) -> Interpreter:
        return self._host.machine

    def emit(self, path: str, kernel: Import) -> None:
        """With an empty path, only `ir_get_buf` has the kernel."""

        def lower(request: Request) -> ModuleOp:
            # The program may go on to change the graph, so another device's build must start from a copy.
            request.repeatable = False
            program = Program(request.report)
            kernel(program)
            return program.module

        self._last = self._host.kernels.assemble(lower)
        if path:
            self._host.write(path, self._last)

    def last_binary(self) -> bytes:
        return self._last


def builtins(host: Host) -> dict[str, Builtin]:
    return _Emitter(host).builtins()
