"""The functions that have optional arguments, arguments of several types, or checks."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence
from functools import partial, reduce

from loomc.dialects import arith
from loomc.dialects.arith import And, Eq, Le, Lt, Ne, Or, Select
from loomc.frontends.python import pieces
from loomc.frontends.python.dataflow import Unbounded
from loomc.frontends.python.functions import bits, operators
from loomc.frontends.python.functions.calls import Call, Elementwise, Helper, Rule
from loomc.frontends.python.functions.library import floats, integers, special
from loomc.frontends.typed.complexes import is_complex
from loomc.frontends.typed.terms import ABSTRACT_FLOAT, ABSTRACT_INT, ONE, ZERO, Const, Term
from loomc.ir import F16, F32, I32, I64, U64, Array, Scalar, constants, scalar_of

#: A function of a sequence is written out for each element.
_MOST_ELEMENTS = 256
#: An argument that may be left out, or be `None`.
Option = Term | None

# Conversions


def unchanged(call: Call, x: Term, /) -> Term:
    return x


def to_float(call: Call, x: Term, /) -> Term:
    return call.b.without_halves(call.b.as_float(call.numbers(x)[0], call.span), call.span)


def to_int(call: Call, x: Term, /) -> Term:
    b, (x,) = call.b, call.numbers(x)
    if x.type.kind != "f":
        return x if b.dtype_of(x) is None else b.cast(x, scalar_of(x.type))
    result = _truncated(call, x, I32)
    _require_fit(scalar_of(result.type), call, x)
    return result


def _truncated(call: Call, x: Term, least: Scalar) -> Term:
    """A float as an i32, or as an i64 if that is what the result meets."""
    b, site = call.b, call.span._replace(start=call.span.end)
    if (hint := b.hints.get(site, least)).bits == 64 and hint.kind != "f":
        return b.cast(x, I64)
    result = b.weaken(b.value(b.cast(x, I32)), [site])
    b.keep_signed(result)
    return result


def to_integer(scalar: Scalar, call: Call, x: Term, /) -> Term:
    """A float must fit. Another integer wraps, as NumPy's do."""
    (x,) = call.numbers(x)
    if x.type.kind == "f":
        _require_fit(scalar, call, x)
    return call.b.cast(x, scalar)


def _require_fit(scalar: Scalar, call: Call, x: Term) -> None:
    b, x, below = call.b, call.widened(x), scalar.lowest - 1
    # Where the float has no fractions, it cannot hold that bound either.
    above_lowest = b.op(Lt, below, x) if constants.fit(scalar_of(x.type), below) == below else b.op(Le, below + 1, x)
    call.require(b.op(Eq, x, x), ValueError, "cannot convert float NaN to integer")
    advice = ": convert it with np.int64(...)" if scalar.bits == 32 else ""
    fits = b.op(And, above_lowest, b.op(Lt, x, scalar.highest + 1))
    call.require(fits, OverflowError, f"this float does not fit in {scalar}{advice}")


def whole(kind: type[arith.ArithOp], call: Call, x: Term) -> Term:
    """Python's result is an integer, which has no negative zero."""
    b = call.b
    rounded = b.op(kind, b.without_halves(x, call.span))
    result = b.value(b.op(Select, b.op(Eq, rounded, 0), 0, rounded))

    def convert(least: Scalar) -> Term:
        integer = _truncated(call, rounded, least)
        check = partial(_require_fit, scalar_of(integer.type), call, rounded)
        return call.caller.unbounded(integer, Unbounded(lambda _: result, check, exact_in=scalar_of(result.type)))

    return call.caller.whole(result, call.span, convert)


def _rounded(helper: Helper, call: Call, x: Term, places: Term) -> Term:
    call.numbers(x, places)
    (x,), places = call.alike(x), operators.limited(call, places)
    if x.type.kind != "f":
        return call.like(call.library(integers.round_decimal, call.settled(x), places), [x])
    wide = call.settled(call.widened(x))
    fives = operators.float_power(call, Const(scalar_of(wide.type), 5.0), call.b.op(arith.Abs, places))
    return call.like(call.library(helper, wide, places, fives), [x])


def round_(call: Call, number: Term, ndigits: Option = None) -> Term:
    if ndigits is None:
        return Elementwise(1, partial(whole, arith.Round), unchanged)(call, number)
    return _rounded(floats.round_decimal, call, number, ndigits)


def numpy_round(call: Call, a: Term, decimals: Term = ZERO) -> Term:
    if isinstance(decimals, Const) and decimals.type is ABSTRACT_INT and not decimals.value:
        return Elementwise(1, arith.Round, unchanged)(call, a)
    return _rounded(floats.round_scaled, call, a, decimals)


