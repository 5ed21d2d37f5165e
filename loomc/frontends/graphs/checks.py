"""Checks that a graph is complete, and that each value is computed on every path to its uses."""

from __future__ import annotations

from loomc.frontends.graphs.blocks import Dominators
from loomc.frontends.graphs.graph import Graph, GraphBlock, Node
from loomc.support.diagnostics import CompileError, Note


def check_graph(graph: Graph) -> Dominators[GraphBlock]:
    dominators = Dominators(graph.blocks[0])
    order = dominators.order

    def check(value: object, block: GraphBlock, user: Node | None) -> None:
        if isinstance(value, Node) and value.block is not None and not dominators.dominates(value.block, block):
            problem = f"this uses a value from '{value.block.label}', a block not on every path to '{block.label}'"
            where = user.span if user else block.end_span
            raise CompileError(problem, where, Note("the value is made here", value.span))

    for block in order:
        check(block.condition, block, None)
        for node in block.nodes:
            for arg in node.args:
                check(arg, block, node)
            if node.name == "phi":
                if block is order[0]:
                    raise CompileError("the first block cannot have a phi", node.span)
                for source in dominators.predecessors[block]:
                    if source not in node.sources:
                        problem = f"this phi has no value from the block '{source.label}'"
                        raise CompileError(problem, node.span, "add one with ir_phi_add")
                    check(node.sources[source], source, node)
    return dominators
