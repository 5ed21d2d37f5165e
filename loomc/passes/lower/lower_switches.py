"""Turns switches that break out of a loop into `if`s."""

from __future__ import annotations

from collections.abc import Sequence

from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import Block, Op, types_of
from loomc.passes.support.base import FunctionPass


class LowerSwitchesPass(FunctionPass):
    """Replaces a switch that holds a `break` with a balanced tree of `if`s. Results do not change.

    In WGSL such a `break` would leave the switch. SPIR-V can say it, but naga, through which wgpu
    takes SPIR-V, reads it wrongly without a word.
    """

    name = "lower-switches"

    def run(self, function: loom.FuncOp) -> None:
        b = Builder(function)
        for op in function.body.find(loom.SwitchOp):
            if _breaks(op):
                b.before(op)
                blocks = op.blocks if len(op.blocks) > 1 else [_never_run(op), *op.blocks]
                tree = _split(b, op, op.cases or [()], blocks)
                op.set_blocks(())
                op.replace_with(*tree.outputs)


def _breaks(switch: Op) -> bool:
    return any(isinstance(each, loom.BreakOp) for block in switch.blocks for each in loom.loop_exits(block))


def _never_run(switch: Op) -> Block:
    block = Block()
    block.insert(loom.UnreachableOp(span=switch.span))
    return block


def _split(b: Builder, switch: Op, cases: Sequence[Sequence[int]], blocks: Sequence[Block]) -> Op:
    """An `if` over two or more blocks. The last has no case: it takes whatever the others do not."""
    half, selector = len(blocks) // 2, switch.args[0]
    tests = [b.op(arith.Eq, selector, value) for case in cases[:half] for value in case]
    condition = b.reduce(arith.Or, tests) if tests else b.op(arith.Ne, selector, selector)
    arms = []
    for part in (slice(half), slice(half, None)):
        arms.append(blocks[part][0] if len(blocks[part]) == 1 else Block())
        if len(blocks[part]) > 1:
            with b.inside(arms[-1]):
                b.add(loom.YieldOp, _split(b, switch, cases[part], blocks[part]).outputs)
    return b.add(loom.IfOp, (condition,), types_of(switch.outputs), blocks=arms)
