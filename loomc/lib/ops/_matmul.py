"""Products of matrices and vectors."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from loomc import Device, DeviceArray
from loomc.lib import _arguments as arguments
from loomc.lib._arguments import DTYPES, F32, Operand
from loomc.lib._kernels import grid
from loomc.lib.ops._creation import fill
from loomc.lib.ops._elementwise import _of_any_width, astype
from loomc.lib.ops._kernels import kernel
from loomc.lib.ops._reductions import Axis, reduce
from loomc.support.sizes import ceil_div

#: The most terms that are added one after another. It bounds rounding errors, gives a long and thin product
#: enough workgroups, and keeps loops short of the 65,535 iterations after which lavapipe ends them.
_SPAN = 4096
#: Large tiles do more arithmetic for each load, but it takes this many of them to fill a GPU.
_FEWEST_LARGE_TILES = 128


class _Tiling(NamedTuple):
    """The constants of matmul.flow."""

    THREADS: int
    ROWS: int
    COLUMNS: int
    DEPTH: int

    def count(self, m: int, n: int) -> int:
        return ceil_div(m, self.ROWS) * ceil_div(n, self.COLUMNS)


def _resident(x: Operand, device: Device) -> DeviceArray:
    if not isinstance(x, (DeviceArray, np.ndarray)) or x.dtype.name not in ("float16", "bfloat16"):
        return arguments.resident("matmul", x, device)
    return _of_any_width("matmul", x, device)


def matmul(a: Operand, b: Operand, *, out: DeviceArray | None = None) -> DeviceArray:
    """`a @ b`, for vectors, matrices and stacks of matrices. Two stacks must have the same leading shape."""
    device = arguments.device_of("matmul", a, b, out)
    a, b = _resident(a, device), _resident(b, device)
    dtype = arguments.common_dtype("matmul", [a, b])
    rows, columns = a.shape[-2:-1], b.shape[1:][-1:]
    if not a.shape or not b.shape or a.shape[-1] != b.shape[-1 - len(columns)]:
        raise ValueError(f"matmul cannot multiply the shapes {a.shape} and {b.shape}")
    if a.shape[:-2] and b.shape[:-2] and a.shape[:-2] != b.shape[:-2]:
        raise ValueError(f"matmul needs stacks of the same leading shape, not {a.shape} and {b.shape}")
    stack = a.shape[:-2] or b.shape[:-2]
    out = arguments.result("matmul", out, device, stack + rows + columns, dtype)
    if not a.size or not b.size:
        return fill(out, 0) if dtype in DTYPES else astype(device.zeros(out.shape), dtype, out=out)
    target = device.empty(out.shape, dtype) if out.shares_memory(a) or out.shares_memory(b) else out
    _multiply(a, b, target, math.prod(stack), math.prod(rows), math.prod(columns), a.shape[-1])
    out.assign(target)
    return out


def _multiply(a: DeviceArray, b: DeviceArray, out: DeviceArray, batch: int, m: int, n: int, k: int) -> None:
    device, summed = out.device, out.dtype if out.dtype in DTYPES else F32
    if k in (a.size, b.size):
        sums = out if summed == out.dtype else device.empty(out.shape)
        a, b = (each if each.dtype == summed else astype(each, summed) for each in (a, b))
        if b.size == k:
            reduce(a, Axis(batch * m, k, 1), sums, weights=b)
        else:
            reduce(b, Axis(batch, k, n), sums, weights=a)
    else:
        if b.size == k * n:
            batch, m = 1, batch * m
        slices = ceil_div(k, _SPAN)
        sums = out if slices == 1 else arguments.result("matmul", None, device, (slices, out.size), summed)
        tiling = _tiling(out, slices * batch, m, n)
        launch = kernel("matmul", "matmul", out.dtype, S=summed, R=sums.dtype, **tiling._asdict())
        counts = a.size // (m * k), b.size // (k * n)
        launch(a, b, sums, m, n, k, _SPAN, *counts, groups=grid(slices * batch * tiling.count(m, n)))
        if slices > 1:
            sums = reduce(sums, Axis(1, slices, out.size), out if summed == out.dtype else device.empty(out.shape))
    if sums is not out:
        astype(sums, out.dtype, out=out)


def _tiling(out: DeviceArray, products: int, m: int, n: int) -> _Tiling:
    large, small = _Tiling(256, 128, 128, 16), _Tiling(256, 64, 64, 16)
    fills = min(m, n) > 64 and products * large.count(m, n) >= _FEWEST_LARGE_TILES
    return large if fills and out.dtype.itemsize <= 4 else small
