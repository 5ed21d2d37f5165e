"""NumPy's indexing. Integers, slices and None give a view. Arrays give the position of each element in its buffer."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from loomc.array_api._elementwise import astype, clip, filled, where
from loomc.array_api._manipulation import broadcasts
from loomc.array_api._operands import BOOL, as_array, checked, index_dtype, number, positions, resident
from loomc.jit.arrays import Device, DeviceArray
from loomc.jit.fusion import evaluation
from loomc.jit.fusion.nodes import U32, Memory, type_name
from loomc.jit.scalars import TapeScalar
from loomc.jit.views import Shape, View, dense
from loomc.lib import ops

_ALL = slice(None)
#: A scatter skips this position.
_NOWHERE = 0xFFFFFFFF
_STORE = f"if {{1}} != {_NOWHERE}\nout[{{1}}] = {{2}}\nend"


def _parsed(x: DeviceArray, key: Any) -> list[Any]:
    """The indices, with arrays for sequences, and with an ellipsis that is followed by the slices that it means."""
    indices, covered = [], 0
    for index in key if isinstance(key, tuple) else (key,):
        if type(index) not in (int, slice) and index is not None and index is not ...:
            index = _as_index(x.device, index)
            # One integer on the device, such as that of argmax, stands for NumPy's scalar. Its check would wait too.
            if isinstance(index, DeviceArray) and not index.ndim and index.dtype != BOOL:
                index = int(index)
        indices.append(index)
        is_mask = isinstance(index, (DeviceArray, np.ndarray)) and index.dtype == BOOL
        covered += index.ndim if is_mask else index is not None and index is not ...
    dots = [at for at, index in enumerate(indices) if index is ...]
    if len(dots) > 1:
        raise IndexError("an index can have only one ellipsis")
    if covered > x.ndim:
        raise IndexError(f"too many indices: the array has the shape {x.shape}, and {covered} axes are indexed")
    at = dots[0] + 1 if dots else len(indices)
    return [*indices[:at], *[_ALL] * (x.ndim - covered), *indices[at:]]


def _as_index(device: Device, index: Any) -> Any:
    if isinstance(index, (int, np.integer)) and not isinstance(index, bool):
        return int(index)
    if isinstance(index, DeviceArray):
        array: Any = as_array("an index", index, device)
    else:
        array = np.asarray(index)
        array = array if array.size or isinstance(index, np.ndarray) else array.astype(np.int32)
    if array.dtype.kind not in "biu":
        wanted = "integers, slices, an ellipsis, None, and arrays of integers or bools"
        raise IndexError(f"indices are {wanted}, not {array.dtype if array.ndim else type(index).__name__}")
    return array


def _is_array(index: object) -> bool:
    return isinstance(index, (DeviceArray, np.ndarray))


def _view(x: DeviceArray, indices: list[Any]) -> DeviceArray:
    return x._viewed(x._placement.indexed([each for each in indices if each is not ...]))


def _get_item(x: DeviceArray, key: Any) -> DeviceArray:
    indices = _parsed(x, key)
    if any(map(_is_array, indices)):
        return _gather(x, _select(x, indices))
    # As NumPy's scalar is, one element is a copy.
    return astype(_view(x, indices), x.dtype) if all(type(each) is int for each in indices) else _view(x, indices)


def _set_item(x: DeviceArray, key: Any, values: Any) -> None:
    indices, source = _parsed(x, key), _converted(x, values)
    arrays = [each for each in indices if _is_array(each)]
    if not arrays:
        target = _view(x, indices)
        evaluation.assign(target, _fitted(source, target.shape))
        return
    checked("assignment through an array of indices", x.dtype)
    is_masked = all(each.dtype == BOOL for each in arrays)
    if is_masked and not source.ndim and indices[0] is arrays[0] and all(each is _ALL for each in indices[1:]):
        mask = as_array("an index", arrays[0], x.device)
        _check_mask(mask, x.shape[: mask.ndim])
        mask = mask if mask.ndim == x.ndim else mask.reshape(mask.shape + (1,) * (x.ndim - mask.ndim))
        evaluation.assign(x, where(mask, source, x))
        return
    x._check_writable()
    places = _select(x, indices)
    source = _fitted(source, places.shape)
    if not is_masked:
        # Of the values for one element, the last is the one that NumPy leaves there.
        turns = x.device.zeros(x._buffer.nbytes // x.dtype.itemsize, U32)
        evaluation.scatter(turns, places, positions(x.device, dense(places.shape)), "atomic_max(out[{1}], {2})")
        places = where(_gather(turns, places) == positions(x.device, dense(places.shape)), places, _NOWHERE)
    evaluation.scatter(x, places, source, _STORE)


def _converted(x: DeviceArray, values: Any) -> DeviceArray:
    """Values in the dtype of an array, as NumPy's assignment converts them."""
    if isinstance(values, DeviceArray):
        return astype(as_array("assignment", values, x.device), x.dtype, copy=False)
    if type_name(x.dtype) is None:
        return x.device.array(values, x.dtype)
    if isinstance(values, TapeScalar):
        return resident(x.device, values, x.dtype)
    if isinstance(values, (int, float, np.generic)):
        return filled(x.device, (), number(values, x.dtype))
    return x.device.array(np.asanyarray(values, x.dtype))


