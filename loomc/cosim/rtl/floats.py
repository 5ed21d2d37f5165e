"""IEEE 754 binary32, with subnormal numbers, rounded to nearest with ties to even."""

from __future__ import annotations

from typing import NamedTuple

from loomc.cosim.rtl.logic import (
    Signal,
    add,
    choose,
    constant,
    equal,
    join,
    leading_zeros,
    less,
    multiply,
    nonzero,
    shift_left,
    shift_right,
    subtract,
)

_INFINITY, _NAN = 0x7F800000, 0x7FC00000
#: From its lowest bit, the adder has 4 guard bits, the product's 48, a gap of 2, the addend's 24 and a carry.
_PRODUCT_AT, _ADDEND_AT, _WIDTH = 4, 54, 79
#: An addend with the product's biased exponents less this lies at `_ADDEND_AT` with no shift.
_ALIGNED = 100


class _Parts(NamedTuple):
    sign: Signal
    #: Biased, and 1 for a subnormal number, in 10 bits.
    exponent: Signal
    significand: Signal
    is_zero: Signal
    is_infinite: Signal
    is_nan: Signal


def _unpack(x: Signal) -> _Parts:
    size, is_normal = x[:31], nonzero(x[23:31])
    exponent = choose((is_normal, x[23:31].pad_or_truncate(10)), otherwise=1)
    kinds = equal(size, 0), equal(size, _INFINITY), less(_INFINITY, size)
    return _Parts(x[31], exponent, join(is_normal, x[:23]), *kinds)


def multiply_add(x: Signal, y: Signal, z: Signal) -> Signal:
    """x * y + z, rounded once."""
    a, b, c = _unpack(x), _unpack(y), _unpack(z)
    sign, is_zero, is_infinite = a.sign ^ b.sign, a.is_zero | b.is_zero, a.is_infinite | b.is_infinite
    product = shift_left(multiply(a.significand.pad_or_truncate(_WIDTH), b.significand), _PRODUCT_AT)

    # A product that is further below the addend than the gap rounds as if it were just below.
    exponents = add(a.exponent, b.exponent)
    is_small = is_zero | less(exponents, add(c.exponent, _ALIGNED))
    anchor = choose((is_small, c.exponent), otherwise=subtract(exponents, _ALIGNED))
    unshifted, distance = shift_left(c.significand.pad_or_truncate(_WIDTH), _ADDEND_AT), subtract(anchor, c.exponent)
    shifted = shift_right(unshifted, distance)
    sticky = ~equal(shift_left(shifted, distance), unshifted)
    addend = join(shifted[1:], shifted[0] | sticky)

    subtracts, is_less = sign ^ c.sign, less(product, addend)
    difference = choose((is_less, subtract(addend, product)), otherwise=subtract(product, addend))
    total = choose((subtracts, difference), otherwise=add(product, addend))
    total_sign = choose((equal(total, 0), sign & c.sign), (is_less, c.sign), otherwise=sign)

    cancels = is_infinite & c.is_infinite & subtracts
    return choose(
        (a.is_nan | b.is_nan | c.is_nan | (is_infinite & is_zero) | cancels, _NAN),
        (is_infinite, join(sign, constant(31, _INFINITY))),
        (c.is_infinite, z),
        otherwise=join(total_sign, _round(total, anchor)),
    )


def _round(total: Signal, anchor: Signal) -> Signal:
    """The leading bit and the carry of rounding both add themselves to the exponent."""
    zeros = leading_zeros(total)
    distance = choose((less(zeros, anchor) & nonzero(total), zeros), otherwise=anchor)
    normal, cut = shift_left(total, distance), _WIDTH - 24
    rounds_up = normal[cut - 1] & (normal[cut] | nonzero(normal[: cut - 1]))
    size = add(add(join(subtract(anchor, distance), constant(23, 0)), normal[cut:]), rounds_up)
    return choose((less(size, _INFINITY), size[:31]), otherwise=_INFINITY)


def compare(x: Signal, y: Signal) -> tuple[Signal, Signal]:
    """Whether x < y, and whether x == y."""
    a, b = _unpack(x), _unpack(y)
    ordered, same = ~(a.is_nan | b.is_nan), equal(x, y) | (a.is_zero & b.is_zero)
    below = choose((a.sign ^ b.sign, a.sign), otherwise=less(x[:31], y[:31]) ^ a.sign)
    return ordered & ~same & below, ordered & same
