"""`//`, `%` and `**`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from loomc.diagnostics import Span
from loomc.dialects import arith, constants
from loomc.dialects.arith import And, Eq, Lt, Ne, Select
from loomc.dialects.core import Value
from loomc.dialects.types import BOOL, I64, U32, scalar_of
from loomc.frontends.kernels import intrinsics
from loomc.frontends.python.functions.calls import Call, Caller
from loomc.frontends.python.functions.library import floats, integers
from loomc.frontends.typed.terms import ABSTRACT_FLOAT, ABSTRACT_INT, Const, Term

_ZERO = Const(ABSTRACT_INT, 0)


def require_divisor(call: Call, divisor: Term) -> None:
    call.require(call.b.op(Ne, divisor, 0), ZeroDivisionError, "integer division or modulo by zero")


def floor_divide(caller: Caller, left: Term, right: Term, remainder: bool, sides: Sequence[Span]) -> Term:
    """`//`, or with `remainder`, `%`. The operands have been promoted."""
    b = caller.b
    assert b.span
    call = Call(caller, "%" if remainder else "//", b.span)
    call.numbers(left, right)
    if left.type.kind == "f":
        if folded := _on_host(np.remainder if remainder else np.floor_divide, left, right):
            return folded
        return call.library(floats.modulo if remainder else floats.floor_quotient, *call.floats(left, right))
    require_divisor(call, right)
    quotient, rest = b.binary("/", left, right, sides), b.binary("%", left, right)
    if quotient.type.kind == "u":
        return rest if remainder else quotient
    opposed = b.op(
        And, b.binary("!=", rest, _ZERO), b.binary("!=", b.binary("<", rest, _ZERO), b.binary("<", right, _ZERO))
    )
    if remainder:
        return b.op(Select, opposed, b.binary("+", rest, right), rest)
    return b.op(Select, opposed, b.op(arith.Sub, quotient, 1), quotient)


def _on_host(function: np.ufunc, left: Term, right: Term) -> Const | None:
    """The result for two literals, with every digit, unless it is NaN."""
    if not (isinstance(left, Const) and isinstance(right, Const)):
        return None
    if not {left.type, right.type} <= {ABSTRACT_FLOAT, ABSTRACT_INT}:
        return None
    with np.errstate(all="ignore"):
        result = float(function(float(left.value), float(right.value)))
    return Const(ABSTRACT_FLOAT, result) if result == result else None


def power(caller: Caller, base: Term, exponent: Term, span: Span) -> Term:
    call = Call(caller, "**", span)
    call.numbers(base, exponent)
    if isinstance(exponent, Const):
        negative = min(constants.lanes(exponent.value)) < 0
    else:
        negative = isinstance(exponent.op, arith.Neg)
    if negative or "f" in (base.type.kind, exponent.type.kind):
        return float_power(call, base, exponent)
    return _integer_power(call, base, exponent)


def float_power(call: Call, base: Term, exponent: Term, /) -> Term:
    b = call.b
    base, exponent = call.numbers(base, exponent)
    if folded := _on_host(np.float_power, base, exponent):
        return folded
    x, y = call.floats(base, exponent)
    if isinstance(exponent, Const) and not exponent.type.count:
        if exponent.value == 0.5:
            return call.library(floats.half_power, x)
        if float(exponent.value).is_integer():
            return intrinsics.whole_power(b, b.value(x), int(exponent.value))
    if exponent.type.kind == "f":
        return call.library(floats.power, x, y)
    # As an f16 the exponent would be rounded, and a large one loses its parity as any float.
    y = y if y.type.scalar is call.widened(x).type.scalar else b.cast(exponent, scalar_of(call.widened(x).type))
    return call.library(floats.signed_power, x, y, Const(BOOL, True), b.op(Ne, b.op(And, exponent, 1), 0))


def _integer_power(call: Call, base: Term, exponent: Term) -> Term:
    b = call.b
    if isinstance(exponent, Const) and not exponent.type.count:
        return intrinsics.multiplied_out(b, base, exponent.value)
    doubles = isinstance(base, Const) and base.value == 2
    if isinstance(exponent, Value) and scalar_of(exponent.type).bits == 64 and base.type.abstract:
        base = b.cast(base, I64)
    base, exponent = b.soften(base, call.span), b.concretize(exponent)
    if exponent.type.kind == "i":
        is_unit = b.op(Eq, call.builtin("abs", call.settled(base)), 1)
        message = "an integer to a negative power is not an integer: make the base a float, as in 10.0 ** n"
        call.require(b.op(arith.Or, b.op(arith.Le, 0, exponent), is_unit), ValueError, message)
    if doubles:
        shifted = b.op(arith.Shl, b.op(arith.Shr, base, Const(U32, 1)), b.cast(exponent, U32))
        return b.op(Select, b.op(Lt, exponent, scalar_of(base.type).bits), shifted, 0)
    one = Const(scalar_of(base.type), 1)
    return call.like(call.library(integers.power, call.settled(base), exponent, one), [base])
