"""Comparisons, remainders, rounding and powers of floats."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from loomc.frontends.python.surface import intrinsic

#: `_select(a, b, condition)` is `b if condition else a`, without a branch.
_select: Callable[[float, float, Any], float] = intrinsic("select")
_pow: Callable[[float, float], float] = intrinsic("pow")

#: Scaling by this power of two takes any float but zero out of range.
HUGE_EXPONENT = 4096

# Comparisons


def least(a: float, b: float) -> float:
    """Python's `min`, which keeps the first of two that have no order."""
    return _select(a, b, b < a)


def greatest(a: float, b: float) -> float:
    return _select(a, b, b > a)


def minimum(a: float, b: float) -> float:
    """NumPy's, which gives any NaN."""
    return _select(a, b, (b <= a) | math.isnan(b))


def maximum(a: float, b: float) -> float:
    return _select(a, b, (b >= a) | math.isnan(b))


def sign(x: float) -> float:
    return _select(_select(math.copysign(1.0, x), 0.0, x == 0), x, math.isnan(x))


def heaviside(x: float, at_zero: float) -> float:
    return x if math.isnan(x) else at_zero if x == 0 else 1.0 if x > 0 else 0.0


def is_positive_infinity(x: float) -> bool:
    return math.isinf(x) & (x > 0)


def is_negative_infinity(x: float) -> bool:
    return math.isinf(x) & (x < 0)


def made_finite(x: float, for_nan: float, above: float, below: float) -> float:
    return for_nan if math.isnan(x) else x if math.isfinite(x) else above if x > 0 else below


def are_close(a: float, b: float, gap: float, relative: float, absolute: float) -> bool:
    """Python's test, which is symmetric. `gap` is `a - b`."""
    if not (math.isfinite(a) and math.isfinite(b)):
        return a == b
    return abs(gap) <= max(relative * max(abs(a), abs(b)), absolute)


def is_close_to(a: float, b: float, gap: float, relative: float, absolute: float) -> bool:
    """NumPy's, in which `b` is the reference."""
    return abs(gap) <= absolute + relative * abs(b) or gap == 0 if math.isfinite(b) else a == b


# Neighbours


def ulp(x: float) -> float:
    size = abs(x)
    if not math.isfinite(x):
        return size
    above = math.nextafter(size, math.inf)
    return size - math.nextafter(size, 0.0) if math.isinf(above) else above - size


def spacing(x: float) -> float:
    return gap_above(x) if x >= 0 else -gap_above(-x)


def gap_above(x: float) -> float:
    """NaN for an infinity."""
    return math.nextafter(x, math.inf) - x + (x - x)


# Remainders


def modulo(a: float, b: float) -> float:
    """`a % b`, which has the sign of `b`."""
    rest = math.fmod(a, b)
    return math.copysign(_select(rest, rest + b, (rest != 0) & ((rest < 0) != (b < 0))), b)


def floor_quotient(a: float, b: float) -> float:
    """`a // b`. The floor of `a / b` would be one too high where that is rounded up to a whole number."""
    rest = math.fmod(a, b)
    opposed = math.copysign(1.0, a) * b < 0
    whole = np.rint(abs(a / b) - abs(rest / b)) + (opposed & (rest != 0))
    return a / b if b == 0 else math.copysign(whole, a / b)


def remainder(a: float, b: float) -> float:
    """IEEE's, which takes away the nearest multiple of `b`, and in a tie an even one."""
    period = abs(b)
    rest = math.fmod(abs(a), 2 * period)
    if 2 * rest > period:
        rest -= period
        if 2 * rest >= period:
            rest -= period
    return math.copysign(rest, -a if rest < 0 else a)


def modf(x: float) -> tuple[float, float]:
    whole = np.trunc(x)
    return math.copysign(_select(x - whole, 0.0, math.isinf(x)), x), whole


# Decimal places


