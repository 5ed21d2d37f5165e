"""Definite assignment: finds where a function may use a name before it has bound it."""

from __future__ import annotations

from collections.abc import Sequence

from loomc.frontends.kernels import nodes
from loomc.support.diagnostics import Span
from loomc.support.stack import recursive


def open_names(function: nodes.Function, live_only: bool = False) -> dict[nodes.Name, Span | None]:
    """Each use of a name that some path reaches without binding it, with a place that may have bound it.

    With `live_only`, code that never runs has no uses, and only a `break` leads out of `while true`.
    """
    found: dict[nodes.Name, Span | None] = {}
    earlier: dict[str, Span] = {}
    #: The uses of a lambda's parameters.
    inner: set[nodes.Name] = set()

    def read(root: object, bound: set[str]) -> None:
        for node in nodes.walk(root):
            if isinstance(node, nodes.Lambda):
                own = {param.name for param in node.params}
                inner.update(each for each in nodes.walk(node) if isinstance(each, nodes.Name) and each.text in own)
            elif isinstance(node, nodes.Name) and node.text not in bound and node not in inner:
                found[node] = earlier.get(node.text)

    @recursive
    def visit(statements: Sequence[nodes.Statement], before: set[str], breaks: list[set[str]]) -> set[str] | None:
        """The names that are bound at the end, or None if it is never reached. Each `break` adds its own."""
        bound, ends = set(before), True
        for node in statements:
            if live_only and not ends:
                break
            if isinstance(node, nodes.If):
                outcomes = []
                for test, body in node.clauses:
                    read(test, bound)
                    outcomes.append(visit(body, bound, breaks))
                reached = [each for each in (*outcomes, visit(node.otherwise, bound, breaks)) if each is not None]
                bound, ends = (set.intersection(*reached), ends) if reached else (bound, False)
            elif isinstance(node, (nodes.While, nodes.For)):
                if isinstance(node, nodes.For):
                    read(node.source, bound)
                # An earlier iteration may have bound whatever the loop binds.
                binders = (each for each in nodes.walk(node) if isinstance(each, (nodes.Let, nodes.For)))
                earlier.update({each.name: each.span for each in binders})
                condition = node.condition if isinstance(node, nodes.While) else None
                if condition:
                    read(condition, bound)
                exits: list[set[str]] = []
                visit(node.body, bound | {node.name} if isinstance(node, nodes.For) else bound, exits)
                if live_only and isinstance(condition, nodes.Literal) and condition.value is True:
                    bound, ends = (set.intersection(*exits), ends) if exits else (bound, False)
            else:
                read(node, bound)
                ends = ends and not isinstance(node, nodes.Jump)
                if isinstance(node, nodes.Let):
                    bound.add(node.name)
                    earlier[node.name] = node.span
                elif isinstance(node, nodes.Jump) and node.keyword == "break":
                    breaks.append(set(bound))
        return bound if ends else None

    visit(function.body, {param.name for param in function.params}, [])
    return found
