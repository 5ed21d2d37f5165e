"""What the `gpu_*` builtins and the stages of streams need beyond `loomc.lib.ops`. Every array is a row of f32s."""

from __future__ import annotations

import math
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import loomc
from loomc import DeviceArray
from loomc.frontends.flow.values import Fault, f32, show
from loomc.lib import ops
from loomc.lib._kernels import grid
from loomc.support.sizes import ceil_div

#: As in gpu.flow.
_THREADS, _CHUNK = 256, 32


@cache
def _kernel(name: str) -> loomc.Kernel:
    return loomc.load(Path(__file__).with_name("gpu.flow"), entry=name)[name]


def _launch(name: str, threads: int, *args: Any) -> None:
    _kernel(name)(*args, groups=grid(threads, _THREADS))


def mapped(name: str, x: DeviceArray, *scalars: float) -> DeviceArray:
    """The result of a kernel of gpu.flow that writes one element for each that it is given."""
    out = x.device.empty(x.size)
    _launch(name, x.size, x, out, *scalars)
    return out


def ramp(device: loomc.Device, count: int, start: float, step: float) -> DeviceArray:
    """`start + i * step` in f32. Unlike `ops.arange` it takes a count, so the step may be 0."""
    out = device.empty(count)
    _launch("ramp", count, out, start, step)
    return out


def joined(*parts: tuple[DeviceArray, int, int]) -> DeviceArray:
    """Concatenate slices of arrays of one dtype. Each is given as an array, a start and a length."""
    first = parts[0][0]
    out, at = first.device.empty(sum(length for _, _, length in parts), first.dtype), 0
    for x, start, length in parts:
        out.put(x.reshape(-1)[start : start + length], at)
        at += length
    return out


def _check_indices(bad: DeviceArray, indices: DeviceArray, length: int) -> None:
    if place := bad.numpy().item():
        index = show(joined((indices, place - 1, 1)).numpy().item())
        raise Fault(f"index {index}, at position {place - 1}, is out of bounds for an array of length {length}")


def gather(x: DeviceArray, indices: DeviceArray) -> DeviceArray:
    out, bad = x.device.empty(indices.size), x.device.zeros(1, np.uint32)
    _launch("gather", out.size, x, indices, out, bad, x.size)
    _check_indices(bad, indices, x.size)
    return out


def scatter(x: DeviceArray, indices: DeviceArray, length: int) -> DeviceArray:
    owners, bad, out = x.device.zeros(length, np.uint32), x.device.zeros(1, np.uint32), x.device.empty(length)
    _launch("claim", indices.size, indices, owners, bad, length)
    _launch("scatter", length, x, owners, out)
    _check_indices(bad, indices, length)
    return out


def product(x: DeviceArray) -> float:
    while x.size > 1:
        x, factors = x.device.empty(ceil_div(x.size, _CHUNK)), x
        _launch("products", x.size, factors, x)
    return float(x.numpy().item()) if x.size else 1.0


def recurrence(x: DeviceArray, gain: float, keep: float) -> DeviceArray:
    """`y[0] = x[0]`, and `y[k] = gain * x[k] + keep * y[k - 1]`. The ends of its chunks are such a recurrence too."""
    chunks, ends, out = ceil_div(x.size, _CHUNK), x, x.device.empty(x.size)
    if chunks > 1:
        ends = x.device.empty(chunks)
        _launch("recurrence", chunks, x, x, ends, gain, f32(keep), 0)
        ends = recurrence(ends, 1.0, keep**_CHUNK if abs(keep) < 1e9 else math.inf)
    _launch("recurrence", chunks, x, ends, out, gain, f32(keep), 1)
    return out


def variance(x: DeviceArray) -> float:
    """That of a sample."""
    deviations = ops.subtract(x, ops.mean(x))
    return float(ops.sum(ops.multiply(deviations, deviations, out=deviations))) / max(1, x.size - 1)


def largest(x: DeviceArray, count: int) -> DeviceArray:
    """The places of the largest elements, from the largest, as u32s. Ties keep their order, and NaNs come last."""
    return joined((ops.argsort(ops.negative(x)), 0, min(count, x.size)))
