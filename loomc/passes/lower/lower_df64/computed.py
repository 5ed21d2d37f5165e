"""Finds the doubles that may be held as pairs, because a pair is all that they ever were."""

from __future__ import annotations

from collections import defaultdict

from loomc.dialects import arith, loom
from loomc.ir import F64, Op, Value, constants
from loomc.passes.lower.lower_df64.representation import pair_of

#: The ops whose result is one of their operands, but for its sign.
_CHOICES = (arith.Select, arith.Min, arith.Max, arith.Neg, arith.Abs)
_EXACT = (*_CHOICES, arith.Eq, arith.Ne, arith.Lt, arith.Le, arith.Convert, arith.Bitcast)


def is_arithmetic(op: Op) -> bool:
    """Whether it does more with a double than move, compare or convert it."""
    return isinstance(op, arith.ArithOp) and not isinstance(op, _EXACT) and op.args[0].type.scalar is F64


def computed(function: loom.FuncOp) -> set[Value]:
    """The scalars and vectors that come only from arithmetic, and from constants that a pair holds exactly."""
    ops = function.body.walk()
    if not any(map(is_arithmetic, ops)):
        return set()
    found: set[Value] = set()
    heirs: defaultdict[Value, list[Value]] = defaultdict(list)
    for op in ops:
        if isinstance(op, loom.JumpOp):
            edges = list(zip(op.args, op.targets(), strict=True))
        elif isinstance(op, (*_CHOICES, loom.ConstructOp, loom.ExtractOp)):
            edges = [(each, op.result) for each in op.args[isinstance(op, arith.Select) :]]
        else:
            edges = []
            found.update(op.outputs if _makes_pair(op) else ())
        for source, target in edges:
            heirs[source].append(target)
            found.add(target)
    found = {each for each in found if each.type.scalar is F64 and not each.type.is_aggregate}
    pending = [each for each in heirs if each not in found]
    while pending:
        lost = found.intersection(heirs[pending.pop()])
        found -= lost
        pending += lost
    return found


def _makes_pair(op: Op) -> bool:
    if isinstance(op, loom.ConstantOp) and op.result.type.scalar is F64 and not op.result.type.is_aggregate:
        lanes = constants.lanes(op.value)
        return all(sum(pair_of(each)) == each and not 0 < abs(each) < 2.0**-100 for each in lanes)
    return is_arithmetic(op) or (isinstance(op, arith.Convert) and all(map(is_arithmetic, op.result.users())))
