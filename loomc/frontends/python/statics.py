"""The parts of a function that Python itself evaluates, because they use none of its variables."""

from __future__ import annotations

import ast
import builtins
import cmath
import math
import operator
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from loomc.frontends.python import names
from loomc.frontends.python.annotations import cells_of
from loomc.frontends.python.objects import Known, Object
from loomc.frontends.python.sources import Definition
from loomc.frontends.python.surface import Intrinsic
from loomc.support import limits
from loomc.support.diagnostics import CompileError, Span, suggest
from loomc.support.stack import recursive

_PURE = (len, int, float, bool, min, max, abs, round, pow, sum, tuple, isinstance, *vars(math).values())
_PURE += (np.finfo, np.iinfo, complex, callable, *vars(cmath).values())
_TABLE_METHODS = ("sum", "prod", "mean", "min", "max", "std", "var", "argmin", "argmax", "any", "all")
_FIXED_MODULES = ("loomc", "math", "cmath", "numpy", "builtins")
_PLAIN = (int, float, complex, str, type(None), np.generic, np.dtype, Intrinsic)


class Statics:
    def __init__(self, definition: Definition, constants: Mapping[str, Any]) -> None:
        """`constants` are the values of its Const parameters."""
        self.definition, self.function = definition, definition.function
        self.constants = dict(constants)
        tree = definition.tree
        stored = names.assigned(tree)
        if changed := min(stored.keys() & constants, default=None):
            raise CompileError(f"'{changed}' is a Const, so it cannot change", definition.span(stored[changed]))
        params = {arg.arg for arg in names.parameters(tree.args)}
        self.variables = (params | stored.keys()) - constants.keys()
        self._known: dict[ast.AST, bool] = {}
        self._watched: dict[str, ast.expr] = {}

    def set(self, name: str, held: Object | None) -> None:
        """From here on, a variable holds this object, or with None, a value."""
        if isinstance(held, Known):
            self.constants[name] = held.value
            self.variables.discard(name)
        else:
            self.constants.pop(name, None)
            self.variables.add(name)

    @recursive
    def holds(self, node: ast.AST) -> bool:
        """Whether an expression is one that Python evaluates."""
        if isinstance(node, ast.Lambda):
            return self.variables.isdisjoint(names.free(node)) and all(map(self.holds, node.args.defaults))
        if isinstance(node, names.COMPREHENSIONS):
            return False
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
        if isinstance(call.func, ast.Attribute) and isinstance(getattr(callee, "__self__", None), np.ndarray):
            # The guard must compare the array too.
            self.value(call.func.value)
            return call.func.attr in _TABLE_METHODS
        return any(callee is each for each in _PURE)

    def value(self, node: ast.expr) -> Any:
        try:
            result = self._evaluate(node)
        except Exception as error:
            near = None
            if isinstance(error, NameError):
                near = suggest(error.name or "", [*self.variables, *self.function.__globals__])
            elif isinstance(error, AttributeError):
                near = suggest(error.name or "", dir(error.obj))
            raise CompileError(str(error) or type(error).__name__, self.definition.span(node), near) from None
        self._watch(node)
        if self._looks_into_object(node):
            self._watched[ast.unparse(node)] = node
        return result

    def reads_table(self, node: ast.expr) -> bool:
        """Whether it takes an element of a NumPy array, or calls a method of one."""
        bases = [each.value for each in ast.walk(node) if isinstance(each, (ast.Subscript, ast.Attribute))]
        return any(isinstance(self._evaluate(each), np.ndarray) for each in bases)

    def _evaluate(self, node: ast.expr) -> Any:
        code = compile(ast.Expression(node), self.definition.text.source.name, "eval")
        return eval(code, self.function.__globals__, {**cells_of(self.function), **self.constants})

    @recursive
    def _watch(self, node: ast.AST) -> None:
        """Note each outer name, with its attributes, that an expression has read."""
        root = node
        while isinstance(root, ast.Attribute) or (root is not node and isinstance(root, ast.Subscript)):
            root = root.value
        if not isinstance(root, ast.Name) or not isinstance(node, ast.expr):
            for child in ast.iter_child_nodes(node):
                self._watch(child)
        elif root.id not in self.constants:
            owner = {**self.function.__globals__, **cells_of(self.function)}.get(root.id, builtins)
            if not (isinstance(owner, ModuleType) and owner.__name__ in _FIXED_MODULES):
                self._watched[ast.unparse(node)] = node
        elif isinstance(node, ast.Attribute):
            # A Const selects the kernel, but an outer name may select a part of it.
            for part in ast.walk(node):
                if isinstance(part, ast.Subscript):
                    self._watch(part.slice)

    def _looks_into_object(self, node: ast.expr) -> bool:
        """Whether an expression reads from a Const that can change and still select the same kernel."""
        read = [each.id for each in ast.walk(node) if isinstance(each, ast.Name) and each is not node]
        return not all(_is_plain(self.constants.get(name)) for name in read)

    def guard(self) -> Callable[[], bool] | None:
        """A test that what was read of outer names and Const objects since the last test is still the same."""
        tests: list[str] = []
        values: list[Any] = []
        watched, self._watched = self._watched, {}
        for text, node in watched.items():
            try:
                value = self._evaluate(node)
            except Exception:
                # It stands in a branch that was not taken.
                continue
            if isinstance(value, np.ndarray):
                check_table(value, self.definition.span(node))
            # Every launch runs this, so the common case, the very same object, costs no call.
            known = f"__values[{len(values)}]"
            tests.append(f"((__found := ({text})) is {known} or __same(__found, {known}))")
            values.append(_snapshot(value))
        if not tests:
            return None
        function, given = self.function, {**self.constants, "__values": values, "__same": _same}
        source = f"lambda {', '.join(given)}: lambda {', '.join(cells_of(function))}: {' and '.join(tests)}"
        test, closed = eval(source, function.__globals__)(**given), function.__closure__

        def unchanged() -> bool:
            try:
                return bool(test(**cells_of(function)) if closed else test())
            except Exception:
                return False

        return unchanged


