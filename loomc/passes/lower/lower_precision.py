"""Lowers the `precision` dialect to integer arithmetic and exact float arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from loomc.dialects import arith, bitwise, loom, precision
from loomc.dialects.arith import EXACT, Add, And, Bitcast, Lt, Mul, Or, Select, Shl, Shr, Sub, Xor
from loomc.dialects.builder import Builder
from loomc.ir import F32, F64, I32, U32, Op, Type, Value, vector, with_scalar
from loomc.passes.support.base import FunctionPass
from loomc.passes.support.folding import FoldingBuilder
from loomc.support.diagnostics import CompileError

_SIGN, _INFINITY, _QUIET = 0x80000000, 0x7F800000, 0x00400000
#: As the bits of an f32: the least normal f16, and the first power of two past the greatest.
_LEAST_HALF, _PAST_HALVES = 0x38800000, 0x47800000


@dataclass(frozen=True)
class LowerPrecisionPass(FunctionPass):
    """Replaces every `precision` op with `loom` and `bitwise` ops, so it runs before `lower-bitwise`.

    With `fuses`, which promises that `fma` rounds once, a product's error is one `fma`. Without, it
    is Dekker's sum of partial products. With `df64`, the error of an f64 operation is refused, since
    a pair's sums and products are not correctly rounded. With `bounded`, which promises that operands
    and results are under half of the largest float, the errors take fewer steps. Results do not change.
    """

    name = "lower-precision"
    fuses: bool = False
    df64: bool = False
    bounded: bool = False

    def run(self, function: loom.FuncOp) -> None:
        b, lowerings = FoldingBuilder(function), dict(_LOWERINGS)
        if self.bounded:
            lowerings |= {precision.SumError: _bounded_sum_error, precision.ProductError: _bounded_product_error}
        if self.fuses:
            lowerings[precision.ProductError] = _fused_product_error
        for op in function.body.walk():
            if lowering := lowerings.get(type(op)):
                if self.df64 and op.result.type.scalar is F64:
                    problem = "an error-free sum or product of f64 cannot run on pairs of f32"
                    raise CompileError(problem, op.span, "it needs a device with f64")
                b.before(op)
                op.replace_with(lowering(b, op.result.type, *op.args))


def _word(b: Builder, codes: Iterable[Value], bits: int) -> Value:
    return b.reduce(Or, [b.op(Shl, b.convert(code, U32), at * bits) for at, code in enumerate(codes)])


def _signed_fields(b: Builder, type_: Type, word: Value) -> list[Value]:
    bits, signed = 32 // type_.count, b.convert(word, I32)
    return [b.op(bitwise.ExtractBits, signed, b.number(U32, at), b.number(U32, bits)) for at in range(0, 32, bits)]


def _doubled(b: Builder, value: Value) -> Value:
    return b.op(Add, value, value)


def _pack_i4(b: Builder, type_: Type, numbers: Value) -> Value:
    return _word(b, [b.op(And, b.op(arith.Min, b.op(arith.Max, each, -8), 7), 15) for each in b.parts(numbers)], 4)


def _unpack_i4(b: Builder, type_: Type, word: Value) -> Value:
    return b.construct(type_, _signed_fields(b, type_, word))


def _dot_i4(b: Builder, type_: Type, x: Value, y: Value) -> Value:
    """A nibble in the top half of a byte is 16 times its value, sign and all."""

    nibbles = ([b.op(And, b.op(Shl, word, shift), 0xF0F0F0F0) for word in (x, y)] for shift in (4, 0))
    even, odd = (b.op(bitwise.Dot4I8, *pair) for pair in nibbles)
    return b.op(Shr, b.op(Add, even, odd), b.number(U32, 8))


def _pack_ternary(b: Builder, type_: Type, numbers: Value) -> Value:
    return _word(b, [b.op(And, b.op(arith.Min, b.op(arith.Max, each, -1), 1), 3) for each in b.parts(numbers)], 2)


def _unpack_ternary(b: Builder, type_: Type, word: Value) -> Value:
    signed_zeros_cleared = b.op(And, word, b.op(Or, b.op(Shl, word, 1), 0x55555555))
    return b.construct(type_, _signed_fields(b, type_, signed_zeros_cleared))


def _dot_ternary(b: Builder, type_: Type, x: Value, y: Value) -> Value:
    nonzero = b.op(And, b.op(And, x, y), 0x55555555)
    negative = b.op(And, b.op(Shr, b.op(Xor, x, y), 1), nonzero)
    return b.convert(b.op(Sub, b.op(arith.Popcount, nonzero), _doubled(b, b.op(arith.Popcount, negative))), type_)


def _pack_sign(b: Builder, type_: Type, numbers: Value) -> Value:
    return _word(b, [b.op(Shr, b.convert(each, U32), 31) for each in b.parts(numbers)], 1)


def _unpack_sign(b: Builder, type_: Type, word: Value) -> Value:
    return b.construct(type_, [b.op(Or, each, 1) for each in _signed_fields(b, type_, word)])


def _dot_sign(b: Builder, type_: Type, x: Value, y: Value) -> Value:
    return b.convert(b.op(Sub, 32, _doubled(b, b.op(arith.Popcount, b.op(Xor, x, y)))), type_)


def _rounded(b: Builder, bits: Value, dropped: int) -> Value:
    """An f32's bits with the last few rounded off, a tie to the even side. NaN stays NaN."""
    mask = (1 << dropped) - 1
    nearest = b.op(Add, bits, b.op(Add, b.op(And, b.op(Shr, bits, dropped), 1), mask >> 1))
    is_nan = b.op(Lt, _INFINITY, b.op(And, bits, ~_SIGN))
    return b.op(And, b.op(Select, is_nan, b.op(Or, bits, _QUIET), nearest), ~mask)


