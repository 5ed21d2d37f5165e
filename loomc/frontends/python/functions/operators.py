"""`//`, `%` and `**`."""

from __future__ import annotations

from collections.abc import Sequence

from loomc.diagnostics import Span
from loomc.dialects import arith
from loomc.dialects.core import Value
from loomc.dialects.types import F64
from loomc.frontends.kernels import intrinsics
from loomc.frontends.python.functions.lowering import Lowering
from loomc.frontends.typed.terms import ABSTRACT_FLOAT, ABSTRACT_INT, Const, Term

_ZERO = Const(ABSTRACT_INT, 0)
_POW = arith.OPS["pow"]


def floor_divide(lower: Lowering, left: Term, right: Term, remainder: bool, sides: Sequence[Span]) -> Term:
    b = lower.b
    quotient = b.binary("/", left, right, sides)
    if quotient.type.kind == "f":
        whole = b.op(arith.Floor, quotient)
        return b.binary("-", left, b.binary("*", whole, right)) if remainder else whole
    rest = b.binary("%", left, right)
    if quotient.type.kind == "u":
        return rest if remainder else quotient
    opposed = b.op(
        arith.And, b.binary("!=", rest, _ZERO), b.binary("!=", b.binary("<", rest, _ZERO), b.binary("<", right, _ZERO))
    )
    if remainder:
        return b.op(arith.Select, opposed, b.binary("+", rest, right), rest)
    return b.op(arith.Select, opposed, b.op(arith.Sub, quotient, 1), quotient)


def power(lower: Lowering, base: Term, exponent: Term, span: Span) -> Term:
    b = lower.b
    if isinstance(exponent, Value) and isinstance(exponent.op, arith.Neg):
        base = b.as_float(base, span)
    if base.type.kind in "iu" and exponent.type.kind in "iu" and isinstance(exponent, Value):
        if not isinstance(base, Const) or base.value != 2:
            raise b.error("an integer's exponent must be a constant", "for a float result, convert the base")
        shifted = b.binary("<<", b.soften(Const(ABSTRACT_INT, 1), span), exponent)
        return shifted if exponent.type.kind == "u" else b.op(arith.Select, b.op(arith.Lt, exponent, 0), 0, shifted)
    if exponent.type.kind == "f" or (isinstance(exponent, Const) and not exponent.type.count and exponent.value < 0):
        base = b.as_float(base, span)
    if isinstance(exponent, Const) and exponent.type is ABSTRACT_FLOAT and exponent.value == 0.5:
        return intrinsics.call_shared(b, "sqrt", [base], "**")
    if exponent.type.kind in "iu" and isinstance(exponent, Value):
        # A GPU's pow is undefined for a negative base, where a whole exponent decides the sign.
        magnitude = intrinsics.call_shared(b, "pow", [b.op(arith.Abs, base), b.as_float(exponent, span)], "**")
        flips = b.op(arith.And, b.op(arith.Lt, base, 0), b.op(arith.Ne, b.op(arith.And, exponent, 1), 0))
        result = b.op(arith.Select, flips, b.op(arith.Neg, magnitude), magnitude)
        return b.op(arith.Select, b.op(arith.Eq, exponent, 0), 1, result)
    result = intrinsics.power(b, base, exponent)
    if isinstance(result, Value) and isinstance(result.op, _POW) and result.type.scalar is not F64:
        base, exponent = result.op.args
        whole = b.op(arith.Eq, b.op(arith.Floor, exponent), exponent)
        half = b.op(arith.Mul, exponent, 0.5)
        odd = b.op(arith.And, whole, b.op(arith.Ne, b.op(arith.Floor, half), half))
        magnitude = b.op(_POW, b.op(arith.Select, whole, b.op(arith.Abs, base), base), exponent)
        flips = b.op(arith.And, odd, b.op(arith.Lt, base, 0))
        result = b.op(arith.Select, flips, b.op(arith.Neg, magnitude), magnitude)
        return b.op(arith.Select, b.op(arith.Eq, exponent, 0), 1, result)
    return result
