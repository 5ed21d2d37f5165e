"""Keeps every access to memory within its array."""

from __future__ import annotations

from dataclasses import dataclass

from loomc.analysis.ranges import RangeAnalysis
from loomc.dialects import arith, loom
from loomc.ir.core import Op
from loomc.ir.types import BOOL
from loomc.passes.support.base import FunctionPass
from loomc.passes.support.folding import FoldingBuilder
from loomc.passes.support.lengths import Lengths
from loomc.passes.support.remarks import remark


@dataclass(frozen=True)
class CheckBoundsPass(FunctionPass):
    """Guards each load, store and atomic with an index that is not provably in range, so that it
    gives zeros and stores nothing. It needs calls inlined. Results do not change.

    The guard is a branch, which drivers turn into a predicate. Clamping the index would hide from
    them that neighbouring accesses share an address, and costs more.
    """

    name = "check-bounds"

    def run(self, function: loom.FuncOp) -> None:
        b, ranges = FoldingBuilder(function), RangeAnalysis(function)
        lengths = Lengths(b)

        def visit(op: Op) -> None:
            unproven = ranges.unproven(op.args[0]) if loom.accesses_memory(op) else None
            if not unproven:
                return
            b.before(op)
            inside = b.constant(BOOL, True)
            for step in unproven:
                inside = b.op(arith.And, b.op(arith.Lt, step.args[1], lengths.of(step.args[0])), inside)
            zeros = [b.zero(result.type) for result in op.outputs]
            if inside.constant is False:
                remark(op, "removed an access that is always out of bounds")
                op.replace_with(*zeros)
                return
            remark(op, "guarded an index that is not provably in range")
            guard = b.when(inside, zeros)
            for old, new in zip(op.outputs, guard.outputs, strict=True):
                old.replace_with(new)
            guard.blocks[0].take([op])
            guard.blocks[0].insert(loom.YieldOp(op.outputs, span=op.span))

        ranges.walk(visit)
