"""Python's scopes: which names a function binds, and which it takes from around it."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any, TypeVar

from loomc.support.stack import recursive

_N = TypeVar("_N", bound=ast.AST)

COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_SCOPES = (ast.FunctionDef, ast.Lambda, *COMPREHENSIONS)


def parameters(args: ast.arguments) -> list[ast.arg]:
    return [*args.posonlyargs, *args.args, *args.kwonlyargs]


def defaults(args: ast.arguments) -> dict[str, ast.expr]:
    positional = [*args.posonlyargs, *args.args]
    params = [*positional[len(positional) - len(args.defaults) :], *args.kwonlyargs]
    pairs = zip(params, [*args.defaults, *args.kw_defaults], strict=True)
    return {param.arg: default for param, default in pairs if default}


def _outside(scope: Any) -> list[ast.expr]:
    """The parts of a scope's syntax that are evaluated around it."""
    return [scope.generators[0].iter] if isinstance(scope, COMPREHENSIONS) else [*defaults(scope.args).values()]


def _inside(scope: Any) -> Iterator[ast.AST]:
    """The nodes that are evaluated in a scope, down to the scopes within it."""
    outside = _outside(scope)
    pending = [*ast.iter_child_nodes(scope)] if isinstance(scope, COMPREHENSIONS) else scope.body
    pending = pending[::-1] if isinstance(pending, list) else [pending]
    while pending:
        node = pending.pop()
        if node not in outside:
            yield node
            pending += reversed(_outside(node) if isinstance(node, _SCOPES) else [*ast.iter_child_nodes(node)])


def assigned(scope: ast.AST) -> dict[str, ast.AST]:
    """Each name that a scope binds other than as a parameter, with a place that does."""
    found: dict[str, ast.AST] = {}
    for node in _inside(scope):
        if isinstance(node, ast.FunctionDef):
            found[node.name] = node
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            found[node.id] = node
    return found


@recursive
def free(scope: Any) -> list[str]:
    """The names that a scope, or one within it, uses and does not bind."""
    own = {*assigned(scope), *(() if isinstance(scope, COMPREHENSIONS) else [x.arg for x in parameters(scope.args)])}
    used = (
        name
        for node in _inside(scope)
        for name in (free(node) if isinstance(node, _SCOPES) else [node.id] if isinstance(node, ast.Name) else ())
    )
    return [name for name in dict.fromkeys(used) if name not in own]


def renamed(comprehension: _N, names: Mapping[str, str]) -> _N:
    """A copy whose own variables have other names."""
    copy = deepcopy(comprehension)
    outside = {node for each in _outside(copy) for node in ast.walk(each)}
    for node in ast.walk(copy):
        if isinstance(node, ast.Name) and node not in outside:
            node.id = names.get(node.id, node.id)
        elif isinstance(node, ast.arg) and node not in outside:
            node.arg = names.get(node.arg, node.arg)
    return copy
