"""Finds the top-level names that a program changes, without running it.

Arrays pass by reference, so this follows what each variable may refer to. The order of statements is ignored,
and the calls of a function are not told apart: it may find a change that never happens.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from loomc.frontends.flow import library
from loomc.frontends.flow.loader import Unit
from loomc.frontends.kernels import nodes
from loomc.frontends.kernels.bindings import open_names
from loomc.support.diagnostics import Span
from loomc.support.stack import recursive

_MUTATORS = ("push", "pop", "extend", "map_set", "map_remove")
#: Builtins that give an element of their first argument, and those that give a new array of its elements.
_PICKING = ("first", "last", "pop", "map_get", "map_remove")
_COPYING = ("clone", "slice", "reverse", "map_values", "filter", "array_extract", "unique", "sort_by", "mat_transpose")

#: A top-level name stands for its value and every part of that. A span stands for what is made or defined there.
Referent = str | Span


class _Scope(NamedTuple):
    #: The function, or None at the top level.
    owner: Span | None
    #: The uses of names that may mean the top level's.
    open: Mapping[nodes.Name, object]
    #: The parameters of the lambdas around, each with its lambda.
    captured: Mapping[str, Span]

    def is_global(self, name: nodes.Name) -> bool:
        return name.text not in self.captured and (self.owner is None or name in self.open)


def find_changes(unit: Unit) -> dict[str, Span]:
    """Each name that the program changes, with a place where it does."""
    found: dict[str, Span] = {}
    declared: set[str] = set()
    for item in unit.statements:
        for node in nodes.walk(item):
            if isinstance(node, (nodes.Let, nodes.For)) and (node is not item or node.name in declared):
                found[node.name] = node.span
        if isinstance(item, nodes.For):
            found[item.name] = item.span
        elif isinstance(item, nodes.Let):
            declared.add(item.name)
    functions = [each for each in unit.definitions.values() if isinstance(each, nodes.Function)]
    bodies: list[tuple[Sequence[nodes.Statement], _Scope]] = [(unit.statements, _Scope(None, {}, {}))]
    bodies += [(each.body, _Scope(each.span, open_names(each), {})) for each in functions]
    for body, scope in bodies:
        for node in nodes.walk(body):
            if isinstance(node, nodes.Assign) and isinstance(node.root, nodes.Name) and scope.is_global(node.root):
                found.setdefault(node.name, node.span)
    # What only kernels run cannot reach the top level's arrays: there they are constants.
    on_device = _reached(unit, [each for each in unit.definitions.values() if nodes.is_kernel(each)])
    on_host = _reached(unit, [*unit.statements, *(each for each in functions if each.span not in on_device)])
    references = _References(unit)
    references.follow([(body, scope) for body, scope in bodies if scope.owner is None or scope.owner in on_host])
    return references.changed | found


def _reached(unit: Unit, roots: Sequence[nodes.Item]) -> set[Span]:
    """The places of some items, and of every definition that they may call. A launch is no call."""
    found, pending = {each.span for each in roots}, list(roots)
    while pending:
        for node in nodes.walk(pending.pop()):
            callee = unit.definitions.get(node.text) if isinstance(node, (nodes.Name, nodes.Member)) else None
            if callee and callee.span not in found and not _is_launched(callee):
                found.add(callee.span)
                pending.append(callee)
    return found


def _is_launched(definition: nodes.Definition | None) -> bool:
    return isinstance(definition, nodes.Function) and nodes.is_kernel(definition)


class _References:
    """A cell is a variable, a function's result, or the inside of a referent. Each holds a growing set of referents."""

    def __init__(self, unit: Unit) -> None:
        self.definitions = unit.definitions
        self.changed: dict[str, Span] = {}
        lets = [each for each in unit.statements if isinstance(each, nodes.Let)]
        self._plain = {each.name for each in lets if isinstance(each.value, (nodes.Literal, nodes.Unary, nodes.Binary))}
        self._params = {each.span: each.params for each in unit.definitions.values()}
        self._kernels = {each.span for each in unit.definitions.values() if _is_launched(each)}
        self._cells: defaultdict[object, set[Referent]] = defaultdict(set)
        #: The statements to look at again when a cell grows.
        self._readers: defaultdict[object, set[int]] = defaultdict(set)
        self._pending: dict[int, None] = {}
        self._current = 0

    def follow(self, bodies: Iterable[tuple[Sequence[nodes.Statement], _Scope]]) -> None:
        statements: list[tuple[nodes.Statement, _Scope]] = []
        blocks = list(bodies)
        for body, scope in blocks:
            for node in body:
                statements.append((node, scope))
                if isinstance(node, nodes.If):
                    blocks += [(each, scope) for each in (*(inner for _, inner in node.clauses), node.otherwise)]
                elif isinstance(node, (nodes.While, nodes.For)):
                    blocks.append((node.body, scope))
        self._pending = dict.fromkeys(reversed(range(len(statements))))
        while self._pending:
            self._current, _ = self._pending.popitem()
            self._statement(*statements[self._current])

    def _read(self, cell: object) -> set[Referent]:
        self._readers[cell].add(self._current)
        return set(self._cells[cell])

    def _add(self, cell: object, referents: set[Referent]) -> None:
        if not referents <= self._cells[cell]:
            self._cells[cell] |= referents
            self._pending.update(dict.fromkeys(sorted(self._readers[cell])))

    def _inside(self, containers: set[Referent]) -> set[Referent]:
        found: set[Referent] = {each for each in containers if isinstance(each, str)}
        return found.union(*(self._read(("inside", each)) for each in containers))

    def _made(self, span: Span, *contents: set[Referent]) -> set[Referent]:
        for each in contents:
            self._add(("inside", span), each)
        return {span}

    def _change(self, containers: set[Referent], stored: set[Referent], span: Span) -> None:
        for each in containers:
            self._add(("inside", each), stored)
            if isinstance(each, str):
                self.changed.setdefault(each, span)

    def _statement(self, node: nodes.Statement, scope: _Scope) -> None:
        if isinstance(node, nodes.Let):
            self._add((scope.owner, node.name), self._value(node.value, scope))
        elif isinstance(node, nodes.For):
            self._add((scope.owner, node.name), self._inside(self._value(node.source, scope)))
        elif isinstance(node, nodes.Assign):
            target, value = node.target, self._value(node.value, scope)
            if isinstance(target, (nodes.Index, nodes.Member)):
                self._value(target, scope)
                self._change(self._value(target.base, scope), value, node.span)
            elif isinstance(target, nodes.Name):
                self._add((scope.owner, target.text), value)
                self._add((None, target.text), value if scope.is_global(target) else set())
        elif isinstance(node, nodes.Jump):
            self._add(("result", scope.owner), self._value(node.value, scope))
        elif isinstance(node, nodes.If):
            for test, _ in node.clauses:
                self._value(test, scope)
        elif isinstance(node, (nodes.While, nodes.Call)):
            self._value(node.condition if isinstance(node, nodes.While) else node, scope)

    @recursive
    def _value(self, node: nodes.Expression | None, scope: _Scope) -> set[Referent]:
        if isinstance(node, nodes.Name):
            found = self._read((scope.captured.get(node.text, scope.owner), node.text))
            if scope.is_global(node) and node.text not in self._plain:
                found |= {node.text, *self._read((None, node.text))}
                if node.text in self.definitions:
                    found.add(self.definitions[node.text].span)
            return found
        if isinstance(node, (nodes.Index, nodes.Member)):
            self._value(node.position if isinstance(node, nodes.Index) else None, scope)
            return self._inside(self._value(node.base, scope))
        if isinstance(node, nodes.Array):
            return self._made(node.span, *(self._value(each, scope) for each in node.elements))
        if isinstance(node, nodes.Conditional):
            self._value(node.condition, scope)
            return self._value(node.then, scope) | self._value(node.otherwise, scope)
        if isinstance(node, nodes.Lambda):
            self._params[node.span] = node.params
            captured = {**scope.captured, **{param.name: node.span for param in node.params}}
            self._add(("result", node.span), self._value(node.body, scope._replace(captured=captured)))
            return {node.span}
        if isinstance(node, nodes.Call):
            return self._call(node, [self._value(each, scope) for each in node.args], scope)
        if isinstance(node, nodes.Pipe):
            piped = self._value(node.source, scope)
            for stage in node.stages:
                piped = self._call(stage, [piped, *(self._value(each, scope) for each in stage.args)], scope)
            return piped
        if isinstance(node, nodes.Unary):
            self._value(node.operand, scope)
        elif isinstance(node, nodes.Binary):
            spine = node.spine()
            for each in (spine[0].left, *(link.right for link in spine)):
                self._value(each, scope)
        return set()

    def _apply(self, functions: Iterable[Any], *args: set[Referent]) -> set[Referent]:
        found: set[Referent] = set()
        for function in functions:
            if function in self._kernels:
                for param, arg in zip(self._params[function], args, strict=False):
                    self._change(arg if param.mutable else set(), set(), param.span)
            for param, arg in zip(self._params.get(function, ()), args, strict=False):
                self._add((function, param.name), arg)
            found |= self._read(("result", function))
        return found

    def _call(self, node: nodes.Call, args: list[set[Referent]], scope: _Scope) -> set[Referent]:
        name, span, definition = node.name, node.span, self.definitions.get(node.name)
        if isinstance(definition, nodes.Struct) or (definition is None and name in ("try", "array_new")):
            return self._made(span, *args)
        if definition is not None:
            # A variable that holds a function hides it.
            return self._apply({definition.span, *self._value(node.callee, scope)}, *args)
        if name in ("gpu_launch", "gpu_run"):
            return self._apply(args[0] if args else (), *args[1 + (name == "gpu_launch") :]) | {span}
        # A variable that holds a function hides a builtin.
        called = self._apply(self._value(node.callee, scope), *args)
        return called | self._builtin(node, args) if name in library.BUILTINS else called

    def _builtin(self, node: nodes.Call, args: list[set[Referent]]) -> set[Referent]:
        name, span = node.name, node.span
        first, last = (args[0], args[-1]) if args else (set(), set())
        if name in _MUTATORS:
            self._change(first, self._inside(last) if name == "extend" else set() if name in _PICKING else last, span)
        if name in _PICKING:
            return self._inside(first)
        if name in ("filter", "sort_by"):
            self._apply(last, self._inside(first), self._inside(first))
        if name in _COPYING:
            return self._made(span, self._inside(first))
        if name == "map_each":
            return self._made(span, self._apply(last, self._inside(first)))
        if name == "reduce" and len(args) == 3:
            so_far = args[1] | self._apply(last)
            return so_far | self._apply(last, so_far, self._inside(first))
        return {span} if name in ("map", "range", "range_array", "split", "map_keys", "sort_array") else set()
