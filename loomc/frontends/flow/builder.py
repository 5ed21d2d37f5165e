"""The `ir_*` builtins, with which a program builds a kernel an instruction at a time."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from loomc.dialects import loom
from loomc.frontends.flow import library, values
from loomc.frontends.flow.execution.interpreter import Interpreter
from loomc.frontends.flow.values import Fault
from loomc.frontends.graphs import FUNCTIONS, Graph, GraphError, import_graph
from loomc.frontends.graphs.graph import SETTINGS, TYPE_CODES, small_count
from loomc.frontends.kernels.intrinsics import TYPES
from loomc.frontends.typed.program import Program
from loomc.support.diagnostics import Span, plural

#: Adds the kernel that has been built to a program.
Import = Callable[[Program], loom.FuncOp]

EMITS = ("ir_emit_spirv", "ir_write_spv")
_CALL_STEPS = 25


def predefined() -> dict[str, Any]:
    """The top-level names that every program starts with."""
    names: dict[str, Any] = {f"IR_TYPE_{name}": float(code) for name, (code, _) in TYPE_CODES.items()}
    names |= {"IR_TYPE_VOID": 4.0, "ir_uint_bindings": [], "ir_uses_uint64": [0.0]}
    return names | {name: default for name, (default, _, _) in SETTINGS.items()} | {name: name for name in TYPES}


class Builder(ABC):
    """A subclass says what becomes of the kernels."""

    def __init__(self) -> None:
        self.graph = Graph(self.here)

    @property
    @abstractmethod
    def machine(self) -> Interpreter: ...

    @abstractmethod
    def emit(self, path: str, kernel: Import) -> None: ...

    @abstractmethod
    def last_binary(self) -> bytes:
        """The SPIR-V of the kernel that was emitted last, if there is one."""

    def here(self) -> Span | None:
        return self.machine.span

    def builtins(self) -> dict[str, library.Builtin]:
        own: dict[str, library.Builtin] = {"ir_new": self._new, "ir_get_buf": self._bytes}
        own |= dict.fromkeys(EMITS, self._emit)
        table = {f"ir_{name}": partial(self._on_graph, f"ir_{name}", each) for name, each in FUNCTIONS.items()}
        return {**table, **{name: partial(self._guarded, name, each) for name, each in own.items()}}

    def _guarded(self, name: str, function: Callable[..., Any], *args: Any) -> Any:
        self.machine.spend(_CALL_STEPS)
        try:
            result = function(*args)
        except GraphError as error:
            raise Fault(str(error)) from None
        except TypeError:
            if library.wrong_arity(name, function, len(args)):
                raise Fault(f"{name} cannot take {plural(len(args), 'argument')}") from None
            raise
        return 0.0 if result is None else result

    def _on_graph(self, name: str, function: Callable[..., Any], *args: Any) -> Any:
        return self._guarded(name, partial(function, self.graph), *args)

    def _new(self, name: Any = None, inputs: Any = None) -> None:
        self.graph = Graph(self.here)
        if inputs is not None:
            self.machine.set("ir_input_count", inputs)

    def _emit(self, path: Any) -> None:
        name = PurePosixPath(values.expect(path, str).replace("\\", "/")).name
        while name.endswith(".spv"):
            name = name.removesuffix(".spv")
        name = "".join(char if char.isprintable() else "_" for char in name[:200]) or "main"
        inputs, shared, workgroup = (
            small_count(self.machine.get(each), each, most, least) for each, (_, least, most) in SETTINGS.items()
        )
        # An endless loop around an emit is stopped by the work that the kernels take.
        self.machine.spend(100 * self.graph.size + 5000)
        kernel = partial(import_graph, graph=self.graph, name=name, inputs=inputs, shared=shared, workgroup=workgroup)
        self.emit(path, kernel)

    def _bytes(self) -> list[float]:
        self.machine.spend(2000 * self.graph.size + 50_000)
        return [float(byte) for byte in self.last_binary()]
