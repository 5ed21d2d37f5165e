"""Running sums."""

from __future__ import annotations

from numpy.typing import DTypeLike

from loomc import DeviceArray
from loomc.lib import _arguments as arguments
from loomc.lib._arguments import Operand
from loomc.lib._kernels import grid
from loomc.lib.ops._kernels import kernel
from loomc.support.sizes import ceil_div

_THREADS = 256
#: By the size of a sum: the most that fit in the 16 KiB of workgroup memory that every device has.
_ITEMS = {4: 15, 8: 7}


def scan(x: DeviceArray, out: DeviceArray) -> DeviceArray:
    """Sum each tile, scan those sums, and then scan within the tiles, so that no workgroup waits for another."""
    items, zero = _ITEMS[out.dtype.itemsize], -0.0 if out.dtype.kind == "f" else 0
    tiles = ceil_div(x.size, _THREADS * items)
    before = out.device.empty(tiles, out.dtype)
    if tiles > 1:
        totals = out.device.empty(tiles, out.dtype)
        add_up = kernel("reductions", "reduce_rows", x.dtype, R=out.dtype, ITEMS=items)
        add_up(x, x, totals, x.size, zero, groups=grid(tiles))
        scan(totals, before)
    kernel("scan", "scan_tiles", x.dtype, R=out.dtype, ITEMS=items)(x, before, out, zero, groups=grid(tiles))
    return out


def cumsum(x: Operand, *, dtype: DTypeLike | None = None, out: DeviceArray | None = None) -> DeviceArray:
    """The running sums of the flattened array."""
    array = arguments.operand("cumsum", x, out)
    element = arguments.sum_dtype("cumsum", array.dtype, dtype)
    return scan(array, arguments.result("cumsum", out, array.device, (array.size,), element))
