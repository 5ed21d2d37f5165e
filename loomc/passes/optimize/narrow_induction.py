"""Makes 64-bit induction variables 32 bits wide where their values fit."""

from __future__ import annotations

from loomc.analysis.induction import InductionAnalysis, Recurrence
from loomc.analysis.ranges import RangeAnalysis
from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import I32, U32, Scalar, Value
from loomc.passes.support.base import FunctionPass, remark
from loomc.passes.support.folding import CseBuilder

#: How many levels of 64-bit arithmetic under a truncation are redone in 32 bits.
_DEPTH = 6


class NarrowInductionPass(FunctionPass):
    """Replaces a 64-bit induction variable whose start and bound come from 32 bits by a 32-bit one. The loop's test
    then compares 32 bits, and a sum or a product that is truncated to an index is computed in 32 bits too, so that the
    tuning passes see a linear index.

    It needs SSA form, and leaves the old variable for `dce`. Results do not change.
    """

    name = "narrow-induction"

    def run(self, function: loom.FuncOp) -> None:
        b, ranges = CseBuilder(function), None
        for loop in function.body.find(loom.LoopOp):
            if not any(each.type.kind in "iu" and each.type.size == 8 for each in loop.args):
                continue
            induction = InductionAnalysis(loop)
            for recurrence in list(induction.recurrences()) if induction.is_simple else ():
                if ranges is None:
                    ranges = RangeAnalysis(function)
                    ranges.walk(lambda op: None)
                if recurrence.scalar.bits == 64 and (narrow := _fitting(recurrence, induction, ranges)):
                    remark(loop, "made its induction variable 32 bits wide")
                    _narrow(b, loop, recurrence, narrow, ranges)


def _fitting(recurrence: Recurrence, induction: InductionAnalysis, ranges: RangeAnalysis) -> Scalar | None:
    """The 32-bit type that holds every value of a variable, if there is one."""
    variable, scalar, first, step = recurrence
    if not isinstance(step, arith.Add) or not step.args[1].constant:
        return None
    stride = (step.args[1].constant + (1 << 63)) % (1 << 64) - (1 << 63)
    for small, large, gap in induction.orderings():
        if variable is (small if stride > 0 else large):
            last = ranges.of(large)[1] - gap if stride > 0 else ranges.of(small)[0] + gap
            values = *ranges.of(first), last + stride
            for narrow in (U32, I32) if scalar.kind == "u" else (I32, U32):
                if max(narrow.lowest, scalar.lowest) <= min(values) and max(values) <= narrow.highest:
                    return narrow
    return None


def _narrow(b: CseBuilder, loop: loom.LoopOp, recurrence: Recurrence, narrow: Scalar, ranges: RangeAnalysis) -> None:
    (variable, scalar, first, step), edge = recurrence, loop.body.terminator
    b.made.clear()
    b.before(loop)
    loop.set_args([*loop.args, b.convert(first, narrow)])
    small = loop.body.add_param(narrow)
    with b.inside(loop.body, loop.body.first):
        wide = b.convert(small, scalar)
    variable.replace_with(wide)
    b.before(edge)
    edge.set_args([*edge.args, b.op(arith.Add, small, b.convert(step.args[1], narrow))])
    for op in loop.body.find(arith.Lt, arith.Le, arith.Convert):
        if op.args[0].type is not scalar:
            continue
        b.made.clear()
        b.before(op)
        if isinstance(op, arith.Convert):
            if op.result.type in (U32, I32):
                op.replace_with(b.convert(_truncated(b, op.args[0], narrow, _DEPTH), op.result.type))
        elif wide in op.args:
            low, high = ranges.of(op.args[op.args[0] is wide]) if op.args[0] is not op.args[1] else (0, 0)
            if narrow.lowest <= low and high <= narrow.highest:
                op.replace_with(b.op(type(op), *[b.convert(each, narrow) for each in op.args]))


def _truncated(b: Builder, value: Value, narrow: Scalar, depth: int) -> Value:
    """The low bits of a sum or a product depend only on those of its operands."""
    op = value.op
    if depth and isinstance(op, (arith.Add, arith.Sub, arith.Mul)):
        return b.op(type(op), *[_truncated(b, each, narrow, depth - 1) for each in op.args])
    return b.convert(value, narrow)
