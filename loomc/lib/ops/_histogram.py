"""Counts elements in bins. NumPy chooses the edges, so the counts are exactly its own."""

from __future__ import annotations

import numpy as np

from loomc import DeviceArray
from loomc.lib import _arguments as arguments
from loomc.lib._arguments import DTYPES, F64, U32, Number, Operand
from loomc.lib._kernels import grid
from loomc.lib.ops import _reductions as reductions
from loomc.lib.ops._creation import ramp
from loomc.lib.ops._kernels import kernel
from loomc.support.masks import unmasked

#: A workgroup takes at least so many elements, and more if there would be more workgroups than this.
_TILE, _MOST_GROUPS = 16384, 4096
#: The counters of each of a few bins, on CUDA and on the reference device, which checks that code. Through NVIDIA's
#: Vulkan driver, one is quickest.
_COPIES = 16
#: Workgroup memory is zeroed before use, so few bins get little of it.
_FEW_BINS, _MANY_BINS = 256, 4096


def _equal_edges(x: DeviceArray, bins: int, limits: tuple[Number, Number] | None) -> DeviceArray:
    if bins < 1:
        raise ValueError(f"histogram needs at least one bin, not {bins}")
    if limits is None:
        extremes = [reductions.min(x), reductions.max(x)] if x.size else []
        return x.device.array(np.histogram_bin_edges(np.array(extremes, x.dtype), bins))
    low, high = map(float, limits)
    edges = np.histogram_bin_edges(np.empty(0, x.dtype), bins, (low, high))
    if "f64" not in x.device.features:
        return x.device.array(edges)
    # Unlike an upload, a kernel can be recorded. It repeats NumPy's arithmetic.
    low, high = (low - 0.5, high + 0.5) if low == high else (low, high)
    return ramp(x.device.empty(bins + 1, edges.dtype), F64, low, (high - low) / bins, bins, high)


def _given_edges(x: DeviceArray, bins: Operand) -> DeviceArray:
    edges = unmasked(bins, "the array of edges")
    if edges.dtype.kind not in "iuf" or edges.ndim != 1 or edges.size < 2:
        raise ValueError("the bins of histogram must be a count, or two or more edges in one dimension")
    if not (edges[:-1] <= edges[1:]).all():
        raise ValueError("the edges of histogram must not fall, or be NaN")
    common = np.result_type(x.dtype, edges.dtype)
    return x.device.array(edges, common if common in DTYPES else F64)


def histogram(
    x: Operand, bins: int | Operand = 10, range: tuple[Number, Number] | None = None
) -> tuple[DeviceArray, DeviceArray]:
    """The uint32 counts of the flattened array, and the edges of the bins. Only the last bin has its upper edge.

    `bins` is the edges, or a count of equal bins over `range`, which by default is that of the elements.
    """
    array = arguments.operand("histogram", x, bins)
    edges = _equal_edges(array, int(bins), range) if isinstance(bins, (int, np.integer)) else _given_edges(array, bins)
    counts = array.device.zeros(edges.size - 1, U32)
    # The kernel needs two more words than it has bins.
    words = array.device.workgroup_bytes // 4 - 2
    local = min(_MANY_BINS, words) if _FEW_BINS < counts.size <= _MANY_BINS else _FEW_BINS
    copies = _COPIES if local == _FEW_BINS and array.device.kind in ("cuda", "reference") else 1
    sizes = {"LOCAL_BINS": local, "COPIES": copies}
    count = kernel("histogram", "count_bins", edges.dtype, Element=array.dtype, **sizes)
    count(array, edges, counts, groups=grid(min(array.size, _TILE * _MOST_GROUPS), _TILE))
    return counts, edges
