"""The functions of complex numbers, with the principal values of C and of Python's `cmath`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from loomc.dialects import arith
from loomc.dialects.arith import OPS, Abs, Add, And, Div, Eq, Lt, Mul, Neg, Not, Or, Select, Sqrt, Sub
from loomc.frontends.typed.complexes import Complexes, is_complex
from loomc.frontends.typed.terms import ONE, Const, Term
from loomc.ir import BOOL, F32, I32, scalar_of

#: Python multiplies out a power with a whole exponent of up to this size.
_MOST_MULTIPLIED = 100
#: Beyond this, tanh is 1 to every digit of an f64.
_SATURATED = 20
#: Its exponential is 0 in every type.
_VANISHING = -1000


def _parts(b: Complexes, z: Term) -> list[Term]:
    return b.components(z, b.complex_scalar([z]))


def _is_negative(b: Complexes, x: Term) -> Term:
    """The sign of a zero tells which side of a branch cut it is on."""
    if isinstance(x, Const):
        return Const(BOOL, math.copysign(1, x.value) < 0)
    return b.op(Lt, b.op(arith.Bitcast, b.cast(x, F32), to=I32), 0)


def _is_infinite(b: Complexes, x: Term) -> Term:
    return b.op(Eq, b.op(Abs, x), math.inf)


def _is_special(b: Complexes, x: Term) -> Term:
    """Whether it is infinite or NaN."""
    return b.op(Not, b.op(Lt, b.op(Abs, x), math.inf))


def _sides(b: Complexes, z: Term) -> tuple[Term, Term]:
    """The larger of the parts' sizes, and the square of the other over it. That is 0 beside an infinity."""
    x, y = (b.op(Abs, each) for each in _parts(b, z))
    stays = b.op(Or, b.op(arith.Le, y, x), _is_infinite(b, x))
    large, small = b.op(Select, stays, x, y), b.op(Select, stays, y, x)
    ratio = b.op(Div, b.op(Select, _is_infinite(b, large), 0, small), b.op(Select, b.op(Eq, large, 0), 1, large))
    return large, b.op(Mul, ratio, ratio)


def magnitude(b: Complexes, z: Term) -> Term:
    large, share = _sides(b, z)
    return b.op(Mul, large, b.op(Sqrt, b.op(Add, share, 1)))


def phase(b: Complexes, z: Term) -> Term:
    return b.op(OPS["atan2"], *reversed(_parts(b, z)))


def conjugate(b: Complexes, z: Term) -> Term:
    x, y = _parts(b, z)
    return b.complex(x, b.op(Neg, y)) if is_complex(z.type) else z


def _turned(b: Complexes, sizes: Sequence[Term], angle: Term, sure: Sequence[Term], growth: Term = ONE) -> Term:
    """`(sizes[0] cos + i sizes[1] sin) growth^2`. A part that is `sure` does not become NaN for want of an angle."""
    growth, is_lost = b.cast(growth, scalar_of(angle.type)), _is_special(b, angle)
    # At the angle 0, not even an infinity or a NaN has an imaginary part.
    is_real = b.op(And, b.op(Eq, angle, 0), _is_special(b, sizes[1]))
    sizes = sizes[0], b.op(Select, is_real, _signed(b, 1, sizes[1]), sizes[1])
    parts = []
    for size, name, stays in zip(sizes, ("cos", "sin"), sure, strict=True):
        share = b.op(Select, b.op(And, is_lost, stays), 1, b.op(OPS[name], angle))
        parts.append(b.op(Mul, b.op(Mul, b.op(Mul, share, size), growth), growth))
    return b.complex(*parts)


def _signed(b: Complexes, size: float, x: Term) -> Term:
    return b.op(Select, b.op(Lt, x, 0), Const(x.type, -float(size)), size)


def _capped(b: Complexes, x: Term, size: Term) -> tuple[Term, Term]:
    """A number in place of `x` whose exponential is finite, and the root of the factor that this takes from `e^size`.

    A cosine or a sine may bring the whole back into range, though not from beyond three times the limit.
    """
    limit = 88 if x.type is F32 else 709
    is_over = b.op(Lt, limit, size)
    excess = b.op(Sub, b.op(arith.Min, size, 3 * limit), limit)
    growth = b.choose(is_over, lambda: b.op(OPS["exp"], b.op(Mul, excess, 0.5)), lambda: Const(x.type, 1.0))
    return b.op(Select, is_over, _signed(b, limit, x), x), growth


def from_polar(b: Complexes, size: Term, angle: Term) -> Term:
    size, angle = b.parts(b.complex(size, angle))
    is_zero = b.op(Eq, size, 0)
    return _turned(b, [size, size], angle, [b.op(Or, is_zero, _is_infinite(b, size)), is_zero])


