"""Translates a call of one of the host's functions, keeping its keywords and its `None`s."""

from __future__ import annotations

import ast
from collections.abc import Callable

from loomc.frontends.kernels import nodes
from loomc.frontends.python.functions.table import name_of
from loomc.frontends.python.statics import Statics
from loomc.support.diagnostics import CompileError

#: Among the arguments, a call of NONE stands for `None`, and one of KEYWORD and a name holds that keyword's value.
NONE, KEYWORD = "(none)", "="


def translate_call(
    node: ast.Call, statics: Statics, translate: Callable[[ast.expr], nodes.Expression]
) -> nodes.Expression | None:
    """None if it calls something else."""
    name, span = name_of(statics.value(node.func)), statics.definition.span
    if name is None:
        return None

    def marked(marker: str, at: ast.AST, *args: nodes.Expression) -> nodes.Call:
        return nodes.Call(span(at), nodes.Name(span(at), marker), list(args))

    def argument(value: ast.expr) -> nodes.Expression:
        return marked(NONE, value) if statics.holds(value) and statics.value(value) is None else translate(value)

    args = [argument(each) for each in node.args]
    for each in node.keywords:
        if each.arg is None:
            raise CompileError("'**' before a dict cannot be used in a kernel", span(each), "write out its keywords")
        args.append(marked(KEYWORD + each.arg, each, argument(each.value)))
    return nodes.Call(span(node), nodes.Name(span(node.func), name), args)
