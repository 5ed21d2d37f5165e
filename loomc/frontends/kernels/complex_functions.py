"""The functions of complex numbers, with the principal values of C and of Python's `cmath`."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from loomc.dialects import arith
from loomc.dialects.arith import OPS, Abs, Add, Div, Eq, Lt, Mul, Neg, Select, Sqrt, Sub
from loomc.frontends.typed.complexes import Complexes, is_complex
from loomc.frontends.typed.terms import ONE, Const, Term
from loomc.ir import BOOL, F32, I32

#: Python multiplies out a power with a whole exponent of up to this size.
_MOST_MULTIPLIED = 100
#: Beyond this, tanh is 1 to every digit of an f64.
_SATURATED = 20


def _parts(b: Complexes, z: Term) -> list[Term]:
    return b.components(z, b.complex_scalar([z]))


def _is_negative(b: Complexes, x: Term) -> Term:
    """The sign of a zero tells which side of a branch cut it is on."""
    if isinstance(x, Const):
        return Const(BOOL, math.copysign(1, x.value) < 0)
    return b.op(Lt, b.op(arith.Bitcast, b.cast(x, F32), to=I32), 0)


def _sides(b: Complexes, z: Term) -> tuple[Term, Term]:
    """The larger of the parts' sizes, and the square of the other over it. The first is NaN if either part is."""
    x, y = (b.op(Abs, each) for each in _parts(b, z))
    swaps = b.op(arith.Or, b.op(Lt, x, y), b.op(arith.Ne, y, y))
    large, small = b.op(Select, swaps, y, x), b.op(Select, swaps, x, y)
    # Two zeros and two infinities have no quotient.
    equal = b.op(Eq, large, small)
    if b.program.differentiates:
        equal = b.op(arith.And, equal, b.op(Eq, b.op(Add, large, large), large))
    ratio = b.op(Div, b.op(Select, equal, 1, small), b.op(Select, equal, 1, large))
    return large, b.op(Mul, ratio, ratio)


def magnitude(b: Complexes, z: Term) -> Term:
    large, share = _sides(b, z)
    return b.op(Mul, large, b.op(Sqrt, b.op(Add, share, 1)))


def phase(b: Complexes, z: Term) -> Term:
    return b.op(OPS["atan2"], *reversed(_parts(b, z)))


def conjugate(b: Complexes, z: Term) -> Term:
    x, y = _parts(b, z)
    return b.complex(x, b.op(Neg, y)) if is_complex(z.type) else z


def from_polar(b: Complexes, size: Term, angle: Term) -> Term:
    size, angle = b.parts(b.complex(size, angle))
    # An infinite size has no imaginary part at the angle 0.
    is_real = b.op(Eq, angle, 0)
    if b.program.differentiates:
        is_real = b.op(arith.And, is_real, b.op(arith.Ne, b.op(Sub, size, size), 0))
    imag = b.op(Select, is_real, angle, b.op(Mul, size, b.op(OPS["sin"], angle)))
    return b.complex(b.op(Mul, size, b.op(OPS["cos"], angle)), imag)


def exp(b: Complexes, z: Term) -> Term:
    x, y = _parts(b, z)
    return from_polar(b, b.op(OPS["exp"], x), y)


def log(b: Complexes, z: Term) -> Term:
    large, share = _sides(b, z)
    return b.complex(b.op(Add, b.op(OPS["log"], large), b.op(Mul, b.op(OPS["log1p"], share), 0.5)), phase(b, z))


def sqrt(b: Complexes, z: Term) -> Term:
    x, y = _parts(b, z)
    large = b.op(Sqrt, b.op(Add, b.op(Mul, b.op(Abs, x), 0.5), b.op(Mul, magnitude(b, z), 0.5)))
    small = b.op(Div, b.op(Abs, y), b.op(Select, b.op(Eq, large, 0), 1, b.op(Mul, large, 2)))
    left = b.op(Lt, x, 0)
    imag = b.op(Select, left, large, small)
    return b.complex(b.op(Select, left, small, large), b.op(Select, _is_negative(b, y), b.op(Neg, imag), imag))


def _hyperbolic(of_cosine: str, of_sine: str, b: Complexes, z: Term) -> Term:
    x, y = _parts(b, z)
    pairs = (of_cosine, "cos"), (of_sine, "sin")
    return b.complex(*(b.op(Mul, b.op(OPS[of_x], x), b.op(OPS[of_y], y)) for of_x, of_y in pairs))


sinh, cosh = partial(_hyperbolic, "sinh", "cosh"), partial(_hyperbolic, "cosh", "sinh")


def tanh(b: Complexes, z: Term) -> Term:
    x, y = _parts(b, z)
    x = b.op(Select, b.op(Lt, _SATURATED, x), _SATURATED, b.op(Select, b.op(Lt, x, -_SATURATED), -_SATURATED, x))
    rising, cosine = b.op(OPS["sinh"], x), b.op(OPS["cos"], y)
    size = b.op(Add, b.op(Mul, rising, rising), b.op(Mul, cosine, cosine))
    above = b.op(Mul, rising, b.op(OPS["cosh"], x)), b.op(Mul, cosine, b.op(OPS["sin"], y))
    return b.complex(*(b.op(Div, each, size) for each in above))


def _times_i(b: Complexes, z: Term) -> Term:
    x, y = _parts(b, z)
    return b.complex(b.op(Neg, y), x)


def _circular(hyperbolic: Callable[[Complexes, Term], Term], b: Complexes, z: Term) -> Term:
    return b.unary("-", _times_i(b, hyperbolic(b, _times_i(b, z))))


def power(b: Complexes, base: Term, exponent: Term) -> Term:
    scalar = b.complex_scalar([base, exponent])
    base = b.complex(*b.components(base, scalar))
    times = exponent.value if isinstance(exponent, Const) and not exponent.type.count else math.inf
    if abs(times) <= _MOST_MULTIPLIED and times % 1 == 0:
        result = base if times else b.construct(base.type, [ONE])
        for bit in f"{int(abs(times)):b}"[1:]:
            result = b.binary("*", result, result)
            result = b.binary("*", result, base) if bit == "1" else result
        return b.binary("/", ONE, result) if times < 0 else result
    (x, y), (u, v) = b.parts(base), b.components(exponent, scalar)
    is_zero, to_zero = (b.op(arith.And, b.op(Eq, p, 0), b.op(Eq, q, 0)) for p, q in ((x, y), (u, v)))
    if b.program.differentiates:
        to_zero = b.op(arith.And, to_zero, is_zero)
    # Zero has no logarithm, so 1 stands in for it where the power is 0 or 1.
    vanishes = b.op(arith.And, is_zero, b.op(Lt, 0, u))
    x = b.op(Select, b.op(arith.Or, vanishes, to_zero), 1, x)
    size, angle = b.parts(log(b, b.complex(x, b.op(Select, to_zero, 0, y))))
    size, angle = b.op(Sub, b.op(Mul, size, u), b.op(Mul, angle, v)), b.op(Add, b.op(Mul, size, v), b.op(Mul, angle, u))
    return from_polar(b, b.op(Select, vanishes, 0, b.op(OPS["exp"], size)), angle)


#: The builtins that also take a complex number, by their WGSL names.
OVERLOADS: dict[str, Callable[[Complexes, Term], Term]] = {
    "abs": magnitude,
    "exp": exp,
    "log": log,
    "sqrt": sqrt,
    "sinh": sinh,
    "cosh": cosh,
    "tanh": tanh,
    "sin": partial(_circular, sinh),
    "cos": lambda b, z: cosh(b, _times_i(b, z)),
    "tan": partial(_circular, tanh),
}
