"""`assert` in a kernel, and `print`, which gives the text that it would in a program."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from loomc.frontends.flow.execution.expressions import PLACEHOLDER
from loomc.frontends.flow.parser import parse_expression
from loomc.frontends.flow.top_level import TopLevel
from loomc.frontends.kernels import nodes, reports
from loomc.frontends.typed.terms import Ref, Term
from loomc.support.diagnostics import CompileError, Source, Span
from loomc.support.logs import AS_FLOW
from loomc.support.stack import recursive


class Printing(reports.Reporting, TopLevel):
    def function(self, node: nodes.Function, args: Sequence[Term | Ref]) -> None:
        """Placeholders become expressions first, since the names in them count as read.

        A pipeline or a stream refuses both, since its stages are fused and run in no order that a program can see.
        """
        text = node.span.source.text
        if ("print" in text or "assert" in text) and not self.module.at_top_level:
            node = node._replace(body=_expanded(node.body, "assert" not in self.module.definitions))
        super().function(node, args)


@recursive
def _expanded(body: list[nodes.Statement], asserts: bool) -> list[nodes.Statement]:
    """`asserts` is false if the program has a function of that name itself."""
    found: list[nodes.Statement] = []
    for node in body:
        if isinstance(node, nodes.Call) and node.name == "print":
            node = reports.report(node.span, reports.PRINT, [*_pieces(node), nodes.Literal(node.span, "\n")])
        elif isinstance(node, nodes.Call) and node.name == "assert" and asserts:
            node = _assertion(node)
        elif isinstance(node, nodes.If):
            clauses = [(test, _expanded(each, asserts)) for test, each in node.clauses]
            node = nodes.If(node.span, clauses, _expanded(node.otherwise, asserts))
        elif isinstance(node, (nodes.While, nodes.For)):
            node = node._replace(body=_expanded(node.body, asserts))
        found.append(node)
    return found


def _assertion(call: nodes.Call) -> nodes.If:
    if not 1 <= len(call.args) <= 2:
        raise CompileError("assert takes a condition, and may take a message", call.span)
    test, *message = call.args
    return reports.assertion(call.span, test, " ".join(test.span.text.split()), [*map(_shown, message)])


def _shown(node: nodes.Expression) -> nodes.Expression:
    is_text = isinstance(node, nodes.Literal) and isinstance(node.value, str)
    return node if is_text else reports.field(node.span, node, AS_FLOW)


def _pieces(call: nodes.Call) -> list[nodes.Expression]:
    pieces: list[nodes.Expression] = []
    first = call.args[0] if len(call.args) == 1 else None
    if not isinstance(first, nodes.Literal) or not isinstance(first.value, str):
        for index, arg in enumerate(call.args):
            pieces += [nodes.Literal(call.span, " " * bool(index)), _shown(arg)]
        return pieces
    end = 0
    for match in PLACEHOLDER.finditer(first.value):
        pieces += [nodes.Literal(first.span, first.value[end : match.start()]), _placeholder(match, first.span)]
        end = match.end()
    return [*pieces, nodes.Literal(first.span, first.value[end:])]


def _placeholder(match: re.Match[str], string: Span) -> nodes.Expression:
    """Braces that hold no expression stand for themselves."""
    try:
        parsed = parse_expression(Source("", match[1] or ""))
    except CompileError:
        return nodes.Literal(string, match[0] if match[1] else match[0][0])
    # Escapes before it make the string's text longer than its value.
    start = string.start + max(string.text.find(match[0], match.start()), match.start()) + 1
    value: nodes.Expression = _moved(parsed, string.source, start)
    return reports.field(value.span, value, AS_FLOW, f".{int(match[2])}f" if match[2] else "")


@recursive
def _moved(node: Any, source: Source, offset: int) -> Any:
    if isinstance(node, Span):
        return Span(source, node.start + offset, node.end + offset)
    if not isinstance(node, (tuple, list)):
        return node
    parts = [_moved(each, source, offset) for each in node]
    return parts if isinstance(node, list) else tuple.__new__(type(node), parts)
