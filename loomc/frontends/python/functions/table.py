"""The host's functions that kernels have, each with its own meaning, and advice for those that they lack."""

from __future__ import annotations

import builtins
import cmath
import math
from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np

from loomc.dialects import arith
from loomc.dialects.arith import And, Ceil, Floor, Not, Or, Round, Trunc, Xor
from loomc.frontends.kernels import intrinsics, matrices
from loomc.frontends.python.functions import bits, complexes, operators, rules
from loomc.frontends.python.functions.calls import Call, Elementwise, Rule, is_helper
from loomc.frontends.python.functions.library import floats, gradients, integers, special
from loomc.frontends.python.functions.rules import unchanged
from loomc.frontends.typed.terms import Term
from loomc.ir import I8, I16, I32, I64, U8, U16, U32, U64

#: The calls that stand for a constant NaN, and for `x in items`.
NAN = "math.nan"
CONTAINS = "'in'"


def _operator(symbol: str, on_bools: type[arith.ArithOp] | None = None) -> Rule:
    def rule(call: Call, a: Term, b: Term, /) -> Term:
        call.numbers(a, b)
        if on_bools and a.type.kind == b.type.kind == "b":
            return call.b.op(on_bools, a, b)
        return call.operate(symbol, a, b)

    return rule


def _negative(call: Call, x: Term) -> Term:
    return call.b.unary("-", x)