def exp(b: Complexes, z: Term) -> Term:
    x, y = _parts(b, z)
    capped, growth = _capped(b, x, x)
    return _turned(b, [b.op(OPS["exp"], capped)] * 2, y, [_is_infinite(b, x), b.op(Eq, x, -math.inf)], growth)


def log(b: Complexes, z: Term) -> Term:
    large, share = _sides(b, z)
    return b.complex(b.op(Add, b.op(OPS["log"], large), b.op(Mul, b.op(OPS["log1p"], share), 0.5)), phase(b, z))


def sqrt(b: Complexes, z: Term) -> Term:
    x, y = _parts(b, z)
    factor, is_upright = b.rescaling(x, y), _is_infinite(b, y)
    scaled = b.binary("*", b.complex(x, y), factor(1))
    mean = b.op(Mul, b.op(Add, b.op(Abs, b.part(scaled, 0)), magnitude(b, scaled)), 0.5)
    large = b.op(Select, is_upright, b.op(Abs, y), b.op(Mul, b.op(Sqrt, mean), factor(-0.5)))
    small = b.op(Div, b.op(Abs, y), b.op(Select, b.op(Or, b.op(Eq, large, 0), is_upright), 1, b.op(Mul, large, 2)))
    left = b.op(Lt, x, 0)
    imag = b.op(Select, left, large, small)
    return b.complex(b.op(Select, left, small, large), b.op(Select, _is_negative(b, y), b.op(Neg, imag), imag))


def _hyperbolic(is_odd: bool, b: Complexes, z: Term) -> Term:
    x, y = _parts(b, z)
    capped, growth = _capped(b, x, b.op(Abs, x))
    odd, even = b.op(OPS["sinh"], capped), b.op(OPS["cosh"], capped)
    is_zero, is_infinite = b.op(Eq, x, 0), _is_infinite(b, x)
    if is_odd:
        return _turned(b, [odd, even], y, [b.op(Or, is_zero, is_infinite), Const(BOOL, False)], growth)
    return _turned(b, [even, odd], y, [is_infinite, is_zero], growth)


sinh, cosh = partial(_hyperbolic, True), partial(_hyperbolic, False)


def tanh(b: Complexes, z: Term) -> Term:
    x, y = _parts(b, z)
    y = b.op(Select, b.op(And, _is_infinite(b, x), _is_special(b, y)), 0, y)
    excess = b.op(Sub, b.op(Abs, x), _SATURATED)
    is_over = b.op(Lt, 0, excess)
    capped = b.op(Select, is_over, _signed(b, _SATURATED, x), x)
    rising, cosine = b.op(OPS["sinh"], capped), b.op(OPS["cos"], y)
    size = b.op(Add, b.op(Mul, rising, rising), b.op(Mul, cosine, cosine))
    above = b.op(Mul, rising, b.op(OPS["cosh"], capped)), b.op(Mul, cosine, b.op(OPS["sin"], y))
    real, imag = (b.op(Div, each, size) for each in above)
    imag = b.choose(is_over, lambda: b.op(Mul, imag, b.op(OPS["exp"], b.op(Mul, excess, -2))), lambda: imag)
    # A zero stays, even beside a NaN.
    is_lost = b.op(arith.Ne, size, size)
    pairs = (x, real), (y, imag)
    return b.complex(*[b.op(Select, b.op(And, is_lost, b.op(Eq, given, 0)), given, part) for given, part in pairs])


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
        # The reciprocal comes first, since the power may be out of range where its own is not.
        base = b.binary("/", ONE, base) if times < 0 else base
        result = base if times else b.construct(base.type, [ONE])
        for bit in f"{int(abs(times)):b}"[1:]:
            result = b.binary("*", result, result)
            result = b.binary("*", result, base) if bit == "1" else result
        return result
    (x, y), (u, v) = b.parts(base), b.components(exponent, scalar)
    is_zero, to_zero = (b.op(And, b.op(Eq, p, 0), b.op(Eq, q, 0)) for p, q in ((x, y), (u, v)))
    if b.program.differentiates:
        to_zero = b.op(And, to_zero, is_zero)
    # Zero has no logarithm, so 1 stands in for it where the power is 0 or 1.
    vanishes = b.op(And, is_zero, b.op(Lt, 0, u))
    x = b.op(Select, b.op(Or, vanishes, to_zero), 1, x)
    size, angle = b.parts(log(b, b.complex(x, b.op(Select, to_zero, 0, y))))
    size, angle = b.op(Sub, b.op(Mul, size, u), b.op(Mul, angle, v)), b.op(Add, b.op(Mul, size, v), b.op(Mul, angle, u))
    return exp(b, b.complex(b.op(Select, vanishes, _VANISHING, size), angle))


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
