"""Rounds and converts f32 on a machine that can only add, multiply and compare it."""

from __future__ import annotations

from loomc.dialects import arith, loom
from loomc.dialects.arith import EXACT, Add, And, Lt, Or, Select, Shl, Shr, Sub
from loomc.dialects.builder import Builder
from loomc.ir import F32, I32, U32, Type, Value, with_scalar
from loomc.passes.support.base import FunctionPass

#: From here on, every f32 is a whole number. So adding it rounds, and leaves that number in the low bits.
_WHOLE, _WHOLE_BITS = 2.0**23, 0x4B000000
_SIGN = 1 << 31


class EmulateFloatOpsPass(FunctionPass):
    """Writes `floor`, `ceil`, `trunc` and `round` of f32, and its conversions to and from 32-bit integers, as sums,
    comparisons and operations on bits.

    It needs `legalize-arithmetic` to have clamped what is converted. Results do not change.
    """

    name = "emulate-float-ops"

    def run(self, function: loom.FuncOp) -> None:
        b = Builder(function)
        for op in function.body.find(arith.Floor, arith.Ceil, arith.Trunc, arith.Round, arith.Convert):
            x, type_ = op.args[0], op.result.type
            b.before(op)
            if x.type.scalar is type_.scalar is F32:
                op.replace_with(_rounded(b, type(op), x))
            elif x.type.scalar is F32 and type_.scalar in (I32, U32):
                op.replace_with(_to_integer(b, x, type_))
            elif x.type.scalar in (I32, U32) and type_.scalar is F32:
                op.replace_with(_to_float(b, x, type_))


def _bits(b: Builder, x: Value) -> Value:
    return b.op(arith.Bitcast, x, to=with_scalar(x.type, U32))


def _rounded(b: Builder, kind: type[arith.ArithOp], x: Value) -> Value:
    size = b.op(arith.Abs, x)
    nearest = b.op(Sub, b.op(Add, size, _WHOLE, fp_mode=EXACT), _WHOLE, fp_mode=EXACT)
    down = b.op(Select, b.op(Lt, size, nearest), b.op(Sub, nearest, 1), nearest)
    up = b.op(Select, b.op(Lt, nearest, size), b.op(Add, nearest, 1), nearest)
    positive, negative = {arith.Floor: (down, up), arith.Ceil: (up, down), arith.Trunc: (down, down)}.get(
        kind, (nearest, nearest)
    )
    whole = b.op(Select, b.op(Lt, x, 0), negative, positive)
    signed = b.op(arith.Bitcast, b.op(Or, _bits(b, whole), b.op(And, _bits(b, x), _SIGN)), to=x.type)
    return b.op(Select, b.op(Lt, size, _WHOLE), signed, x)


def _to_integer(b: Builder, x: Value, type_: Type) -> Value:
    bits = _bits(b, b.op(arith.Abs, x))
    exponent = b.op(Shr, bits, 23)
    size = b.op(Shr, b.op(Or, b.op(Shl, bits, 8), _SIGN), b.op(Sub, 127 + 31, exponent))
    size = b.op(Select, b.op(Lt, exponent, 127), 0, size)
    return b.convert(b.op(Select, b.op(Lt, x, 0), b.op(Sub, 0, size), size), type_)


def _to_float(b: Builder, x: Value, type_: Type) -> Value:
    """Each half converts exactly, so only their sum rounds. A bias makes a signed number's high half positive."""
    bias = _SIGN * (x.type.scalar is I32)
    bits = b.op(arith.Xor, b.convert(x, with_scalar(type_, U32)), bias)

    def half(number: Value, excess: int) -> Value:
        return b.op(Sub, b.op(arith.Bitcast, b.op(Or, number, _WHOLE_BITS), to=type_), _WHOLE + excess, fp_mode=EXACT)

    high = b.op(arith.Mul, half(b.op(Shr, bits, 16), bias >> 16), 2.0**16, fp_mode=EXACT)
    return b.op(Add, high, half(b.op(And, bits, 0xFFFF), 0), fp_mode=EXACT)
