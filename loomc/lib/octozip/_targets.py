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


def size_of(memory: Target) -> int:
    return memory.nbytes if isinstance(memory, DeviceArray) else 4 * len(memory)


def check_target(out: Target, nbytes: int, dtype: DType, form: str | None) -> None:
    """Bytes and words take anything. Any other type must be the array's own, since nothing is converted."""
    if isinstance(out, DeviceArray):
        fits = out.dtype in (dtype, np.uint8, np.uint32)
    elif isinstance(out, Words):
        own = form or {"float32": "f32", "float16": "f16"}.get(dtype.name, dtype.name)
        fits = out.precision in (own, "u32")
    else:
        raise TypeError(f"out must be a device array or a loom's words, not {type(out).__name__}")
    if not fits:
        raise TypeError(
            f"cannot decode {form or dtype} into {out.dtype if isinstance(out, DeviceArray) else out.precision}"
        )
    if (room := size_of(out)) != nbytes:
        raise ValueError(f"cannot decode {nbytes:,} bytes into {room:,}")
