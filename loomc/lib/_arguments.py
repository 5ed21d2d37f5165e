"""Checks and converts the arguments of functions on arrays. `name` is always the function's, for messages."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

import loomc
from loomc import Device, DeviceArray
from loomc.support.masks import unmasked

Operand = DeviceArray | ArrayLike
Number = int | float
DType = np.dtype[Any]
Shape = tuple[int, ...]

F32, F64, I32, U32, I64, U64 = DTYPES = tuple(map(np.dtype, ("f4", "f8", "i4", "u4", "i8", "u8")))

#: Kernels index with u32, and their last workgroups count a little past the end.
MOST_ELEMENTS = 1 << 31
#: DLPack's device types for host memory, pageable and pinned.
_DLPACK_HOSTS = (1, 3)


def is_number(value: object) -> TypeGuard[Number]:
    return isinstance(value, (int, float, np.integer, np.floating, np.bool_))


def check_dtype(name: str, dtype: DTypeLike) -> DType:
    checked = loomc.as_dtype(dtype)
    if checked not in DTYPES:
        raise TypeError(f"{name} takes float32, float64, int32, uint32, int64 or uint64, not {checked}")
    return checked


def check_size(name: str, shape: Shape) -> None:
    if math.prod(shape) > MOST_ELEMENTS:
        raise ValueError(f"{name} takes arrays of up to 2**31 elements, not of the shape {shape}")


def number(name: str, value: object, dtype: DType) -> Number:
    """A number as an element of `dtype`. A float rounds; an integer must fit."""
    if not is_number(value):
        raise TypeError(f"{name} needs a number, not {type(value).__name__}")
    if dtype.kind == "f":
        return float(dtype.type(value))
    if isinstance(value, (float, np.floating)):
        raise TypeError(f"{name} cannot use the float {value} with {dtype}: use an integer, or a float dtype")
    limits = np.iinfo(dtype)
    if not limits.min <= int(value) <= limits.max:
        raise OverflowError(f"{name} cannot use {value}, which is out of bounds for {dtype}")
    return int(value)


def device_of(name: str, *values: object, wanted: Device | str | None = None) -> Device:
    """The one device that the device arrays among the values are on, or else the default."""
    found = None if wanted is None else loomc.device(wanted)
    for value in values:
        if isinstance(value, DeviceArray):
            if found is not None and value.device is not found:
                raise ValueError(f"{name} needs its arrays on one device, not on {found!r} and {value.device!r}")
            found = value.device
        elif hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] not in _DLPACK_HOSTS:
            raise TypeError(f"{name} needs another library's device array to be shared first, by loomc.from_dlpack")
    return found or loomc.device()


def resident(name: str, value: Operand, device: Device) -> DeviceArray:
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{name} cannot take a masked array")
    array = value if isinstance(value, DeviceArray) else unmasked(value, f"an array for {name}")
    check_dtype(name, array.dtype if array.dtype.isnative else array.dtype.newbyteorder("="))
    check_size(name, array.shape)
    return array if isinstance(array, DeviceArray) else device.array(array)


def operand(name: str, value: Operand, *others: object) -> DeviceArray:
    """A function's only operand as a device array, on the device that its `others`, such as `out`, are on."""
    return resident(name, value, device_of(name, value, *others))


def common_dtype(name: str, arrays: Sequence[DeviceArray]) -> DType:
    dtype = arrays[0].dtype
    for other in arrays:
        if other.dtype != dtype:
            raise TypeError(f"{name} needs arrays of one dtype, not {dtype} and {other.dtype}: convert one with astype")
    return dtype


def default_dtype(*numbers: Any) -> DType:
    """The dtype for numbers that meet no array: NumPy scalars have their own, and the rest take 32 bits."""
    if own := [each.dtype for each in numbers if isinstance(each, np.number)]:
        return np.result_type(*own)
    return F32 if any(isinstance(each, float) for each in numbers) else I32


def result(name: str, out: DeviceArray | None, device: Device, shape: Shape, dtype: DType) -> DeviceArray:
    """`out` if it can take the result, or a new array if there is none."""
    check_size(name, shape)
    if out is None:
        return device.empty(shape, dtype)
    if not isinstance(out, DeviceArray):
        raise TypeError(f"out of {name} must be a device array, not {type(out).__name__}")
    if out.dtype != dtype:
        raise TypeError(f"out of {name} must have the dtype {dtype}, not {out.dtype}")
    if out.shape != shape:
        raise ValueError(f"out of {name} must have the shape {shape}, not {out.shape}")
    return out


def sum_dtype(name: str, element: DType, wanted: DTypeLike | None) -> DType:
    """As in NumPy, integers are summed in 64 bits unless the caller says otherwise."""
    if wanted is None:
        return {I32: I64, U32: U64}.get(element, element)
    dtype = check_dtype(name, wanted)
    if element.kind == "f" and dtype.kind != "f":
        raise TypeError(f"{name} cannot add up {element} as {dtype}: convert the array with astype")
    return dtype
