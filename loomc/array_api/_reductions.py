"""Functions that combine the elements along some axes. The first kernel of each computes its operand too."""

from __future__ import annotations

import builtins
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from loomc.array_api._elementwise import astype, filled, isnan, sqrt, square, text_of, where
from loomc.array_api._manipulation import along
from loomc.array_api._operands import BOOL, as_array, axes_of, checked, counting, index_dtype, positions
from loomc.jit.arrays import DeviceArray
from loomc.jit.fusion import evaluation
from loomc.jit.fusion.nodes import U32, DType, widened
from loomc.jit.layouts import as_dtype, kind_of
from loomc.jit.operators import Axes
from loomc.jit.views import dense

_SUMS = {"b": np.dtype(np.int64), "i": np.dtype(np.int64), "u": np.dtype(np.uint64)}


def _reduce(x: DeviceArray, function: str, identity: float, axis: Axes, keepdims: bool, dtype: DType) -> DeviceArray:
    """Combine the elements, widened, by an elementwise function. The result is converted to `dtype`."""
    axes, wide = tuple(sorted(axes_of(x, axis))), widened(x.dtype)
    shape = tuple([1 if at in axes else n for at, n in enumerate(x.shape) if keepdims or at not in axes])
    if not x.size:
        return filled(x.device, shape, dtype.type(identity if math.prod(shape) else 0))
    result = evaluation.reduce(x, axes, text_of(function, wide), wide.type(identity), dtype)
    return result.reshape(shape) if keepdims else result


def accumulated(name: str, given: Any, dtype: Any) -> DeviceArray:
    """In the dtype of its sum. As in NumPy, that of integers has 64 bits by default."""
    x = as_array(name, given)
    default = _SUMS.get(x.dtype.kind, x.dtype)
    wanted = checked(name, default if dtype is None else as_dtype(dtype))
    return x if wanted == x.dtype else astype(x, wanted)


def _count(x: DeviceArray, axis: Axes) -> int:
    return math.prod([x.shape[each] for each in axes_of(x, axis)])


