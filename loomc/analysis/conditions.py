"""What a condition says about the order of integers."""

from __future__ import annotations

from loomc.dialects import arith
from loomc.ir.core import Value

#: How far into a condition made of `and`, `or` and `not` facts are sought.
_DEPTH = 16


def orderings(condition: Value, truth: bool, depth: int = _DEPTH) -> list[tuple[Value, Value, int]]:
    """Each (a, b, gap) for which `a + gap <= b` follows from a condition being true or false."""
    op = condition.op
    if op is None or not depth:
        return []
    if isinstance(op, arith.Not):
        return orderings(op.args[0], not truth, depth - 1)
    if isinstance(op, arith.And if truth else arith.Or):
        # Chains lean left, so this follows them far and still does bounded work on shared operands.
        return orderings(op.args[0], truth, depth - 1) + orderings(op.args[1], truth, depth // 2)
    if not isinstance(op, (arith.Lt, arith.Le, arith.Eq, arith.Ne)) or op.args[0].type.kind not in "iu":
        return []
    a, b = op.args
    if isinstance(op, (arith.Lt, arith.Le)):
        strict = isinstance(op, arith.Lt)
        return [(a, b, int(strict))] if truth else [(b, a, int(not strict))]
    if isinstance(op, arith.Eq) == truth:
        return [(a, b, 0), (b, a, 0)]
    return [(b, a, 1)] if a.type.kind == "u" and b.constant == 0 else []
