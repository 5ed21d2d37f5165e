"""Runs a program at compile time, and collects the kernels that its `ir_*` calls build."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, NamedTuple

from loomc.dialects import loom
from loomc.frontends.flow import library, values
from loomc.frontends.flow.builder import EMITS, Builder, Import, predefined
from loomc.frontends.flow.execution.failures import MissingValue, Unavailable
from loomc.frontends.flow.execution.interpreter import Interpreter
from loomc.frontends.flow.loader import Unit
from loomc.frontends.flow.values import UNSET
from loomc.frontends.graphs import Graph
from loomc.frontends.graphs.graph import SETTINGS
from loomc.frontends.kernels import nodes
from loomc.frontends.request import Request
from loomc.frontends.typed.program import Program
from loomc.ir import I64, U64, ModuleOp
from loomc.support.diagnostics import Report, Span
from loomc.support.reachability import reachable


def print_at_compile_time(text: str) -> None:
    """Standard output may be carrying the compiler's own output."""
    print(text.encode(errors="replace").decode(), file=sys.stderr)


class _Emitted(NamedTuple):
    kernel: loom.FuncOp
    #: The function that loomc called to get it, if it called one.
    function: str | None
    own: bool


class Emitters(Builder):
    def __init__(self, unit: Unit, program: Program, request: Request, assemble: Callable[[ModuleOp], bytes]) -> None:
        super().__init__()
        self.unit, self.program, self.request, self.assemble = unit, program, request, assemble
        functions = {name: each for name, each in unit.definitions.items() if isinstance(each, nodes.Function)}
        calls = {name: _called(each.body) for name, each in functions.items()}
        emitting = _callers_of(EMITS, calls)
        self.top_level_emits = not emitting.isdisjoint(_called(unit.statements))
        own = [each for each in functions.values() if unit.is_own(each)]
        uncalled = emitting - {name for each in own for name in calls[each.name] - {each.name}}
        #: The file's own functions that emit and that nothing else in it calls.
        self.roots = [each for each in own if each.name in uncalled and not nodes.is_kernel(each)]
        self.emitted: dict[str, _Emitted] = {}
        #: The parameters of the functions that loomc called, which -D can set.
        self.parameters: list[str] = []

    @cached_property
    def machine(self) -> Interpreter:
        # Programs time their own emitters. The clock stands still, so that the output stays the same.
        builtins = library.BUILTINS | self.builtins() | {"now_ms": lambda: 0.0}
        return Interpreter(self.unit, builtins, predefined(), print_at_compile_time)

    def run(self) -> dict[str, loom.FuncOp]:
        """The kernels by name. A program that cannot emit any is not run."""
        if not self.top_level_emits and not self.roots:
            return {}
        self.request.repeatable = False
        self._last: Import | None = None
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

    def _call(self, function: nodes.Function) -> None:
        """Call an emitter with a path, and with any further arguments from -D."""
        args: list[Any] = [f"{_short_name(function)}.spv"][: len(function.params)]
        for param in function.params[1:]:
            given = self.request.defines.get(param.name)
            self.parameters.append(param.name)
            args.append(UNSET if given is None else given if isinstance(given, str) else _as_number(given))
        for name, (default, _, _) in SETTINGS.items():
            self.machine.set(name, default)
        self.graph = Graph(self.here)
        self._function = function.name
        try:
            self.machine.call(function, args, function.span)
        except MissingValue as error:
            # Checking asks for no values, so an emitter that needs one is checked only up to there.
            if not self.request.checking:
                raise
            problem = f"'{function.name}' is not fully checked: {error.diagnostic.message}"
            self.request.report.warn(problem, function.span)

    def emit(self, path: str, kernel: Import) -> None:
        self._last = kernel
        made = kernel(self.program)
        if path in self.emitted:
            # The later kernel replaces the earlier one, as its file would.
            made.symbol = self.emitted[path].kernel.symbol
            self.emitted[path].kernel.remove()
        self.emitted[path] = _Emitted(made, self._function, self._own)

    def last_binary(self) -> bytes:
        if self._last is None:
            return b""
        program = Program(Report())
        self._last(program)
        return self.assemble(program.module)


def _called(root: object) -> set[str]:
    """The names that some code calls, or mentions and so may call."""
    return {node.text for node in nodes.walk(root) if isinstance(node, (nodes.Name, nodes.Member))}


def _callers_of(names: Iterable[str], calls: dict[str, set[str]]) -> set[str]:
    """Some names, and every function from which the call graph leads to one of them."""
    callers: dict[str, list[str]] = {}
    for caller, callees in calls.items():
        for callee in callees:
            callers.setdefault(callee, []).append(caller)
    return set(reachable(names, lambda name: callers.get(name, ())))


def _short_name(function: nodes.Function) -> str:
    return function.name.removeprefix("emit_") or function.name


def _as_number(number: float) -> float:
    """A number from -D as a float, unless it is an integer that f32 would round."""
    if type(number) is int and I64.lowest <= number <= U64.highest and values.f32(number) != number:
        return number if number <= I64.highest else values.sized(U64, number)
    return values.f32(min(max(number, -1e300), 1e300))
