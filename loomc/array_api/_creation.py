"""Arrays that are made from a few numbers. Most are expressions, and take no memory until something needs that."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from loomc.array_api._elementwise import add, astype, filled, where
from loomc.array_api._operands import as_array, checked, counting, number
from loomc.jit import devices
from loomc.jit.arrays import Device, DeviceArray
from loomc.jit.layouts import as_dtype
from loomc.support.sizes import ceil_div

Extents = int | Sequence[int]
Where = Device | str | None


def asarray(obj: Any, /, *, dtype: Any = None, device: Where = None, copy: bool | None = None) -> DeviceArray:
    """A device array of these values. One that already has the dtype and the device is not copied, unless `copy`."""
    if isinstance(obj, DeviceArray) and (device is None or devices.device(device) is obj.device):
        if dtype is None or as_dtype(dtype) == obj.dtype:
            return obj.copy() if copy else obj
        if copy is not False:
            return astype(obj, dtype)
    if copy is False:
        raise ValueError("asarray would have to copy these values, and copy is False")
    return devices.device(device).array(obj, dtype)


def empty(shape: Extents, *, dtype: Any = None, device: Where = None) -> DeviceArray:
    """An array whose contents are undefined."""
    return devices.device(device).empty(shape, np.float64 if dtype is None else dtype)


def zeros(shape: Extents, *, dtype: Any = None, device: Where = None) -> DeviceArray:
    """An array of zeros."""
    return devices.device(device).zeros(shape, np.float64 if dtype is None else dtype)


def ones(shape: Extents, *, dtype: Any = None, device: Where = None) -> DeviceArray:
    """An array of ones."""
    return full(shape, 1.0, dtype=dtype, device=device)


def full(shape: Extents, fill_value: Any, *, dtype: Any = None, device: Where = None) -> DeviceArray:
    """An array with one number in every element."""
    if not isinstance(fill_value, (int, float, np.generic)):
        raise TypeError(f"full needs a number, not {type(fill_value).__name__}")
    element = checked("full", np.result_type(fill_value) if dtype is None else as_dtype(dtype))
    return filled(devices.device(device), np.broadcast_shapes(shape), number(fill_value, element))


def _like(x: DeviceArray, dtype: Any, device: Where) -> dict[str, Any]:
    own = x.device if isinstance(x, DeviceArray) else None
    return {"dtype": x.dtype if dtype is None else dtype, "device": device or own}


def empty_like(x: DeviceArray, /, *, dtype: Any = None, device: Where = None) -> DeviceArray:
    """As `empty`, with the shape, and by default the dtype and the device, of an array."""
    return empty(x.shape, **_like(x, dtype, device))


def zeros_like(x: DeviceArray, /, *, dtype: Any = None, device: Where = None) -> DeviceArray:
    """As `zeros`, with the shape, and by default the dtype and the device, of an array."""
    return zeros(x.shape, **_like(x, dtype, device))


def ones_like(x: DeviceArray, /, *, dtype: Any = None, device: Where = None) -> DeviceArray:
    """As `ones`, with the shape, and by default the dtype and the device, of an array."""
    return ones(x.shape, **_like(x, dtype, device))


def full_like(x: DeviceArray, /, fill_value: Any, *, dtype: Any = None, device: Where = None) -> DeviceArray:
    """As `full`, with the shape, and by default the dtype and the device, of an array."""
    return full(x.shape, fill_value, **_like(x, dtype, device))


def arange(
    start: float, /, stop: float | None = None, step: float = 1, *, dtype: Any = None, device: Where = None
) -> DeviceArray:
    """The numbers from `start` up to but without `stop`, `step` apart. Floats are rounded once, from float64."""
    given = (0, start, step) if stop is None else (start, stop, step)
    if not step or not all(map(math.isfinite, given)):
        raise ValueError(f"arange needs finite numbers and a step that is not 0, not {given}")
    element = checked("arange", np.result_type(*given, np.int64) if dtype is None else as_dtype(dtype))
    if element.kind not in "iu":
        first, end, stride = map(float, given)
        return _ramp(
            devices.device(device), max(math.ceil((end - first) / stride), 0), first, first + stride - first, element
        )
    first, end, stride = map(operator.index, given)  # type: ignore[arg-type]
    count = max(ceil_div(end - first, stride), 0)
    for value in (first, first + (count - 1) * stride) if count else ():
        number(value, element)
    # The step may not fit in the dtype, and then wraps.
    wrapped: list[Any] = [np.uint64(each % (1 << 64)).astype(element) for each in (first, stride)]
    return add(astype(counting(devices.device(device), (count,), 0), element) * wrapped[1], wrapped[0])


def linspace(
    start: float, stop: float, /, num: int, *, dtype: Any = None, device: Where = None, endpoint: bool = True
) -> DeviceArray:
    """So many evenly spaced floats from `start` to `stop`."""
    element, first, last = as_dtype(np.float64 if dtype is None else dtype), float(start), float(stop)
    if element.kind in "biu":
        raise TypeError(f"linspace gives floats, not {element}")
    if operator.index(num) < 0:
        raise ValueError(f"linspace cannot give {num} numbers")
    values = _ramp(devices.device(device), num, first, (last - first) / max(num - bool(endpoint), 1), element)
    return where(counting(values.device, (num,), 0) == num - 1, last, values) if endpoint and num > 1 else values


def _ramp(device: Device, count: int, first: float, step: float, dtype: Any) -> DeviceArray:
    if "f64" not in device.features:
        return device.array(np.arange(count) * step + first, dtype)
    return astype(counting(device, (count,), 0) * step + first, dtype)


def _above(device: Device, shape: tuple[int, ...], k: int) -> DeviceArray:
    """How far each element of a matrix lies above its diagonal `k`."""
    rows, columns = shape
    steps = astype(counting(device, shape, 1) - counting(device, shape, 0), np.int32)
    return steps - min(max(operator.index(k), -rows), columns)


def eye(
    n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: Any = None, device: Where = None
) -> DeviceArray:
    """A matrix with ones on its diagonal `k`, and zeros elsewhere."""
    shape = np.broadcast_shapes((n_rows, n_rows if n_cols is None else n_cols))
    return astype(_above(devices.device(device), shape, k) == 0, np.float64 if dtype is None else dtype)


def _triangle(name: str, given: Any, k: int, is_kept: Any) -> DeviceArray:
    x = as_array(name, given)
    if x.ndim < 2:
        raise ValueError(f"{name} needs at least two dimensions, not the shape {x.shape}")
    return where(is_kept(_above(x.device, x.shape[-2:], k), 0), x, x.dtype.type(0))


def tril(x: Any, /, *, k: int = 0) -> DeviceArray:
    """A matrix, or a stack of them, with zeros above its diagonal `k`."""
    return _triangle("tril", x, k, operator.le)


def triu(x: Any, /, *, k: int = 0) -> DeviceArray:
    """A matrix, or a stack of them, with zeros below its diagonal `k`."""
    return _triangle("triu", x, k, operator.ge)


def meshgrid(*arrays: Any, indexing: str = "xy") -> list[DeviceArray]:
    """The coordinates of a grid, from those along each axis. With "xy", the first two axes are swapped."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"the indexing of meshgrid must be 'xy' or 'ij', not {indexing!r}")
    vectors, axes = [as_array("meshgrid", each).reshape(-1) for each in arrays], list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shape = tuple([vectors[at].size for at in axes])
    grids = []
    for vector, axis in zip(vectors, axes, strict=True):
        along = vector[(slice(None), *[None] * (len(shape) - 1 - axis))]
        grids.append(astype(along._viewed(along._placement.broadcast(shape)), vector.dtype))
    return grids
