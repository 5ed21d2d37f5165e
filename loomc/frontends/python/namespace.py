"""The first layer of the translator: which of a function's names hold objects, and which conditions that decides."""

from __future__ import annotations

import ast
import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from loomc.frontends.kernels import nodes
from loomc.frontends.python import names
from loomc.frontends.python.catalogue import Catalogue, apart
from loomc.frontends.python.objects import Closure, Known, Object, Operand, Record, is_data, with_leaves
from loomc.frontends.python.sources import Definition
from loomc.frontends.python.statics import Statics
from loomc.support.diagnostics import CompileError, Span
from loomc.support.stack import recursive

_HOLDS = "a function, a type, None or a struct with arrays"


class Namespace(ABC):
    """What a name holds at each line must not depend on a branch that is taken at run time, unless it is a value."""

    def __init__(self, catalogue: Catalogue, statics: Statics) -> None:
        self.catalogue = catalogue
        self.statics = statics
        self.span = statics.definition.span
        self.temporaries = itertools.count(1)
        self.objects: dict[str, Object] = {}
        #: The names that may or may not hold an object, after a branch or a loop has bound them.
        self._doubtful: set[str] = set()
        #: For each block around this point, the names that it has bound to objects.
        self._blocks: list[set[str]] = [set()]
        #: The block that last bound each name.
        self._binders = {each.arg: self._blocks[0] for each in names.parameters(statics.definition.tree.args)}

    @abstractmethod
    def expression(self, node: ast.expr, as_condition: bool = False) -> nodes.Expression: ...
    @abstractmethod
    def bind(self, target: ast.expr, value: nodes.Expression) -> list[nodes.Statement]: ...
    @abstractmethod
    def record(self, node: ast.Call) -> Record | None: ...

    def temporary(self, span: Span) -> nodes.Name:
        return nodes.Name(span, f".{next(self.temporaries)}")

    def keep(self, value: nodes.Expression, lets: list[nodes.Let]) -> nodes.Name:
        """A name for a value that is computed once, by one more of some `lets`."""
        name = self.temporary(apart(value.span))
        lets.append(nodes.Let(name.span, name.text, "let", None, value))
        return name

    def callee(self, node: ast.expr) -> Any:
        """What an expression calls, if that is one of Python's objects."""
        return self.statics.value(node.func) if isinstance(node, ast.Call) and self.statics.holds(node.func) else None

    # Binding

    def assign(self, name: str, held: Object | None, span: Span) -> None:
        """Note that a name now holds an object, or with None, a value."""
        block, binder = self._blocks[-1], self._binders.get(name)
        was_value = binder is not None and name not in self.objects and name not in self._doubtful
        if binder is not block and (name in self.objects or (held and was_value)):
            problem = f"whether '{name}' is {_HOLDS} must be known at compile time, and so must which one it is"
            raise CompileError(problem, span, "a branch or a loop cannot change that: use another name, or a flag")
        if isinstance(self.objects.pop(name, None), Known) or isinstance(held, Known):
            self.guard()
            self.statics.set(name, held)
        if held:
            self.objects[name] = held
            block.add(name)
        self._doubtful.discard(name)
        self._binders[name] = block

    def assign_object(self, name: str, held: Object, span: Span) -> list[nodes.Statement]:
        lets: list[nodes.Let] = []
        kept = with_leaves(held, lambda path, value: self.keep(value, lets))
        assert isinstance(kept, Object)
        self.assign(name, kept, span)
        return [*lets]

    def guard(self) -> None:
        """Have each launch check what has been read of outer names so far."""
        if guard := self.statics.guard():
            self.catalogue.guards.append(guard)

    @contextmanager
    def at_run_time(self) -> Iterator[None]:
        """Around a block that may run or not, or run again."""
        doubtful = set(self._doubtful)
        self._blocks.append(set())
        yield
        for name in self._blocks[-1]:
            self.assign(name, None, self.span(self.statics.definition.tree))
        self._doubtful |= doubtful | self._blocks.pop()

    def is_in_branch(self) -> bool:
        """Whether this point is in a block that may run or not."""
        return len(self._blocks) > 1

    # Reading

    def variable(self, name: str, span: Span) -> Operand:
        if name in self._doubtful:
            problem = f"'{name}' is {_HOLDS} in a branch or a loop above, so it cannot be used after that"
            raise CompileError(problem, span, "use it there, or let a Const decide the branch")
        if name in self.statics.constants:
            return Known(self.statics.constants[name])
        return self.objects.get(name) or nodes.Name(span, name)

    def operand(self, node: ast.expr) -> Operand:
        return self.object(node) or self.expression(node)

    @recursive
    def object(self, node: ast.expr) -> Object | None:
        """What an expression stands for, unless that is a value."""
        found: Operand | None = None
        if isinstance(node, ast.Lambda):
            found = self.closure(self.statics.definition.nested(node))
        elif isinstance(node, ast.IfExp) and self.is_static(node.test):
            found = self.object(node.body if self.verdict(node.test) else node.orelse)
        elif self.statics.holds(node):
            value = self.statics.value(node)
            found = None if is_data(value) else Known(value)
        elif isinstance(node, ast.Name):
            found = self.variable(node.id, self.span(node))
        elif isinstance(node, ast.Attribute) and isinstance(owner := self.object(node.value), Record):
            found = owner.parts.get(node.attr)
        elif isinstance(node, ast.Call):
            found = self.record(node)
        return found if isinstance(found, Object) else None

    def closure(self, definition: Definition) -> Closure:
        tree, statics = definition.tree, self.statics
        written = {each.arg: each.annotation for each in names.parameters(tree.args)} | {"return": tree.returns}
        annotations = {name: statics.value(each) for name, each in written.items() if each and statics.holds(each)}
        free = [name for name in names.free(tree) if name in statics.variables or name in statics.constants]
        defaults = {name: self.operand(each) for name, each in names.defaults(tree.args).items()}
        return Closure(definition, annotations, tuple(free), defaults)

    @recursive
    def closed(self, operand: Operand, span: Span, within: Sequence[Closure] = ()) -> Operand:
        """An operand that can leave this scope, since its closures have their variables' present values."""
        if not isinstance(operand, (Record, Closure)):
            return operand
        if isinstance(operand, Closure) and operand.free:
            if any(each.definition is operand.definition for each in within):
                raise CompileError(
                    f"'{operand.definition.tree.name}' calls itself, and a GPU has no stack for that", span
                )
            captured = {name: self.variable(name, span) for name in operand.free}
            operand, within = replace(operand, free=(), parts={**operand.parts, **captured}), [*within, operand]
        return replace(operand, parts={name: self.closed(each, span, within) for name, each in operand.parts.items()})

    # Conditions

    def is_none(self, node: ast.expr) -> bool:
        held = self.object(node) if self.statics.holds(node) or _is_path(node) else None
        return isinstance(held, Known) and held.value is None

    @recursive
    def verdict(self, test: ast.expr) -> bool | None:
        """Whether a condition holds, if that is known at compile time. Parts of it may still have to run."""
        if self.statics.holds(test):
            return bool(self.statics.value(test))
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            return None if (inner := self.verdict(test.operand)) is None else not inner
        if isinstance(test, ast.BoolOp):
            verdicts = [self._verdict_on_objects(each) for each in self.reached(test)]
            return verdicts[-1] if verdicts[-1] is isinstance(test.op, ast.Or) or None not in verdicts else None
        if isinstance(test, ast.Compare) and isinstance(test.ops[0], (ast.Is, ast.IsNot)) and not test.ops[1:]:
            sides = test.left, test.comparators[0]
            if all(map(_is_path, sides)) and any(nones := [self.is_none(each) for each in sides]):
                return all(nones) == isinstance(test.ops[0], ast.Is)
        if _is_path(test) and (held := self.object(test)):
            if isinstance(held, Record) and _has_own_truth(held.kind):
                raise CompileError("a kernel does not call a struct's __bool__ or __len__", self.span(test))
            return bool(held.value) if isinstance(held, Known) else True
        return None

    def _verdict_on_objects(self, operand: ast.expr) -> bool | None:
        """Beside a run-time operand, a constant flag is left to the optimiser."""
        is_flag = self.statics.holds(operand) and not any(
            isinstance(each, (ast.Is, ast.IsNot)) or getattr(each, "id", None) in self.objects
            for each in ast.walk(operand)
        )
        return None if is_flag else self.verdict(operand)

    def reached(self, test: ast.BoolOp) -> list[ast.expr]:
        """The operands of an `and` or an `or`, up to one that is known to end it."""
        ends = (self._verdict_on_objects(each) is isinstance(test.op, ast.Or) for each in test.values)
        return test.values[: next((at + 1 for at, each in enumerate(ends) if each), None)]

    def is_static(self, test: ast.expr) -> bool:
        """Whether nothing of a condition is left to run."""
        if isinstance(test, ast.BoolOp) and not self.statics.holds(test):
            return self.verdict(test) is not None and all(map(self.is_static, self.reached(test)))
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            return self.is_static(test.operand)
        return self.verdict(test) is not None


def _has_own_truth(kind: Any) -> bool:
    return hasattr(kind, "__bool__") or kind.__len__ is not tuple.__len__


def _is_path(node: ast.expr) -> bool:
    """Whether it only names something."""
    while isinstance(node, ast.Attribute):
        node = node.value
    return isinstance(node, (ast.Name, ast.Constant))
