"""Translates `print` and `assert`. Python itself formats what it can at compile time."""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable
from typing import Any

from loomc.frontends.kernels import nodes, reports
from loomc.frontends.python.catalogue import Marker, call
from loomc.frontends.python.statics import Statics
from loomc.support.diagnostics import CompileError

_CONVERSIONS: dict[str, Callable[[Any], Any]] = {"": lambda value: value, "s": str, "r": repr, "a": ascii}


class Messages:
    def __init__(self, statics: Statics, expression: Callable[..., nodes.Expression]) -> None:
        self._statics, self._expression, self._span = statics, expression, statics.definition.span

    def print(self, node: ast.Call) -> nodes.Call:
        span, given = self._span(node), {"sep": " ", "end": "\n"}
        for each in node.keywords:
            if each.arg not in ("sep", "end", "flush"):
                raise CompileError("in a kernel, print takes only the keywords sep, end and flush", self._span(each))
            value = self._known(each.value, f"print's {each.arg}")
            if each.arg in given and value is not None:
                if not isinstance(value, str):
                    raise CompileError(f"{each.arg} must be None or a string", self._span(each.value))
                given[each.arg] = value
        pieces: list[nodes.Expression] = []
        for index, arg in enumerate(node.args):
            pieces += [nodes.Literal(span, given["sep"] * bool(index)), *self._pieces(arg, "s")]
        return reports.report(span, reports.PRINT, [*pieces, nodes.Literal(span, given["end"])])

    def assertion(self, node: ast.Assert, in_branch: bool) -> list[nodes.Statement]:
        """One on constants is tested at compile time, but `assert False` in a branch says that it is never taken."""
        statics = self._statics
        if statics.holds(node.test):
            if statics.value(node.test):
                return []
            if not (in_branch and isinstance(node.test, ast.Constant)):
                reason = f": {statics.value(node.msg)}" if node.msg and statics.holds(node.msg) else ""
                problem, span = f"this assertion is false{reason}", self._span(node.test)
                if not in_branch:
                    raise CompileError(problem, span)
                # A dtype may yet rule the branch out.
                return [call(span, Marker.ERROR, nodes.Literal(span, problem))]
        if sys.flags.optimize:
            return []
        test, message = self._expression(node.test, True), self._pieces(node.msg, "s") if node.msg else []
        return [reports.assertion(self._span(node), test, ast.unparse(node.test), message)]

    def _known(self, node: ast.expr, what: str) -> Any:
        if not self._statics.holds(node):
            raise CompileError(f"{what} must be known at compile time", self._span(node))
        return self._statics.value(node)

    def _pieces(self, node: ast.expr, conversion: str, spec: str = "") -> list[nodes.Expression]:
        span = self._span(node)
        if isinstance(node, ast.Starred):
            raise CompileError("'*' before a sequence cannot be used in a kernel", span, "print the sequence whole")
        if self._statics.holds(node):
            value = self._statics.value(node)
            try:
                return [nodes.Literal(span, format(_CONVERSIONS[conversion](value), spec))]
            except (TypeError, ValueError) as error:
                raise CompileError(f"cannot format {type(value).__name__} with '{spec}'", span, str(error)) from None
        if isinstance(node, ast.Tuple) and node.elts[1:] and not spec:
            # Its elements may be strings.
            parts = [piece for each in node.elts for piece in (nodes.Literal(span, ", "), *self._element(each))]
            return [nodes.Literal(span, "("), *parts[1:], nodes.Literal(span, ")")]
        if not isinstance(node, ast.JoinedStr) or spec or conversion not in "s":
            return [reports.field(span, self._expression(node), conversion, spec)]
        return [piece for part in node.values for piece in self._part(part)]

    def _element(self, node: ast.expr) -> list[nodes.Expression]:
        is_text = self._statics.holds(node) and isinstance(self._statics.value(node), str)
        return self._pieces(node, "r" if is_text or isinstance(node, ast.JoinedStr) else "s")

    def _part(self, node: ast.expr) -> list[nodes.Expression]:
        if not isinstance(node, ast.FormattedValue):
            return self._pieces(node, "")
        spec = self._known(node.format_spec, "a format specification") if node.format_spec else ""
        return self._pieces(node.value, chr(node.conversion) if node.conversion > 0 else "", spec)
