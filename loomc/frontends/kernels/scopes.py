"""Reconciles a function's single scope with the IR's nested ones."""

from __future__ import annotations

from collections.abc import Sequence

from loomc.frontends.kernels import nodes
from loomc.support.stack import recursive


def long_lived_names(function: nodes.Function) -> set[str]:
    """The names that need one variable for the whole function.

    They are read after the block that bound them has ended, or a loop binds them again. For every
    other name, treating a block as a scope gives the same result.
    """
    found: set[str] = set()
    open_blocks: set[int] = set()
    # The block that last bound each name, and how many loops were around that block.
    latest: dict[str, tuple[int, int]] = {param.name: (id(function.body), 0) for param in function.params}

    def read(root: object) -> None:
        for node in nodes.find(root, nodes.Name):
            if node.text in latest and latest[node.text][0] not in open_blocks:
                found.add(node.text)

    def bind(name: str, block: int, loops: int) -> None:
        if name in latest and latest[name][0] in open_blocks and latest[name][1] < loops:
            found.add(name)
        latest[name] = block, loops

    @recursive
    def visit(statements: Sequence[nodes.Statement], loops: int, induction_variable: str | None = None) -> None:
        block = id(statements)
        open_blocks.add(block)
        if induction_variable:
            bind(induction_variable, block, loops)
        for node in statements:
            if isinstance(node, nodes.If):
                for test, body in node.clauses:
                    read(test)
                    visit(body, loops)
                visit(node.otherwise, loops)
            elif isinstance(node, (nodes.While, nodes.For)):
                read(node.source if isinstance(node, nodes.For) else node.condition)
                visit(node.body, loops + 1, node.name if isinstance(node, nodes.For) else None)
            else:
                read(node)
                if isinstance(node, nodes.Let):
                    bind(node.name, block, loops)
        open_blocks.discard(block)

    visit(function.body, 0)
    return found
