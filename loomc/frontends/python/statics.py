"""The parts of a function that Python itself evaluates, because they use none of its variables."""

from __future__ import annotations

import ast
import builtins
import copy
import math
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from loomc.diagnostics import CompileError, suggest
from loomc.frontends.python.sources import Definition

_PURE = (len, int, float, bool, min, max, abs, round, pow, sum, tuple, isinstance, *vars(math).values())
_FIXED_MODULES = ("loomc", "math", "numpy", "builtins")


class Statics:
    def __init__(self, definition: Definition, constants: Mapping[str, Any]) -> None:
        """`constants` are the values of its Const parameters."""
        self.definition = definition
        self.constants = constants
        tree = definition.tree
        stored = {
            node.id: node for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        }
        if changed := stored.keys() & constants:
            raise CompileError(
                f"'{min(changed)}' is a Const, so it cannot change", definition.span(stored[min(changed)])
            )
        params = {arg.arg for arg in ast.walk(tree.args) if isinstance(arg, ast.arg)}
        self.variables = (params | stored.keys()) - constants.keys()
        self._known: dict[ast.AST, bool] = {}
        self._watched: dict[str, ast.expr] = {}

    def holds(self, node: ast.AST) -> bool:
        """Whether an expression is one that Python evaluates."""
        if node not in self._known:
            static = all([self.holds(child) for child in ast.iter_child_nodes(node)])
            if isinstance(node, ast.Name):
                static = node.id not in self.variables
            elif isinstance(node, ast.Call):
                static = static and self._is_pure(node)
            self._known[node] = static
        return self._known[node]

    def _is_pure(self, call: ast.Call) -> bool:
        callee = self.value(call.func)
        return any(callee is each for each in _PURE)

    def value(self, node: ast.expr) -> Any:
        try:
            result = self._evaluate(node, self.constants)
        except Exception as error:
            near = None
            if isinstance(error, NameError):
                near = suggest(error.name or "", [*self.variables, *self.definition.function.__globals__])
            elif isinstance(error, AttributeError):
                near = suggest(error.name or "", dir(error.obj))
            raise CompileError(str(error) or type(error).__name__, self.definition.span(node), near) from None
        self._watch(node)
        return result

    def _evaluate(self, node: ast.expr, extra: Mapping[str, Any]) -> Any:
        code = compile(ast.Expression(node), self.definition.text.source.name, "eval")
        return eval(code, self.definition.function.__globals__, {**self.definition.cells(), **extra})

    def _watch(self, node: ast.AST) -> None:
        """Note each outer name, with its attributes, that an expression has read."""
        root = node
        while isinstance(root, ast.Attribute):
            root = root.value
        if not isinstance(root, ast.Name) or not isinstance(node, ast.expr):
            for child in ast.iter_child_nodes(node):
                self._watch(child)
            return
        outer = (
            {**self.definition.function.__globals__, **self.definition.cells()} if root.id not in self.constants else {}
        )
        owner = outer.get(root.id, builtins)
        if not (isinstance(owner, ModuleType) and owner.__name__ in _FIXED_MODULES):
            self._watched[ast.unparse(node)] = node

    def guard(self) -> Callable[[], bool] | None:
        """A test that the outer names which were read still have the same values. None if there are none."""
        watched, values = [], []
        for text, node in self._watched.items():
            try:
                value = self._evaluate(node, {})
            except Exception:
                # It stands in a branch that was not taken.
                continue
            if isinstance(value, np.ndarray):
                note = f"pass it as an argument, or make it a tuple: tuple({text})"
                raise CompileError("a kernel cannot use an outer NumPy array", self.definition.span(node), note)
            watched.append(text)
            values.append(copy.deepcopy(value) if isinstance(value, (list, dict)) else value)
        if not watched:
            return None
        code, definition = compile(f"[{', '.join(watched)}]", "<guard>", "eval"), self.definition
        names, closed = definition.function.__globals__, definition.function.__closure__

        def unchanged() -> bool:
            try:
                return bool(eval(code, names, definition.cells() if closed else None) == values)
            except Exception:
                return False

        return unchanged
