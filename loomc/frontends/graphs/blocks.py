"""Basic blocks with SPIR-V's merge annotations, and which of them dominate which."""

from __future__ import annotations

from typing import Generic, Self, TypeVar

from loomc.support.diagnostics import CompileError, Span


class BasicBlock:
    """A subclass adds its instructions."""

    def __init__(self, label: str, span: Span | None) -> None:
        self.label = label
        self.span = self.end_span = span
        #: Where it branches to: nowhere if it returns, and None until it has a terminator. A condition chooses the
        #: first of two.
        self.targets: tuple[Self, ...] | None = None
        #: For a switch, the value that leads to each target after the first, which is the default.
        self.cases: tuple[int, ...] | None = None
        self.merge: Self | None = None
        #: Set for the header of a loop.
        self.continuing: Self | None = None
        self.nounroll = False


B = TypeVar("B", bound=BasicBlock)


class Dominators(Generic[B]):
    """In a structured graph a back edge changes no dominator, so one pass over the forward edges finds them."""

    def __init__(self, entry: B) -> None:
        #: The blocks that can be reached, in reverse postorder.
        self.order = order = _reverse_postorder(entry)
        self.predecessors: dict[B, list[B]] = {block: [] for block in order}
        for block in order:
            for target in dict.fromkeys(block.targets or ()):
                self.predecessors[target].append(block)
        rank = {block: index for index, block in enumerate(order)}
        parents = [0] * len(order)
        for index, block in enumerate(order[1:], 1):
            parent, *others = (rank[each] for each in self.predecessors[block] if rank[each] < index)
            for other in others:
                while parent != other:
                    parent, other = parents[max(parent, other)], min(parent, other)
            parents[index] = parent
        #: The immediate dominator of each block. The entry's is itself.
        self.parents = {block: order[parent] for block, parent in zip(order, parents, strict=True)}
        sizes = [1] * len(order)
        for index in range(len(order) - 1, 0, -1):
            sizes[parents[index]] += sizes[index]
        firsts, free = [0] * len(order), [1] * len(order)
        for index in range(1, len(order)):
            firsts[index] = firsts[parents[index]] + free[parents[index]]
            free[parents[index]] += sizes[index]
        #: The preorder numbers, in the dominator tree, of the blocks that each one dominates.
        self._numbers = {block: range(firsts[at], firsts[at] + sizes[at]) for at, block in enumerate(order)}

    def dominates(self, one: B, other: B) -> bool:
        return self._numbers[other].start in self._numbers.get(one, ())


def _reverse_postorder(entry: B) -> list[B]:
    order: list[B] = []
    seen, stack = {entry}, [(entry, iter(entry.targets or ()))]
    while stack:
        block, targets = stack[-1]
        if block.targets is None:
            note = "end it with ir_term_branch or ir_term_return"
            raise CompileError(f"the block '{block.label}' has no terminator", block.span, note)
        fresh = next((each for each in targets if each not in seen), None)
        if fresh is None:
            order.append(stack.pop()[0])
        else:
            seen.add(fresh)
            stack.append((fresh, iter(fresh.targets or ())))
    return order[::-1]
