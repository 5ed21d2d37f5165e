"""The functions that read or make the bits of a float, which no driver can optimise as if NaN did not exist."""

from __future__ import annotations

from functools import partial
from types import SimpleNamespace

import numpy as np

from loomc.dialects import arith
from loomc.dialects.arith import And, Eq, Lt, Or, Select
from loomc.frontends.python.functions.calls import Call
from loomc.frontends.typed.terms import ABSTRACT_FLOAT, ABSTRACT_INT, Const, Term
from loomc.ir import BF16, F32, F64, HALVES, U32, U64, Field, scalar_of, types, vector

_SIGN = 1 << 31
_QUIET_NAN = 0x7FC00000
_BF16_LIMITS = SimpleNamespace(
    bits=16, nmant=7, minexp=-126, maxexp=128, eps=2.0**-7, max=255 * 2.0**120, min=-255 * 2.0**120
)
_BF16_LIMITS.tiny = _BF16_LIMITS.smallest_normal = 2.0**-126


def _words(call: Call, x: Term) -> list[Term]:
    """A scalar as u32s, low word first, so that an f64 needs no 64-bit integers."""
    if x.type is F64:
        return call.b.parts(call.b.op(arith.Bitcast, call.b.value(x), to=vector(U32, 2)))
    return [call.b.op(arith.Bitcast, call.b.value(call.widened(x)), to=U32)]


def classify(operator: str, call: Call, x: Term) -> Term:
    """Compare the bits of a magnitude with those of infinity."""
    b = call.b
    if x.type.count:
        return call.lanewise(partial(classify, operator, call), x)
    *low, high = _words(call, x)
    size = b.op(And, high, _SIGN - 1)
    size = b.op(Or, size, b.op(arith.Min, low[0], 1)) if low and operator != "<" else size
    return b.binary(operator, size, Const(U32, 0x7FF << 20 if low else 0xFF << 23))


def signbit(call: Call, x: Term) -> Term:
    return call.lanewise(lambda lane: call.b.op(arith.Le, _SIGN, _words(call, lane)[-1]), x)


def copysign(call: Call, size: Term, sign: Term) -> Term:
    b = call.b

    def signed(x: Term, y: Term) -> Term:
        *low, high = _words(call, x)
        high = b.op(Or, b.op(And, high, _SIGN - 1), b.op(And, _words(call, y)[-1], _SIGN))
        return b.op(arith.Bitcast, b.vector([*low, high]), to=F64) if low else b.op(arith.Bitcast, high, to=F32)

    return call.like(call.lanewise(signed, size, sign), [size, sign])


def nextafter(call: Call, start: Term, goal: Term) -> Term:
    """Floats of one sign are in the order of their bits."""
    b, scalar = call.b, scalar_of(start.type)
    top = 1 << scalar.bits - 1

    def following(*pair: Term) -> Term:
        # A 16-bit float fills the lower half of a word.
        padded = [b.vector([each, Const(scalar, 0.0)]) if scalar in HALVES else each for each in pair]
        x, y = (b.op(arith.Bitcast, b.value(each), to=U64 if scalar is F64 else U32) for each in padded)
        grows = b.op(And, b.op(Lt, b.op(arith.Xor, x, y), top), b.op(Lt, x, y))
        moved = b.op(Select, grows, b.op(arith.Add, x, 1), b.op(arith.Sub, x, 1))
        moved = b.op(Select, b.op(Eq, b.op(And, x, top - 1), 0), b.op(Or, b.op(And, y, top), 1), moved)
        arrived = b.op(Or, b.op(Eq, x, y), b.op(Eq, b.op(And, b.op(Or, x, y), top - 1), 0))
        moved = b.op(Select, b.op(Or, arrived, classify(">", call, pair[1])), y, moved)
        result = b.op(arith.Bitcast, b.op(Select, classify(">", call, pair[0]), x, moved), to=padded[0].type)
        return b.part(result, 0) if scalar in HALVES else result

    return call.like(call.lanewise(following, start, goal), [start, goal])


def nan(call: Call) -> Term:
    """The IR has no such constant. Like a literal, it takes the type that it is used with."""
    b = call.b
    model = b.soften(Const(ABSTRACT_FLOAT, 0.0), call.span)
    return call.like(b.op(arith.Bitcast, b.value(Const(U32, _QUIET_NAN)), to=F32), [model])


def _info(title: str, scalar: types.Scalar, host: object, counts: str, numbers: str) -> Term:
    value_types = {**dict.fromkeys(counts.split(), ABSTRACT_INT), **dict.fromkeys(numbers.split(), scalar)}
    values = [(float if type_.kind == "f" else int)(getattr(host, name)) for name, type_ in value_types.items()]
    return Const(types.struct(title, [Field(name, type_) for name, type_ in value_types.items()]), tuple(values))


def finfo(call: Call, x: Term, /) -> Term:
    """The limits of a value's type."""
    scalar = scalar_of(call.floats(x)[0].type)
    host = _BF16_LIMITS if scalar is BF16 else np.finfo(np.dtype(f"f{scalar.size}"))
    return _info("finfo", scalar, host, "bits nmant minexp maxexp", "eps max min tiny smallest_normal")


def iinfo(call: Call, x: Term, /) -> Term:
    scalar = scalar_of(call.alike(*call.integers(x))[0].type)
    return _info("iinfo", scalar, np.iinfo(np.dtype(f"{scalar.kind}{scalar.size}")), "bits", "min max")