def round_f16(b: Builder, type_: Type, x: Value) -> Value:
    """Drivers choose how their own conversions round, and what they give for an overflow."""
    words = with_scalar(type_, U32)
    bits = b.op(Bitcast, x, to=words)
    size = b.op(And, bits, ~_SIGN)
    normal = _rounded(b, size, 13)
    normal = b.op(Select, b.op(Lt, normal, _PAST_HALVES), normal, b.op(arith.Max, normal, _INFINITY))
    steps = b.op(arith.Round, b.op(Mul, b.op(Bitcast, size, to=type_), 2.0**24))
    subnormal = b.op(Bitcast, b.op(Mul, steps, 2.0**-24), to=words)
    size = b.op(Select, b.op(Lt, size, _LEAST_HALF), subnormal, normal)
    return b.op(Bitcast, b.op(Or, size, b.op(And, bits, _SIGN)), to=type_)


def round_bf16(b: Builder, type_: Type, x: Value) -> Value:
    return b.op(Bitcast, _rounded(b, b.op(Bitcast, x, to=with_scalar(type_, U32)), 16), to=type_)


def _pack_bf16(b: Builder, type_: Type, pair: Value) -> Value:
    low, high = b.parts(_rounded(b, b.op(Bitcast, pair, to=vector(U32, 2)), 16))
    return b.op(Or, b.op(Shr, low, 16), high)


def _unpack_bf16(b: Builder, type_: Type, word: Value) -> Value:
    return b.construct(type_, [b.op(Bitcast, each, to=F32) for each in (b.op(Shl, word, 16), b.op(And, word, ~0xFFFF))])


def _sum_error(b: Builder, type_: Type, x: Value, y: Value) -> Value:
    """Dekker's two-sum, in which no step can overflow."""
    sub, is_less = partial(b.op, Sub, fp_mode=EXACT), b.op(Lt, b.op(arith.Abs, x), b.op(arith.Abs, y))
    return sub(b.op(Select, is_less, x, y), sub(b.op(Add, x, y, fp_mode=EXACT), b.op(Select, is_less, y, x)))


def _bounded_sum_error(b: Builder, type_: Type, x: Value, y: Value) -> Value:
    """Knuth's two-sum."""
    add, sub = partial(b.op, Add, fp_mode=EXACT), partial(b.op, Sub, fp_mode=EXACT)
    total = add(x, y)
    share = sub(total, x)
    return add(sub(x, sub(total, share)), sub(y, share))


def _fused_product_error(b: Builder, type_: Type, x: Value, y: Value) -> Value:
    return b.op(arith.Fma, x, y, b.op(arith.Neg, b.op(Mul, x, y, fp_mode=EXACT)), fp_mode=EXACT)


def _leading_half(b: Builder, x: Value) -> Value:
    """Few enough of a number's digits that they, and the rest, multiply without rounding.

    It works on the bits, since Veltkamp's split overflows for a large number.
    """
    if x.type.count:
        return b.construct(x.type, [_leading_half(b, each) for each in b.parts(x)])
    if x.type is F32:
        return b.op(Bitcast, b.op(And, b.op(Bitcast, x, to=U32), ~0xFFF), to=F32)
    # 53 bits make two halves of 26 only if the first is rounded, so that the second's sign holds one.
    low, high = b.parts(b.op(Bitcast, x, to=vector(U32, 2)))
    raised = b.op(Add, low, 1 << 26)
    words = b.op(And, raised, -1 << 27), b.op(Add, high, b.convert(b.op(Lt, raised, low), U32))
    return b.op(Bitcast, b.construct(vector(U32, 2), words), to=x.type)


def _product_error(b: Builder, type_: Type, x: Value, y: Value) -> Value:
    """The leading half of an f64 is rounded, perhaps upwards, so a large factor is halved first."""
    if type_.scalar is F32:
        return _bounded_product_error(b, type_, x, y)
    mul = partial(b.op, Mul, fp_mode=EXACT)
    large = [b.op(Lt, 2.0**500, b.op(arith.Abs, each)) for each in (x, y)]
    x, y = (b.op(Select, is_large, mul(each, 0.5), each) for each, is_large in zip((x, y), large, strict=True))
    error = _bounded_product_error(b, type_, x, y)
    for is_large in large:
        error = b.op(Select, is_large, mul(error, 2.0), error)
    return error


def _bounded_product_error(b: Builder, type_: Type, x: Value, y: Value) -> Value:
    """Each partial product is exact, so it does not matter whether `fma` rounds it."""
    x_high, y_high = _leading_half(b, x), _leading_half(b, y)
    x_low, y_low = b.op(Sub, x, x_high, fp_mode=EXACT), b.op(Sub, y, y_high, fp_mode=EXACT)
    error = b.op(arith.Neg, b.op(Mul, x, y, fp_mode=EXACT))
    for factors in ((x_high, y_high), (x_high, y_low), (x_low, y_high), (x_low, y_low)):
        error = b.op(arith.Fma, *factors, error, fp_mode=EXACT)
    return error


_LOWERINGS: dict[type[Op], Callable[..., Value]] = {
    **dict(zip(precision.INT4, (_pack_i4, _unpack_i4, _dot_i4), strict=True)),
    **dict(zip(precision.TERNARY, (_pack_ternary, _unpack_ternary, _dot_ternary), strict=True)),
    **dict(zip(precision.SIGN, (_pack_sign, _unpack_sign, _dot_sign), strict=True)),
    precision.RoundF16: round_f16,
    precision.PackBf16: _pack_bf16,
    precision.UnpackBf16: _unpack_bf16,
    precision.SumError: _sum_error,
    precision.ProductError: _product_error,
}
