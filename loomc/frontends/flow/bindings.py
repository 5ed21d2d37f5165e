"""Tells a function's own names from the top level's, which it sees until it has bound them itself."""

from __future__ import annotations

from collections.abc import Sequence

from loomc.frontends.kernels import nodes
from loomc.support.diagnostics import Span
from loomc.support.stack import recursive


def open_names(function: nodes.Function) -> dict[nodes.Name, Span | None]:
    """Each use of a name that some path reaches without binding it, with a place that may have bound it."""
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
    def visit(statements: Sequence[nodes.Statement], before: set[str]) -> set[str] | None:
        """The names that are bound at the end, or None if it is never reached."""
        bound, ends = set(before), True
        for node in statements:
            if isinstance(node, nodes.If):
                outcomes = []
                for test, body in node.clauses:
                    read(test, bound)
                    outcomes.append(visit(body, bound))
                reached = [each for each in (*outcomes, visit(node.otherwise, bound)) if each is not None]
                bound, ends = (set.intersection(*reached), ends) if reached else (bound, False)
            elif isinstance(node, (nodes.While, nodes.For)):
                if isinstance(node, nodes.For):
                    read(node.source, bound)
                # An earlier iteration may have bound whatever the loop binds.
                binders = (each for each in nodes.walk(node) if isinstance(each, (nodes.Let, nodes.For)))
                earlier.update({each.name: each.span for each in binders})
                if isinstance(node, nodes.While):
                    read(node.condition, bound)
                visit(node.body, bound | {node.name} if isinstance(node, nodes.For) else bound)
            else:
                read(node, bound)
                ends = ends and not isinstance(node, nodes.Jump)
                if isinstance(node, nodes.Let):
                    bound.add(node.name)
                    earlier[node.name] = node.span
        return bound if ends else None

    visit(function.body, {param.name for param in function.params})
    return found