def nan_to_num(call: Call, x: Term, *, nan: Term = ZERO, posinf: Option = None, neginf: Option = None) -> Term:
    if call.numbers(x)[0].type.kind != "f":
        return x
    (x,) = call.floats(x)
    limits = partial(call.b.member, bits.finfo(call, x))
    ends = [call.b.load(limits(name)) if given is None else given for given, name in ((posinf, "max"), (neginf, "min"))]
    return call.library(floats.made_finite, *call.floats(x, nan, *ends))


def spacing(call: Call, x: Term) -> Term:
    """NumPy measures an f16's towards positive infinity, and another float's away from zero."""
    return call.library(floats.gap_above if x.type.scalar is F16 else floats.spacing, x, widens=False)


# Choices


def extreme(name: str, on_floats: Helper, call: Call, a: Term, b: Term, /) -> Term:
    """`name` is "min" or "max". A signed and an unsigned integer are compared by value."""
    if a.type.kind == b.type.kind == "b":
        call.numbers(a, b)
        return call.b.op(And if name == "min" else Or, a, b)
    if "f" in (a.type.kind, b.type.kind):
        return Elementwise(2, on_floats, widens=False)(call, a, b)
    return call.builtin(name, *call.numbers(a, b))


minimum, maximum = partial(extreme, "min", floats.minimum), partial(extreme, "max", floats.maximum)


def clip(
    call: Call, a: Term, a_min: Option = None, a_max: Option = None, *, min: Option = None, max: Option = None
) -> Term:
    if (a_min or a_max) and (min or max):
        raise call.error("takes its limits either as a_min and a_max, or as min and max")
    for limit, rule in ((a_min or min, maximum), (a_max or max, minimum)):
        a = rule(call, a, limit) if limit else a
    return a


def where(call: Call, condition: Term, x: Term, y: Term, /) -> Term:
    call.numbers(condition, x, y)
    choices = (x, y) if x.type.kind == y.type.kind == "b" else call.alike(x, y)
    return call.b.op(Select, call.truth(condition), *choices)


def logical(kind: type[arith.ArithOp], call: Call, a: Term, b: Term, /) -> Term:
    call.numbers(a, b)
    return call.b.op(kind, call.truth(a), call.truth(b))


def isclose(call: Call, a: Term, b: Term, *, rel_tol: Option = None, abs_tol: Term = ZERO) -> Term:
    return _are_close(floats.are_close, call, a, b, rel_tol or Const(ABSTRACT_FLOAT, 1e-9), abs_tol)


def _are_close(helper: Helper, call: Call, a: Term, b: Term, relative: Term, absolute: Term) -> Term:
    x, y, *tolerances = (call.widened(each) for each in call.floats(a, b, relative, absolute))
    gap = pieces.difference(call.b, pieces.pieces(call.b, a, call.settled(x)), pieces.pieces(call.b, b, y))
    return call.library(helper, x, y, gap, *tolerances)


def numpy_isclose(
    call: Call, a: Term, b: Term, rtol: Option = None, atol: Option = None, equal_nan: Option = None
) -> Term:
    tolerances = rtol or Const(ABSTRACT_FLOAT, 1e-5), atol or Const(ABSTRACT_FLOAT, 1e-8)
    close = _are_close(floats.is_close_to, call, a, b, *tolerances)
    if equal_nan is None:
        return close
    call.numbers(close, equal_nan)
    both = call.b.op(And, *(bits.classify(">", call, each) for each in call.floats(a, b)))
    return call.b.op(Or, close, call.b.op(And, both, call.truth(equal_nan)))


# Powers and logarithms


def log(call: Call, x: Term, base: Option = None, /) -> Term:
    if base is None:
        return Elementwise(1, arith.OPS["log"])(call, x)
    return Elementwise(2, special.logarithm)(call, x, base)


def ldexp(call: Call, x: Term, exponent: Term, /) -> Term:
    call.numbers(x, exponent)
    (x,) = call.floats(x)
    return call.like(call.b.op(arith.Ldexp, call.b.value(x), operators.limited(call, exponent)), [x])


def frexp(call: Call, x: Term) -> Term:
    return call.caller.tuple_of([call.b.op(arith.Mantissa, x), call.b.op(arith.Exponent, x)])


def hypot(call: Call, *sides: Term) -> Term:
    if not sides:
        return Const(ABSTRACT_FLOAT, 0.0)
    b, numbers = call.b, call.floats(*sides)

    def length(*lanes: Term) -> Term:
        return call.caller.helper(floats.hypot, [b.infer("array", lanes)], call.span)

    return call.like(call.lanewise(length, *(call.settled(call.widened(each)) for each in numbers)), numbers)


