"""The device memory that blocks are decoded into."""

from __future__ import annotations

import math

import numpy as np

from loomc import Device, DeviceArray
from loomc.lib.octozip._layouts import DType
from loomc.runtime import OutOfMemory, Words

Target = DeviceArray | Words


def new_array(device: Device, shape: tuple[int, ...], dtype: DType) -> DeviceArray:
    nbytes, memory = math.prod(shape) * dtype.itemsize, device.memory_bytes
    if memory and memory < nbytes:
        raise OutOfMemory(f"{nbytes:,} bytes do not fit in the {memory:,} of {device.name}: decode them by blocks")
    return device.empty(shape, dtype)


def check_target(out: Target, nbytes: int, dtype: DType, form: str | None) -> None:
    """Bytes and words take anything. Any other type must be the array's own, since nothing is converted."""
    held: DType | str
    if isinstance(out, DeviceArray):
        held, room, fits = out.dtype, out.nbytes, out.dtype in (dtype, np.uint8, np.uint32)
    elif isinstance(out, Words):
        own = form or {"float32": "f32", "float16": "f16"}.get(dtype.name, dtype.name)
        held, room, fits = out.precision, 4 * len(out), out.precision in (own, "u32")
    else:
        raise TypeError(f"out must be a device array or a loom's words, not {type(out).__name__}")
    if not fits:
        raise TypeError(f"cannot decode {form or dtype} into {held}")
    if room != nbytes:
        raise ValueError(f"cannot decode {nbytes:,} bytes into {room:,}")
