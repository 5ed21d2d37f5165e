"""A matrix that keeps only the numbers that are not zero."""

from __future__ import annotations

from loomc import DeviceArray
from loomc.lib import ops
from loomc.lib._arguments import U32
from loomc.lib._kernels import grid
from loomc.lib.precision._formats import kernel
from loomc.lib.precision._products import lanes_for
from loomc.support.sizes import ceil_div

#: Those of sparse.flow.
_SPAN, _RUN = 4096, 32


class SparseMatrix:
    def __init__(self, dense: DeviceArray, nonzeros: int) -> None:
        """`dense` is a matrix of float32 that is not empty."""
        device, (rows, columns) = dense.device, dense.shape
        self._spans = rows, ceil_div(columns, _SPAN)
        self._starts = device.empty(rows * self._spans[1] + 1, U32)
        self._entries = device.empty((nonzeros, 2), U32)
        counts = device.empty(rows * ceil_div(columns, _RUN), U32)
        groups = grid(counts.size, 256)
        kernel("sparse", "count")(dense, counts, columns, groups=groups)
        ends = ops.cumsum(counts, dtype=U32)
        kernel("sparse", "compress")(dense, ends, self._starts, self._entries, columns, groups=groups)

    @property
    def nbytes(self) -> int:
        return self._starts.nbytes + self._entries.nbytes

    def multiply(self, x: DeviceArray, out: DeviceArray) -> DeviceArray:
        partial = out if self._spans[1] == 1 and not out.shares_memory(x) else out.device.empty(self._spans)
        lanes = lanes_for(len(self._entries) // partial.size, 32)
        groups = grid(partial.size, 256 // lanes)
        kernel("sparse", "multiply")(self._starts, self._entries, x, partial, lanes, groups=groups)
        if partial is not out:
            ops.sum(partial, 1, out=out)
        return out
