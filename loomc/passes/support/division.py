"""Divides by a constant: an affine expression term by term, or a bounded number by multiplying."""

from __future__ import annotations

from loomc.analysis.affine import AffineExpr
from loomc.analysis.ranges import Interval, RangeAnalysis
from loomc.dialects import arith
from loomc.dialects.builder import Builder
from loomc.ir import U32, Value


def _interval(total: AffineExpr, ranges: RangeAnalysis) -> Interval:
    """Of the expression in whole numbers, which do not wrap."""
    ends = [sorted(factor * end for end in ranges.of(value)) for value, factor in total.factors.items()]
    return total.constant + sum(low for low, _ in ends), total.constant + sum(high for _, high in ends)


def _split(total: AffineExpr, divisor: int) -> tuple[AffineExpr, AffineExpr]:
    """`whole` and `rest`, where the expression is `whole * divisor + rest`."""
    whole = {value: factor // divisor for value, factor in total.factors.items() if factor % divisor == 0}
    rest = {value: factor for value, factor in total.factors.items() if value not in whole}
    return AffineExpr(whole, total.constant // divisor), AffineExpr(rest, total.constant % divisor)


def _is_exact(ranges: RangeAnalysis, *totals: AffineExpr) -> bool:
    return all(low >= 0 and high <= U32.highest for low, high in (_interval(each, ranges) for each in totals))


def quotient(b: Builder, total: AffineExpr, divisor: int, ranges: RangeAnalysis) -> Value | None:
    """An unsigned expression over a constant, if there is a simpler way to that than dividing it."""
    whole, rest = _split(total, divisor)
    if not _is_exact(ranges, total, rest):
        return None
    low, high = _interval(rest, ranges)
    if low // divisor == high // divisor:
        return b.op(arith.Add, whole.build(b), low // divisor)
    return b.op(arith.Add, whole.build(b), b.op(arith.Div, rest.build(b), divisor)) if whole.constant else None


def remainder(b: Builder, total: AffineExpr, divisor: int, ranges: RangeAnalysis) -> Value | None:
    whole, rest = _split(total, divisor)
    # Wrapping leaves the remainder by a power of two as it is.
    if divisor.bit_count() != 1 and not _is_exact(ranges, total, rest):
        return None
    low, high = _interval(rest, ranges)
    if low // divisor == high // divisor:
        return b.op(arith.Sub, rest.build(b), low // divisor * divisor)
    if whole.factors or (whole.constant and len(rest.factors) == 1):
        return b.op(arith.Rem, rest.build(b), divisor) if divisor <= U32.highest else None
    return None


def divide_below(b: Builder, x: Value, divisor: int, bound: int) -> Value:
    """`x / divisor` for a u32 below `bound`, by products that fit 32 bits, unless an odd factor is in the thousands."""
    most, twos = bound - 1, (divisor & -divisor).bit_length() - 1
    if most < divisor:
        return b.zero(U32)
    if twos or divisor == 1:
        x = b.op(arith.Shr, x, twos)
        return x if divisor >> twos == 1 else divide_below(b, x, divisor >> twos, (most >> twos) + 1)
    for shift in range(32):
        factor, excess = -(-(1 << shift) // divisor), -(1 << shift) % divisor
        if most * excess < 1 << shift and most * factor <= U32.highest:
            return b.op(arith.Shr, b.op(arith.Mul, x, factor), shift)
    # A step of long division: each unit of the high part holds the divisor some times, and leaves a remainder.
    smaller, shift = min(((most >> shift) * ((1 << shift) % divisor) + (1 << shift), shift) for shift in range(32))
    if 2 * smaller > bound:
        return b.op(arith.Div, x, divisor)
    (times, left), high = divmod(1 << shift, divisor), b.op(arith.Shr, x, shift)
    rest = b.op(arith.Add, b.op(arith.Mul, high, left), b.op(arith.And, x, (1 << shift) - 1))
    return b.op(arith.Add, b.op(arith.Mul, high, times), divide_below(b, rest, divisor, smaller))
