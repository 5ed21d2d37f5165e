"""Computes with an integer that has more digits than a float, as a sum of floats that are each exact.

Python and NumPy convert such an integer to a double. Rounding it to f32 instead is good enough for a product, but not
where its last digits decide the result: in a comparison, a difference or a remainder.
"""

from __future__ import annotations

import math
from functools import partial, reduce
from itertools import zip_longest

from loomc.dialects import arith
from loomc.frontends.python.arithmetic import Promoting
from loomc.frontends.typed.terms import ABSTRACT_FLOAT, ABSTRACT_INT, Const, Term
from loomc.ir import F32, F64, scalar_of


def pieces(b: Promoting, number: Term, rounded: Term) -> list[Term]:
    """Floats that add up to a number, largest first. `rounded` is the number as one float, of their type."""
    scalar = scalar_of(rounded.type)
    if number.type.kind not in "iu" or scalar not in (F32, F64):
        return [rounded]
    bits = scalar_of(number.type).bits
    if isinstance(number, Const) and number.type is ABSTRACT_INT:
        bits = abs(number.value).bit_length()
    width, rest, found = 24 if scalar is F32 else 32, b.settle(number), []
    if bits <= width:
        return [rounded]
    for place in range(0, bits, width):
        digit = b.op(arith.Rem, rest, 1 << width) if place + width < bits else rest
        found.append(b.op(arith.Mul, b.cast(digit, scalar), 2.0**place))
        rest = b.op(arith.Div, rest, 1 << width)
    return found[::-1]


def difference(b: Promoting, left: list[Term], right: list[Term]) -> Term:
    """Of two numbers in pieces. It is exact where they are close, so its sign is always right."""
    zero = Const(scalar_of(left[0].type), 0.0)
    return b.total([b.op(arith.Sub, x, y) for x, y in zip_longest(left, right, fillvalue=zero)])


def comparable(b: Promoting, given: tuple[Term, Term], floats: tuple[Term, Term]) -> tuple[Term, Term]:
    """Two floats that compare as the given numbers do, of which `floats` are the roundings."""
    if not any(each.type.kind in "iu" and not isinstance(each, Const) for each in given):
        return floats
    scalar = b.common_scalar(floats)
    if scalar is None or any(isinstance(each, Const) and not each.type.count for each in given):
        return floats
    left, right = (pieces(b, number, b.made_of(each, scalar)) for number, each in zip(given, floats, strict=True))
    return floats if len(left) == len(right) else (difference(b, left, right), Const(scalar, 0.0))


def whole_bound(operator: str, bound: Term, other: Term, is_right: bool) -> Term:
    """A constant float that is compared with an integer, as an integer that gives the same answer."""
    if not isinstance(bound, Const) or bound.type.kind != "f" or bound.type.count or other.type.kind not in "iu":
        return bound
    if not abs(bound.value) < 2**63:
        return bound
    if operator in ("==", "!=") and bound.value % 1:
        return Const(ABSTRACT_FLOAT, 0.5)
    rounding = math.ceil if (operator in ("<", ">=")) == is_right else math.floor
    return Const(ABSTRACT_INT, rounding(bound.value))


def congruent(b: Promoting, number: Term, rounded: Term, period: Term) -> Term:
    """A float with a number's sign that leaves the same remainder."""
    if number.type.count or period.type.count or len(parts := pieces(b, number, rounded)) == 1:
        return rounded
    modulus = b.value(b.made_of(period, scalar_of(rounded.type)))
    is_small = reduce(partial(b.op, arith.And), [b.op(arith.Eq, each, 0) for each in parts[:-1]])
    found = b.choose(is_small, lambda: parts[-1], lambda: b.total([b.op(arith.Rem, each, modulus) for each in parts]))
    return b.weaken(b.value(found), b.weak.get(rounded, ()))
