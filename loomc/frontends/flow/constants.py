"""A program's top-level names, as its kernels see them."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

from loomc.frontends.flow import library, values
from loomc.frontends.flow.changes import find_changes
from loomc.frontends.flow.emitters import print_at_compile_time
from loomc.frontends.flow.execution.interpreter import Interpreter
from loomc.frontends.flow.loader import Unit
from loomc.frontends.kernels import nodes
from loomc.frontends.request import Request
from loomc.frontends.typed.operators import Operators
from loomc.frontends.typed.terms import ABSTRACT_FLOAT, ABSTRACT_INT, Const, Term
from loomc.ir import F32, Array, Scalar, Struct, Type, constants
from loomc.support import limits
from loomc.support.diagnostics import CompileError, Note, Span
from loomc.support.reachability import reachable
from loomc.support.stack import recursive


class Constants:
    """A kernel may use a top-level name that is bound once and never changed. Only its own value is computed."""

    def __init__(self, unit: Unit, request: Request, fold: Callable[[nodes.Let], Const | None]) -> None:
        """`fold` gives the value of a name that is plain arithmetic."""
        self.unit, self.request, self.fold = unit, request, fold
        self.lets: dict[str, nodes.Let] = {}
        #: Whether `print` is silent.
        self.quiet = False
        self._active: list[str] = []
        for node in unit.statements:
            if isinstance(node, nodes.Let):
                self.lets.setdefault(node.name, node)

    @cached_property
    def changes(self) -> dict[str, Span]:
        return find_changes(self.unit)

    def depends_on_data(self, name: str) -> bool:
        """Whether only a run of the program can tell a name's value."""
        lets = [self.lets[each] for each in reachable([name], self._mentioned_by)]
        if any(let.kind == "stream" or let.name in self.changes for let in lets):
            return True
        builtins = {each.name for each in nodes.find(lets, nodes.Call)} - self.unit.definitions.keys()
        return any(map(library.is_host_builtin, builtins))

    def _mentioned_by(self, name: str) -> list[str]:
        return [each.text for each in nodes.find(self.lets[name], nodes.Name) if each.text in self.lets]

    def compute(self, name: str, wanted_at: Span | None, how: Callable[[nodes.Let], Any]) -> Any:
        let = self.lets[name]
        where = wanted_at or let.span
        if name in self.changes and let.kind != "shared":
            problem = f"the program changes '{name}', so a kernel cannot use it"
            raise CompileError(problem, where, Note("it changes here", self.changes[name]), "pass it as an argument")
        if name in self._active or len(self._active) > limits.CALL_DEPTH:
            raise CompileError(f"'{name}' is defined in terms of itself, or of too long a chain of names", where)
        self._active.append(name)
        try:
            return how(let)
        finally:
            self._active.pop()

    @cached_property
    def machine(self) -> Interpreter:
        @recursive
        def value_of(name: str) -> Any:
            if name not in self.lets:
                raise KeyError(name)
            return self.compute(name, None, self._on_host)

        def output(text: str) -> None:
            if not self.quiet:
                self.request.repeatable = False
                print_at_compile_time(text)

        return Interpreter(self.unit, library.BUILTINS, {}, output, compute=value_of)

    def _on_host(self, let: nodes.Let) -> Any:
        """A name as the interpreter sees it: with the value that kernels see, if they can."""
        folded = self.fold(let)
        value = _to_host(folded.type, folded.value, let) if folded else self.machine.declared(self.run(let), let)
        self.machine.annotations.fix(value)
        return value

    def run(self, let: nodes.Let) -> Any:
        if let.value is None:
            raise CompileError(f"'{let.name}' has no value at compile time", let.span)
        return self.machine.evaluate(let.value)


def _to_host(type_: Type, value: Any, let: nodes.Let) -> Any:
    if isinstance(type_, (Array, Struct)):
        parts = [_to_host(type_.part(i), constants.part(type_, value, i), let) for i in range(type_.count)]
        if isinstance(type_, Array):
            return parts
        return values.Record(type_.title, {each.name: part for each, part in zip(type_.members, parts, strict=True)})
    if not isinstance(type_, Scalar) or (type_.kind == "f" and type_ not in (F32, ABSTRACT_FLOAT)):
        raise CompileError(f"code that runs at compile time has no {type_}, so it cannot use '{let.name}'", let.span)
    return values.f32(value) if type_.kind in "fb" else value if type_.abstract else values.sized(type_, value)


def from_host(b: Operators, value: Any, budget: list[int] | None = None, depth: int = 0) -> Term:
    """What the interpreter computed, as a kernel's constant. A fraction has only f32's digits, so it is an f32."""
    budget = budget or [limits.CONSTANT_ELEMENTS * 2]
    budget[0] -= 1
    if budget[0] < 0 or depth > limits.TYPE_DEPTH:
        most = f"{limits.CONSTANT_ELEMENTS:,} elements, nested {limits.TYPE_DEPTH} deep"
        raise b.error(f"a constant can have at most {most}")
    if isinstance(value, list):
        return b.infer("array", [from_host(b, each, budget, depth + 1) for each in value])
    if isinstance(value, values.Sized):
        return Const(value.scalar, int(value))
    if isinstance(value, int):
        return Const(ABSTRACT_INT, value)
    if not isinstance(value, float) or math.isnan(value):
        what = "NaN" if isinstance(value, float) else f"of type {values.kind_of(value)}"
        raise b.error(f"a kernel cannot use this value, which is {what}")
    return Const(ABSTRACT_FLOAT if value.is_integer() and abs(value) <= 1 << 24 else F32, value)