def dist(call: Call, p: Term, q: Term, /) -> Term:
    starts, ends = elements(call, p), elements(call, q)
    if len(starts) != len(ends):
        raise call.error(f"takes two points with as many coordinates, not {len(starts)} and {len(ends)}")
    return hypot(call, *(call.operate("-", *call.floats(*pair)) for pair in zip(starts, ends, strict=True)))


def pow_(call: Call, base: Term, exp: Term, mod: Option = None) -> Term:
    if mod is None:
        return call.operate("**", base, exp)
    b, (base, exp, mod) = call.b, call.integers(base, exp, mod)
    call.require(b.op(Ne, mod, 0), ValueError, "pow() 3rd argument cannot be 0")
    rest, mod = call.alike(call.operate("%", base, mod), mod)
    if exp.type.kind == "i" and not (isinstance(exp, Const) and builtins.min(constants.lanes(exp.value)) >= 0):
        invertible = b.op(Or, b.op(Le, 0, exp), b.op(Eq, call.library(integers.gcd, rest, mod), 1))
        call.require(invertible, ValueError, "base is not invertible for the given modulus")
    exp = b.soften(exp, call.span._replace(end=call.span.start))
    return call.like(call.library(integers.modular_power, call.settled(rest), exp, mod), [rest, mod])


# Integers


def divmod_(call: Call, a: Term, b: Term, /) -> Term:
    return call.caller.tuple_of([call.operate(operator, a, b) for operator in ("//", "%")])


def truncating(kind: type[arith.ArithOp], call: Call, a: Term, b: Term) -> Term:
    """C's `/` or `%` of integers."""
    operators.require_divisor(call, b)
    return call.b.op(kind, a, b)


def fmod(call: Call, x: Term, y: Term, /) -> Term:
    """`math`'s, which gives a float for integers too."""
    b, (x, y), (a, period) = call.b, call.numbers(x, y), call.floats(x, y)
    if "f" in (x.type.kind, y.type.kind):
        return b.op(arith.Rem, b.value(pieces.congruent(b, x, a, period)), period)
    x, y = call.alike(call.settled(x), y)
    is_zero = b.op(Eq, y, 0)
    rest = call.like(b.op(arith.Rem, x, b.op(Select, is_zero, 1, y)), [a])
    return b.op(Select, is_zero, call.like(bits.nan(call), [a]), bits.copysign(call, rest, a))


def numpy_fmod(call: Call, x: Term, y: Term, /) -> Term:
    if "f" in (x.type.kind, y.type.kind):
        return fmod(call, x, y)
    return truncating(arith.Rem, call, *call.alike(x, y))


def remainder(call: Call, x: Term, y: Term, /) -> Term:
    """A tie goes to the even multiple, so the results repeat after two."""
    b, (a, period) = call.b, call.floats(x, y)
    return call.library(floats.remainder, pieces.congruent(b, x, a, b.op(arith.Add, period, period)), period)


def reciprocal(call: Call, x: Term) -> Term:
    one = Const(scalar_of(x.type), constants.fit(scalar_of(x.type), 1))
    return call.b.op(arith.Div, one, x) if x.type.kind == "f" else truncating(arith.Div, call, one, x)


def isqrt(call: Call, n: Term) -> Term:
    b = call.b
    call.require_not_negative(n, "isqrt() argument must be nonnegative")
    estimate = b.cast(b.op(arith.Sqrt, b.cast(call.settled(n), F32)), scalar_of(n.type))
    return call.like(call.library(integers.isqrt, call.settled(n), estimate), [n])


def _ways(helper: Helper, call: Call, n: Term, k: Term) -> tuple[Term, Callable[[], None]]:
    """The ways to take `k` of `n` things, and a check of them. The helper gives 0 if they are too many."""
    b = call.b
    for each in dict.fromkeys((n, k)):
        call.require_not_negative(each, f"{call.name} is not defined for negative values")
    ways, impossible = call.library(helper, n, b.op(arith.Min, n, k)), b.op(Lt, n, k)
    problem = f"this {call.name} does not fit in {ways.type}: convert its argument with np.int64(...)"
    check = partial(call.require, b.op(Or, impossible, b.op(Ne, ways, 0)), OverflowError, problem)
    return b.op(Select, impossible, 0, ways), check


def count_ways(helper: Helper, call: Call, n: Term, k: Term) -> Term:
    ways, check = _ways(helper, call, n, k)
    check()
    return ways


