"""Brings the constant of a signed index to where a back end can fold it into the address."""

from __future__ import annotations

from loomc.analysis.affine import offset_by
from loomc.dialects import arith, loom
from loomc.ir import I32, U32, Value
from loomc.passes.support.base import FunctionPass
from loomc.passes.support.folding import FoldingBuilder

#: How many additions deep a constant is sought.
_DEPTH = 4


class ExposeOffsetsPass(FunctionPass):
    """Rewrites an index such as `row + u32(k + 1)` as `(row + u32(k)) + 1`, which unsigned arithmetic is kept as
    anyway. Neighbouring accesses then share one address, after `cse`.

    It comes after bounds are checked, since the ranges of signed integers prove more. Results do not change.
    """

    name = "expose-offsets"

    def run(self, function: loom.FuncOp) -> None:
        b = FoldingBuilder(function)
        for op in function.body.find(loom.AccessOp):
            b.before(op)
            op.set_args([op.args[0], _exposed(b, op.args[1], _DEPTH)])


def _exposed(b: FoldingBuilder, index: Value, depth: int) -> Value:
    op = index.op
    if isinstance(op, arith.Convert) and op.args[0].type is I32 and isinstance(inner := op.args[0].op, arith.Add):
        distance = inner.args[1].constant
        return index if distance is None else offset_by(b, b.convert(inner.args[0], U32), distance)
    if isinstance(op, arith.Add) and depth:
        terms = [_exposed(b, each, depth - 1) for each in op.args]
        return index if terms == list(op.args) else b.op(arith.Add, *terms)
    return index