_INTEGERS = I8, U8, I16, U16, I32, U32, I64, U64
_ARCS = {name: "arc" + name[1:] for name in ("asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh")}
_SYMBOLS = {"subtract": "-", "divide": "/", "floor_divide": "//", "remainder": "%", "power": "**"}
_SYMBOLS |= {"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^", "left_shift": "<<", "right_shift": ">>"}
_SYMBOLS |= {"equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}

#: Each rule, under the functions that it is for. A name without a module is both `math`'s and NumPy's.
_RULES: dict[str, Rule] = {
    **{
        f"math.{op.short} np.{_ARCS.get(op.short, op.short)}": Elementwise(op.arity, op)
        for op in (*arith.TRANSCENDENTAL, arith.Sqrt, arith.Fma)
        if op.short not in ("log", "pow")
    },
    # Conversions and rounding
    "builtins.float": rules.to_float,
    "builtins.int": rules.to_int,
    "np.bool_": lambda call, x, /: call.truth(x),
    **{f"np.{'u' * (t.kind == 'u')}int{t.bits}": partial(rules.to_integer, t) for t in _INTEGERS},
    **{f"math.{op.short}": Elementwise(1, partial(rules.whole, op), unchanged) for op in (Floor, Ceil, Trunc)},
    **{f"np.{op.short}": Elementwise(1, op, unchanged) for op in (Floor, Ceil, Trunc)},
    "np.fix": Elementwise(1, Trunc, unchanged),
    "np.rint": Elementwise(1, Round),
    "builtins.round": rules.round_,
    "np.round np.around": rules.numpy_round,
    "modf": Elementwise(1, floats.modf),
    # Signs
    "builtins.abs np.absolute": Elementwise(1, arith.Abs, lambda call, x: call.builtin("abs", x)),
    "fabs": Elementwise(1, arith.Abs),
    "np.negative": Elementwise(1, _negative, _negative),
    "np.positive": Elementwise(1, unchanged, unchanged),
    "np.sign": Elementwise(1, floats.sign, integers.sign),
    "np.signbit": Elementwise(1, bits.signbit),
    "copysign": Elementwise(2, bits.copysign),
    "np.heaviside": Elementwise(2, floats.heaviside),
    # Comparisons and choices
    "builtins.min": partial(rules.best, partial(rules.extreme, "min", floats.least)),
    "builtins.max": partial(rules.best, partial(rules.extreme, "max", floats.greatest)),
    "np.minimum": rules.minimum,
    "np.maximum": rules.maximum,
    "np.fmin": partial(rules.extreme, "min", arith.Min),
    "np.fmax": partial(rules.extreme, "max", arith.Max),
    "np.clip": rules.clip,
    "np.where": rules.where,
    "math.isclose": rules.isclose,
    "np.isclose": rules.numpy_isclose,
    # The makeup of a float
    NAN: bits.nan,
    "isnan": Elementwise(1, partial(bits.classify, ">")),
    "isinf": Elementwise(1, partial(bits.classify, "==")),
    "isfinite": Elementwise(1, partial(bits.classify, "<")),
    "np.isposinf": Elementwise(1, floats.is_positive_infinity),
    "np.isneginf": Elementwise(1, floats.is_negative_infinity),
    "np.nan_to_num": rules.nan_to_num,
    "frexp": Elementwise(1, rules.frexp),
    "ldexp": rules.ldexp,
    "nextafter": Elementwise(2, bits.nextafter),
    "math.ulp": Elementwise(1, floats.ulp, widens=False),
    "np.spacing": Elementwise(1, rules.spacing),
    "np.finfo": bits.finfo,
    "np.iinfo": bits.iinfo,
    # Division
    "divmod builtins.divmod": rules.divmod_,
    "math.fmod": rules.fmod,
    "np.fmod": rules.numpy_fmod,
    "math.remainder": rules.remainder,
    "np.reciprocal": Elementwise(1, rules.reciprocal, rules.reciprocal),
    # Powers, logarithms and angles
    "builtins.pow": rules.pow_,
    "math.pow np.float_power": lambda call, x, y, /: call.b.in_range("**", x, y, partial(operators.float_power, call)),
    "np.square": lambda call, x, /: call.operate("*", *call.numbers(x, x)),
    "cbrt": Elementwise(1, floats.cbrt),
    "math.hypot": rules.hypot,
    "np.hypot": Elementwise(2, rules.hypot),
    "math.dist": rules.dist,
    "math.log": rules.log,
    "np.log": Elementwise(1, arith.OPS["log"]),
    "log10": Elementwise(1, lambda call, x: intrinsics.log10(call.b, x)),
    "np.logaddexp": Elementwise(2, special.logaddexp),
    "np.logaddexp2": Elementwise(2, special.logaddexp2),
    "math.gamma": Elementwise(1, special.gamma),
    "math.lgamma": Elementwise(1, special.lgamma),
    "np.sinc": Elementwise(1, special.sinc),
    "degrees np.rad2deg": Elementwise(1, floats.degrees),
    "radians np.deg2rad": Elementwise(1, floats.radians),
    # Integers
    "math.gcd": partial(rules.folded, integers.gcd, 0),
    "math.lcm": partial(rules.folded, integers.lcm, 1),
    "np.gcd": Elementwise(2, None, integers.gcd),
    "np.lcm": Elementwise(2, None, integers.lcm),
    "math.isqrt": Elementwise(1, None, rules.isqrt),
    "math.factorial": Elementwise(1, None, rules.factorial),
    "math.perm": rules.perm,
    "math.comb": Elementwise(2, None, partial(rules.count_ways, integers.binomial)),
    "np.bitwise_count": Elementwise(1, None, lambda call, n: call.builtin("countOneBits", call.builtin("abs", n))),
    # Operators by name
    "np.add": _operator("+", Or),
    "np.multiply": _operator("*", And),
    **{f"np.{name}": _operator(symbol) for name, symbol in _SYMBOLS.items()},
    "np.invert": Elementwise(1, None, Not, Not),
    **{f"np.logical_{op.short}": partial(rules.logical, op) for op in (And, Or, Xor)},
    "np.logical_not": lambda call, x, /: call.b.op(Not, call.truth(x)),
    # Lists, tuples and vectors
    "builtins.sum": rules.sum_,
    "math.prod": rules.prod,
    "builtins.all np.all": partial(rules.quantified, And),
    "builtins.any np.any": partial(rules.quantified, Or),
    "np.sum": partial(rules.accumulated, "+"),
    "np.prod": partial(rules.accumulated, "*"),
    "np.min np.amin": partial(rules.reduced, rules.minimum),
    "np.max np.amax": partial(rules.reduced, rules.maximum),
    "np.dot math.sumprod": rules.dot,
    "np.cross": lambda call, a, b, /: call.builtin("cross", a, b),
    # Matrices
    "np.transpose": lambda call, a, /: call.builtin("transpose", a),
    "np.linalg.det": lambda call, a, /: call.builtin("determinant", a),
    "np.linalg.inv": lambda call, a, /: matrices.inverse(call.b, a),
    **complexes.RULES,
}

_MODULES = {"math": math, "np": np, "builtins": builtins, "cmath": cmath, "np.linalg": np.linalg}

#: The host's function and its rule, under the name that a translated call has. No program can spell one.
FUNCTIONS: dict[str, tuple[Any, Rule]] = {
    f"{module}.{name}": (vars(_MODULES[module])[name], rule)
    for names, rule in _RULES.items()
    for given, _, name in (each.rpartition(".") for each in names.split())
    for module in ([given] if given else ["math", "np"])
    if name in vars(_MODULES[module])
} | {CONTAINS: (lambda x, items: x in items, rules.contains)}
#: Those that give a Python int, whatever kind of integer they are given.
GIVING_INTS = {int, round, math.floor, math.ceil, math.trunc}
GIVING_INTS |= {math.gcd, math.lcm, math.isqrt, math.factorial, math.perm, math.comb}
#: The library's functions, which call one another.
HELPERS = {
    f"{module.__name__.rpartition('.')[2]}.{name}": thing
    for module in (floats, gradients, integers, special)
    for name, thing in vars(module).items()
    if is_helper(thing)
}
_NAMES = {function: name for name, (function, _) in FUNCTIONS.items()} | {v: k for k, v in HELPERS.items()}


def name_of(function: object) -> str | None:
    return _NAMES.get(function) if callable(function) and isinstance(function, Hashable) else None


_ADVICE = {
    "zeros empty ones full zeros_like empty_like": "loomc.local(loomc.f32, 3) is a local array of zeros",
    "array asarray": "write a list, or a vector such as loomc.vec3f(x, y, z)",
    "matmul vdot inner": "for vectors and matrices, write a @ b; for arrays, write a loop",
    "norm": "for a vector, use loomc.length",
    "fsum mean argmin argmax std var cumsum sort sorted": "write a loop, or call loomc.lib.ops outside the kernel",
    "random rand randn randint uniform normal": "use loomc.random_uniform(seed, index) or loomc.random_normal",
    "zip reversed enumerate": "loop over it, or pass it to list",
    "select piecewise choose": "write x if condition else y",
    "partial": "write a lambda",
    "format str repr": 'to show a value, write print(f"{x}")',
    "add sub mul truediv floordiv mod and_ or_ xor": "use a lambda, or NumPy's function, such as np.add",
    "interp": "between two values, use loomc.mix(a, b, share)",
    "polyval": "write a loop over the coefficients: y = y * x + c",
}
#: What to write in place of functions that kernels lack, by their names.
INSTEAD = {name: advice for names, advice in _ADVICE.items() for name in names.split()}
