"""Raises `UnboundLocalError` where a name is read that the branches taken have not bound."""

from __future__ import annotations

from collections.abc import Sequence

from loomc.frontends.kernels import nodes
from loomc.frontends.kernels.statements import Statements
from loomc.frontends.typed.terms import Const, Ref, Term
from loomc.ir import BOOL
from loomc.support.diagnostics import Span
from loomc.support.stack import recursive

#: The names that are bound on every path to a point, or None if no path leads there.
_Bound = frozenset[str] | None


def maybe_unbound(function: nodes.Function) -> list[str]:
    """The names that some path reads before it has bound them, by definite assignment."""
    own = {each.name for each in nodes.walk(function.body) if isinstance(each, (nodes.Let, nodes.For))}
    found: set[str] = set()

    def read(root: object, bound: frozenset[str]) -> None:
        found.update({each.text for each in nodes.find(root, nodes.Name)} & own - bound)

    def meet(paths: Sequence[_Bound]) -> _Bound:
        live = [each for each in paths if each is not None]
        return frozenset.intersection(*live) if live else None

    @recursive
    def visit(statements: Sequence[nodes.Statement], bound: _Bound, breaks: list[_Bound]) -> _Bound:
        for node in statements:
            if bound is None:
                break
            if isinstance(node, nodes.If):
                read([test for test, _ in node.clauses], bound)
                bodies = [*(body for _, body in node.clauses), node.otherwise]
                bound = meet([visit(body, bound, breaks) for body in bodies])
            elif isinstance(node, nodes.For):
                read(node.source, bound)
                visit(node.body, bound | {node.name}, [])
            elif isinstance(node, nodes.While):
                read(node.condition, bound)
                endless = isinstance(node.condition, nodes.Literal) and node.condition.value is True
                exits: list[_Bound] = [] if endless else [bound]
                visit(node.body, bound, exits)
                bound = meet(exits)
            else:
                read(node, bound)
                if isinstance(node, nodes.Let):
                    bound |= {node.name}
                elif isinstance(node, nodes.Jump):
                    breaks += [bound] * (node.keyword == "break")
                    bound = None
        return bound

    visit(function.body, frozenset(param.name for param in function.params), [])
    return sorted(found)


class Unbound(Statements):
    #: For each name that may be unbound, a variable that says whether it has been bound.
    _flags: dict[str, Ref] = {}

    def function(self, node: nodes.Function, args: Sequence[Term | Ref]) -> None:
        self._flags = {name: self.b.variable(Const(BOOL, False)) for name in maybe_unbound(node)}
        super().function(node, args)

    def bind(self, name: str, meaning: Term | Ref, span: Span, mutable: bool) -> None:
        super().bind(name, meaning, span, mutable)
        if name in self._flags:
            self.b.store(self._flags[name], Const(BOOL, True))

    def expression(self, node: nodes.Expression) -> Term | Ref:
        found = super().expression(node)
        if isinstance(node, nodes.Name) and node.text in self._flags:
            self.b.span = node.span
            problem = f"'{node.text}' has no value here, since no line that assigns it has run"
            self.b.require(self.b.load(self._flags[node.text]), UnboundLocalError, problem)
        return found
