"""A stable radix sort, from the lowest digit to the highest."""

from __future__ import annotations

from loomc import DeviceArray
from loomc.lib import _arguments as arguments
from loomc.lib._arguments import U32, Operand
from loomc.lib._kernels import grid
from loomc.lib.ops._kernels import kernel
from loomc.lib.ops._scan import scan
from loomc.support.sizes import ceil_div

_DIGIT_BITS = 8
_THREADS = 1 << _DIGIT_BITS
#: With more workgroup memory than this, too few workgroups would run at a time.
_MOST_BYTES = 48 << 10


def _vector(name: str, x: Operand, out: DeviceArray | None) -> DeviceArray:
    array = arguments.operand(name, x, out)
    if len(array.shape) != 1:
        raise ValueError(f"{name} takes an array of one dimension, not of the shape {array.shape}")
    return array


def _items(x: DeviceArray) -> int:
    """The most elements for each invocation that workgroup memory has room for, beside those of a gradient."""
    room = min(x.device.workgroup_bytes, _MOST_BYTES) // _THREADS
    # NVIDIA's Vulkan driver runs the kernel a fifth faster with 11 than with 15.
    most = 15 if x.device.kind == "cuda" else 11
    return next(n for n in range(most, 0, -2) if 2 * n * x.dtype.itemsize + 4 * max(n, 9) + 4 <= room)


def _sort(x: DeviceArray, out: DeviceArray, order: DeviceArray | None) -> None:
    if not x.size:
        return
    device, dtype, indexed = x.device, x.dtype, order is not None
    items = _items(x)
    count = kernel("sorting", "count_digits", dtype, ITEMS=items)
    scatter = kernel("sorting", "scatter", dtype, ITEMS=items, INDEXED=indexed)
    tiles = ceil_div(x.size, _THREADS * items)
    counts, ends = (device.empty(tiles << _DIGIT_BITS, U32) for _ in range(2))
    # The number of passes is even, so the first leaves `out` alone, which may be `x`, and the last writes it.
    values = device.empty(x.size, dtype), out
    indices = device.empty(x.size if indexed else 1, U32), device.empty(1, U32) if order is None else order
    for number, shift in enumerate(range(0, 8 * dtype.itemsize, _DIGIT_BITS)):
        turn = number % 2
        count(x, counts, shift, groups=grid(tiles))
        scan(counts, ends)
        scatter(x, indices[1 - turn], ends, values[turn], indices[turn], shift, groups=grid(tiles))
        x = values[turn]


def sort(x: Operand, *, out: DeviceArray | None = None) -> DeviceArray:
    """The elements in rising order, with NaNs last. Equal ones, such as -0 and 0, keep their order."""
    array = _vector("sort", x, out)
    out = arguments.result("sort", out, array.device, array.shape, array.dtype)
    _sort(array, out, None)
    return out


def argsort(x: Operand, *, out: DeviceArray | None = None) -> DeviceArray:
    """The uint32 indices of the elements, in the order in which `sort` puts them."""
    array = _vector("argsort", x, out)
    out = arguments.result("argsort", out, array.device, array.shape, U32)
    _sort(array, array.device.empty(array.shape, array.dtype), out)
    return out
