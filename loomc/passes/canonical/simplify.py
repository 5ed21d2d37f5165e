"""Constant folding, algebra, and the control flow that these make plain."""

from __future__ import annotations

from dataclasses import dataclass

from loomc.dialects import arith, loom
from loomc.ir import Block, Op, constants
from loomc.passes.support import regions
from loomc.passes.support.base import FunctionPass
from loomc.passes.support.folding import FoldingBuilder
from loomc.support.stack import recursive

#: A block of this many cheap ops or fewer costs less to run always than to branch around.
_SPECULATED = 4
_COSTLY = (arith.Div, arith.Rem, arith.Sqrt, arith.Rsqrt, *arith.TRANSCENDENTAL)


@dataclass(frozen=True)
class SimplifyPass(FunctionPass):
    """Folds constants and identities, resolves constant branches, turns small branches into selects,
    and dissolves loops that run once. It leaves unused ops for `dce`.

    Float results stay the same, but that a folded function is rounded correctly and a device's may
    not be. With `fast`, it reassociates constants and assumes no NaN, infinity or signed zero.
    """

    name = "simplify"
    fast: bool = False

    def run(self, function: loom.FuncOp) -> None:
        _block(FoldingBuilder(function, self.fast), function.body)


@recursive
def _block(b: FoldingBuilder, block: Block) -> None:
    for op in block.contents():
        if op.parent is None:
            continue
        b.before(op)
        if op.pure:
            simpler = b.simpler(type(op), op.args, op.result.type, op.props)
            if simpler is not None:
                op.replace_with(simpler)
        elif isinstance(op, loom.LoadOp):
            _table_lookup(b, op)
        elif isinstance(op, loom.BranchOp):
            _branch(b, op)
        elif isinstance(op, loom.LoopOp):
            _loop(b, op)


def _table_lookup(b: FoldingBuilder, load: Op) -> None:
    held = loom.pointer_type(load.args[0])
    table = loom.root_of(load.args[0]).op if held.space == "private" and not held.writable else None
    if not isinstance(table, loom.GlobalOp):
        return
    type_ = loom.pointee_of(table.result)
    value = table.initial_value
    for step in loom.path_of(load.args[0]):
        index = step.args[1].constant
        if index is None or index >= type_.count:
            return
        value, type_ = constants.part(type_, value, index), type_.part(index)
    load.replace_with(b.constant(type_, value))


def _branch(b: FoldingBuilder, op: loom.BranchOp) -> None:
    selector = op.args[0]
    if selector.constant is not None or len(op.blocks) == 1:
        taken = op.chosen(selector.constant)
        _block(b, taken)
        regions.splice(op, taken)
        return
    if isinstance(op, loom.IfOp) and isinstance(selector.op, arith.Not):
        op.set_args(selector.op.args)
        op.set_blocks(op.blocks[::-1])
    for block in op.blocks:
        _block(b, block)
    ends = loom.yields(op)
    if len(ends) == 1:
        # The other blocks leave, so this one's work can follow the branch, which becomes a guard.
        op.block.take(ends[0].block.contents()[:-1], op.following)
    if ends and op.outputs:
        differs = [len({end.args[index] for end in ends}) > 1 for index in range(len(op.outputs))]
        for result, value, kept in zip(op.outputs, ends[0].args, differs, strict=True):
            if not kept:
                result.replace_with(value)
        op.keep_results(differs)
        for end in ends:
            end.keep_args(differs)
    if isinstance(op, loom.IfOp) and len(ends) == 2 and all(map(_cheap, op.blocks)):
        _to_selects(b, op)


def _cheap(block: Block) -> bool:
    *ops, last = block.contents()
    is_short = len(ops) <= _SPECULATED and all(op.pure and not isinstance(op, _COSTLY) for op in ops)
    return is_short and not any(value.type.is_aggregate for value in last.args)


def _to_selects(b: FoldingBuilder, op: Op) -> None:
    for block in op.blocks:
        op.block.take(block.contents()[:-1], op)
    b.before(op)
    pairs = zip(op.blocks[0].terminator.args, op.blocks[1].terminator.args, strict=True)
    op.replace_with(*[b.select(op.args[0], x, y) for x, y in pairs])


def _loop(b: FoldingBuilder, loop: loom.LoopOp) -> None:
    for block in loop.blocks:
        _block(b, block)
    edges = loom.back_edges(loop)
    if not edges:
        regions.dissolve(loop)
        return
    if len(loop.blocks) == 2:
        second = loop.blocks[1]
        if edges != [loop.body.terminator] or not isinstance(second.terminator, loom.NextOp):
            return
        for param, value in zip(second.params, edges[0].args, strict=True):
            param.replace_with(value)
        loop.body.take(second.contents()[:-1], edges[0])
        edges[0].set_args(second.terminator.args)
        second.terminator.remove()
        loop.set_blocks([loop.body])
    for index, (param, first) in enumerate(zip(loop.body.params, loop.args, strict=True)):
        if all(edge.args[index] in (param, first) for edge in edges):
            param.replace_with(first)
