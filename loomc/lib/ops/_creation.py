"""Arrays that are made from a few numbers."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from loomc import Device, DeviceArray
from loomc.lib import _arguments as arguments
from loomc.lib._arguments import F32, F64, DType, Number
from loomc.lib._kernels import grid
from loomc.lib.ops._kernels import kernel
from loomc.support.sizes import ceil_div

_TILE = 1024


def _target(
    name: str,
    shape: int | Sequence[int],
    dtype: DTypeLike | None,
    default: DType,
    device: Device | str | None,
    out: DeviceArray | None,
) -> DeviceArray:
    if dtype is None:
        dtype = out.dtype if isinstance(out, DeviceArray) else default
    extents = tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
    chosen = arguments.device_of(name, out, wanted=device)
    return arguments.result(name, out, chosen, extents, arguments.check_dtype(name, dtype))


def fill(out: DeviceArray, value: Number) -> DeviceArray:
    kernel("creation", "fill", out.dtype)(out, value, groups=grid(out.size, _TILE))
    return out


def ramp(out: DeviceArray, dtype: DType, first: Number, step: Number, pinned: int, value: Number) -> DeviceArray:
    """Write `first + i * step`, worked out in `dtype`, but `value` at the index `pinned`."""
    launch = kernel("creation", "ramp", dtype, R=out.dtype)
    launch(out, first, step, pinned, value, 0, groups=grid(out.size, _TILE))
    return out


def full(
    shape: int | Sequence[int],
    value: Number,
    dtype: DTypeLike | None = None,
    *,
    device: Device | str | None = None,
    out: DeviceArray | None = None,
) -> DeviceArray:
    """An array with `value` in every element."""
    out = _target("full", shape, dtype, arguments.default_dtype(value), device, out)
    return fill(out, arguments.number("full", value, out.dtype))


def arange(
    start: Number,
    stop: Number | None = None,
    step: Number = 1,
    dtype: DTypeLike | None = None,
    *,
    device: Device | str | None = None,
    out: DeviceArray | None = None,
) -> DeviceArray:
    """The numbers from `start` up to but without `stop`, `step` apart. With one argument they start at 0."""
    given = (0, start, step) if stop is None else (start, stop, step)
    if not all(arguments.is_number(each) and math.isfinite(each) for each in given) or not step:
        raise ValueError(f"arange needs finite numbers and a step that is not 0, not {given}")
    start, stop, step = (each.item() if isinstance(each, np.generic) else each for each in given)
    if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int):
        count = max(ceil_div(stop - start, step), 0)
    else:
        count = max(math.ceil((stop - start) / step), 0)
    out = _target("arange", count, dtype, arguments.default_dtype(*given), device, out)
    if not count:
        return out
    element = out.dtype
    if element.kind == "f":
        return _float_range(out, float(start), float(step))
    last = arguments.number("arange", start + (count - 1) * step, element)
    first = arguments.number("arange", start, element)
    second = arguments.number("arange", start + step, element) if count > 1 else last
    # The step may not fit in the dtype, and then wraps.
    return ramp(out, element, first, np.diff(np.array([first, second], element)).item(), 1, second)


def _float_range(out: DeviceArray, start: float, step: float) -> DeviceArray:
    """NumPy's float64 elements, each rounded once. Steps that are taken in float32 drift, even past the stop."""
    second = start + step
    # As in NumPy, the step is the difference of the first two elements.
    step = second - start
    if "f64" in out.device.features:
        return ramp(out, F64, start, step, 1, second)
    values = start + np.arange(out.size) * step
    values[:2] = (start, second)[: out.size]
    out.assign(values.astype(out.dtype))
    return out


def random(
    shape: int | Sequence[int],
    low: Number | None = None,
    high: Number | None = None,
    dtype: DTypeLike | None = None,
    *,
    seed: int,
    device: Device | str | None = None,
    out: DeviceArray | None = None,
) -> DeviceArray:
    """Uniform numbers from `low` up to but without `high`: by default 0 to 1, or every value of an integer dtype.

    An element depends on the seed and its flat index, and not on the shape or the device.
    """
    if not isinstance(seed, (int, np.integer)) or not 0 <= seed < 1 << 64:
        raise ValueError(f"the seed of random must be an integer from 0 to 2**64 - 1, not {seed!r}")
    if (low is None) != (high is None):
        raise TypeError("random needs both low and high, or neither")
    out = _target("random", shape, dtype, F32, device, out)
    key = int(seed) & 0xFFFFFFFF, int(seed) >> 32
    (_random_floats if out.dtype.kind == "f" else _random_integers)(out, key, low, high)
    return out


def _random_floats(out: DeviceArray, key: tuple[int, int], low: Number | None, high: Number | None) -> None:
    dtype = out.dtype
    low, high = (0, 1) if low is None else (arguments.number("random", each, dtype) for each in (low, high))
    if not 0 < high - low <= float(np.finfo(dtype).max):
        raise ValueError(f"random needs low below high, a finite {dtype} apart, not {low} and {high}")
    last = float(np.nextafter(dtype.type(high), dtype.type(low)))
    groups = grid(out.nbytes, 8 * _TILE)
    kernel("creation", "random_floats", dtype)(out, *key, low, high - low, last, 0, groups=groups)


def _random_integers(out: DeviceArray, key: tuple[int, int], low: Number | None, high: Number | None) -> None:
    dtype = out.dtype
    if dtype.itemsize != 4:
        raise TypeError(f"random gives float32, float64, int32 or uint32, not {dtype}")
    if low is None or high is None:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max + 1
    low = arguments.number("random", low, dtype)
    if not isinstance(high, (int, np.integer)) or not low < high <= np.iinfo(dtype).max + 1:
        raise ValueError(f"random needs an integer high above {low} and within {dtype}, not {high!r}")
    span = (int(high) - low) % (1 << 32)
    kernel("creation", "random_integers", dtype)(out, *key, low, span, groups=grid(out.size, _TILE))
