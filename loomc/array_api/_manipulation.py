"""Functions that rearrange elements. Those that can give a view do."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from loomc.array_api._elementwise import astype
from loomc.array_api._operands import as_array, axes_of, broadcast_shape, result_type
from loomc.jit.arrays import DeviceArray
from loomc.jit.operators import Axes
from loomc.lib import _arguments as arguments

Extents = int | Sequence[int]


def along(x: DeviceArray, axis: int, index: Any) -> DeviceArray:
    """The view that a slice or an integer takes on one axis."""
    return x[(*[slice(None)] * axis, index, ...)]


def reshape(x: Any, /, shape: Extents, *, copy: bool | None = None) -> DeviceArray:
    """The elements in another shape, as a view if there can be one and `copy` is not True."""
    array = as_array("reshape", x)
    result = (array.copy() if copy else array).reshape(shape)
    if copy is False and result._buffer is not array._buffer:
        raise ValueError(f"this view cannot have the shape {result.shape} without a copy")
    return result


def permute_dims(x: Any, /, axes: Sequence[int] | None) -> DeviceArray:
    """A view with the axes in this order."""
    array = as_array("permute_dims", x)
    order = axes_of(array, None)[::-1] if axes is None else axes_of(array, axes)
    if len(order) != array.ndim:
        raise ValueError(f"the axes {axes} do not match an array of the shape {array.shape}")
    return array._viewed(array._placement.permuted(order))


def matrix_transpose(x: Any, /) -> DeviceArray:
    """A view with the last two axes swapped."""
    return moveaxis(x, -1, -2)


def moveaxis(x: Any, source: Extents, destination: Extents, /) -> DeviceArray:
    """A view with some axes in new places, and the others in their old order."""
    array = as_array("moveaxis", x)
    moved, places = axes_of(array, source), axes_of(array, destination)
    if len(moved) != len(places):
        raise ValueError("moveaxis needs as many destinations as sources")
    order = [axis for axis in range(array.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return permute_dims(array, order)


def expand_dims(x: Any, /, axis: Extents = 0) -> DeviceArray:
    """A view with new axes of length 1."""
    array = as_array("expand_dims", x)
    rank = array.ndim + np.size(axis)
    added = normalize_axis_tuple(axis, rank)
    return array[(*[None if each in added else slice(None) for each in range(rank)], ...)]


def squeeze(x: Any, /, axis: Axes = None) -> DeviceArray:
    """A view without these axes of length 1, or without all such axes."""
    array = as_array("squeeze", x)
    dropped = [each for each in axes_of(array, axis) if axis is not None or array.shape[each] == 1]
    if any(array.shape[each] != 1 for each in dropped):
        raise ValueError(f"cannot squeeze the axis {axis} of the shape {array.shape}, whose length is not 1")
    return array.reshape([extent for each, extent in enumerate(array.shape) if each not in dropped])


def flip(x: Any, /, *, axis: Axes = None) -> DeviceArray:
    """A view with some axes, or all, reversed."""
    array = as_array("flip", x)
    flipped = axes_of(array, axis)
    return array[(*[slice(None, None, -1 if each in flipped else 1) for each in range(array.ndim)], ...)]


def broadcast_to(x: Any, /, shape: Extents) -> DeviceArray:
    """A view that repeats the elements to fill a shape. It is read-only if it does repeat any."""
    array, wanted = as_array("broadcast_to", x), np.broadcast_shapes(shape)
    if not broadcasts(array.shape, wanted):
        raise ValueError(f"cannot broadcast the shape {array.shape} to {wanted}")
    return array._viewed(array._placement.broadcast(wanted))


def broadcasts(shape: Sequence[int], target: Sequence[int]) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(ours in (1, theirs) for ours, theirs in pairs)


def broadcast_arrays(*arrays: Any) -> list[DeviceArray]:
    """Views of the arrays that all have one shape."""
    found = _together("broadcast_arrays", arrays)
    return [broadcast_to(each, broadcast_shape("broadcast_arrays", found)) for each in found]


def _together(name: str, arrays: Sequence[Any]) -> list[DeviceArray]:
    given = list(arrays)
    if not given:
        raise ValueError(f"{name} needs at least one array")
    device = arguments.device_of(name, *given)
    return [as_array(name, each, device) for each in given]


def concat(arrays: Sequence[Any], /, axis: int | None = 0) -> DeviceArray:
    """The arrays end to end along an axis, or flattened if that is None."""
    parts = _together("concat", arrays)
    if axis is None:
        parts, axis = [each.reshape(-1) for each in parts], 0
    first, axis = parts[0], normalize_axis_index(axis, parts[0].ndim)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for each in parts:
        if (each.ndim, each.shape[:axis], each.shape[axis + 1 :]) != (first.ndim, before, after):
            raise ValueError(f"cannot concatenate the shapes {first.shape} and {each.shape} along the axis {axis}")
    dtypes = {each.dtype for each in parts}
    dtype, start = result_type(*dtypes) if len(dtypes) > 1 else first.dtype, 0
    out = first.device.empty((*before, sum(each.shape[axis] for each in parts), *after), dtype)
    for each in parts:
        along(out, axis, slice(start, start + each.shape[axis]))[...] = astype(each, dtype, copy=False)
        start += each.shape[axis]
    return out


concatenate = concat


def stack(arrays: Sequence[Any], /, axis: int = 0) -> DeviceArray:
    """Arrays of one shape, joined along a new axis."""
    parts = _together("stack", arrays)
    if len(shapes := {each.shape: None for each in parts}) > 1:
        raise ValueError(f"stack needs arrays of one shape, not {' and '.join(map(str, shapes))}")
    return concat([expand_dims(each, operator.index(axis)) for each in parts], axis)


def unstack(x: Any, /, *, axis: int = 0) -> tuple[DeviceArray, ...]:
    """A view for each index along an axis."""
    array = as_array("unstack", x)
    axis = normalize_axis_index(axis, array.ndim)
    return tuple([along(array, axis, index) for index in range(array.shape[axis])])


def roll(x: Any, /, shift: Extents, axis: Axes = None) -> DeviceArray:
    """The elements moved along some axes, or in the flattened array. Those that leave at one end enter at the other."""
    array = result = as_array("roll", x)
    if axis is None:
        return roll(array.reshape(-1), shift, 0).reshape(array.shape)
    for count, each in np.broadcast(shift, axis):
        at = normalize_axis_index(int(each), array.ndim)
        cut = -int(count) % (array.shape[at] or 1)
        result = concat([along(result, at, slice(cut, None)), along(result, at, slice(cut))], at)
    return array.copy() if result is array else result


def tile(x: Any, repetitions: Extents, /) -> DeviceArray:
    """The whole array, repeated so many times along each axis."""
    array, counts = as_array("tile", x), np.broadcast_shapes(repetitions)
    rank = max(array.ndim, len(counts))
    pairs = list(zip(*[(1,) * (rank - len(each)) + each for each in (counts, array.shape)], strict=True))
    spread = array.reshape([n for _, extent in pairs for n in (1, extent)])
    copies = broadcast_to(spread, [n for pair in pairs for n in pair]).copy()
    return copies.reshape([count * extent for count, extent in pairs])


def repeat(x: Any, repeats: int, /, axis: int | None = None) -> DeviceArray:
    """Each element, repeated one count of times along an axis, or in the flattened array."""
    array = as_array("repeat", x)
    if not isinstance(repeats, (int, np.integer)):
        raise TypeError(f"repeat takes one count for all the elements, not {type(repeats).__name__}")
    array, at = (array.reshape(-1), 0) if axis is None else (array, normalize_axis_index(axis, array.ndim))
    before, extent, after = array.shape[:at], array.shape[at], array.shape[at + 1 :]
    copies = broadcast_to(expand_dims(array, at + 1), (*before, extent, repeats, *after)).copy()
    return copies.reshape((*before, extent * repeats, *after))
