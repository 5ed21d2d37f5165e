"""Checks and converts the operands of the namespace's functions, and builds operations on them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from loomc.jit import views
from loomc.jit.arrays import Device, DeviceArray
from loomc.jit.fusion import evaluation
from loomc.jit.fusion.nodes import U32, DType, Position, Scalar, cast, type_name, widened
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
    # The usual operands need no conversion.
    devices = {each._device if type(each) is DeviceArray else None for each in values if type(each) not in (int, float)}
    if len(devices) == 1 and (own := devices.pop()):
        for each in values:
            if type(each) is DeviceArray:
                checked(name, each._dtype)
        return own, [*values]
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
    shapes = list({each._shape: None for each in values if isinstance(each, DeviceArray)})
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
    return build(name, recipe(text, dtypes_of(values), tuple(dtypes), result), device, values, shape)


def dtypes_of(values: Sequence[Operand]) -> tuple[DType | None, ...]:
    return tuple([value.dtype if isinstance(value, DeviceArray) else None for value in values])


class Recipe(NamedTuple):
    """What an operation is, whatever its operands' values and shapes."""

    text: str
    #: The position of each operand that is a number, its dtype, and the dtype in which the text takes it.
    numbers: list[tuple[int, DType, DType]]
    result: DType


@lru_cache(1024)
def recipe(text: str, given: tuple[DType | None, ...], dtypes: tuple[DType, ...], result: DType) -> Recipe:
    """`given` has the dtype of each operand that is an array. The others are as for `compute`."""
    numbers, texts = [], []
    for at, (own, dtype) in enumerate(zip(given, dtypes, strict=True)):
        wide = dtype if dtype == BOOL else widened(dtype)
        numbers += [(at, dtype, wide)] * (own is None)
        texts.append(f"{{{at}}}" if own is None else cast(cast(f"{{{at}}}", own, dtype), dtype, wide))
    text = cast(f"({text.format(*texts)})", result if result == BOOL else widened(result), result)
    return Recipe(text, numbers, result)


def build(name: str, how: Recipe, device: Device, values: Sequence[Operand], shape: Shape | None = None) -> DeviceArray:
    nodes: list[Any] = [*values]
    for at, dtype, wide in how.numbers:
        nodes[at] = Scalar(wide.type(number(nodes[at], dtype)))
    shape = broadcast_shape(name, values) if shape is None else shape
    return evaluation.apply(device, how.text, nodes, shape, how.result)


def number(value: Any, dtype: DType) -> Any:
    """As NumPy converts it: a Python integer that does not fit raises OverflowError, and a NumPy one wraps."""
    return value.astype(dtype) if isinstance(value, np.generic) else dtype.type(value)


def positions(device: Device, view: View) -> DeviceArray:
    """Where each element of a view lies, as uint32. It takes no memory."""
    return evaluation.apply(device, "{0}", [Position(view)], view.shape, U32)


def counting(device: Device, shape: Shape, axis: int) -> DeviceArray:
    """Each element's index along an axis, as uint32."""
    return positions(device, views.View(shape, tuple([int(each == axis) for each in range(len(shape))])))
