"""Functions of single elements. NumPy's own function says which dtypes each computes in, and a table gives its text."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import numpy as np

from loomc.array_api._operands import (
    BOOL,
    Operand,
    Recipe,
    broadcast_shape,
    build,
    checked,
    compute,
    dtypes_of,
    number,
    operands,
    recipe,
    result_type,
)
from loomc.jit.arrays import Device, DeviceArray
from loomc.jit.fusion import evaluation
from loomc.jit.fusion.nodes import DType, Scalar, cast, type_name, widened
from loomc.jit.layouts import as_dtype, kind_of

Unary = Callable[[Any], DeviceArray]
Binary = Callable[[Any, Any], DeviceArray]
_F = TypeVar("_F", bound=Callable[..., DeviceArray])

_COMPARISONS = {"equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<=", "greater": ">"}
_COMPARISONS |= {"greater_equal": ">="}
_BUILTINS = "acos acosh asin asinh atan atanh cos cosh exp expm1 log log10 log1p log2 sin sinh sqrt tan tanh"
_SHIFT = "select({T}(0), {0} %s u32({1}), {U}({1}) < {bits})"

#: The .flow text of each function, by the kinds of dtype that it is for. T is the type that it computes in, U the
#: unsigned one of as many bits, and inf has the bits of an infinity.
_TEXTS: dict[str, dict[str, str]] = {
    **{name: {"f": f"{name}({{0}})"} for name in _BUILTINS.split()},
    **{name: {"f": f"{name}({{0}})", "biu": "{0}"} for name in ("ceil", "floor", "trunc")},
    **{
        name: {"iuf": f"{{0}} {sign} {{1}}", "b": f"u32({{0}}) {sign} u32({{1}})"}
        for name, sign in _COMPARISONS.items()
    },
    "abs": {"if": "abs({0})", "bu": "{0}"},
    "add": {"iuf": "{0} + {1}", "b": "{0} || {1}"},
    "atan2": {"f": "atan2({0}, {1})"},
    "bitwise_and": {"iu": "{0} & {1}", "b": "{0} && {1}"},
    "bitwise_invert": {"iu": "~{0}", "b": "!{0}"},
    "bitwise_left_shift": {"iu": _SHIFT % "<<"},
    "bitwise_or": {"iu": "{0} | {1}", "b": "{0} || {1}"},
    "bitwise_right_shift": {"u": _SHIFT % ">>", "i": "{0} >> u32(min({U}({1}), {bits} - 1))"},
    "bitwise_xor": {"iu": "{0} ^ {1}", "b": "{0} != {1}"},
    "copysign": {"f": "array_copysign({0}, {1})"},
    "divide": {"f": "{0} / {1}"},
    "floor_divide": {
        "f": "array_floor_divide({0}, {1})",
        "iu": "select({0} / {1} - {T}(array_is_opposed({0} % {1}, {1})), {T}(0), {1} == 0)",
    },
    "hypot": {"f": "array_hypot({0}, {1}, {inf})"},
    "isfinite": {"f": "float_to_bits(abs({0})) < {inf}", "biu": "true"},
    "isinf": {"f": "float_to_bits(abs({0})) == {inf}", "biu": "false"},
    "isnan": {"f": "float_to_bits(abs({0})) > {inf}", "biu": "false"},
    "logaddexp": {"f": "array_logaddexp({0}, {1})"},
    "logical_and": {"b": "{0} && {1}"},
    "logical_not": {"b": "!{0}"},
    "logical_or": {"b": "{0} || {1}"},
    "logical_xor": {"b": "{0} != {1}"},
    "maximum": {"f": "array_maximum({0}, {1}, {inf})", "iu": "max({0}, {1})", "b": "{0} || {1}"},
    "minimum": {"f": "array_minimum({0}, {1}, {inf})", "iu": "min({0}, {1})", "b": "{0} && {1}"},
    "multiply": {"iuf": "{0} * {1}", "b": "{0} && {1}"},
    "negative": {"f": "-{0}", "iu": "{T}(0) - {0}"},
    "positive": {"iuf": "{0}"},
    "pow": {"f": "pow({0}, {1})", "iu": "array_integer_power({0}, {1}, {bits})"},
    "reciprocal": {"f": "1 / {0}"},
    "remainder": {"f": "array_float_remainder({0}, {1}, {T}(0))", "iu": "array_remainder({0}, {1}, {T}(0))"},
    "rint": {"f": "round({0})"},
    "sign": {"f": "select(sign({0}) + 0, {0}, array_isnan({0}, {inf}))", "i": "sign({0})", "u": "min({0}, 1)"},
    "signbit": {"f": "array_signbit({0})"},
    "square": {"iuf": "{0} * {0}"},
    "subtract": {"iuf": "{0} - {1}"},
}
#: As in NumPy, these powers of floats are exact or correctly rounded.
_POWERS = {2: "square", 0.5: "sqrt", 1: "positive", -1: "reciprocal"}


@cache
def text_of(name: str, dtype: DType) -> str:
    """The text of a function for operands of one dtype, which have been widened unless they are bools."""
    found = next((text for kinds, text in _TEXTS[name].items() if kind_of(dtype) in kinds), None)
    if found is None:
        raise TypeError(f"{name} is not defined for {dtype}")
    wide = widened(dtype)
    bits, scalar = 8 * wide.itemsize, type_name(wide)
    infinity = "u32(0x7F800000)" if bits == 32 else "u64(0x7FF0000000000000)"
    return found.format("{0}", "{1}", T=scalar, U=f"u{bits}", bits=bits, inf=infinity)


@cache
def _resolve(name: str, given: tuple[Any, ...]) -> tuple[str, tuple[DType, ...], DType]:
    """The text, the dtypes of the operands and that of the result."""
    try:
        *dtypes, result = getattr(np, name).resolve_dtypes((*given, None))
    except TypeError:
        shown = " and ".join(getattr(each, "__name__", str(each)) for each in given)
        raise TypeError(f"{name} is not defined for {shown}") from None
    dtypes = [BOOL] * len(dtypes) if name.startswith("logical") else dtypes
    text = text_of(name, checked(name, dtypes[0]))
    if name in _COMPARISONS and dtypes[0] != dtypes[1]:
        # One is an i64 and the other a u64. A negative one settles it.
        signed = int(dtypes[1].kind == "i")
        outcome = str(bool(getattr(np, name)(*[(-1, 0), (0, -1)][signed]))).lower()
        text = f"select(u64({{0}}) {_COMPARISONS[name]} u64({{1}}), {outcome}, {{{signed}}} < 0)"
    return text, tuple(dtypes), result


def _loop(name: str, values: list[Operand]) -> tuple[str, tuple[DType, ...], DType]:
    """Unless there are only Python numbers, each of those is weak."""
    is_weak = any(type(each) not in (int, float) for each in values)
    weak: list[Any] = [type(x) if is_weak and type(x) in (int, float) else result_type(x) for x in values]
    return _resolve(name, tuple(weak))


#: The operands' dtypes and the recipe, by a function's name and the dtype of each array or the class of each number.
_recipes: dict[tuple[object, ...], tuple[tuple[DType, ...], Recipe]] = {}


def _apply(name: str, *given: Any) -> DeviceArray:
    device, values = operands(name, *given)
    kinds = name, *[each._dtype if isinstance(each, DeviceArray) else type(each) for each in values]
    if (known := _recipes.get(kinds)) is None:
        text, dtypes, result = _loop(name, values)
        known = dtypes, recipe(text, dtypes_of(values), dtypes, result)
        # The dtype of a Python integer by itself depends on its value.
        if any(isinstance(each, DeviceArray) for each in values):
            _recipes[kinds] = known
    dtypes, how = known
    if name in _COMPARISONS:
        for at, (value, dtype) in enumerate(zip(values, dtypes, strict=True)):
            if type(value) is int and dtype.kind in "iu" and not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
                outcome = getattr(np, name)(*[(1, 0), (0, 1)][at != (value < 0)])
                return filled(device, broadcast_shape(name, values), outcome)
    return build(name, how, device, values)


def _unary(name: str) -> Unary:
    def function(x: Any, /) -> DeviceArray:
        return _apply(name, x)

    return _named(function, name)


def _binary(name: str) -> Binary:
    def function(x1: Any, x2: Any, /) -> DeviceArray:
        return _apply(name, x1, x2)

    return _named(function, name)


def _named(function: _F, name: str) -> _F:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"As `numpy.{name}`, for each element."
    return function


def filled(device: Device, shape: tuple[int, ...], value: np.generic) -> DeviceArray:
    """An array of one number, which takes no memory until something needs that."""
    wide = widened(value.dtype)
    text = cast("{0}", wide, value.dtype)
    return evaluation.apply(device, text, [Scalar(value.astype(wide))], shape, value.dtype)


def astype(x: Any, dtype: Any, /, *, copy: bool = True) -> DeviceArray:
    """The elements in another dtype. A float that an integer cannot hold gives the nearest that it can."""
    wanted = as_dtype(dtype)
    if isinstance(x, DeviceArray) and x.dtype == wanted and not (copy and type_name(wanted)):
        return x.copy() if copy else x
    device, (value,) = operands("astype", x)
    if not isinstance(value, DeviceArray):
        return filled(device, (), number(result_type(value).type(value), checked("astype", wanted)))
    return evaluation.apply(device, cast("{0}", value.dtype, checked("astype", wanted)), [value], value.shape, wanted)


def pow(x1: Any, x2: Any, /) -> DeviceArray:
    """As `numpy.pow`. It waits for an array of signed exponents of integers, to see that none is negative."""
    device, (base, exponent) = operands("pow", x1, x2)
    text, dtypes, result = _loop("pow", [base, exponent])
    if result.kind == "i" and result_type(exponent).kind == "i":
        if less(exponent, 0).any() if isinstance(exponent, DeviceArray) else int(exponent) < 0:
            raise ValueError("an integer to a negative power is not an integer: make one of them a float")
    elif kind_of(result) == "f" and not isinstance(exponent, DeviceArray) and exponent in _POWERS:
        return compute("pow", text_of(_POWERS[exponent], result), device, [base], [result], result)  # type: ignore[index]
    return compute("pow", text, device, [base, exponent], dtypes, result)


def round(x: Any, decimals: int = 0, /) -> DeviceArray:
    """As `numpy.round`: a tie goes to the even neighbour."""
    if result_type(*operands("round", x)[1]).kind in "iu":
        if decimals < 0:
            raise ValueError("round takes a negative count of decimals only for floats")
        return _apply("positive", x)
    if not decimals:
        return _apply("rint", x)
    there, back = (multiply, divide) if decimals > 0 else (divide, multiply)
    scale = 10.0 ** max(decimals, -decimals)
    return back(_apply("rint", there(x, scale)), scale)


def clip(x: Any, /, min: Any = None, max: Any = None) -> DeviceArray:
    """`minimum(maximum(x, min), max)`. A limit of None is left out."""
    dtype = result_type(*operands("clip", x)[1])
    if dtype.kind in "iu":
        min = None if type(min) is int and min <= np.iinfo(dtype).min else min
        max = None if type(max) is int and max >= np.iinfo(dtype).max else max
    raised = astype(x, dtype) if min is None else maximum(x, min)
    return raised if max is None else minimum(raised, max)


def where(condition: Any, x1: Any, x2: Any, /) -> DeviceArray:
    """The elements of `x1` where the condition is true, and those of `x2` elsewhere."""
    device, values = operands("where", condition, x1, x2)
    dtype = result_type(*values[1:])
    return compute("where", "select({2}, {1}, {0})", device, values, [BOOL, dtype, dtype], dtype)


abs = _unary("abs")
acos = _unary("acos")
acosh = _unary("acosh")
add = _binary("add")
asin = _unary("asin")
asinh = _unary("asinh")
atan = _unary("atan")
atan2 = _binary("atan2")
atanh = _unary("atanh")
bitwise_and = _binary("bitwise_and")
bitwise_invert = _unary("bitwise_invert")
bitwise_left_shift = _binary("bitwise_left_shift")
bitwise_or = _binary("bitwise_or")
bitwise_right_shift = _binary("bitwise_right_shift")
bitwise_xor = _binary("bitwise_xor")
ceil = _unary("ceil")
copysign = _binary("copysign")
cos = _unary("cos")
cosh = _unary("cosh")
divide = _binary("divide")
equal = _binary("equal")
exp = _unary("exp")
expm1 = _unary("expm1")
floor = _unary("floor")
floor_divide = _binary("floor_divide")
greater = _binary("greater")
greater_equal = _binary("greater_equal")
hypot = _binary("hypot")
isfinite = _unary("isfinite")
isinf = _unary("isinf")
isnan = _unary("isnan")
less = _binary("less")
less_equal = _binary("less_equal")
log = _unary("log")
log10 = _unary("log10")
log1p = _unary("log1p")
log2 = _unary("log2")
logaddexp = _binary("logaddexp")
logical_and = _binary("logical_and")
logical_not = _unary("logical_not")
logical_or = _binary("logical_or")
logical_xor = _binary("logical_xor")
maximum = _binary("maximum")
minimum = _binary("minimum")
multiply = _binary("multiply")
negative = _unary("negative")
not_equal = _binary("not_equal")
positive = _unary("positive")
reciprocal = _unary("reciprocal")
remainder = _binary("remainder")
sign = _unary("sign")
signbit = _unary("signbit")
sin = _unary("sin")
sinh = _unary("sinh")
sqrt = _unary("sqrt")
square = _unary("square")
subtract = _binary("subtract")
tan = _unary("tan")
tanh = _unary("tanh")
trunc = _unary("trunc")
