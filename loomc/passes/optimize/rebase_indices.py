"""Computes indices that differ by a constant from each other."""

from __future__ import annotations

from loomc.analysis.affine import AffineAnalysis, Terms, offset_by, signed
from loomc.dialects import loom
from loomc.dialects.builder import Builder
from loomc.ir import Block, Value
from loomc.passes.support.base import FunctionPass
from loomc.passes.support.folding import FoldingBuilder
from loomc.support.stack import recursive


class RebaseIndicesPass(FunctionPass):
    """Replaces an index by an earlier one plus a constant, where they have the same affine terms. The copies that `jam`
    makes reach one element by many sums, and this lets `cse` see that their loads are the same.

        x[(y + 1) * 64 + i]; x[y * 64 + i + 65]      ->      j = (y + 1) * 64 + i; x[j]; x[j + 1]

    Results do not change.
    """

    name = "rebase-indices"

    def run(self, function: loom.FuncOp) -> None:
        _rebase(FoldingBuilder(function), function.body, AffineAnalysis(), {})


@recursive
def _rebase(b: Builder, block: Block, affine: AffineAnalysis, outer: dict[Terms, Value]) -> None:
    bases = dict(outer)
    for op in block.contents():
        if isinstance(op, loom.AccessOp) and op.args[1].constant is None:
            total = affine.of(op.args[1])
            if (base := bases.setdefault(total.terms, op.args[1])) is not op.args[1]:
                b.before(op)
                op.set_args([op.args[0], offset_by(b, base, signed(total.constant - affine.of(base).constant))])
        for inner in op.blocks:
            _rebase(b, inner, affine, bases)
