"""Checks that a graph is complete, and that each value is computed on every path to its uses."""

from __future__ import annotations

from loomc.frontends.graphs.graph import BasicBlock, Graph, Node
from loomc.support.diagnostics import CompileError, Note


def check_graph(graph: Graph) -> list[BasicBlock]:
    """Returns the blocks that can be reached."""
    order = _reverse_postorder(graph.blocks[0])
    predecessors: dict[BasicBlock, list[BasicBlock]] = {block: [] for block in order}
    for block in order:
        for target in block.targets or ():
            predecessors[target].append(block)
    intervals = _dominator_intervals(order, predecessors)

    def check(value: object, block: BasicBlock, user: Node | None) -> None:
        if isinstance(value, Node) and value.block is not None:
            first, last = intervals.get(value.block, (0, -1))
            if not first <= intervals[block][0] <= last:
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
                for source in predecessors[block]:
                    if source not in node.sources:
                        problem = f"this phi has no value from the block '{source.label}'"
                        raise CompileError(problem, node.span, "add one with ir_phi_add")
                    check(node.sources[source], source, node)
    return order


def _reverse_postorder(entry: BasicBlock) -> list[BasicBlock]:
    order: list[BasicBlock] = []
    seen, stack = {entry}, [entry]
    while stack:
        block = stack[-1]
        if block.targets is None:
            note = "end it with ir_term_branch or ir_term_return"
            raise CompileError(f"the block '{block.label}' has no terminator", block.span, note)
        fresh = next((each for each in block.targets if each not in seen), None)
        if fresh is None:
            order.append(stack.pop())
        else:
            seen.add(fresh)
            stack.append(fresh)
    return order[::-1]


def _dominator_intervals(
    order: list[BasicBlock], predecessors: dict[BasicBlock, list[BasicBlock]]
) -> dict[BasicBlock, tuple[int, int]]:
    """Each block's preorder number in the dominator tree, and the last number among the blocks that it dominates.

    In a structured graph a back edge changes no dominator, so one pass over the forward edges finds them.
    """
    rank = {block: index for index, block in enumerate(order)}
    parents = [0] * len(order)
    for index, block in enumerate(order[1:], 1):
        parent, *others = (rank[each] for each in predecessors[block] if rank[each] < index)
        for other in others:
            while parent != other:
                parent, other = parents[max(parent, other)], min(parent, other)
        parents[index] = parent
    sizes = [1] * len(order)
    for index in range(len(order) - 1, 0, -1):
        sizes[parents[index]] += sizes[index]
    firsts, free = [0] * len(order), [1] * len(order)
    for index in range(1, len(order)):
        firsts[index] = firsts[parents[index]] + free[parents[index]]
        free[parents[index]] += sizes[index]
    return {block: (firsts[index], firsts[index] + sizes[index] - 1) for index, block in enumerate(order)}