def round_decimal(x: float, places: int, fives: float) -> float:
    """Python's `round`, which goes by the exact value of `x`, and not by a rounded multiple of it.

    `fives` is `5 ** abs(places)`. A power of ten would overflow before a small float runs out of places.
    """
    if not math.isfinite(x) or x == 0:
        return x
    if places < 0:
        return math.copysign(x - remainder(x, math.ldexp(fives, -places)), x)
    doubled = math.ldexp(abs(x), places)
    scaled = doubled * fives
    if scaled >= 2.0 ** (np.finfo(x).nmant + 1):
        return x
    whole = np.rint(scaled)
    if abs(whole - scaled) == 0.5:
        whole = np.rint(scaled + sign(_product_above(doubled, fives, np.floor(scaled) + 0.5)) / 2)
    return math.copysign(math.ldexp(whole / fives, -places), x)


def _product_above(a: float, b: float, near: float) -> float:
    """A number with the sign of the exact `a * b - near`, for positive numbers."""
    return a - near / b if a != near / b else -remainder(near, b * ulp(a))


def round_scaled(x: float, places: int, fives: float) -> float:
    """NumPy's `round`."""
    scale = math.ldexp(fives, abs(places))
    return float(np.rint(x * scale) / scale if places >= 0 else np.rint(x / scale) * scale)


# Angles


def degrees(x: float) -> float:
    return x * (180 / math.pi)


def radians(x: float) -> float:
    return x * (math.pi / 180)


# Powers and roots


def power(x: float, y: float) -> float:
    """C's `pow`, but exact where `y` is whole and the result is representable."""
    whole = y == np.floor(y)
    return signed_power(x, y, whole, whole & (np.floor(y / 2) != y / 2))


def signed_power(x: float, y: float, whole: bool, odd: bool) -> float:
    """The hardware's `pow`, which `fp="fast"` gives, takes only a positive base."""
    if whole and _has_short_power(x, y):
        size = _multiplied_out(abs(x), int(max(min(y, HUGE_EXPONENT), -HUGE_EXPONENT)))
    else:
        size = _select(_pow(_select(x, abs(x), whole), y), 1.0, y == 0)
    return _select(size, math.copysign(size, x), odd)


def _has_short_power(x: float, times: float) -> bool:
    """Whether a significand has so few bits that its power may be representable, and is otherwise hardly rounded."""
    count = int(np.fmin(abs(times), HUGE_EXPONENT))
    bits = math.ldexp(math.frexp(x)[0], np.finfo(x).nmant // max(count, 1) + 1)
    return bool((bits == np.floor(bits)) & (x != 0) & math.isfinite(x))


def _multiplied_out(x: float, times: int) -> float:
    fraction, exponent = math.frexp(x)
    square, product, rest = 2 * fraction, 1.0, abs(times)
    while rest:
        product = _select(product, product * square, rest & 1 == 1)
        square *= square
        rest >>= 1
    return math.ldexp(product if times >= 0 else 1 / product, (exponent - 1) * times)


def half_power(x: float) -> float:
    """`x ** 0.5`, which is not the square root of -0.0 or of minus infinity."""
    return abs(_select(math.sqrt(x), x, math.isinf(x)))


def cbrt(x: float) -> float:
    if x == 0 or not math.isfinite(x):
        return x
    fraction, exponent = math.frexp(abs(x))
    near_one = math.ldexp(fraction, exponent % 3)
    root = math.exp2(math.log2(near_one) / 3)
    # A second-order step starts from so few bits that their square is exact, and so finds a representable root exactly.
    scale = 2.0 ** (np.finfo(x).nmant // 2)
    short = np.rint(root * scale) / scale
    step = (near_one / (short * short) - short) / 3
    return math.copysign(math.ldexp(short + (step - step * step / short), exponent // 3), x)


def hypot(sides: list[float]) -> float:
    """Scaling by a power of two is exact, and keeps the squares in range."""
    longest, infinite = abs(sides[0]), False
    for side in sides:
        longest, infinite = np.fmax(longest, abs(side)), infinite | math.isinf(side)
    most = np.finfo(longest).maxexp - 2
    exponent = max(min(math.frexp(longest)[1], most), -most)
    squares = 0.0
    for side in sides:
        squares += (side * math.ldexp(1.0, -exponent)) ** 2
    return _select(math.sqrt(squares) * math.ldexp(1.0, exponent), math.inf, infinite)
