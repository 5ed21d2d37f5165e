"""Products of matrices and vectors."""

from __future__ import annotations

import math
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from loomc import Device, DeviceArray
from loomc.lib import _arguments as arguments
from loomc.lib._arguments import DTYPES, F32, DType, Operand
from loomc.lib._kernels import grid
from loomc.lib._tilings import first_suited
from loomc.lib.ops._creation import fill
from loomc.lib.ops._elementwise import astype
from loomc.lib.ops._kernels import kernel
from loomc.lib.ops._reductions import Axis, reduce
from loomc.support.sizes import ceil_div

#: The most terms that are added one after another. It bounds rounding errors, gives a long and thin product
#: enough workgroups, and keeps loops short of the 65,535 iterations after which lavapipe ends them.
_SPAN = 4096
#: Sums of halves are far more precise than their result, and a result of so many elements has workgroups enough.
_HALVES_SPAN, _MANY_ELEMENTS = 32_768, 1 << 21
#: Large tiles do more arithmetic for each load, but it takes this many of them to fill a GPU.
_FEWEST_LARGE_TILES = 128
#: Rows that do not start at multiples of 16 bytes load slowly. Copying them pays if they meet so many others.
_FEWEST_FOR_PADDING = 768


class _Tiling(NamedTuple):
    """The constants of matmul.flow."""

    THREADS: int
    ROWS: int
    COLUMNS: int
    DEPTH: int

    def tiles(self, m: int, n: int) -> int:
        return ceil_div(m, self.ROWS) * ceil_div(n, self.COLUMNS)


#: By whether the device is cuda and by the size of an element, from the largest. The last suits any device and shape.
_TILINGS = {
    (True, 2): [(256, 128, 256, 64), (128, 128, 128, 64), (128, 64, 64, 64), (64, 32, 32, 32)],
    (True, 4): [(256, 128, 128, 32), (256, 64, 64, 16), (64, 32, 32, 16)],
    (True, 8): [(128, 64, 128, 16), (64, 32, 32, 16)],
    (False, 2): [(256, 128, 256, 32), (256, 128, 128, 64), (128, 64, 64, 64), (64, 32, 32, 32)],
    (False, 4): [(256, 128, 256, 16), (256, 128, 128, 16), (256, 64, 64, 16), (64, 32, 32, 16)],
    (False, 8): [(256, 128, 128, 8), (256, 64, 64, 16), (64, 32, 32, 16)],
}

#: A CPU gains nothing from a larger one, and takes seconds to compile it.
_CPU_TILING = _Tiling(256, 64, 64, 8)
#: The lists that `first_suited` shortens, for each device that is still in use.
_SUITED: WeakKeyDictionary[Device, dict[tuple[DType, tuple[_Tiling, ...]], list[_Tiling]]] = WeakKeyDictionary()


def _suited(device: Device, dtype: DType, candidates: tuple[_Tiling, ...]) -> list[_Tiling]:
    return _SUITED.setdefault(device, {}).setdefault((dtype, candidates), [*candidates])


def _resident(x: Operand, device: Device) -> DeviceArray:
    if not isinstance(x, (DeviceArray, np.ndarray)) or np.ma.isMA(x) or x.dtype.name not in ("float16", "bfloat16"):
        return arguments.resident("matmul", x, device)
    arguments.check_size("matmul", x.shape)
    return x if isinstance(x, DeviceArray) else device.array(x)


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
    """Halves are summed in float32, and rounded once."""
    device, summed = out.device, out.dtype if out.dtype in DTYPES else F32

    def wide(x: DeviceArray) -> DeviceArray:
        return x if x.dtype == summed else astype(x, summed)

    def total(x: DeviceArray, axis: Axis, weights: DeviceArray | None = None) -> None:
        sums = reduce(wide(x), axis, out if summed == out.dtype else device.empty(out.shape), weights=weights)
        if sums is not out:
            astype(sums, out.dtype, out=out)

    if b.size == k:
        return total(a, Axis(batch * m, k, 1), wide(b))
    if a.size == k:
        return total(b, Axis(batch, k, n), wide(a))
    if b.size == k * n:
        batch, m = 1, batch * m
    span = _HALVES_SPAN if summed != out.dtype and out.size >= _MANY_ELEMENTS else _SPAN
    slices = ceil_div(k, span)
    partial = out if slices == 1 else arguments.result("matmul", None, device, (slices, out.size), summed)
    counts = a.size // (m * k), b.size // (k * n)
    (a, a_pitch), (b, b_pitch) = _aligned(a, k, n), _aligned(b, n, m)

    def launch(tiling: _Tiling) -> None:
        multiply = kernel("matmul", "matmul", out.dtype, S=summed, R=partial.dtype, **tiling._asdict())
        groups = grid(slices * batch * tiling.tiles(m, n))
        multiply(a, b, partial, m, n, k, span, *counts, a_pitch, b_pitch, groups=groups)

    first_suited(_suited(device, out.dtype, _tilings(out, slices * batch, m, n)), launch)
    if slices > 1:
        total(partial, Axis(1, slices, out.size))


def _tilings(out: DeviceArray, products: int, m: int, n: int) -> tuple[_Tiling, ...]:
    """Those that fill a GPU, and whose tiles are not mostly outside the product."""
    if not out.device.is_gpu:
        return (_CPU_TILING,)
    *large, least = (_Tiling(*each) for each in _TILINGS[out.device.kind == "cuda", out.dtype.itemsize])
    fitting = (each for each in large if 2 * m > each.ROWS and 2 * n > each.COLUMNS)
    return *(each for each in fitting if products * each.tiles(m, n) >= _FEWEST_LARGE_TILES), least


def _aligned(x: DeviceArray, columns: int, met: int) -> tuple[DeviceArray, int]:
    """An operand, perhaps with zeros after each of its rows, and the length of those."""
    size, rows = x.dtype.itemsize, x.size // columns
    pitch = ceil_div(columns * size, 128) * 128 // size
    is_worthwhile = columns * size % 16 and met >= _FEWEST_FOR_PADDING and pitch <= 2 * columns
    if not is_worthwhile or rows * pitch * size > x.device.max_binding_bytes or rows * pitch > arguments.MOST_ELEMENTS:
        return x, columns
    padded = x.device.empty(rows * pitch, x.dtype)
    kernel("matmul", "pad", x.dtype)(x, padded, columns, pitch, groups=grid(ceil_div(rows, 16) * ceil_div(pitch, 128)))
    return padded, pitch