def factorial(call: Call, n: Term) -> Term:
    b, (ways, check) = call.b, _ways(integers.falling_factorial, call, n, n)

    def as_float(scalar: Scalar) -> Term:
        return call.library(special.gamma, b.op(arith.Add, call.widened(b.cast(call.settled(n), scalar)), 1))

    return call.caller.unbounded(ways, Unbounded(as_float, check))


def perm(call: Call, n: Term, k: Option = None, /) -> Term:
    return Elementwise(2, None, partial(count_ways, integers.falling_factorial))(call, n, k or n)


def folded(helper: Helper, identity: int, call: Call, *numbers: Term) -> Term:
    """`gcd` or `lcm` of any number of integers."""
    first = [Const(ABSTRACT_INT, identity)] * (len(numbers) < 2)
    return reduce(partial(Elementwise(2, None, helper), call), [*first, *numbers])


# Sequences


def elements(call: Call, sequence: Term) -> Sequence[Term]:
    """Of a list, a tuple or a vector."""
    if not sequence.type.count or is_complex(sequence.type):
        raise call.error(f"needs a list, a tuple or a vector here, not {sequence.type}")
    call.caller.refuse_methods(
        sequence.type, "__contains__", "__len__", "__getitem__", "__array__", "__array_function__"
    )
    if isinstance(sequence.type, Array) and sequence.type.count > _MOST_ELEMENTS:
        raise call.error(f"takes at most {_MOST_ELEMENTS} elements", "write a loop")
    return [call.b.load(call.b.follow(each)) for each in call.b.parts(sequence)]


def best(rule: Rule, call: Call, first: Term, /, *others: Term) -> Term:
    """Python's `min` or `max`."""
    return reduce(partial(rule, call), [first, *others] if others else elements(call, first))


def _flattened(call: Call, a: Term) -> list[Term]:
    is_leaf = not a.type.count or is_complex(a.type)
    return [a] if is_leaf else [leaf for each in elements(call, a) for leaf in _flattened(call, each)]


def reduced(rule: Rule, call: Call, a: Term, /) -> Term:
    """One of NumPy's reductions, over every axis."""
    return reduce(partial(rule, call), call.numbers(*_flattened(call, a)))


def accumulated(operator: str, call: Call, a: Term, /) -> Term:
    """NumPy's `sum` or `prod`, which take integers to 64 bits."""
    numbers = _flattened(call, a)
    kinds = {each.type.kind for each in numbers}
    if any(is_complex(each.type) for each in numbers):
        return reduce(partial(call.operate, operator), numbers)
    if kinds <= {"i", "u"}:
        wide = U64 if kinds == {"u"} else I64
        numbers = [call.b.widened(each, call.span, wide) for each in numbers]
        numbers.sort(key=lambda each: each.type.abstract)
    return reduce(partial(call.operate, operator), call.numbers(*numbers))


def sum_(call: Call, sequence: Term, /, start: Term = ZERO) -> Term:
    return reduce(partial(call.operate, "+"), elements(call, sequence), start)


def prod(call: Call, sequence: Term, /, *, start: Term = ONE) -> Term:
    return reduce(partial(call.operate, "*"), elements(call, sequence), start)


def dot(call: Call, a: Term, b: Term, /) -> Term:
    left, right = elements(call, a), elements(call, b)
    if len(left) != len(right):
        raise call.error(f"takes two sequences of one length, not {len(left)} and {len(right)}")
    if any(each.type.count for each in (*left, *right)):
        raise call.error("takes vectors, or lists of numbers", "for a matrix product, write a @ b")
    # NumPy makes arrays first, so no product is narrower than the widest element.
    terms = [*left, *right]
    if any(each.type.has_narrow for each in terms):
        floats = [each for each in terms if each.type.kind == "f"]
        common = call.b.common_scalar(floats or call.numbers(*terms))
        left = [call.b.cast(each, scalar_of(call.b.program.concrete(common))) for each in left] if common else left
    return reduce(partial(call.operate, "+"), [call.operate("*", *pair) for pair in zip(left, right, strict=True)])


def quantified(kind: type[arith.ArithOp], call: Call, sequence: Term, /) -> Term:
    """`all` or `any`."""
    truths = [call.truth(each) for each in (elements(call, sequence) if sequence.type.count else [sequence])]
    lanes = [lane for each in truths for lane in call.b.parts(each) or [each]]
    return reduce(partial(call.b.op, kind), lanes)


def contains(call: Call, x: Term, sequence: Term, /) -> Term:
    items = elements(call, sequence)
    if any(each.type.count for each in (x, *items)):
        raise call.error("looks for a number among numbers in a kernel")
    return reduce(partial(call.b.op, Or), [call.operate("==", x, each) for each in items])
