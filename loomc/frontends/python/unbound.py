"""Raises `UnboundLocalError` where a name is read that the branches taken have not bound."""

from __future__ import annotations

from collections.abc import Sequence

from loomc.frontends.kernels import nodes
from loomc.frontends.kernels.bindings import open_names
from loomc.frontends.kernels.statements import Statements
from loomc.frontends.typed.terms import Const, Ref, Term
from loomc.ir import BOOL
from loomc.support.diagnostics import Span


class Unbound(Statements):
    #: For each name that may be unbound, a variable that says whether it has been bound.
    _flags: dict[str, Ref] = {}

    def function(self, node: nodes.Function, args: Sequence[Term | Ref]) -> None:
        own = {each.name for each in nodes.walk(node.body) if isinstance(each, (nodes.Let, nodes.For))}
        maybe_unbound = own & {each.text for each in open_names(node, live_only=True)}
        self._flags = {name: self.b.variable(Const(BOOL, False)) for name in sorted(maybe_unbound)}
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
