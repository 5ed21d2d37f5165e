"""Runs a program at compile time, and collects the kernels that its `ir_*` calls build."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp

from loomc.diagnostics import Report, Span
from loomc.dialects import loom
from loomc.dialects.types import I64, U64
from loomc.frontends.flow import library, values
from loomc.frontends.flow.interpreter import UNSET, Interpreter, MissingValue, Unavailable
from loomc.frontends.flow.loader import Unit
from loomc.frontends.flow.values import Fault
from loomc.frontends.graphs import FUNCTIONS, Graph, GraphError, import_graph
from loomc.frontends.graphs.graph import SETTINGS, TYPE_CODES, small_count
from loomc.frontends.kernels import nodes
from loomc.frontends.kernels.intrinsics import TYPES
from loomc.frontends.request import Request
from loomc.frontends.typed.program import Program

_EMITS = ("ir_emit_spirv", "ir_write_spv")
_CALL_STEPS = 25


def print_at_compile_time(text: str) -> None:
    """Standard output may be carrying the compiler's own output."""
    print(text.encode(errors="replace").decode(), file=sys.stderr)


class _Emitted(NamedTuple):
    kernel: loom.FuncOp
    #: The function that loomc called to get it, if it called one.
    function: str | None
    own: bool


class Emitters:
    def __init__(self, unit: Unit, program: Program, request: Request, assemble: Callable[[ModuleOp], bytes]) -> None:
        self.unit, self.program, self.request, self.assemble = unit, program, request, assemble
        self.calls = {
            name: _called(each.body) for name, each in unit.definitions.items() if isinstance(each, nodes.Function)
        }
        self.emitting = self._callers_of(_EMITS)
        self.top_level_emits = not self.emitting.isdisjoint(_called(unit.statements))
        called = {
            name
            for caller, names in self.calls.items()
            if unit.is_own(unit.definitions[caller])
            for name in names - {caller}
        }
        #: The file's own functions that emit and that nothing else in it calls.
        self.roots = [
            each
            for name, each in unit.definitions.items()
            if isinstance(each, nodes.Function)
            and name in self.emitting - called
            and unit.is_own(each)
            and not nodes.is_kernel(each)
        ]
        self.emitted: dict[str, _Emitted] = {}
        #: The parameters of the functions that loomc called, which -D can set.
        self.parameters: list[str] = []

    def _callers_of(self, names: Iterable[str]) -> set[str]:
        callers: dict[str, list[str]] = {}
        for caller, callees in self.calls.items():
            for callee in callees:
                callers.setdefault(callee, []).append(caller)
        found, pending = set(), list(names)
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                pending += callers.get(name, ())
        return found

    def run(self) -> dict[str, loom.FuncOp]:
        """The kernels by name. A program that cannot emit any is not run."""
        if not self.top_level_emits and not self.roots:
            return {}
        self.request.repeatable = False
        builtins = {f"ir_{name}": partial(self._on_graph, function) for name, function in FUNCTIONS.items()}
        builtins |= dict.fromkeys(_EMITS, partial(self._guarded, self._emit))
        builtins |= {
            "ir_new": partial(self._guarded, self._new),
            "ir_get_buf": partial(self._guarded, self._last_bytes),
        }
        # Programs time their own emitters. The clock stands still, so that the output stays the same.
        builtins["now_ms"] = partial(self._guarded, lambda: 0.0)
        names: dict[str, Any] = {f"IR_TYPE_{name}": float(code) for name, (code, _) in TYPE_CODES.items()}
        names |= {"IR_TYPE_VOID": 4.0, "ir_uint_bindings": [], "ir_uses_uint64": [0.0]}
        names |= {name: name for name in TYPES}
        self.machine = Interpreter(self.unit, library.BUILTINS | builtins, names, print_at_compile_time)
        self._reset()
        self._last: Callable[[Program], loom.FuncOp] | None = None
        self._function: str | None = None
        self._run_top_level()
        self._own = True
        if not any(each.own for each in self.emitted.values()):
            asked = [each for each in self.roots if self.request.entry in (each.name, _short_name(each))]
            for function in asked or self.roots:
                self._call(function)
        own = {path: each for path, each in self.emitted.items() if each.own} or self.emitted
        for path in self.emitted.keys() - own.keys():
            self.emitted[path].kernel.remove()
        named = [each.kernel for each in own.values() if each.function and each.function == self.request.entry]
        if len(named) == 1:
            self.request.entry = named[0].symbol
        return {each.kernel.symbol: each.kernel for each in own.values()}

    def _run_top_level(self) -> None:
        try:
            for statement in self.unit.statements:
                self._own = self.unit.is_own(statement)
                declares = isinstance(statement, nodes.Let) and statement.kind in ("shared", "stream")
                if not declares and not self.machine.run(statement):
                    break
        except Unavailable as error:
            # A program often builds its kernel and goes on to launch it.
            if not any(each.own for each in self.emitted.values()):
                raise
            _, message, where, _ = error.diagnostic
            assert isinstance(where, Span)
            self.request.report.warn(f"{message}, so the program stops here", where, "any later kernel is left out")

    def _reset(self) -> None:
        self.machine.globals.update({name: default for name, (default, _, _) in SETTINGS.items()})
        self.graph = Graph(self._here)

    def _here(self) -> Span | None:
        return self.machine.span

    def _call(self, function: nodes.Function) -> None:
        """Call an emitter with a path, and with any further arguments from -D."""
        args: list[Any] = [f"{_short_name(function)}.spv"][: len(function.params)]
        for param in function.params[1:]:
            given = self.request.defines.get(param.name)
            self.parameters.append(param.name)
            args.append(UNSET if given is None else given if isinstance(given, str) else _as_number(given))
        self._reset()
        self._function = function.name
        try:
            self.machine.call(function, args, function.span)
        except MissingValue as error:
            # Checking asks for no values, so an emitter that needs one is checked only up to there.
            if not self.request.checking:
                raise
            self.request.report.warn(
                f"'{function.name}' is not fully checked: {error.diagnostic.message}", function.span
            )

    def _guarded(self, function: Callable[..., Any], *args: Any) -> Any:
        self.machine.spend(_CALL_STEPS, self._here())
        try:
            result = function(*args)
        except GraphError as error:
            raise Fault(str(error)) from None
        return 0.0 if result is None else result

    def _on_graph(self, function: Callable[..., Any], *args: Any) -> Any:
        return self._guarded(function, self.graph, *args)

    def _new(self, name: Any = None, inputs: Any = None) -> None:
        self.graph = Graph(self._here)
        if inputs is not None:
            self.machine.globals["ir_input_count"] = inputs

    def _emit(self, path: Any) -> None:
        name = PurePosixPath(values.expect(path, str).replace("\\", "/")).name
        while name.endswith(".spv"):
            name = name.removesuffix(".spv")
        name = "".join(char if char.isprintable() else "_" for char in name[:200]) or "main"
        settings = [
            small_count(self.machine.globals[each], each, most, least) for each, (_, least, most) in SETTINGS.items()
        ]
        # An endless loop around an emit is stopped by the work that the kernels take.
        self.machine.spend(100 * self.graph.size + 5000, self._here())
        self._last = partial(
            import_graph, graph=self.graph, name=name, inputs=settings[0], shared=settings[1], workgroup=settings[2]
        )
        kernel = self._last(self.program)
        if path in self.emitted:
            # The later kernel replaces the earlier one, as its file would.
            kernel.data["name"] = self.emitted[path].kernel.symbol
            self.emitted[path].kernel.remove()
        self.emitted[path] = _Emitted(kernel, self._function, self._own)

    def _last_bytes(self) -> list[float]:
        if self._last is None:
            return []
        self.machine.spend(2000 * self.graph.size + 50_000, self._here())
        program = Program(Report())
        self._last(program)
        return [float(byte) for byte in self.assemble(program.module)]


def _called(root: object) -> set[str]:
    """The names that some code calls, or mentions and so may call."""
    return {node.text for node in nodes.walk(root) if isinstance(node, (nodes.Name, nodes.Member))}


def _short_name(function: nodes.Function) -> str:
    return function.name.removeprefix("emit_") or function.name


def _as_number(number: float) -> float:
    """A number from -D as a float, unless it is an integer that f32 would round."""
    if type(number) is int and I64.lowest <= number <= U64.highest and values.f32(number) != number:
        return number if number <= I64.highest else values.sized(U64, number)
    return values.f32(min(max(number, -1e300), 1e300))
