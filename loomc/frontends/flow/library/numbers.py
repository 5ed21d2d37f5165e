"""The builtins for numbers and their bits."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any

from loomc.frontends.flow import values
from loomc.frontends.flow.operators import BINARY
from loomc.frontends.flow.values import Exact, Fault, Sized, f32, like, number, show, to_bits, whole, wrap
from loomc.ir import I64

_INTEGER = re.compile(r"\s*[-+]?\d{1,100}\s*")
_FROM_MATH = ("sqrt", "exp", "sin", "cos", "tan", "asin", "acos", "atan", "tanh")


def _ieee(function: Callable[..., float], *args: Any) -> float:
    """A function of floats, with IEEE's results where Python would raise."""
    given = [each if type(each) is float else f32(number(each)) for each in args]
    try:
        return f32(function(*given))
    except OverflowError:
        return math.inf
    except ValueError:
        return math.nan


def _real(function: Callable[[float], float]) -> Callable[[Any], float]:
    return lambda x: _ieee(function, x)


def _rounding(function: Callable[[float], float]) -> Callable[[Any], Any]:
    return lambda x: x if isinstance(x, int) or not math.isfinite(number(x)) else math.copysign(function(x), x)


def _logarithm(function: Callable[[float], float]) -> Callable[[Any], float]:
    return _real(lambda x: function(x) if x else -math.inf)


def _extreme(choose: Callable[..., Any]) -> Callable[..., Any]:
    def apply(first: Any, *rest: Any) -> Any:
        if len(rest) == 1 and type(first) is float is type(rest[0]) and first == first:
            return choose(first, rest[0])
        numbers = [number(each) for each in ([first, *rest] if rest else values.filled(first))]
        best = choose((each for each in numbers if each == each), default=math.nan)
        if type(best) is Exact:
            return best
        return like(best, *numbers) if all(isinstance(each, int) for each in numbers) else f32(best)

    return apply


_least, _greatest = _extreme(min), _extreme(max)


def _float_power(x: float, y: float) -> float:
    try:
        return math.pow(x, y) if x or not y < 0 else 1 / math.pow(x, -y)
    except (OverflowError, ZeroDivisionError):
        return math.copysign(math.inf, x) if y % 2 == 1 else math.inf


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, Sized) and number(exponent) >= 0 and exponent == whole(exponent):
        return like(pow(base, whole(exponent), 1 << 64), base)
    return _ieee(_float_power, base, exponent)


def _parsed(text: str) -> float:
    try:
        if "_" not in text:
            return float(text)
    except ValueError:
        pass
    raise Fault(f"'{text[:40]}' is not a number")


def _to_float(value: Any) -> float:
    return value if type(value) is float else f32(_parsed(value) if type(value) is str else number(value))


def _to_int(value: Any) -> int:
    """A float saturates, as in a kernel."""
    if type(value) is float:
        return int(min(max(whole(value), I64.lowest), I64.highest))
    if type(value) is not str:
        return wrap(whole(value))
    result = int(value) if _INTEGER.fullmatch(value) else whole(_parsed(value))
    if wrap(result) != result:
        raise Fault(f"'{value[:40]}' does not fit in an int")
    return result


def _shifted(operator: str) -> Callable[[Any, Any], Any]:
    """Unlike the operators, these shift every bit out."""
    return lambda x, count: BINARY[operator](x, count) if 0 <= whole(count) < 32 else BINARY["&"](x, 0)


def _assert(condition: Any, message: Any = "") -> float:
    if not values.truthy(condition):
        raise Fault(f"assertion failed: {show(message)}".removesuffix(": "))
    return 1.0


BUILTINS: dict[str, Callable[..., Any]] = {
    **{name: _real(getattr(math, name)) for name in _FROM_MATH},
    "atan2": lambda y, x: _ieee(math.atan2, y, x),
    "pow": _power,
    "log": _logarithm(math.log),
    "ln": _logarithm(math.log),
    "log2": _logarithm(math.log2),
    "log10": _logarithm(math.log10),
    "floor": _rounding(math.floor),
    "ceil": _rounding(math.ceil),
    "trunc": _rounding(math.trunc),
    "round": _rounding(lambda x: math.floor(abs(x) + 0.5)),
    "fract": _real(lambda x: x % 1),
    "lerp": lambda a, b, t: BINARY["+"](number(a), BINARY["*"](BINARY["-"](b, a), t)),
    "abs": lambda x: like(abs(x), x) if isinstance(x, int) else abs(number(x)),
    "sign": lambda x: like((x > 0) - (x < 0), x) if isinstance(x, Sized) else float((number(x) > 0) - (x < 0)),
    "min": _least,
    "max": _greatest,
    "min_val": _least,
    "max_val": _greatest,
    "clamp": lambda x, low, high: _least(_greatest(x, low), high),
    "int": _to_int,
    "float": _to_float,
    "type_of": values.kind_of,
    "is_none": lambda value: float(value is None),
    "is_nan": lambda x: float(math.isnan(number(x))),
    "is_inf": lambda x: float(math.isinf(number(x))),
    "float_to_bits": lambda x: to_bits(number(x)),
    "bits_to_float": lambda bits: values.from_bits(whole(bits) & 0xFFFFFFFF),
    "float_byte": lambda x, index: float(to_bits(number(x)) >> 8 * values.position([0] * 4, index) & 0xFF),
    "bit_and": BINARY["&"],
    "bit_or": BINARY["|"],
    "bit_xor": BINARY["^"],
    "bit_shl": _shifted("<<"),
    "bit_shr": _shifted(">>"),
    "bit_test": lambda x, bit: float(0 <= whole(bit) < 64 and whole(x) >> whole(bit) & 1),
    "assert": _assert,
}
