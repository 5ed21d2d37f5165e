"""Translates a call of one of the host's functions."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable
from functools import reduce

from loomc.diagnostics import CompileError
from loomc.frontends.kernels import nodes
from loomc.frontends.python.functions.table import FUNCTIONS
from loomc.frontends.python.statics import Statics


def translate_call(
    node: ast.Call, statics: Statics, translate: Callable[[ast.expr], nodes.Expression]
) -> nodes.Expression | None:
    """None if it calls something else."""
    callee, span = statics.value(node.func), statics.definition.span
    if not (callable(callee) and isinstance(callee, Hashable) and callee in FUNCTIONS):
        return None
    name, args = nodes.Name(span(node.func), FUNCTIONS[callee]), [translate(each) for each in node.args]
    if node.keywords:
        raise CompileError(f"{name.text} takes no keyword arguments", span(node.keywords[0]))
    if name.text in ("min", "max") and len(args) > 2:
        return reduce(lambda best, each: nodes.Call(span(node), name, [best, each]), args)
    return nodes.Call(span(node), name, args)
