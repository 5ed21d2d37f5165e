"""The host's functions on complex numbers."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from loomc.dialects import arith
from loomc.frontends.kernels import complex_functions
from loomc.frontends.kernels.complex_functions import OVERLOADS
from loomc.frontends.python.functions import bits
from loomc.frontends.python.functions.calls import Call, Rule
from loomc.frontends.typed.complexes import COMPLEX, is_complex
from loomc.frontends.typed.terms import ABSTRACT_FLOAT, ONE, ZERO, Const, Term


def make(call: Call, real: Term = ZERO, imag: Term | None = None) -> Term:
    """Python's `complex`."""
    return call.b.complex(real, imag) if imag else call.b.construct(COMPLEX[call.b.complex_scalar([real])], [real])


def _applied(function: Callable[..., Term]) -> Rule:
    """Its operand is no constant, whose result would have to be finite."""

    def rule(call: Call, z: Term, /) -> Term:
        return function(call.b, call.b.value(make(call, z)))

    return rule


def part(index: int, call: Call, z: Term, /) -> Term:
    if is_complex(z.type):
        return call.b.part(z, index)
    (x,) = call.numbers(z)
    return call.b.construct(x.type, []) if index else x


def _log(call: Call, z: Term, base: Term | None = None, /) -> Term:
    natural = _applied(OVERLOADS["log"])
    return call.b.binary("/", natural(call, z), natural(call, base)) if base else natural(call, z)


def _log_to(base: int, call: Call, z: Term, /) -> Term:
    return call.b.binary("/", _log(call, z), Const(ABSTRACT_FLOAT, math.log(base)))


def _classify(operator: str, joined: type[arith.ArithOp], call: Call, z: Term, /) -> Term:
    return call.b.op(
        joined, *(bits.classify(operator, call, each) for each in call.b.parts(call.b.value(make(call, z))))
    )


def _polar(call: Call, z: Term, /) -> Term:
    return call.caller.tuple_of([_applied(each)(call, z) for each in (OVERLOADS["abs"], complex_functions.phase)])


def _where(call: Call, condition: Term, x: Term, y: Term, /) -> Term:
    b, scalar = call.b, call.b.complex_scalar([x, y])
    pairs = zip(b.components(x, scalar), b.components(y, scalar), strict=True)
    return b.complex(*(b.op(arith.Select, call.truth(condition), *pair) for pair in pairs))


def _operator(symbol: str) -> Rule:
    return lambda call, a, b, /: call.operate(symbol, a, b)


#: These are `cmath`'s for any argument, and NumPy's for a complex one.
_SHARED: dict[str, Rule] = {
    **{name: _applied(function) for name, function in OVERLOADS.items() if name != "abs"},
    "log10": partial(_log_to, 10),
    "isnan": partial(_classify, ">", arith.Or),
    "isinf": partial(_classify, "==", arith.Or),
    "isfinite": partial(_classify, "<", arith.And),
}
#: The functions that need no complex argument, as rows of the table.
RULES: dict[str, Rule] = {
    **{f"cmath.{name}": rule for name, rule in _SHARED.items()},
    "cmath.log": _log,
    "cmath.phase np.angle": _applied(complex_functions.phase),
    "cmath.polar": _polar,
    "cmath.rect": lambda call, r, phi, /: complex_functions.from_polar(call.b, r, phi),
    "builtins.complex": make,
    "np.real": partial(part, 0),
    "np.imag": partial(part, 1),
    "np.conjugate": lambda call, z, /: (
        complex_functions.conjugate(call.b, z) if is_complex(z.type) else part(0, call, z)
    ),
}
_SYMBOLS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "power": "**",
    "equal": "==",
    "not_equal": "!=",
}
#: What stands in for the rules of other functions, where an argument is complex.
OVERRIDES: dict[str, Rule] = {
    **{f"np.{name}": rule for name, rule in _SHARED.items()},
    **{f"np.{name}": _operator(symbol) for name, symbol in _SYMBOLS.items()},
    **dict.fromkeys(("builtins.abs", "np.absolute"), _applied(OVERLOADS["abs"])),
    "np.log2": partial(_log_to, 2),
    "np.negative": lambda call, z, /: call.b.unary("-", z),
    "np.square": lambda call, z, /: call.operate("*", z, z),
    "np.reciprocal": lambda call, z, /: call.operate("/", ONE, z),
    "np.where": _where,
}
