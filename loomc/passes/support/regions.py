"""The nesting of control flow, and edits to it that keep its meaning."""

from __future__ import annotations

from collections.abc import Iterable

from loomc.dialects import loom
from loomc.ir import Block, Op, Value, types_of
from loomc.support import limits
from loomc.support.stack import recursive

#: Each `break` that is turned into an `else` nests the rest one level deeper.
_MOST_BREAKS = 16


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
    """Whether an op may be put this many regions deeper."""
    return depth(op) + levels + max(map(height, op.blocks), default=0) < limits.REGION_DEPTH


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
    breaks = loom.loop_exits(loop.body)
    if any(isinstance(each, loom.ContinueOp) for each in breaks) or len(breaks) > _MOST_BREAKS:
        return
    if breaks not in ([], [loop.body.terminator]):
        if depth(loop) + height(loop.body) + len(breaks) > limits.REGION_DEPTH or not _sink(loop.body):
            return
        _yield_instead(loop.body, loop)
    for param, first in zip(loop.body.params, loop.args, strict=True):
        param.replace_with(first)
    splice(loop, loop.body, loom.YieldOp if isinstance(loop.body.terminator, loom.YieldOp) else loom.BreakOp)


def _breaking_branch(block: Block) -> Op | None:
    branches = (op for op in block.contents() if isinstance(op, loom.BranchOp))
    return next((op for op in branches if any(map(loom.loop_exits, op.blocks))), None)


@recursive
def _sink(block: Block) -> bool:
    """Move what follows a branch that may break into its one block that goes on.

    True if afterwards nothing follows any `break`.
    """
    branch = _breaking_branch(block)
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
    return all(map(_sink, branch.blocks))


@recursive
def _yield_instead(block: Block, loop: Op) -> None:
    last, branch = block.terminator, _breaking_branch(block)
    if branch is not None:
        for inner in branch.blocks:
            _yield_instead(inner, loop)
        values = tuple([branch.add_result(each) for each in types_of(loop.outputs)])
    elif isinstance(last, loom.BreakOp):
        values = last.args
    else:
        return
    block.insert(loom.YieldOp(values, span=last.span))
    last.remove()
