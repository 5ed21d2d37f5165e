"""The nesting of control flow, and edits to it that keep its meaning."""

from __future__ import annotations

from collections.abc import Iterable

from loomc.dialects import loom
from loomc.ir import Block, Op, Type, Value, types_of
from loomc.support import limits
from loomc.support.stack import recursive

#: Each exit that is turned into an `else` nests the rest one level deeper.
_MOST_EXITS = 16


def all_blocks(function: loom.FuncOp) -> list[Block]:
    """Its body and the blocks within that, in program order."""
    return [function.body, *(block for op in function.body.walk() for block in op.blocks)]


def loops_in(ops: Iterable[Op]) -> list[loom.LoopOp]:
    return [op for op in ops if isinstance(op, loom.LoopOp)]


def is_movable(op: Op) -> bool:
    """Whether it only computes or accesses memory. Constants stay at the top of their function."""
    return (op.pure and not isinstance(op, loom.ConstantOp)) or (op.accesses_memory and not op.convergent)


def backward_slice(values: Iterable[Value], ops: list[Op]) -> list[Op]:
    """Those of a list of ops, in order, that some values are computed from."""
    needed, found = set(values), []
    for op in reversed(ops):
        if op.pure and op.result in needed:
            needed.update(op.args)
            found.append(op)
    return found[::-1]


def remove_unused(block: Block) -> None:
    """Remove the pure ops, here and within, whose results nothing needs."""
    for op in reversed(block.walk()):
        if op.pure and op.result.first_use is None:
            op.remove()


@recursive
def height(block: Block) -> int:
    """How many levels of regions a block holds."""
    return max((1 + height(inner) for op in block.contents() for inner in op.blocks), default=0)


def depth(op: Op) -> int:
    """How many regions lie between an op and its function's body."""
    levels = 0
    while not isinstance(op := op.block.parent_op(), loom.FuncOp):
        levels += 1
    return levels


def can_nest(op: Op, levels: int) -> bool:
    """Whether an op, or the body of a function, may be put this many regions deeper."""
    return (0 if op.is_top_level else depth(op)) + levels + max(map(height, op.blocks), default=0) < limits.REGION_DEPTH


def splice(op: Op, block: Block, leaving: type[Op] = loom.YieldOp) -> None:
    """Replace an op by one of its blocks, whose `leaving` terminator gives the results."""
    *inner, last = block.contents()
    op.block.take(inner, op)
    if isinstance(last, leaving):
        op.replace_with(*last.args)
        return
    op.block.take([last], op)
    for dead in last.rest():
        dead.remove()


def dissolve(loop: loom.LoopOp) -> None:
    """Turn a loop whose body never continues into plain branches, if its `break`s allow."""
    if loom.back_edges(loop) or not _merge_exits(loop, loom.BreakOp, types_of(loop.outputs)):
        return
    for param, first in zip(loop.body.params, loop.args, strict=True):
        param.replace_with(first)
    splice(loop, loop.body, loom.BreakOp)


def merge_continues(loop: loom.LoopOp) -> bool:
    """Turn a loop's early `continue`s into plain branches if they allow it, and say whether it had any that did."""
    is_early = loom.back_edges(loop) not in ([], [loop.body.terminator])
    return is_early and _merge_exits(loop, loom.ContinueOp, types_of(loop.blocks[-1].params))


def _merge_exits(loop: loom.LoopOp, kind: type[Op], types: list[Type]) -> bool:
    """Leave no exit of a kind but at the end of a loop's body. They pass values of these types."""
    exits = [each for each in loom.loop_exits(loop.body) if isinstance(each, kind)]
    if exits in ([], [loop.body.terminator]):
        return True
    if len(exits) > _MOST_EXITS or depth(loop) + height(loop.body) + len(exits) > limits.REGION_DEPTH:
        return False
    if not _sink(loop.body, kind):
        return False
    _yield_instead(loop.body, kind, types)
    last = loop.body.terminator
    loop.body.insert(kind(last.args, span=last.span))
    last.remove()
    return True


def _exiting_branch(block: Block, kind: type[Op]) -> Op | None:
    branches = (op for op in block.contents() if isinstance(op, loom.BranchOp))
    return next(
        (op for op in branches if any(isinstance(x, kind) for each in op.blocks for x in loom.loop_exits(each))), None
    )


@recursive
def _sink(block: Block, kind: type[Op]) -> bool:
    """Move what follows a branch that may exit into its one block that goes on.

    True if afterwards nothing follows any exit of that kind.
    """
    branch = _exiting_branch(block, kind)
    if branch is None:
        return True
    going_on = loom.yields(branch)
    if len(going_on) > 1:
        return False
    rest = branch.rest()
    if going_on:
        target = going_on[0].block
        for result, value in zip(branch.outputs, going_on[0].args, strict=True):
            result.replace_with(value)
        going_on[0].remove()
        target.take(rest)
    else:
        for dead in rest:
            dead.remove()
    branch.keep_results([False] * len(branch.outputs))
    block.insert(loom.UnreachableOp(span=branch.span))
    return all(_sink(each, kind) for each in branch.blocks)


@recursive
def _yield_instead(block: Block, kind: type[Op], types: list[Type]) -> None:
    last, branch = block.terminator, _exiting_branch(block, kind)
    if branch is not None:
        for inner in branch.blocks:
            _yield_instead(inner, kind, types)
        values = tuple([branch.add_result(each) for each in types])
    elif isinstance(last, kind):
        values = last.args
    else:
        return
    block.insert(loom.YieldOp(values, span=last.span))
    last.remove()
