"""The builtins of .flow that touch nothing outside the program: numbers, strings, arrays and maps."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable
from functools import reduce
from typing import Any

from loomc.frontends.flow.values import (
    BINARY,
    Fault,
    Sized,
    check_length,
    equal,
    expect,
    f32,
    kind_of,
    like,
    number,
    position,
    show,
    to_bits,
    truthy,
    whole,
    wrap,
)

Builtin = Callable[..., Any]


def _real(function: Callable[..., float]) -> Builtin:
    """A function of floats, with IEEE's results where Python would raise."""

    def apply(*args: Any) -> float:
        given = [f32(number(each)) for each in args]
        try:
            return f32(function(*given))
        except OverflowError:
            return math.inf
        except ValueError:
            return math.nan

    return apply


def _rounding(function: Callable[[float], float]) -> Builtin:
    return lambda x: x if isinstance(x, int) or not math.isfinite(number(x)) else float(function(x))


def _logarithm(function: Callable[[float], float]) -> Builtin:
    return _real(lambda x: function(x) if x else -math.inf)


def _extreme(choose: Callable[..., Any]) -> Builtin:
    def apply(first: Any, *rest: Any) -> Any:
        numbers = [number(each) for each in ([first, *rest] if rest else _filled(first))]
        best = choose((each for each in numbers if each == each), default=math.nan)
        return like(best, *numbers) if all(isinstance(each, int) for each in numbers) else f32(best)

    return apply


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, Sized) and number(exponent) >= 0 and exponent == whole(exponent):
        return like(pow(base, whole(exponent), 1 << 64), base)
    return _real(lambda x, y: math.pow(x, y) if x or y >= 0 else math.inf)(base, exponent)


def _filled(array: Any) -> Any:
    if not expect(array, list):
        raise Fault("this array is empty")
    return array


def _to_float(value: Any) -> float:
    try:
        return f32(float(value) if type(value) is str else number(value))
    except ValueError:
        raise Fault(f"'{value[:40]}' is not a number") from None


def _to_int(value: Any) -> int:
    exact = type(value) is str and len(value) < 20 and value.strip().removeprefix("-").isdecimal()
    return wrap(int(value) if exact else whole(_to_float(value) if type(value) is str else value))


def _length(value: Any) -> float:
    return float(len(value if type(value) in (str, dict) else expect(value, list)))


def _character(code: Any) -> str:
    if not 0 <= whole(code) <= 0x10FFFF or 0xD800 <= whole(code) < 0xE000:
        raise Fault(f"{show(code)} is no character's code")
    return chr(whole(code))


def _push(array: Any, value: Any) -> float:
    check_length(len(expect(array, list)) + 1)
    array.append(value)
    return 0.0


def _extend(array: Any, more: Any) -> float:
    check_length(len(expect(array, list)) + len(expect(more, list)))
    array += more
    return 0.0


def _find(sequence: Any, wanted: Any) -> float:
    if type(sequence) is str:
        return float(sequence.find(show(wanted)))
    return float(next((index for index, each in enumerate(expect(sequence, list)) if equal(each, wanted)), -1))


def _slice(sequence: Any, start: Any, end: Any) -> Any:
    return (sequence if type(sequence) is str else expect(sequence, list))[max(0, whole(start)) : max(0, whole(end))]


def _join(array: Any, separator: Any) -> str:
    pieces = [show(each) for each in expect(array, list)]
    check_length(sum(map(len, pieces)) + len(pieces) * len(expect(separator, str)))
    return str(separator.join(pieces))


def _replace(text: Any, old: Any, new: Any) -> str:
    check_length(len(expect(text, str)) + text.count(expect(old, str)) * len(expect(new, str)))
    return str(text.replace(old, new))


def _repeat(sequence: Any, count: Any) -> Any:
    check_length(max(1, len(sequence)) * whole(count))
    return sequence * max(0, whole(count))


def _map_set(table: Any, key: Any, value: Any) -> float:
    expect(table, dict)[show(key)] = value
    return 0.0


def _assert(condition: Any, message: Any = "") -> float:
    if not truthy(condition):
        raise Fault(f"assertion failed: {show(message)}".removesuffix(": "))
    return 1.0


def _function(value: Any) -> Builtin:
    if not callable(value):
        raise Fault(f"expected a function, not {kind_of(value)}")
    return value  # type: ignore[no-any-return]


def _sorted(array: Any) -> list[Any]:
    strings = all(type(each) is str for each in expect(array, list))
    return sorted(array if strings else map(number, array))


def count_from(start: Any, end: Any = None, step: Any = 1) -> Any:
    """The values of `range`, one at a time. They are floats if any argument is one."""
    start, end = (0, start) if end is None else (start, end)
    if not number(step):
        raise Fault("a range's step cannot be 0")
    if type(number(start)) is type(number(end)) is type(step) is int:
        yield from range(start, end, step)
        return
    if all(isinstance(each, int) for each in (start, end, step)):
        yield from (like(each, start, end, step) for each in range(start, end, step))
        return
    index = 0
    while ((value := f32(start + index * step)) < end) if step > 0 else ((value := f32(start + index * step)) > end):
        yield value
        index += 1


