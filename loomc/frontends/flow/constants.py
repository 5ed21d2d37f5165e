"""A program's top-level names, as its kernels see them."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

from loomc import limits
from loomc.diagnostics import CompileError, Note, Span
from loomc.dialects.types import F32
from loomc.frontends.flow import library, values
from loomc.frontends.flow.emitters import print_at_compile_time
from loomc.frontends.flow.interpreter import Interpreter, is_host_builtin
from loomc.frontends.flow.loader import Unit
from loomc.frontends.kernels import nodes
from loomc.frontends.kernels.intrinsics import TYPES
from loomc.frontends.request import Request
from loomc.frontends.typed.operators import Operators
from loomc.frontends.typed.terms import ABSTRACT_FLOAT, ABSTRACT_INT, Const, Term

_MUTATORS = ("push", "pop", "extend", "map_set", "map_remove")


def apply_defines(unit: Unit, request: Request) -> list[str]:
    """Give the top-level `let`s that -D names their new values. Returns the names that it could set."""
    names = []
    for index, node in enumerate(unit.statements):
        if isinstance(node, nodes.Let) and node.kind in ("let", "mut"):
            names.append(node.name)
            given, old = request.defines.get(node.name), node.value
            while isinstance(old, nodes.Unary):
                old = old.operand
            if given is None:
                continue
            if isinstance(old, nodes.Name) and old.text in TYPES and given not in TYPES:
                raise CompileError(f"'{node.name}' names a type, so it cannot be set to {given}", node.span)
            kind = type(old.value) if isinstance(old, nodes.Literal) else type(given)
            unfit = isinstance(given, str) or not abs(given) < (1 << 63 if isinstance(given, int) else math.inf)
            if kind is not str and (unfit or (kind in (int, bool) and given != int(given))):
                raise CompileError(
                    f"'{node.name}' is {'an int' if kind is int else 'a number'}, so it cannot be set to {given}",
                    node.span,
                )
            unit.statements[index] = node._replace(value=nodes.Literal(node.span, kind(given)))
    return names


class _Lazily(dict[str, Any]):
    def __init__(self, compute: Callable[[str], Any]) -> None:
        self.compute = compute

    def __missing__(self, name: str) -> Any:
        return self.setdefault(name, self.compute(name))


class Constants:
    """A kernel may use a top-level name that is bound once and never changed. Only its own value is computed."""

    def __init__(self, unit: Unit, request: Request) -> None:
        self.unit, self.request = unit, request
        self.lets: dict[str, nodes.Let] = {}
        self._rebound: dict[str, Span] = {}
        self._active: list[str] = []
        for node in unit.statements:
            if isinstance(node, nodes.Let) and self.lets.setdefault(node.name, node) is not node:
                self._rebound[node.name] = node.span

    @cached_property
    def changes(self) -> dict[str, Span]:
        """Each name that the program changes, with a place where it does."""
        found = dict(self._rebound)
        for item in (*self.unit.statements, *self.unit.definitions.values()):
            inner = list(nodes.walk(item))
            bound = {node.name: node.span for node in inner if isinstance(node, (nodes.Let, nodes.For, nodes.Param))}
            if not isinstance(item, (nodes.Function, nodes.Let, nodes.Pipeline, nodes.Struct)):
                found |= bound
            for node in inner:
                changed: list[Any] = [node.root] if isinstance(node, nodes.Assign) else []
                if isinstance(node, nodes.Call) and node.name in _MUTATORS:
                    changed = node.args[:1]
                elif isinstance(node, nodes.Call) and not isinstance(item, nodes.Function):
                    # A function may fill in an array that the top level passes to it.
                    lets = [(arg, self.lets.get(arg.text)) for arg in node.args if isinstance(arg, nodes.Name)]
                    callee = self.unit.definitions.get(node.name)
                    changed = [
                        arg for arg, let in lets if let and let.kind == "mut" and isinstance(callee, nodes.Function)
                    ]
                for name in changed:
                    if isinstance(name, nodes.Name) and not (isinstance(item, nodes.Function) and name.text in bound):
                        found.setdefault(name.text, node.span)
        return found

    def type_name(self, name: str) -> str | None:
        """The builtin type that a name stands for, as after `let Real = f32`."""
        value = self.lets[name].value if name in self.lets and name not in self._rebound else None
        text = (
            value.text if isinstance(value, nodes.Name) else value.value if isinstance(value, nodes.Literal) else None
        )
        return text if isinstance(text, str) and text in TYPES else None

    def depends_on_data(self, name: str) -> bool:
        """Whether only a run of the program can tell a name's value."""
        seen, pending = {name}, [name]
        while pending:
            let = self.lets[pending.pop()]
            if let.kind == "stream" or let.name in self.changes:
                return True
            for node in nodes.walk(let):
                if (
                    isinstance(node, nodes.Call)
                    and node.name not in self.unit.definitions
                    and is_host_builtin(node.name)
                ):
                    return True
                if isinstance(node, nodes.Name) and node.text in self.lets and node.text not in seen:
                    seen.add(node.text)
                    pending.append(node.text)
        return False

    def compute(self, name: str, wanted_at: Span | None, how: Callable[[nodes.Let], Any]) -> Any:
        let = self.lets[name]
        if name in self.changes and let.kind != "shared":
            problem = f"the program changes '{name}', so a kernel cannot use it"
            raise CompileError(
                problem, wanted_at or let.span, Note("it changes here", self.changes[name]), "pass it as an argument"
            )
        if name in self._active or len(self._active) > limits.CALL_DEPTH:
            raise CompileError(
                f"'{name}' is defined in terms of itself, or of too long a chain of names", wanted_at or let.span
            )
        self._active.append(name)
        try:
            return how(let)
        finally:
            self._active.pop()

    @cached_property
    def machine(self) -> Interpreter:
        def value_of(name: str) -> Any:
            if name not in self.lets:
                raise KeyError(name)
            return self.compute(name, None, self.run)

        def output(text: str) -> None:
            self.request.repeatable = False
            print_at_compile_time(text)

        return Interpreter(self.unit, library.BUILTINS, _Lazily(value_of), output)

    def run(self, let: nodes.Let) -> Any:
        if let.value is None:
            raise CompileError(f"'{let.name}' has no value at compile time", let.span)
        return self.machine.evaluate(let.value)


def from_host(b: Operators, value: Any, budget: list[int] | None = None, depth: int = 0) -> Term:
    """What the interpreter computed, as a kernel's constant. A fraction has only f32's digits, so it is an f32."""
    budget = budget or [limits.CONSTANT_ELEMENTS * 2]
    budget[0] -= 1
    if budget[0] < 0 or depth > limits.TYPE_DEPTH:
        raise b.error(
            f"a constant can have at most {limits.CONSTANT_ELEMENTS:,} elements, nested {limits.TYPE_DEPTH} deep"
        )
    if isinstance(value, list):
        return b.infer("array", [from_host(b, each, budget, depth + 1) for each in value])
    if isinstance(value, int):
        return Const(ABSTRACT_INT, value)
    if not isinstance(value, float) or math.isnan(value):
        what = "NaN" if isinstance(value, float) else f"of type {values.kind_of(value)}"
        raise b.error(f"a kernel cannot use this value, which is {what}")
    return Const(ABSTRACT_FLOAT if value.is_integer() and abs(value) <= 1 << 24 else F32, value)
