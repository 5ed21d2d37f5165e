"""Functions of single elements. Operands broadcast, and a number takes the dtype of the arrays beside it."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from loomc import Device, DeviceArray, as_dtype
from loomc.lib import _arguments as arguments
from loomc.lib._arguments import F64, U32, Operand
from loomc.lib.ops._broadcast import launch, launch_alike, unify
from loomc.support.masks import unmasked

#: The outcomes of a comparison, as the kernel `compare` numbers them.
_LESS, _EQUAL, _GREATER, _UNORDERED = 1, 2, 4, 8
#: The dtypes that `astype` converts, and that a condition may have, beside those of every function.
_NARROW = ("bool", "int8", "uint8", "int16", "uint16", "float16", "bfloat16")


def _of_any_width(name: str, x: Operand, device: Device) -> DeviceArray:
    if not isinstance(x, (DeviceArray, np.ndarray)) or x.dtype.name not in _NARROW:
        return arguments.resident(name, x, device)
    arguments.check_size(name, x.shape)
    return x if isinstance(x, DeviceArray) else device.array(x)


def _apply(name: str, entry: str, out: DeviceArray | None, *operands: Operand, kinds: str = "fiu") -> DeviceArray:
    """Run a kernel for these kinds of dtype. If those are only floats, integers become float64, as in NumPy."""
    if (done := launch_alike(entry, kinds, operands, out)) is not None:
        return done
    device, values, dtype = unify(name, operands, out)
    if dtype.kind not in kinds:
        if dtype.kind == "f":
            raise TypeError(f"{name} takes integers, not {dtype}")
        values, dtype = [astype(each, F64) if isinstance(each, DeviceArray) else each for each in values], F64
    return launch(name, entry, device, values, dtype, dtype, out)


def _round(name: str, entry: str, out: DeviceArray | None, x: Operand) -> DeviceArray:
    device, values, dtype = unify(name, [x], out)
    return launch(name, entry if dtype.kind == "f" else "astype", device, values, dtype, dtype, out)


def _compare(name: str, accepted: int, out: DeviceArray | None, *operands: Operand) -> DeviceArray:
    device, values, dtype = unify(name, operands, out)
    return launch(name, "compare", device, values, dtype, U32, out, accepted)


def astype(x: Operand, dtype: DTypeLike, *, out: DeviceArray | None = None) -> DeviceArray:
    """A converted copy. A float that an integer cannot hold gives the nearest that it can, and NaN gives 0."""
    array, wanted = _of_any_width("astype", x, arguments.device_of("astype", x, out)), as_dtype(dtype)
    if wanted.name not in _NARROW:
        arguments.check_dtype("astype", wanted)
    return launch("astype", "astype", array.device, [array], array.dtype, wanted, out)


def negative(x: Operand, *, out: DeviceArray | None = None) -> DeviceArray:
    """-x. Integers wrap."""
    return _apply("negative", "negative", out, x)


def abs(x: Operand, *, out: DeviceArray | None = None) -> DeviceArray:
    """|x|. The lowest signed integer stays as it is."""
    return _apply("abs", "absolute", out, x)


def floor(x: Operand, *, out: DeviceArray | None = None) -> DeviceArray:
    """The nearest whole number that is not above x."""
    return _round("floor", "round_down", out, x)


def ceil(x: Operand, *, out: DeviceArray | None = None) -> DeviceArray:
    """The nearest whole number that is not below x."""
    return _round("ceil", "round_up", out, x)


def sqrt(x: Operand, *, out: DeviceArray | None = None) -> DeviceArray:
    """The square root."""
    return _apply("sqrt", "square_root", out, x, kinds="f")


def exp(x: Operand, *, out: DeviceArray | None = None) -> DeviceArray:
    """e to the power x."""
    return _apply("exp", "exponential", out, x, kinds="f")


def log(x: Operand, *, out: DeviceArray | None = None) -> DeviceArray:
    """The natural logarithm."""
    return _apply("log", "logarithm", out, x, kinds="f")


def sin(x: Operand, *, out: DeviceArray | None = None) -> DeviceArray:
    """The sine of an angle in radians."""
    return _apply("sin", "sine", out, x, kinds="f")


def cos(x: Operand, *, out: DeviceArray | None = None) -> DeviceArray:
    """The cosine of an angle in radians."""
    return _apply("cos", "cosine", out, x, kinds="f")


def add(x: Operand, y: Operand, *, out: DeviceArray | None = None) -> DeviceArray:
    """x + y. Integers wrap."""
    return _apply("add", "add", out, x, y)


def subtract(x: Operand, y: Operand, *, out: DeviceArray | None = None) -> DeviceArray:
    """x - y. Integers wrap."""
    return _apply("subtract", "subtract", out, x, y)


def multiply(x: Operand, y: Operand, *, out: DeviceArray | None = None) -> DeviceArray:
    """x * y. Integers wrap."""
    return _apply("multiply", "multiply", out, x, y)


def divide(x: Operand, y: Operand, *, out: DeviceArray | None = None) -> DeviceArray:
    """x / y. Integers give float64."""
    return _apply("divide", "divide", out, x, y, kinds="f")


def floor_divide(x: Operand, y: Operand, *, out: DeviceArray | None = None) -> DeviceArray:
    """x // y for integers, and 0 where y is 0."""
    return _apply("floor_divide", "floor_divide", out, x, y, kinds="iu")


