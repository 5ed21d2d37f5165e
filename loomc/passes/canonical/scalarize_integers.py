"""Splits arithmetic on vectors of integers into lanes."""

from __future__ import annotations

from loomc.dialects import arith, loom
from loomc.ir import scalar_of
from loomc.passes.support.base import FunctionPass
from loomc.passes.support.folding import FoldingBuilder


class ScalarizeIntegersPass(FunctionPass):
    """Replaces an op on vectors of integers or bools by one op for each lane, so that the analyses of indices, which
    know only scalars, see through the likes of `vec2i(id.xy) + offset`. Results do not change.
    """

    name = "scalarize-integers"

    def run(self, function: loom.FuncOp) -> None:
        b = FoldingBuilder(function)
        for op in function.body.find(arith.ArithOp):
            is_whole = all(each.type.count and each.type.kind != "f" for each in (*op.args, op.result))
            if is_whole and (op.lanewise or isinstance(op, arith.Convert)):
                b.before(op)
                rows = zip(*map(b.parts, op.args), strict=True)
                lanes = [b.pure(type(op), row, scalar_of(op.result.type), op.props) for row in rows]
                op.replace_with(b.construct(op.result.type, lanes))
