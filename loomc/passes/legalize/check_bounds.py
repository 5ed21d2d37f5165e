"""Keeps every access to memory within its array or its texture."""

from __future__ import annotations

from dataclasses import dataclass

from loomc.analysis.ranges import RangeAnalysis
from loomc.dialects import loom
from loomc.ir import Op
from loomc.passes.support.base import FunctionPass, remark
from loomc.passes.support.folding import FoldingBuilder
from loomc.passes.support.lengths import Lengths
from loomc.passes.support.texels import guard_texel


@dataclass(frozen=True)
class CheckBoundsPass(FunctionPass):
    """Guards each access to memory with an index that is not provably in range, so that it
    gives zeros and stores nothing. It needs calls inlined. Results do not change.

    The guard is a branch, which drivers turn into a predicate. Clamping the index would hide from
    them that neighbouring accesses share an address, and costs more.

    Each load and store of a texel is guarded too. Without `layers`, its layer is left for the host to check.
    """

    name = "check-bounds"
    layers: bool = True

    def run(self, function: loom.FuncOp) -> None:
        b, ranges = FoldingBuilder(function), RangeAnalysis(function)
        lengths = Lengths(b)

        def visit(op: Op) -> None:
            if isinstance(op, loom.TexelOp):
                guard_texel(b, op, self.layers)
            if not op.accesses_memory or not (unproven := ranges.unproven(op)):
                return
            b.before(op)
            inbounds = lengths.inbounds(unproven)
            if inbounds.constant is False:
                remark(op, "removed an access that is always out of bounds")
                op.replace_with(*[b.zero(result.type) for result in op.outputs])
            else:
                remark(op, "guarded an index that is not provably in range")
                b.guard(inbounds, op)

        ranges.walk(visit)
