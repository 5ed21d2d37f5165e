"""Checks and converts the operands of the namespace's functions, and builds operations on them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from loomc.jit import views
from loomc.jit.arrays import Device, DeviceArray
from loomc.jit.fusion import evaluation
from loomc.jit.fusion.nodes import U32, DType, Node, Position, Scalar, cast, type_name, widened
from loomc.jit.layouts import kind_of
from loomc.jit.operators import Axes
from loomc.jit.scalars import TapeScalar
from loomc.jit.views import Shape, View
from loomc.lib import _arguments as arguments

#: A Python number has no dtype of its own, and takes that of the arrays beside it.
Operand = DeviceArray | np.generic | bool | int | float

BOOL = np.dtype(bool)


def operands(name: str, *values: Any) -> tuple[Device, list[Operand]]:
    """The device of the values, and each as a number or as an array on it."""
    device = arguments.device_of(name, *values)
    found: list[Any] = []
    for value in values:
        if isinstance(value, np.ndarray) and not value.ndim and not np.ma.isMaskedArray(value):
            value = value[()]
        elif not isinstance(value, (DeviceArray, np.generic, int, float, TapeScalar)):
            value = device.array(value)
        if isinstance(value, (DeviceArray, np.generic)):
            checked(name, value.dtype)
        elif type(value) not in (bool, int, float, TapeScalar):
            value = int(value) if isinstance(value, int) else float(value)
        found.append(value)
    if TapeScalar in map(type, found):
        dtype = result_type(*[each for each in found if type(each) is not TapeScalar], 1.0)
        found = [resident(device, each, dtype) if type(each) is TapeScalar else each for each in found]
    return device, found


def resident(device: Device, scalar: TapeScalar, dtype: DType) -> DeviceArray:
    """A tape's scalar as an array. It is stored at once, since a long expression has its numbers in a buffer."""
    wide = widened(dtype) if kind_of(dtype) == "f" else np.dtype(np.float64)
    array = evaluation.apply(device, cast("{0}", wide, dtype), [Scalar(wide.type(0), scalar)], (), dtype)
    array._force()
    return array


def as_array(name: str, value: Any, device: Device | None = None) -> DeviceArray:
    """A host value is copied to the device."""
    if not isinstance(value, DeviceArray) or (device and value.device is not device):
        return arguments.device_of(name, value, wanted=device).array(value)
    return value


def checked(name: str, dtype: DType) -> DType:
    if type_name(dtype) is None or not dtype.isnative:
        raise TypeError(f"{name} takes bools, integers or real floats of up to 64 bits, not {dtype}")
    return dtype


def broadcast_shape(name: str, values: Sequence[object]) -> Shape:
    shapes = list({each.shape: None for each in values if isinstance(each, DeviceArray)})
    try:
        return shapes[0] if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"{name} cannot broadcast the shapes {' and '.join(map(str, shapes))}") from None


def result_type(*values: Any) -> DType:
    """The dtype that NumPy promotes these arrays, dtypes and numbers to."""
    if len(values) == 1 and isinstance(values[0], DeviceArray):
        return values[0].dtype
    return np.result_type(*[each.dtype if isinstance(each, DeviceArray) else each for each in values])


def axes_of(x: DeviceArray, axis: Axes) -> tuple[int, ...]:
    return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)


def index_dtype(device: Device) -> DType:
    return np.dtype(np.int64 if "int64" in device.features else np.int32)


def compute(
    name: str,
    text: str,
    device: Device,
    values: Sequence[Operand],
    dtypes: Sequence[DType],
    result: DType,
    shape: Shape | None = None,
) -> DeviceArray:
    """An operation on values in these dtypes. `text` takes and gives numbers widened, and bools as they are."""
    nodes, texts = list[DeviceArray | Node](), []
    for at, (value, dtype) in enumerate(zip(values, dtypes, strict=True)):
        wide = dtype if dtype == BOOL else widened(dtype)
        if isinstance(value, DeviceArray):
            nodes.append(value)
            texts.append(cast(cast(f"{{{at}}}", value.dtype, dtype), dtype, wide))
        else:
            nodes.append(Scalar(wide.type(number(value, dtype))))
            texts.append(f"{{{at}}}")
    text = cast(f"({text.format(*texts)})", result if result == BOOL else widened(result), result)
    return evaluation.apply(device, text, nodes, broadcast_shape(name, values) if shape is None else shape, result)


def number(value: Any, dtype: DType) -> Any:
    """As NumPy converts it: a Python integer that does not fit raises OverflowError, and a NumPy one wraps."""
    return value.astype(dtype) if isinstance(value, np.generic) else dtype.type(value)


def positions(device: Device, view: View) -> DeviceArray:
    """Where each element of a view lies, as uint32. It takes no memory."""
    return evaluation.apply(device, "{0}", [Position(view)], view.shape, U32)


def counting(device: Device, shape: Shape, axis: int) -> DeviceArray:
    """Each element's index along an axis, as uint32."""
    return positions(device, views.View(shape, tuple([int(each == axis) for each in range(len(shape))])))