def _fitted(source: DeviceArray, shape: Shape) -> DeviceArray:
    extra = max(source.ndim - len(shape), 0)
    if math.prod(source.shape[:extra]) != 1 or not broadcasts(source.shape[extra:], shape):
        raise ValueError(f"cannot assign the shape {source.shape} to the shape {shape}")
    return source.reshape(source.shape[extra:]) if extra else source


def _check_mask(mask: DeviceArray, shape: Shape) -> None:
    if mask.shape != shape:
        raise IndexError(f"a mask of the shape {mask.shape} cannot index axes of the shape {shape}")


def _select(x: DeviceArray, indices: list[Any], checks: bool = True) -> DeviceArray:
    """The position in its buffer of each element that some indices take, among which are arrays."""
    view, axis = x._placement, 0
    #: The view has slices applied to its own axes, and the others taken at index 0.
    sliced, steps, first = View((), (), view.offset), list[DeviceArray](), None
    for index in indices:
        is_mask = _is_array(index) and index.dtype == BOOL
        count = index.ndim if is_mask else index is not None and index is not ...
        own = View(view.shape[axis : axis + count], view.strides[axis : axis + count])
        if index is ...:
            continue
        if is_mask:
            mask = as_array("an index", index, x.device)
            _check_mask(mask, own.shape)
            steps.append(_compressed(mask, own))
        elif _is_array(index):
            steps.append(_within(x.device, index, own.shape[0], axis, checks) * (own.strides[0] % (1 << 32)))
        else:
            # An axis of the whole view keeps its number in messages.
            taken = View((1,) * axis + own.shape, (0,) * axis + own.strides).indexed([*[0] * axis, index])
            sliced = View(sliced.shape + taken.shape, sliced.strides + taken.strides, sliced.offset + taken.offset)
        if first is None and (_is_array(index) or type(index) is int):
            first = len(sliced.shape)
        axis += count
    try:
        block = np.broadcast_shapes(*[each.shape for each in steps])
    except ValueError:
        shown = " and ".join(str(each.shape) for each in steps)
        raise IndexError(f"cannot broadcast indices of the shapes {shown}") from None
    # The arrays' axes take their place if they and the integers are side by side, and otherwise come first.
    places = [at for at, each in enumerate(indices) if _is_array(each) or type(each) is int]
    at = (first or 0) if places[-1] - places[0] < len(places) else 0
    shape, strides = sliced.shape, sliced.strides
    spread = View(shape[:at] + block + shape[at:], strides[:at] + (0,) * len(block) + strides[at:], sliced.offset)
    result, after = positions(x.device, spread), (1,) * (len(shape) - at)
    for each in steps:
        result = result + (each.reshape(each.shape + after) if after else each)
    return result


