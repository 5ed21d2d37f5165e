"""The functions whose kernels are those of `loomc.lib.ops`, with NumPy's dtypes."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from loomc.array_api._elementwise import astype, filled
from loomc.array_api._manipulation import broadcast_to, concat
from loomc.array_api._operands import as_array, checked, index_dtype, result_type
from loomc.array_api._reductions import accumulated
from loomc.jit.arrays import DeviceArray
from loomc.jit.fusion.nodes import widened
from loomc.lib import ops


def _wide(name: str, x: DeviceArray) -> DeviceArray:
    return astype(x, widened(checked(name, x.dtype)), copy=False)


def _vector(name: str, given: Any, axis: int | None) -> DeviceArray:
    x = as_array(name, given)
    if x.ndim != 1:
        raise ValueError(f"{name} takes an array of one dimension, not of the shape {x.shape}")
    normalize_axis_index(axis or 0, 1)
    return x


def matmul(x1: Any, x2: Any, /) -> DeviceArray:
    """`x1 @ x2`, for vectors, matrices and stacks of matrices."""
    left = as_array("matmul", x1, x2.device if isinstance(x2, DeviceArray) else None)
    pair = [left, as_array("matmul", x2, left.device)]
    dtype = result_type(*pair)
    pair = [astype(each, dtype, copy=False) for each in pair]
    if dtype.name not in ("float16", "bfloat16"):
        pair = [_wide("matmul", each) for each in pair]
    if min(each.ndim for each in pair) > 2:
        stack = np.broadcast_shapes(*[each.shape[:-2] for each in pair])
        pair = [broadcast_to(each, stack + each.shape[-2:]) for each in pair]
    return astype(ops.matmul(*pair), dtype, copy=False)


def cumulative_sum(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> DeviceArray:
    """The running sums of an array of one dimension. With `include_initial`, a zero comes first."""
    terms = accumulated("cumulative_sum", _vector("cumulative_sum", x, axis), dtype)
    sums = astype(ops.cumsum(_wide("cumulative_sum", terms), dtype=widened(terms.dtype)), terms.dtype, copy=False)
    return concat([filled(sums.device, (1,), sums.dtype.type(0)), sums]) if include_initial else sums


def sort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> DeviceArray:
    """The elements of an array of one dimension in order, with NaN as the greatest. The sort is always stable."""
    array, step = _vector("sort", x, axis), -1 if descending else 1
    return astype(ops.sort(_wide("sort", array[::step]))[::step], array.dtype, copy=descending)


def argsort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> DeviceArray:
    """The indices of the elements, in the order in which `sort` puts them."""
    array = _vector("argsort", x, axis)
    order = ops.argsort(_wide("argsort", array[:: -1 if descending else 1]))
    return astype(max(array.size - 1, 0) - order[::-1] if descending else order, index_dtype(array.device))
