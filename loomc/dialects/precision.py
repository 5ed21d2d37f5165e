"""The `precision` dialect: numbers narrower than f32 in 32-bit words, and the rounding errors of floats.

A word's first number is in its lowest bits. Words of f16 and of bytes are `loom.pack_halves` and
`bitwise.dot4_i8`, which devices have instructions for.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from loomc.dialects.arith import ArithOp, define, fixed, same
from loomc.ir import BF16, F16, F32, I32, U32, Scalar, Type, array, constants, vector

_FLOATS, _BFLOATS = vector(F32, 2), vector(BF16, 2)


class Words(NamedTuple):
    """The ops of one integer format."""

    pack: type[ArithOp]
    unpack: type[ArithOp]
    dot: type[ArithOp]


def _words(name: str, values: Sequence[int], code: Callable[[int], int], layout: str) -> Words:
    """`values` has the number that each code stands for."""
    bits = len(values).bit_length() - 1
    numbers = array(I32, 32 // bits)

    def pack(result: Type, given: Type, held: Any) -> int:
        return sum(code(constants.part(given, held, index)) << index * bits for index in range(given.count))

    def unpack(word: int) -> tuple[int, ...]:
        return tuple([values[(word >> offset) % len(values)] for offset in range(0, 32, bits)])

    def dot(scalar: Scalar, a: int, b: int) -> int:
        return sum(x * y for x, y in zip(unpack(a), unpack(b), strict=True))

    packing = f"Each number becomes the nearest that the format has. {layout}"
    return Words(
        define(f"precision.pack_{name}", 1, "-", pack, typing=fixed(numbers, U32), lanewise=False, doc=packing),
        define(f"precision.unpack_{name}", 1, "u", lambda r, t, v: unpack(v), "", fixed(U32, numbers), lanewise=False),
        define(f"precision.dot_{name}", 2, "u", dot, typing=fixed(U32, I32), commutative=True),
    )


def _pack_bf16(result: Type, given: Type, pair: Sequence[float]) -> int:
    rounded = tuple([constants.fit(BF16, each) for each in pair])
    return int(constants.from_bytes(U32, constants.to_bytes(_BFLOATS, rounded)))


def _unpack_bf16(result: Type, given: Type, word: int) -> Any:
    return constants.from_bytes(_BFLOATS, constants.to_bytes(U32, word))


def _rounding_error(operation: Callable[[Any, Any], Any]) -> Callable[[Scalar, float, float], float]:
    def fold(scalar: Scalar, a: float, b: float) -> float:
        from fractions import Fraction

        return float(operation(Fraction(a), Fraction(b)) - Fraction(constants.fit(scalar, operation(a, b))))

    return fold


def _made_of(*widths: int) -> Callable[[Sequence[Type], Type | None], Type | None]:
    return lambda given, wanted: same(given, None) if given[0].scalar and given[0].scalar.bits in widths else None


_NEAREST = "It rounds to nearest, a tie to the even side, and past the largest number to an infinity. NaN stays NaN."
_ERROR = "The exact result less the rounded one. Where that overflows, or a product's error underflows, unspecified."

# fmt: off
INT4 = _words("i4", [*range(8), *range(-8, 0)], lambda number: min(max(number, -8), 7) & 15,
              "Two's complement, from -8 to 7.")
TERNARY = _words("ternary", [0, 1, 0, -1], lambda number: (number != 0) | (number < 0) << 1,
                 "The low bit is set for a number that is not 0, and the high bit for a negative one.")
SIGN = _words("sign", [1, -1], lambda number: int(number < 0),
              "The bit is set for -1, and clear for 1, which 0 becomes.")

RoundF16 = define("precision.round_f16", 1, "f", lambda t, a: constants.fit(F16, a), typing=_made_of(32), doc=_NEAREST)
PackBf16 = define("precision.pack_bf16", 1, "f", _pack_bf16, typing=fixed(_FLOATS, U32), lanewise=False, doc=_NEAREST)
UnpackBf16 = define("precision.unpack_bf16", 1, "u", _unpack_bf16, typing=fixed(U32, _FLOATS), lanewise=False)
SumError = define("precision.sum_error", 2, "f", _rounding_error(lambda a, b: a + b), typing=_made_of(32, 64),
                  doc=_ERROR)
ProductError = define("precision.product_error", 2, "f", _rounding_error(lambda a, b: a * b), typing=_made_of(32, 64),
                      doc=_ERROR)
# fmt: on