def remainder(x: Operand, y: Operand, *, out: DeviceArray | None = None) -> DeviceArray:
    """x % y for integers, with the sign of y, and 0 where y is 0."""
    return _apply("remainder", "remainder", out, x, y, kinds="iu")


def minimum(x: Operand, y: Operand, *, out: DeviceArray | None = None) -> DeviceArray:
    """The lesser of x and y, or NaN if either is."""
    return _apply("minimum", "minimum", out, x, y)


def maximum(x: Operand, y: Operand, *, out: DeviceArray | None = None) -> DeviceArray:
    """The greater of x and y, or NaN if either is."""
    return _apply("maximum", "maximum", out, x, y)


def equal(x: Operand, y: Operand, *, out: DeviceArray | None = None) -> DeviceArray:
    """A uint32 that is 1 where x == y, and 0 elsewhere."""
    return _compare("equal", _EQUAL, out, x, y)


def not_equal(x: Operand, y: Operand, *, out: DeviceArray | None = None) -> DeviceArray:
    """A uint32 that is 1 where x != y, and 0 elsewhere."""
    return _compare("not_equal", _LESS | _GREATER | _UNORDERED, out, x, y)


def less(x: Operand, y: Operand, *, out: DeviceArray | None = None) -> DeviceArray:
    """A uint32 that is 1 where x < y, and 0 elsewhere."""
    return _compare("less", _LESS, out, x, y)


def less_equal(x: Operand, y: Operand, *, out: DeviceArray | None = None) -> DeviceArray:
    """A uint32 that is 1 where x <= y, and 0 elsewhere."""
    return _compare("less_equal", _LESS | _EQUAL, out, x, y)


def greater(x: Operand, y: Operand, *, out: DeviceArray | None = None) -> DeviceArray:
    """A uint32 that is 1 where x > y, and 0 elsewhere."""
    return _compare("greater", _GREATER, out, x, y)


def greater_equal(x: Operand, y: Operand, *, out: DeviceArray | None = None) -> DeviceArray:
    """A uint32 that is 1 where x >= y, and 0 elsewhere."""
    return _compare("greater_equal", _GREATER | _EQUAL, out, x, y)


def clip(x: Operand, low: Operand | None, high: Operand | None, *, out: DeviceArray | None = None) -> DeviceArray:
    """`minimum(maximum(x, low), high)`. A limit of None is left out."""
    if low is None:
        return _apply("clip", "astype", out, x) if high is None else _apply("clip", "minimum", out, x, high)
    return _apply("clip", "maximum", out, x, low) if high is None else _apply("clip", "clip", out, x, low, high)


def where(condition: Operand, x: Operand, y: Operand, *, out: DeviceArray | None = None) -> DeviceArray:
    """x where the condition is not 0, and y elsewhere. The condition has a dtype of its own."""
    device = arguments.device_of("where", condition, x, y, out)
    if not isinstance(condition, DeviceArray) and unmasked(condition, "the condition").dtype == bool:
        condition = np.asanyarray(condition, U32)
    mask = _of_any_width("where", condition, device)
    _, values, dtype = unify("where", [x, y], mask)
    return launch("where", "where", device, [mask, *values], dtype, dtype, out, Condition=mask.dtype)
