"""The device memory that blocks are decoded into."""

from __future__ import annotations

import math

import numpy as np

from loomc import Device, DeviceArray
from loomc.lib.octozip._layouts import DType
from loomc.runtime import OutOfMemory, Words
from loomc.runtime.device import Buffer
from loomc.runtime.looms.words import BITS

Target = DeviceArray | Words


def new_array(device: Device, shape: tuple[int, ...], dtype: DType) -> DeviceArray:
    nbytes, memory = math.prod(shape) * dtype.itemsize, device._backend.limits.memory_bytes
    if 0 < memory < nbytes:
        raise OutOfMemory(f"{nbytes:,} bytes do not fit in the {memory:,} of {device.name}: decode them by blocks")
    return device.empty(shape, dtype)


def device_of(memory: Target) -> Device:
    if isinstance(memory, DeviceArray):
        return memory.device
    device = getattr(memory._binder, "owner", None)
    if not isinstance(device, Device):
        raise TypeError("the loom's pool must be on a device from loomc.device(), which can compile kernels")
    return device


def place_of(memory: Target) -> tuple[Buffer, int, int]:
    """Its buffer, and its offset and its size in bytes."""
    if isinstance(memory, DeviceArray):
        return memory._buffer, 0, memory.nbytes
    return memory._find(), 4 * memory._start, 4 * len(memory)


def check_target(out: Target, nbytes: int, dtype: DType, form: str | None) -> None:
    """Bytes and words take anything. Any other type must be the array's own, since nothing is converted."""
    if isinstance(out, DeviceArray):
        held, fits = str(out.dtype), out.dtype in (dtype, np.uint8, np.uint32)
    elif isinstance(out, Words):
        own = form or {"float32": "f32", "float16": "f16"}.get(dtype.name, dtype.name)
        held, fits = out.precision, out.precision in (own, BITS)
    else:
        raise TypeError(f"out must be a device array or a loom's words, not {type(out).__name__}")
    if not fits:
        raise TypeError(f"cannot decode {form or dtype} into {held}")
    if (room := place_of(out)[2]) != nbytes:
        raise ValueError(f"cannot decode {nbytes:,} bytes into {room:,}")