def _range(start: Any, end: Any = None, step: Any = 1) -> list[Any]:
    if number(step):
        check_length(whole((number(start) if end is None else number(end) - number(start)) / step))
    return list(count_from(start, end, step))


def _bytes_of(value: Any) -> bytes:
    return struct.pack("<f", f32(number(value)))


BUILTINS: dict[str, Builtin] = {
    **{
        name: _real(getattr(math, name))
        for name in ("sqrt", "exp", "sin", "cos", "tan", "asin", "acos", "atan", "atan2", "tanh")
    },
    "pow": _power,
    "log": _logarithm(math.log),
    "ln": _logarithm(math.log),
    "log2": _logarithm(math.log2),
    "log10": _logarithm(math.log10),
    "floor": _rounding(math.floor),
    "ceil": _rounding(math.ceil),
    "trunc": _rounding(math.trunc),
    "round": _rounding(lambda x: math.copysign(math.floor(abs(x) + 0.5), x)),
    "fract": _real(lambda x: x % 1),
    "lerp": lambda a, b, t: BINARY["+"](number(a), BINARY["*"](BINARY["-"](b, a), t)),
    "abs": lambda x: like(abs(x), x) if isinstance(x, int) else abs(number(x)),
    "sign": lambda x: like((x > 0) - (x < 0), x) if isinstance(x, Sized) else float((number(x) > 0) - (x < 0)),
    "min": _extreme(min),
    "max": _extreme(max),
    "min_val": _extreme(min),
    "max_val": _extreme(max),
    "clamp": lambda x, low, high: BUILTINS["min"](BUILTINS["max"](x, low), high),
    "sum": lambda array: reduce(BINARY["+"], map(number, expect(array, list)), 0.0),
    "int": _to_int,
    "float": _to_float,
    "str": show,
    "type_of": kind_of,
    "is_none": lambda value: float(value is None),
    "is_nan": lambda x: float(math.isnan(number(x))),
    "is_inf": lambda x: float(math.isinf(number(x))),
    "float_to_bits": lambda x: to_bits(number(x)),
    "bits_to_float": lambda bits: struct.unpack("<f", (whole(bits) & 0xFFFFFFFF).to_bytes(4, "little"))[0],
    "float_byte": lambda x, index: float(_bytes_of(x)[position([0] * 4, index)]),
    "assert": _assert,
    "len": _length,
    "chr": _character,
    "ord": lambda text: float(ord(text[position(expect(text, str), 0)])),
    "char_at": lambda text, index: text[position(expect(text, str), index)],
    "substr": lambda text, start, length: _slice(expect(text, str), start, whole(start) + whole(length)),
    "split": lambda text, separator: (
        expect(text, str).split(separator) if expect(separator, str) else list(expect(text, str))
    ),
    "join": _join,
    "replace": _replace,
    "repeat": lambda text, count: _repeat(expect(text, str), count),
    "trim": lambda text: expect(text, str).strip(),
    "to_upper": lambda text: expect(text, str).upper(),
    "to_lower": lambda text: expect(text, str).lower(),
    "starts_with": lambda text, prefix: float(expect(text, str).startswith(expect(prefix, str))),
    "ends_with": lambda text, suffix: float(expect(text, str).endswith(expect(suffix, str))),
    "contains": lambda sequence, wanted: float(_find(sequence, wanted) >= 0),
    "index_of": _find,
    "find": _find,
    "push": _push,
    "pop": lambda array: _filled(array).pop(),
    "extend": _extend,
    "first": lambda array: _filled(array)[0],
    "last": lambda array: _filled(array)[-1],
    "slice": _slice,
    "clone": lambda array: list(expect(array, list)),
    "reverse": lambda array: expect(array, list)[::-1],
    "sort_array": _sorted,
    "array_new": lambda count, value: _repeat([value], count),
    "range": _range,
    "range_array": _range,
    "map_each": lambda array, function: [_function(function)(each) for each in list(expect(array, list))],
    "filter": lambda array, keep: [each for each in list(expect(array, list)) if truthy(_function(keep)(each))],
    "reduce": lambda array, first, function: reduce(_function(function), list(expect(array, list)), first),
    "map": lambda: {},
    "map_get": lambda table, key: expect(table, dict).get(show(key)),
    "map_set": _map_set,
    "map_has": lambda table, key: float(show(key) in expect(table, dict)),
    "map_remove": lambda table, key: expect(table, dict).pop(show(key), None),
    "map_keys": lambda table: list(expect(table, dict)),
    "map_values": lambda table: list(expect(table, dict).values()),
}
#: Those whose time does not grow with their first argument.
CHEAP = frozenset(["len", "push", "pop", "first", "last", "char_at", "ord", "substr", "slice", "type_of", "extend"])
CHEAP |= {"is_none", "map_get", "map_set", "map_has", "map_remove"}
