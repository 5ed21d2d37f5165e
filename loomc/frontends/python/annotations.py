"""Evaluates annotations that are strings, as they would have been evaluated at their `def` or `class`."""

from __future__ import annotations

import ast
import inspect
import linecache
import sys
import typing
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from types import FunctionType
from typing import Any
from weakref import WeakKeyDictionary

from loomc.support.diagnostics import CompileError, Span

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_SCOPES = (*_FUNCTIONS, ast.ClassDef)
_STRINGS = (str, typing.ForwardRef)

_pinned: WeakKeyDictionary[Any, dict[str, Any]] = WeakKeyDictionary()
_parse = lru_cache(4)(ast.parse)


def pin(kernel: FunctionType) -> None:
    """Evaluate the annotations of a kernel and of what it uses now, while the code that defines it is running."""
    frame = inspect.currentframe()
    while frame and not any(each is kernel.__code__ for each in frame.f_code.co_consts):
        frame = frame.f_back
    if frame is None:
        return
    pending, seen = list[Any]([kernel]), set[Any]()
    while pending:
        owner = pending.pop()
        is_struct = isinstance(owner, type) and hasattr(owner, "_fields")
        if not (is_struct or isinstance(owner, FunctionType)) or owner.__module__ != kernel.__module__ or owner in seen:
            continue
        seen.add(owner)
        beside = owner.__qualname__.rpartition(".")[0] == kernel.__qualname__.rpartition(".")[0]
        for name, text in inspect.get_annotations(owner).items():
            # It may name a class that is defined further down. If not, `evaluate_annotation` reports it.
            with suppress(Exception):
                if isinstance(text, _STRINGS) and name not in _pinned.setdefault(owner, {}):
                    _pinned[owner][name] = _evaluate(owner, text, frame.f_locals if beside else {}, frame.f_lineno)
            value = _pinned.get(owner, {}).get(name, text)
            pending.append(getattr(value, "element", value))
        if not is_struct:
            pending += [*cells_of(owner).values(), *map(owner.__globals__.get, owner.__code__.co_names)]


def evaluate_annotation(owner: Any, name: str, span: Span) -> Any:
    """Of a function's parameter or its "return", or of a class's field. None if there is none."""
    text = _pinned.get(owner, {}).get(name, inspect.get_annotations(owner).get(name))
    try:
        return _evaluate(owner, text, {}, None) if isinstance(text, _STRINGS) else text
    except Exception as error:
        note = "without quotes or 'from __future__ import annotations', Python evaluates it at the definition"
        problem = f"cannot evaluate the annotation of '{name}' in {owner.__name__}: {error}"
        raise CompileError(problem, span, note) from None


def cells_of(function: Any) -> dict[str, Any]:
    """The present values of the variables that a function takes from the functions around it."""
    found = {}
    if isinstance(function, FunctionType):
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):
                found[name] = cell.cell_contents
    return found


def _evaluate(owner: Any, text: Any, known: Mapping[str, Any], now: int | None) -> Any:
    """`known` are the variables around the definition when its file has run up to the line `now`."""
    outer = vars(sys.modules[owner.__module__]) if isinstance(owner, type) else owner.__globals__
    scopes, line = _place_of(owner, outer)
    names = _Then(scopes, line, now, outer, {**known, **cells_of(owner)})
    # An annotation in quotes is a string twice over where annotations are postponed.
    for _ in range(2):
        text = text.__forward_arg__ if isinstance(text, typing.ForwardRef) else text
        text = names.evaluate(text) if isinstance(text, str) else text
    return text


class _Then(typing.NamedTuple):
    """The values that names had at a line. They are their present ones, unless the source shows otherwise."""

    #: The module, then the functions and classes around the line.
    scopes: list[Any]
    line: int
    now: int | None
    outer: dict[str, Any]
    known: Mapping[str, Any]

    def evaluate(self, text: str) -> Any:
        names = {each.id for each in ast.walk(ast.parse(text, mode="eval")) if isinstance(each, ast.Name)}
        return eval(text, self.outer, {**self.known, **{name: value for name in names for value in self._past(name)}})

    def _past(self, name: str) -> list[Any]:
        """A name's value, if it has been bound again since or has gone with its function. Otherwise nothing."""
        for scope in reversed(self.scopes):
            bindings = [each for each in _statements(scope) if name in _bound_by(each)]
            earlier = [each for each in bindings if each.lineno < self.line]
            params = ast.walk(scope.args) if isinstance(scope, _FUNCTIONS) else ()
            is_parameter = any(isinstance(each, ast.arg) and each.arg == name for each in params)
            if not bindings and not is_parameter:
                continue
            running = self.now is not None and scope is self.scopes[-1]
            since = [each for each in bindings[len(earlier) :] if not running or each.lineno < (self.now or 0)]
            if not (since and (earlier or is_parameter)) and (scope is self.scopes[0] or name in self.known):
                return []
            last = earlier[-1] if earlier else None
            plain = isinstance(last, ast.Assign) and all(isinstance(each, ast.Name) for each in last.targets)
            if not last or not plain or last not in scope.body or any(isinstance(n, ast.Call) for n in ast.walk(last)):
                raise NameError(f"the value that '{name}' had at the definition is gone")
            return [self._replace(line=last.lineno).evaluate(ast.unparse(typing.cast(ast.Assign, last).value))]
        return []


def _place_of(owner: Any, outer: dict[str, Any]) -> tuple[list[Any], int]:
    """The scopes around a definition, and its line. There are none if its file cannot be parsed."""
    code = getattr(owner, "__code__", None)
    lines = linecache.getlines(code.co_filename if code else outer.get("__file__") or "", outer)
    try:
        paths: list[list[Any]] = [[_parse("".join(lines))]]
    except SyntaxError:
        return [], 0
    for name in owner.__qualname__.replace(".<locals>", "").split("."):
        paths = [[*path, each] for path in paths for each in _statements(path[-1]) if getattr(each, "name", "") == name]
    # A function knows its line. Of classes with one name, the last is the likely one.
    paths = [path for path in paths if path[-1].end_lineno >= code.co_firstlineno] if code else paths[-1:]
    return (paths[0][:-1], paths[0][-1].lineno) if paths else ([], 0)


def _statements(node: ast.AST) -> Iterator[ast.stmt]:
    """Those of one scope, in order."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        if not isinstance(child, (*_SCOPES, ast.expr)):
            yield from _statements(child)


def _bound_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, _SCOPES):
        return {statement.name}
    if isinstance(statement, (ast.Import, ast.ImportFrom)):
        return {each.asname or each.name for each in statement.names}
    parts = [each for each in ast.iter_child_nodes(statement) if not isinstance(each, ast.stmt)]
    names = [each for part in parts for each in ast.walk(part) if isinstance(each, ast.Name)]
    return {each.id for each in names if isinstance(each.ctx, ast.Store)}
