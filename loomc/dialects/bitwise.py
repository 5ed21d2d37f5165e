"""The `bitwise` dialect: operations on bits that mean more than the shifts and masks they lower to."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from loomc.dialects.arith import bits_of, define, fixed, then
from loomc.ir import I32, U32, Scalar, Type, vector


def _field(scalar: Scalar, offset: int, count: int) -> tuple[int, int]:
    offset = min(offset, scalar.bits)
    return offset, min(count, scalar.bits - offset)


def _extract(scalar: Scalar, value: int, offset: int, count: int) -> int:
    offset, count = _field(scalar, offset, count)
    field = value >> offset & (1 << count) - 1
    return field - (1 << count) if scalar.kind == "i" and count and field >> count - 1 else field


def _insert(scalar: Scalar, value: int, new: int, offset: int, count: int) -> int:
    offset, count = _field(scalar, offset, count)
    mask = (1 << count) - 1 << offset
    return value & ~mask | new << offset & mask


def _rotate(scalar: Scalar, value: int, count: int) -> int:
    count %= scalar.bits
    return value << count | value >> scalar.bits - count


def _lowest_bit(scalar: Scalar, value: int) -> int:
    return (value & -value).bit_length() - 1


def _dot4(signed: bool) -> Callable[[Scalar, int, int], int]:
    def bytes_of(word: int) -> list[int]:
        return [_extract(I32 if signed else U32, word, offset, 8) for offset in range(0, 32, 8)]

    return lambda scalar, a, b: sum(x * y for x, y in zip(bytes_of(a), bytes_of(b), strict=True))


def _encode(result: Type, given: Type, point: Sequence[int]) -> int:
    axes = len(point)
    return sum((point[bit % axes] >> bit // axes & 1) << bit for bit in range(32 // axes * axes))


def _decode(result: Type, given: Type, code: int) -> tuple[int, ...]:
    axes = result.count
    return tuple(sum((code >> bit * axes + axis & 1) << bit for bit in range(32 // axes)) for axis in range(axes))


_POINTS = (vector(U32, 2), vector(U32, 3))

# fmt: off
ExtractBits = define("bitwise.extract_bits", 3, "iu", _extract, typing=then(U32),
                     doc="The field at an offset and a count, cut to the width. A signed one has its sign extended.")
InsertBits = define("bitwise.insert_bits", 4, "iu", _insert, typing=then(U32, leading=2),
                    doc="The first operand, with the low bits of the second in such a field.")
RotateLeft = define("bitwise.rotate_left", 2, "u", _rotate, typing=then(U32))
LeadingZeros = define("bitwise.leading_zeros", 1, "iu", lambda t, a: t.bits - bits_of(t, a).bit_length())
TrailingZeros = define("bitwise.trailing_zeros", 1, "iu", lambda t, a: _lowest_bit(t, a) if a else t.bits)
LeadingBit = define("bitwise.leading_bit", 1, "iu", lambda t, a: (~a if a < 0 else a).bit_length() - 1,
                    doc="The position of the highest 1, or of a negative number's highest 0. All ones if none.")
TrailingBit = define("bitwise.trailing_bit", 1, "iu", _lowest_bit,
                     doc="The position of the lowest 1. All ones if none.")
Dot4I8 = define("bitwise.dot4_i8", 2, "u", _dot4(True), "OpSDot", fixed(U32, I32), commutative=True,
                doc="The dot product of two words that each hold four signed bytes.")
Dot4U8 = define("bitwise.dot4_u8", 2, "u", _dot4(False), "OpUDot", fixed(U32, U32), commutative=True,
                doc="The same of unsigned bytes.")
MortonEncode = define("bitwise.morton_encode", 1, "u", _encode, lanewise=False,
                      typing=lambda given, wanted: U32 if given[0] in _POINTS else None,
                      doc="The Z-order code, x in the lowest bit: 16 bits an axis in two dimensions, 10 in three.")
MortonDecode = define("bitwise.morton_decode", 1, "u", _decode, lanewise=False,
                      typing=lambda given, wanted: wanted if given[0] is U32 and wanted in _POINTS else None,
                      doc="The point of such a code, in two or three dimensions.")
# fmt: on
