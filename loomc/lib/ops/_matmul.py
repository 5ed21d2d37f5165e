"""Products of matrices and vectors."""

from __future__ import annotations

import math

from loomc import DeviceArray
from loomc.lib import _arguments as arguments
from loomc.lib._arguments import Operand
from loomc.lib._kernels import grid
from loomc.lib.ops._creation import fill
from loomc.lib.ops._kernels import kernel
from loomc.lib.ops._reductions import Axis, reduce
from loomc.support.sizes import ceil_div

#: The most terms that are added one after another. It bounds rounding errors, gives a long and thin product
#: enough workgroups, and keeps loops short of the 65,535 iterations after which lavapipe ends them.
_SPAN = 4096
#: Large tiles do more arithmetic for each load, but it takes this many of them to fill a GPU.
_FEWEST_LARGE_TILES = 128


def matmul(a: Operand, b: Operand, *, out: DeviceArray | None = None) -> DeviceArray:
    """`a @ b`, for vectors, matrices and stacks of matrices. Two stacks must have the same leading shape."""
    device = arguments.device_of("matmul", a, b, out)
    a, b = arguments.resident("matmul", a, device), arguments.resident("matmul", b, device)
    dtype = arguments.common_dtype("matmul", [a, b])
    rows, columns = a.shape[-2:-1], b.shape[1:][-1:]
    if not a.shape or not b.shape or a.shape[-1] != b.shape[-1 - len(columns)]:
        raise ValueError(f"matmul cannot multiply the shapes {a.shape} and {b.shape}")
    if a.shape[:-2] and b.shape[:-2] and a.shape[:-2] != b.shape[:-2]:
        raise ValueError(f"matmul needs stacks of the same leading shape, not {a.shape} and {b.shape}")
    stack = a.shape[:-2] or b.shape[:-2]
    out = arguments.result("matmul", out, device, stack + rows + columns, dtype)
    if not a.size or not b.size:
        return fill(out, 0)
    target = device.empty(out.shape, dtype) if out.shares_memory(a) or out.shares_memory(b) else out
    _multiply(a, b, target, math.prod(stack), math.prod(rows), math.prod(columns), a.shape[-1])
    out.assign(target)
    return out


def _multiply(a: DeviceArray, b: DeviceArray, out: DeviceArray, batch: int, m: int, n: int, k: int) -> None:
    if b.size == k:
        reduce(a, Axis(batch * m, k, 1), out, weights=b)
        return
    if a.size == k:
        reduce(b, Axis(batch, k, n), out, weights=a)
        return
    if b.size == k * n:
        batch, m = 1, batch * m
    slices = ceil_div(k, _SPAN)
    partial = out if slices == 1 else arguments.result("matmul", None, out.device, (slices, out.size), out.dtype)

    def tiles(quads: int) -> int:
        return slices * batch * ceil_div(m, 64 * quads) * ceil_div(n, 64 * quads)

    quads = 2 if out.dtype.itemsize == 4 and min(m, n) > 64 and tiles(2) >= _FEWEST_LARGE_TILES else 1
    steps = m * k if a.size > m * k else 0, k * n if b.size > k * n else 0
    kernel("matmul", "matmul", out.dtype, QUADS=quads)(a, b, partial, m, n, k, _SPAN, *steps, groups=grid(tiles(quads)))
    if slices > 1:
        reduce(partial, Axis(1, slices, out.size), out)