def sum(x: Any, /, *, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> DeviceArray:
    """The pairwise sum."""
    terms = accumulated("sum", x, dtype)
    return _reduce(terms, "maximum" if terms.dtype == BOOL else "add", 0, axis, keepdims, terms.dtype)


def prod(x: Any, /, *, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> DeviceArray:
    """The product."""
    factors = accumulated("prod", x, dtype)
    return _reduce(factors, "multiply", 1, axis, keepdims, factors.dtype)


def _extreme(name: str, given: Any, axis: Axes, keepdims: bool) -> DeviceArray:
    x = as_array(name, given)
    wide, is_least = widened(checked(name, x.dtype)), name.endswith("min")
    if not _count(x, axis):
        raise ValueError(f"{name} of no elements has no value")
    lowest, highest = (-math.inf, math.inf) if wide.kind == "f" else (np.iinfo(wide).min, np.iinfo(wide).max)
    function, identity = ("minimum", highest) if is_least else ("maximum", lowest)
    return _reduce(x, function, identity, axis, keepdims, x.dtype)


def min(x: Any, /, *, axis: Axes = None, keepdims: bool = False) -> DeviceArray:
    """The least element, or NaN if there is one."""
    return _extreme("min", x, axis, keepdims)


def max(x: Any, /, *, axis: Axes = None, keepdims: bool = False) -> DeviceArray:
    """The greatest element, or NaN if there is one."""
    return _extreme("max", x, axis, keepdims)


def _first_extreme(name: str, given: Any, axis: int | None, keepdims: bool) -> DeviceArray:
    x = as_array(name, given)
    if axis is None:
        indices = positions(x.device, dense(x.shape))
    else:
        indices = counting(x.device, x.shape, normalize_axis_index(axis, x.ndim))
    best, none = _extreme(name, x, axis, True), np.iinfo(U32).max
    found = where((x == best) | isnan(x), indices, none)
    return _reduce(found, "minimum", none, axis, keepdims, index_dtype(x.device))


def argmin(x: Any, /, *, axis: int | None = None, keepdims: bool = False) -> DeviceArray:
    """The first index of the least element or of a NaN, along an axis or in the flattened array."""
    return _first_extreme("argmin", x, axis, keepdims)


def argmax(x: Any, /, *, axis: int | None = None, keepdims: bool = False) -> DeviceArray:
    """The first index of the greatest element or of a NaN, along an axis or in the flattened array."""
    return _first_extreme("argmax", x, axis, keepdims)


def _truths(name: str, x: Any) -> DeviceArray:
    return astype(as_array(name, x), BOOL, copy=False)


def any(x: Any, /, *, axis: Axes = None, keepdims: bool = False) -> DeviceArray:
    """Whether some element is not zero."""
    return _reduce(_truths("any", x), "maximum", 0, axis, keepdims, BOOL)


def all(x: Any, /, *, axis: Axes = None, keepdims: bool = False) -> DeviceArray:
    """Whether no element is zero."""
    return _reduce(_truths("all", x), "minimum", 1, axis, keepdims, BOOL)


def count_nonzero(x: Any, /, *, axis: Axes = None, keepdims: bool = False) -> DeviceArray:
    """How many elements are not zero."""
    truths = _truths("count_nonzero", x)
    return _reduce(truths, "add", 0, axis, keepdims, index_dtype(truths.device))


def _floats(name: str, given: Any, dtype: Any = None) -> DeviceArray:
    """As in NumPy, the statistics of integers are float64."""
    x = as_array(name, given)
    element = checked(name, as_dtype((x.dtype if kind_of(x.dtype) == "f" else np.float64) if dtype is None else dtype))
    if kind_of(element) != "f":
        raise TypeError(f"the dtype of {name} must be a float, not {element}")
    return astype(x, element, copy=False)


def _share(x: DeviceArray, axis: Axes, keepdims: bool, count: float) -> DeviceArray:
    """The widened sum over a count."""
    return _reduce(x, "add", 0, axis, keepdims, widened(x.dtype)) / count


def mean(x: Any, /, *, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> DeviceArray:
    """The mean."""
    terms = _floats("mean", x, dtype)
    return astype(_share(terms, axis, keepdims, _count(terms, axis)), terms.dtype, copy=False)


def var(x: Any, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False) -> DeviceArray:
    """The sum of the squares of the deviations from the mean, over their count less `correction`."""
    array = as_array("var", x)
    count, dtype = _count(array, axis), _floats("var", array).dtype
    centre = _share(_floats("var", array), axis, True, count)
    result = _share(square(array - centre), axis, keepdims, builtins.max(count - float(correction), 0))
    return astype(result, dtype, copy=False)


def std(x: Any, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False) -> DeviceArray:
    """The square root of `var`."""
    return sqrt(var(x, axis=axis, correction=correction, keepdims=keepdims))


def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> DeviceArray:
    """The dot products along an axis, which is counted from the last. The other axes broadcast."""
    left = as_array("vecdot", x1, x2.device if isinstance(x2, DeviceArray) else None)
    right = as_array("vecdot", x2, left.device)
    if not -builtins.min(left.ndim, right.ndim) <= axis < 0 or left.shape[axis] != right.shape[axis]:
        raise ValueError(f"vecdot cannot multiply the shapes {left.shape} and {right.shape} along the axis {axis}")
    products = left * right
    return sum(products, axis=axis, dtype=products.dtype)


def diff(x: Any, /, *, axis: int = -1, n: int = 1) -> DeviceArray:
    """The differences of neighbours along an axis, taken `n` times."""
    array = as_array("diff", x)
    at = normalize_axis_index(axis, array.ndim)
    if n < 0:
        raise ValueError(f"diff cannot take differences {n} times")
    for _ in range(n):
        later, earlier = along(array, at, slice(1, None)), along(array, at, slice(-1))
        array = later != earlier if array.dtype == BOOL else later - earlier
    return array
