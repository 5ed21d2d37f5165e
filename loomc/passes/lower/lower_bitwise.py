"""Lowers the `bitwise` dialect to shifts and masks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from loomc.dialects import arith, bitwise, loom
from loomc.dialects.arith import Add, And, Eq, Min, Msb, Not, Or, Select, Shl, Shr, Sub
from loomc.dialects.builder import Builder
from loomc.ir import ALL_SCALARS, U32, Op, Type, Value, scalar_of, with_scalar
from loomc.passes.support.base import FunctionPass
from loomc.passes.support.folding import FoldingBuilder

#: To spread bits over two or three axes: the first mask, then each shift with the mask after it.
_SPREADS = {
    2: (0xFFFF, ((8, 0x00FF00FF), (4, 0x0F0F0F0F), (2, 0x33333333), (1, 0x55555555))),
    3: (0x3FF, ((16, 0x030000FF), (8, 0x0300F00F), (4, 0x030C30C3), (2, 0x09249249))),
}


@dataclass(frozen=True)
class LowerBitwisePass(FunctionPass):
    """Replaces every `bitwise` op with `loom` ops. With `dot4`, for a target that has instructions
    for them, the dot products of bytes stay. Results do not change.
    """

    name = "lower-bitwise"
    dot4: bool = False

    def run(self, function: loom.FuncOp) -> None:
        b = FoldingBuilder(function)
        for op in function.body.walk():
            lowering = _LOWERINGS.get(type(op))
            if lowering and not (self.dot4 and lowering is _dot4):
                b.before(op)
                op.replace_with(b.convert(lowering(b, op.result.type, *op.args), op.result.type))


def _unsigned(b: Builder, value: Value) -> Value:
    return b.convert(value, with_scalar(value.type, ALL_SCALARS[f"u{scalar_of(value.type).bits}"]))


def _field(b: Builder, type_: Type, offset: Value, count: Value) -> tuple[Value, Value]:
    bits = scalar_of(type_).bits
    offset = b.op(Min, offset, bits)
    return offset, b.op(Min, count, b.op(Sub, bits, offset))


def _extract_bits(b: Builder, type_: Type, value: Value, offset: Value, count: Value) -> Value:
    offset, count = _field(b, type_, offset, count)
    unused = b.op(Sub, scalar_of(type_).bits, count)
    field = b.op(Shr, b.op(Shl, value, b.op(Sub, unused, offset)), unused)
    return b.op(Select, b.op(Eq, count, 0), 0, field)


def _insert_bits(b: Builder, type_: Type, value: Value, new: Value, offset: Value, count: Value) -> Value:
    offset, count = _field(b, type_, offset, count)
    ones = b.op(Shr, _unsigned(b, b.number(type_, -1)), b.op(Sub, scalar_of(type_).bits, count))
    mask = b.op(Shl, b.convert(b.op(Select, b.op(Eq, count, 0), 0, ones), type_), offset)
    return b.op(Or, b.op(And, value, b.op(Not, mask)), b.op(And, b.op(Shl, new, offset), mask))


def _rotate_left(b: Builder, type_: Type, value: Value, count: Value) -> Value:
    return b.op(Or, b.op(Shl, value, count), b.op(Shr, value, b.op(Sub, 0, count)))


def _leading_zeros(b: Builder, type_: Type, value: Value) -> Value:
    return b.op(Sub, scalar_of(type_).bits - 1, b.op(Msb, _unsigned(b, value)))


def _trailing_zeros(b: Builder, type_: Type, value: Value) -> Value:
    return b.op(arith.Popcount, b.op(And, b.op(Not, value), b.op(Sub, value, 1)))


def _leading_bit(b: Builder, type_: Type, value: Value) -> Value:
    if type_.kind == "i":
        value = b.op(Select, b.op(arith.Lt, value, 0), b.op(Not, value), value)
    return b.op(Msb, _unsigned(b, value))


def _trailing_bit(b: Builder, type_: Type, value: Value) -> Value:
    return b.op(Msb, _unsigned(b, b.op(And, value, b.op(Sub, 0, value))))


def _dot4(b: Builder, type_: Type, x: Value, y: Value) -> Value:
    def byte(word: Value, offset: int) -> Value:
        return _extract_bits(b, type_, b.convert(word, type_), b.number(U32, offset), b.number(U32, 8))

    return b.reduce(Add, [b.op(arith.Mul, byte(x, at), byte(y, at)) for at in range(0, 32, 8)])


def _morton_encode(b: Builder, type_: Type, point: Value) -> Value:
    first, steps = _SPREADS[point.type.count]
    spread = b.op(And, point, first)
    for shift, mask in steps:
        spread = b.op(And, b.op(Or, spread, b.op(Shl, spread, shift)), mask)
    return b.reduce(Or, [b.op(Shl, lane, axis) for axis, lane in enumerate(b.parts(spread))])


def _morton_decode(b: Builder, type_: Type, code: Value) -> Value:
    first, steps = _SPREADS[type_.count]
    packed = b.construct(type_, [b.op(Shr, code, axis) for axis in range(type_.count)])
    for shift, mask in reversed(steps):
        packed = b.op(And, packed, mask)
        packed = b.op(Or, packed, b.op(Shr, packed, shift))
    return b.op(And, packed, first)


_LOWERINGS: dict[type[Op], Callable[..., Value]] = {
    bitwise.ExtractBits: _extract_bits,
    bitwise.InsertBits: _insert_bits,
    bitwise.RotateLeft: _rotate_left,
    bitwise.LeadingZeros: _leading_zeros,
    bitwise.TrailingZeros: _trailing_zeros,
    bitwise.LeadingBit: _leading_bit,
    bitwise.TrailingBit: _trailing_bit,
    bitwise.Dot4I8: _dot4,
    bitwise.Dot4U8: _dot4,
    bitwise.MortonEncode: _morton_encode,
    bitwise.MortonDecode: _morton_decode,
}