def _within(device: Device, index: Any, extent: int, axis: int, checks: bool) -> DeviceArray:
    """Indices as uint32, with the negative ones counted from the end."""
    if checks and index.size and ((index < -extent) | (index >= extent)).any():
        host = np.asarray(index)
        culprit = host[(host < -extent) | (host >= extent)].flat[0]
        raise IndexError(f"index {culprit} is out of bounds for axis {axis} with size {extent}")
    if isinstance(index, np.ndarray):
        return device.array((index.astype(np.int64) % max(extent, 1)).astype(U32))
    wrapped = astype(index, U32, copy=False)
    return where(index < 0, wrapped + extent, wrapped) if index.dtype.kind == "i" else wrapped


def _compressed(mask: DeviceArray, view: View) -> DeviceArray:
    """The positions in a view at which a mask is true. It waits to count them."""
    if not mask.size:
        return mask.device.empty(0, U32)
    ranks = ops.cumsum(astype(mask, U32), dtype=U32)
    ranks.get(count := np.empty(1, U32), mask.size - 1)
    found = mask.device.empty(count.item(), U32)
    if found.size:
        places = where(mask, ranks.reshape(mask.shape) - 1, _NOWHERE)
        evaluation.scatter(found, places, positions(mask.device, view), _STORE)
    return found


def _gather(x: DeviceArray, places: DeviceArray) -> DeviceArray:
    dtype = checked("indexing with an array", x.dtype)
    return evaluation.apply(x.device, "{0}[{1}]", [Memory(x), places], places.shape, dtype)


def _integers(name: str, device: Device, indices: Any) -> Any:
    found = _as_index(device, np.asarray(indices) if isinstance(indices, (int, np.integer)) else indices)
    if found.dtype == BOOL:
        raise IndexError(f"the indices of {name} must be integers, not bools")
    return found


def take(x: Any, indices: Any, /, *, axis: int | None = None, mode: str = "raise") -> DeviceArray:
    """The elements at some indices along an axis, or in the flattened array.

    To raise IndexError, it waits for indices that are on the device. The modes "wrap" and "clip" never wait.
    """
    array = as_array("take", x)
    array, at = (array.reshape(-1), 0) if axis is None else (array, normalize_axis_index(axis, array.ndim))
    index, extent = _integers("take", array.device, indices), array.shape[at]
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"the mode of take must be 'raise', 'wrap' or 'clip', not {mode!r}")
    if is_mended := mode != "raise" and extent > 0:
        index = as_array("take", index, array.device)
        index = astype(index, np.int32) if index.dtype.itemsize < 4 else index
        index = index % extent if mode == "wrap" else clip(index, 0, extent - 1)
    return _gather(array, _select(array, [*[_ALL] * at, index, *[_ALL] * (array.ndim - at - 1)], not is_mended))


def take_along_axis(x: Any, indices: Any, /, *, axis: int = -1) -> DeviceArray:
    """For each place on the other axes, the elements at that place's own indices along an axis."""
    array = as_array("take_along_axis", x)
    at, index = normalize_axis_index(axis, array.ndim), _integers("take_along_axis", array.device, indices)
    if index.ndim != array.ndim:
        raise ValueError(f"take_along_axis needs indices of {array.ndim} dimensions, not of the shape {index.shape}")
    view = array._placement
    others = positions(array.device, view._replace(shape=(*view.shape[:at], 1, *view.shape[at + 1 :])))
    return _gather(
        array, others + _within(array.device, index, view.shape[at], at, True) * (view.strides[at] % (1 << 32))
    )


def nonzero(x: Any, /) -> tuple[DeviceArray, ...]:
    """The indices of the elements that are not zero, as an array for each axis. It waits to count them."""
    mask = astype(as_array("nonzero", x), BOOL, copy=False)
    if not mask.ndim:
        raise ValueError("nonzero needs an array of at least one dimension")
    whole = dense(mask.shape)
    flat, steps = _compressed(mask, whole), zip(whole.shape, whole.strides, strict=True)
    return tuple([astype(flat // stride % extent, index_dtype(mask.device)) for extent, stride in steps])
