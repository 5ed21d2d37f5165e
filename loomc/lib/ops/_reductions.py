"""Sums and extremes, of a whole array or along one axis."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from loomc import DeviceArray
from loomc.lib import _arguments as arguments
from loomc.lib._arguments import F64, Number, Operand, Shape
from loomc.lib._kernels import grid
from loomc.lib.ops._creation import fill
from loomc.lib.ops._elementwise import divide
from loomc.lib.ops._kernels import kernel
from loomc.support.sizes import ceil_div

#: The operations of reductions.flow.
_SUM, _MIN, _MAX = range(3)
_THREADS = 256
_ITEMS = 16
#: A workgroup for each row would mostly idle on rows that are shorter.
_SHORTEST_ROW = 257


class Axis(NamedTuple):
    """An array seen as three dimensions, of which the middle one is reduced."""

    outer: int
    length: int
    inner: int


def reduce(
    x: DeviceArray,
    axis: Axis,
    out: DeviceArray,
    operation: int = _SUM,
    identity: Number = 0,
    weights: DeviceArray | None = None,
) -> DeviceArray:
    """Shorten the axis, pass by pass, until one element is left. `weights` multiply the elements along it."""
    outer, length, inner = axis
    if not x.size:
        return fill(out, identity)
    while x is not out or length > 1:
        by_rows = inner == 1 and (length >= _SHORTEST_ROW or outer == 1)
        parts = ceil_div(length, _ITEMS * _THREADS if by_rows else _ITEMS)
        target = out if parts == 1 else out.device.empty(outer * parts * inner, out.dtype)
        defines = {"ITEMS": _ITEMS, "OPERATION": operation, "WEIGHTED": weights is not None}
        launch = kernel("reductions", "reduce_rows" if by_rows else "reduce_columns", x.dtype, R=out.dtype, **defines)
        common = x, x if weights is None else weights, target, length, identity
        if by_rows:
            launch(*common, groups=grid(target.size))
        else:
            launch(*common, inner, groups=grid(target.size, _THREADS))
        x, length, weights = target, parts, None
    return out


def _split(name: str, shape: Shape, axis: int | None, keepdims: bool) -> tuple[Axis, Shape]:
    """The axis, and the shape of the result."""
    if axis is None:
        return Axis(1, math.prod(shape), 1), (1,) * len(shape) * bool(keepdims)
    if not isinstance(axis, (int, np.integer)):
        raise TypeError(f"the axis of {name} must be one integer or None, not {axis!r}")
    if not -len(shape) <= axis < len(shape):
        raise np.exceptions.AxisError(axis, len(shape), name)
    at = operator.index(axis) % len(shape)
    before, after = shape[:at], shape[at + 1 :]
    return Axis(math.prod(before), shape[at], math.prod(after)), before + (1,) * bool(keepdims) + after


def _finish(result: DeviceArray, out: DeviceArray | None) -> DeviceArray | Number:
    return result if result.shape or out is not None else result.numpy().item()


def _extreme(
    name: str, operation: int, x: Operand, axis: int | None, out: DeviceArray | None, keepdims: bool
) -> DeviceArray | Number:
    array = arguments.operand(name, x, out)
    along, shape = _split(name, array.shape, axis, keepdims)
    if not along.length:
        raise ValueError(f"{name} of no elements has no value")
    dtype = array.dtype
    lowest, highest = (-math.inf, math.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    target = arguments.result(name, out, array.device, shape, dtype)
    return _finish(reduce(array, along, target, operation, highest if operation == _MIN else lowest), out)


def sum(
    x: Operand,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    *,
    out: DeviceArray | None = None,
    keepdims: bool = False,
) -> Any:
    """The pairwise sum, of all elements or along an axis. A scalar result is a Python number, unless `out` is given."""
    array = arguments.operand("sum", x, out)
    along, shape = _split("sum", array.shape, axis, keepdims)
    target = arguments.result("sum", out, array.device, shape, arguments.sum_dtype("sum", array.dtype, dtype))
    return _finish(reduce(array, along, target), out)


def mean(
    x: Operand,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    *,
    out: DeviceArray | None = None,
    keepdims: bool = False,
) -> Any:
    """The mean, which is float64 for integers. A scalar result is a Python number, unless `out` is given."""
    array = arguments.operand("mean", x, out)
    along, shape = _split("mean", array.shape, axis, keepdims)
    default = array.dtype if array.dtype.kind == "f" else F64
    element = default if dtype is None else arguments.check_dtype("mean", dtype)
    if element.kind != "f":
        raise TypeError(f"the dtype of mean must be float32 or float64, not {element}")
    target = arguments.result("mean", out, array.device, shape, element)
    if not along.length:
        return _finish(fill(target, math.nan), out)
    total = _finish(reduce(array, along, target), out)
    if isinstance(total, DeviceArray):
        return divide(total, along.length, out=total)
    return float(element.type(total / along.length))


def min(x: Operand, axis: int | None = None, *, out: DeviceArray | None = None, keepdims: bool = False) -> Any:
    """The least element, or NaN if there is one. A scalar result is a Python number, unless `out` is given."""
    return _extreme("min", _MIN, x, axis, out, keepdims)


def max(x: Operand, axis: int | None = None, *, out: DeviceArray | None = None, keepdims: bool = False) -> Any:
    """The greatest element, or NaN if there is one. A scalar result is a Python number, unless `out` is given."""
    return _extreme("max", _MAX, x, axis, out, keepdims)
