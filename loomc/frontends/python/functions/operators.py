"""`//`, `%`, `**` and the shifts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from loomc.dialects import arith
from loomc.dialects.arith import And, Eq, Lt, Ne, Select
from loomc.frontends.kernels import intrinsics
from loomc.frontends.python import arithmetic
from loomc.frontends.python.dataflow import Unbounded
from loomc.frontends.python.functions.calls import Call, Caller
from loomc.frontends.python.functions.library import floats, integers
from loomc.frontends.typed.terms import ABSTRACT_FLOAT, ABSTRACT_INT, ZERO, Const, Term
from loomc.ir import BOOL, F32, I32, I64, U32, U64, Scalar, constants, scalar_of, with_scalar
from loomc.support.diagnostics import Span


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
    opposed = b.binary("<", rest, ZERO)
    if not b.is_natural(right):
        opposed = b.op(And, b.binary("!=", rest, ZERO), b.binary("!=", opposed, b.binary("<", right, ZERO)))
    if remainder:
        return b.op(Select, opposed, b.binary("+", rest, right), rest)
    return b.op(Select, opposed, b.op(arith.Add, quotient, -1), quotient)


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
    if negative or span in caller.b.program.float_powers or "f" in (base.type.kind, exponent.type.kind):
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
        if exponent.value in intrinsics.SHORT_POWERS:
            return intrinsics.whole_power(b, b.value(x), int(exponent.value))
    if exponent.type.kind == "f":
        return call.library(floats.power, x, y)
    return call.like(_counted_power(call, call.widened(x), exponent), [x])


def _counted_power(call: Call, x: Term, count: Term) -> Term:
    """A float to an integer power, which as a float might lose its parity."""
    b, count = call.b, call.settled(count)
    odd = b.op(Ne, b.op(And, count, 1), 0)
    return call.library(floats.signed_power, x, b.cast(count, scalar_of(x.type)), Const(BOOL, True), odd)


def limited(call: Call, count: Term) -> Term:
    """An exponent or a count of places as an i32, cut to where it takes any float out of range."""
    b, (count,) = call.b, call.integers(count)
    count = b.op(arith.Min, b.full_width(count), floats.HUGE_EXPONENT)
    return b.cast(b.op(arith.Max, count, -floats.HUGE_EXPONENT) if count.type.kind == "i" else count, I32)


def _integer_power(call: Call, base: Term, exponent: Term) -> Term:
    b, known = call.b, base.value if isinstance(base, Const) and base.type is ABSTRACT_INT else None
    if not exponent.type.abstract and (base.type.has_narrow or base.type.abstract):
        base = b.made_of(base, b.common_narrow([base, exponent]) or scalar_of(base.type))
    if not exponent.type.abstract and scalar_of(exponent.type).bits == 64 and base.type.scalar is not U64:
        base = b.cast(base, I64)
    if isinstance(exponent, Const) and not exponent.type.count:
        return intrinsics.multiplied_out(b, base, exponent.value)
    base, count = b.soften(base, call.span), call.settled(exponent)

    def check() -> None:
        if count.type.kind == "i":
            allowed = b.op(arith.Or, b.op(arith.Le, 0, count), b.op(Eq, call.builtin("abs", call.settled(base)), 1))
            advice = "make the base a float, as in 10.0 ** n"
            call.require(allowed, ValueError, f"an integer to a negative power is not an integer: {advice}")

    def as_float(scalar: Scalar) -> Term:
        if known == 2:
            return b.op(arith.Ldexp, Const(scalar, 1.0), limited(call, count))
        return _counted_power(call, b.cast(Const(ABSTRACT_INT, known), scalar), count)

    one = Const(scalar_of(base.type), 1)
    if known == 2:
        result = b.op(Select, b.op(Lt, count, one.type.size * 8), b.op(arith.Shl, one, b.cast(count, U32)), 0)
    elif known == -1:
        result = b.op(Select, b.op(Eq, b.op(And, count, 1), 0), one, -1)
    else:
        result = call.library(integers.power, call.settled(base), count, one)
    result = call.like(call.settled(result), [base])
    if known in (-1, 1):
        return result
    if known is None:
        check()
        return result
    fits = _bound(call, result, count, partial(pow, known))
    return call.caller.unbounded(result, Unbounded(as_float, check, fits, F32 if known == 2 else None))


def _bound(call: Call, result: Term, count: Term, exact: Callable[[int], int]) -> Callable[[], Term] | None:
    """The test that a result which grows with a count fits its type. NumPy has one of 8 or 16 bits wrap."""
    held = scalar_of(result.type)
    first = next((n for n in range(held.bits + 1) if not held.lowest <= exact(n) <= held.highest), None)
    return None if first is None or held.has_narrow else partial(call.b.op, Lt, count, first)


def shift(caller: Caller, operator: str, value: Term, count: Term, span: Span) -> Term:
    call, b = Call(caller, operator, span), caller.b
    result = arithmetic.shift(b, operator, value, count, span)
    if operator == ">>" or not isinstance(value, Const) or value.type is not ABSTRACT_INT:
        return result
    known: int = value.value
    if not (fits := _bound(call, result, count, lambda n: known << n)):
        return result

    def as_float(scalar: Scalar) -> Term:
        if scalar is not F32:
            return b.op(arith.Ldexp, b.cast(value, scalar), limited(call, count))
        # The count is not negative, so it can be the exponent's field, which is infinity's at 128.
        field = b.op(arith.Add, b.cast(b.op(arith.Min, b.full_width(count), 128), U32), 127)
        return b.op(arith.Mul, b.op(arith.Bitcast, b.op(arith.Shl, field, 23), to=with_scalar(field.type, F32)), known)

    exact_in = F32 if constants.fit(F32, known) == known else None
    return caller.unbounded(result, Unbounded(as_float, fits=fits, exact_in=exact_in, mixes=False))