def guard_of(read: Callable[[], Any]) -> Callable[[], bool]:
    """A test that something which no expression names, such as a default or a method, is still the same."""
    snapshot = _snapshot(read())
    return lambda: _same(read(), snapshot)


def check_table(array: np.ndarray[Any, Any], span: Span) -> None:
    """Every launch compares an outer array with the one that was compiled in, so it must be small."""
    is_numeric = array.dtype.kind in "biufc" or array.dtype.name == "bfloat16"
    if array.size > limits.CONSTANT_ELEMENTS or not is_numeric or np.ma.is_masked(array):
        problem = f"an outer NumPy array must hold at most {limits.CONSTANT_ELEMENTS:,} numbers, with no mask"
        raise CompileError(problem, span, "pass it as an argument")


@recursive
def _is_plain(value: Any) -> bool:
    if isinstance(value, (tuple, list)):
        return all(map(_is_plain, value))
    return isinstance(value, _PLAIN)


def _snapshot(value: Any) -> Any:
    """A copy of the containers in a value. One that cannot change is returned itself."""
    if isinstance(value, dict):
        return {key: _snapshot(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        parts = [_snapshot(each) for each in value]
        if isinstance(value, list):
            return parts
        return value if all(map(operator.is_, parts, value)) else tuple.__new__(type(value), parts)
    return value.copy() if isinstance(value, (set, np.ndarray)) else value


def _same(value: Any, snapshot: Any) -> bool:
    """Tells apart what `==` does not: 1, 1.0 and True, and the two zeros."""
    if value is snapshot:
        return True
    if isinstance(value, dict) and isinstance(snapshot, dict):
        return _same([*value, *value.values()], [*snapshot, *snapshot.values()])
    if type(value) is not type(snapshot) and not (isinstance(value, list) and isinstance(snapshot, list)):
        return False
    if isinstance(value, np.ndarray):
        return (value.dtype, value.shape, value.tobytes()) == (snapshot.dtype, snapshot.shape, snapshot.tobytes())
    if isinstance(value, (list, tuple)):
        if len(value) != len(snapshot):
            return False
        return all(map(operator.is_, value, snapshot)) or all(map(_same, value, snapshot))
    return bool(value == snapshot and (value != 0 or repr(value) == repr(snapshot)))
