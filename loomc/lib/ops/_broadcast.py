"""Launches an element-wise kernel on operands of different shapes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from loomc import Device, DeviceArray, Kernel
from loomc.lib import _arguments as arguments
from loomc.lib._arguments import DType, Number, Operand, Shape
from loomc.lib._kernels import grid
from loomc.lib.ops._kernels import kernel

Value = DeviceArray | Number

_TILE = 1024
#: The spreads of elementwise.flow, and the constants that hold each operand's.
_WHOLE, _NUMBER, _SINGLE, _TILED, _REPEATED = range(5)
_OPERANDS = "FIRST", "SECOND", "THIRD"
_NO_NUMBERS = [(0,) * count for count in range(len(_OPERANDS) + 1)]


def unify(name: str, operands: Sequence[Operand], *others: object) -> tuple[Device, list[Value], DType]:
    """Return the device of the operands and the `others`, the operands as numbers and arrays on it, and their dtype."""
    device = arguments.device_of(name, *operands, *others)
    values = [each if arguments.is_number(each) else arguments.resident(name, each, device) for each in operands]
    if arrays := [each for each in values if isinstance(each, DeviceArray)]:
        return device, values, arguments.common_dtype(name, arrays)
    return device, values, arguments.check_dtype(name, arguments.default_dtype(*values))


def launch_alike(entry: str, kinds: str, operands: Sequence[Operand], out: DeviceArray | None) -> DeviceArray | None:
    """The fast path, for device arrays of one shape and one dtype of these kinds. It gives None for anything else."""
    first = operands[0]
    if type(first) is not DeviceArray:
        return None
    device, shape, dtype = first.device, first.shape, first.dtype
    for each in operands[1:] if out is None else (*operands[1:], out):
        if each is not first and (
            type(each) is not DeviceArray or each.dtype is not dtype or each.shape != shape or each.device is not device
        ):
            return None
    if (plan := _plan(entry, kinds, dtype, shape)) is None:
        return None
    if out is None:
        out = device.empty(shape, dtype)
    plan[0](*operands, out, *_NO_NUMBERS[len(operands)], groups=plan[1])
    return out


@lru_cache(256)
def _plan(entry: str, kinds: str, dtype: DType, shape: Shape) -> tuple[Kernel, tuple[int, int]] | None:
    size = math.prod(shape)
    if dtype not in arguments.DTYPES or dtype.kind not in kinds or not 0 < size <= arguments.MOST_ELEMENTS:
        return None
    return kernel("elementwise", entry, dtype, R=dtype), grid(size, _TILE)


def launch(
    name: str,
    entry: str,
    device: Device,
    values: Sequence[Value],
    dtype: DType,
    gives: DType,
    out: DeviceArray | None,
    *extra: int,
    **defines: DType,
) -> DeviceArray:
    """Run a kernel of elementwise.flow. The numbers among `values` become elements of `dtype`."""
    arrays = [each for each in values if isinstance(each, DeviceArray)]
    numbers = [0 if isinstance(each, DeviceArray) else arguments.number(name, each, dtype) for each in values]
    out = arguments.result(name, out, device, _shape(name, arrays, out), gives)
    if not out.size:
        return out
    buffers, spreads = [], {}
    for constant, value in zip(_OPERANDS, values, strict=False):
        if isinstance(value, DeviceArray):
            buffer, spreads[constant] = _spread(value, out.shape)
        else:
            # The kernel does not read this buffer, but it needs one of the right type.
            buffer = arrays[-1] if arrays and arrays[-1].dtype == dtype else device.empty(1, dtype)
            spreads[constant] = _NUMBER
        buffers.append(buffer)
    compiled = kernel("elementwise", entry, dtype, R=gives, **spreads, **defines)
    compiled(*buffers, out, *numbers, *extra, groups=grid(out.size, _TILE))
    return out


def _shape(name: str, arrays: Sequence[DeviceArray], out: DeviceArray | None) -> Shape:
    shapes = list(dict.fromkeys(each.shape for each in arrays))
    try:
        shape = shapes[0] if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"{name} cannot broadcast the shapes {' and '.join(map(str, shapes))}") from None
    # As in NumPy, the operands also broadcast to a larger `out`.
    if isinstance(out, DeviceArray) and len(out.shape) >= len(shape):
        pairs = zip(reversed(shape), reversed(out.shape), strict=False)
        return out.shape if all(ours in (1, theirs) for ours, theirs in pairs) else shape
    return shape


def _spread(array: DeviceArray, shape: Shape) -> tuple[DeviceArray, int]:
    """How a kernel can read the array as if it had the shape. Inner axes are written out until there is a way."""
    if array.shape == shape or array.size == math.prod(shape):
        return array, _WHOLE
    if array.size == 1:
        return array, _SINGLE
    own = (1,) * (len(shape) - len(array.shape)) + array.shape
    kept = [axis for axis, extent in enumerate(own) if extent > 1]
    missing = [axis for axis, extent in enumerate(own) if extent != shape[axis]]
    if missing[-1] < kept[0]:
        return array, _TILED
    if kept[-1] < missing[0]:
        return array, _REPEATED
    axis = missing[-1]
    wider = array.device.empty((*own[:axis], *shape[axis:]), array.dtype)
    repeat = kernel("elementwise", "repeat", array.dtype)
    repeat(array, wider, shape[axis], math.prod(shape[axis + 1 :]), groups=grid(wider.size, _TILE))
    return _spread(wider, shape)
