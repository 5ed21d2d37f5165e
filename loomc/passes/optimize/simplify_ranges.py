"""Simplifies integer arithmetic by the ranges of its operands."""

from __future__ import annotations

from loomc.analysis.affine import AffineAnalysis, is_word
from loomc.analysis.ranges import COMPARISONS, RangeAnalysis
from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import BOOL, I32, U32, Op, Value
from loomc.passes.support.base import FunctionPass, remark
from loomc.passes.support.division import quotient, remainder
from loomc.passes.support.folding import FoldingBuilder

_DIVISIONS = (arith.Div, arith.Rem, arith.Shr, arith.And)
_ORDERS = (*COMPARISONS, arith.Min, arith.Max)


class SimplifyRangesPass(FunctionPass):
    """Decides comparisons, `min` and `max`; makes division unsigned where it can be; and takes the multiples of a
    constant divisor out of a quotient or remainder, so that `(lane + 256) / 8` lies 32 past `lane / 8`.

    It leaves branches on constants for `simplify`. Results do not change.
    """

    name = "simplify-ranges"

    def run(self, function: loom.FuncOp) -> None:
        b, ranges, affine = FoldingBuilder(function), RangeAnalysis(function), AffineAnalysis()

        def visit(op: Op) -> None:
            if type(op) not in _DIVISIONS + _ORDERS or not is_word(op.args[0]):
                return
            b.before(op)
            found = _ordered(b, op, ranges) if isinstance(op, _ORDERS) else _divided(b, op, ranges, affine)
            if found is not None:
                remark(op, f"simplified {op.name.removeprefix('loom.')} by its operands' ranges")
                if found.type is not BOOL:
                    ranges.inherit(found, op.result)
                op.replace_with(found)

        ranges.walk(visit)


def _ordered(b: Builder, op: Op, ranges: RangeAnalysis) -> Value | None:
    if not isinstance(op, COMPARISONS):
        return ranges.extreme(op)
    outcome = ranges.outcome(op)
    return None if outcome is None else b.constant(BOOL, outcome)


def _divided(b: Builder, op: Op, ranges: RangeAnalysis, affine: AffineAnalysis) -> Value | None:
    (x, y), type_ = op.args, op.result.type
    if not isinstance(op, arith.And) and min(ranges.of(x)[0], ranges.of(y)[0]) < 0:
        return None
    divisor = y.constant
    if divisor is not None and isinstance(op, (arith.Shr, arith.And)):
        divisor = 1 << divisor % 32 if isinstance(op, arith.Shr) else divisor + 1
        if divisor <= 0 or divisor.bit_count() != 1:
            return None
    found = None
    if divisor:
        split = remainder if isinstance(op, (arith.Rem, arith.And)) else quotient
        found = split(b, affine.of(x), divisor, ranges)
    if found is None and type_ is I32 and isinstance(op, (arith.Div, arith.Rem)):
        found = b.op(type(op), b.convert(x, U32), b.convert(y, U32))
    return found and b.convert(found, type_)
