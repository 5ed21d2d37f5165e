"""Products of vectors with packed arrays and with sparse matrices."""

from __future__ import annotations

import math
from typing import Any

from loomc import Device, DeviceArray
from loomc.lib import _arguments as arguments
from loomc.lib import ops
from loomc.lib._arguments import F32, U32, Operand, Shape
from loomc.lib._kernels import grid
from loomc.lib.precision._formats import FORMATS, Format, kernel
from loomc.lib.precision._packing import PackedArray, block_chunks, floats, scales_of, unpack
from loomc.support.sizes import ceil_div

_THREADS = 128
#: A team takes this many rows together, and an invocation in each step up to this many numbers that meet floats.
_ROWS, _TERMS = 8, 256
#: The most chunks that an invocation adds one after another. It bounds rounding errors, and shares out a long row.
_STEPS = 32
#: Each number of invocations that share a row needs its own variant of a kernel.
_LANES = (8, 32)
#: As in products.flow, the numbers of an unpacked x that share a scale.
_X_BLOCK = 128
#: As in sparse.flow.
_SPAN, _RUN = 4096, 32


def _lanes_for(work: int, most: int) -> int:
    """How many invocations share the work of one row: the fewest that leave each a few steps."""
    return next((each for each in _LANES if each < most and work <= 4 * each), most)


def prepare(
    name: str, shape: Shape, device: Device, x: Operand | PackedArray, out: DeviceArray | None
) -> tuple[DeviceArray | PackedArray, DeviceArray]:
    """The vector and the result, for a matrix of a shape on a device."""
    arguments.device_of(name, x.words if isinstance(x, PackedArray) else x, out, wanted=device)
    vector = x if isinstance(x, PackedArray) else floats(name, x, device)
    if vector.shape != shape[-1:]:
        raise ValueError(f"{name} cannot multiply the shapes {shape} and {vector.shape}")
    return vector, arguments.result(name, out, device, shape[:-1], F32)


def matvec(matrix: PackedArray, x: Operand | PackedArray, *, out: DeviceArray | None = None) -> DeviceArray:
    """`matrix @ x` in float32, for a matrix or a stack of them. `x` holds floats, or is packed too."""
    if not isinstance(matrix, PackedArray):
        raise TypeError(f"the matrix of matvec must be a PackedArray, not {type(matrix).__name__}")
    return _multiply(matrix, *prepare("matvec", matrix.shape, matrix.device, x, out))


def dot(a: Operand | PackedArray, b: Operand | PackedArray, *, out: DeviceArray | None = None) -> Any:
    """The dot product of two vectors, of which at least one is packed. It is a Python float unless there is `out`."""
    packed, other = (a, b) if isinstance(a, PackedArray) else (b, a)
    if not isinstance(packed, PackedArray):
        raise TypeError("dot needs a PackedArray on at least one side; ops.matmul takes two arrays of floats")
    if len(packed.shape) != 1:
        raise ValueError(f"dot takes vectors, not the shape {packed.shape}; matvec takes a matrix")
    result = _multiply(packed, *prepare("dot", packed.shape, packed.device, other, out))
    return result.numpy().item() if out is None else result


def _arranged(x: DeviceArray, format: Format, scaled: bool) -> tuple[DeviceArray, DeviceArray]:
    """Its quads in the order in which they are loaded, and for a matrix with scales, scales of its own."""
    chunks = format.chunks(x.size)
    quads, scales = x.device.empty(chunks * format.per_chunk, U32), x.device.empty(ceil_div(x.size, _X_BLOCK) * scaled)
    kernel("products", "arrange", FORMATS["f32"])(x, quads, scales, chunks, groups=grid(quads.size, 4 * 256))
    return quads, scales


def _multiply(matrix: PackedArray, x: DeviceArray | PackedArray, out: DeviceArray) -> DeviceArray:
    if not matrix.words.size:
        return ops.full(out.shape, 0, out=out)
    format, columns, rows = FORMATS[matrix.format], matrix.shape[-1], math.prod(out.shape)
    scaled = bool(matrix.block)
    if isinstance(x, PackedArray) and x.format == matrix.format:
        operands, x_block, together = (x.words, scales_of(x)), block_chunks(x), _ROWS
        defines = {"PAIRED": True, "X_SCALED": bool(x.block)}
    else:
        operands = _arranged(unpack(x) if isinstance(x, PackedArray) else x, format, scaled)
        x_block = _X_BLOCK // format.per_chunk
        defines, together = {"X_SCALED": scaled}, min(_ROWS, ceil_div(_TERMS, format.per_chunk))

    chunks = format.chunks(columns)
    # Each invocation has `together` elements of a tile.
    height, across = (_ROWS, _THREADS * together // _ROWS) if rows > 1 else (1, _THREADS)
    lanes = _lanes_for(chunks, across)
    tile = {"TEAMS": across // lanes, "CHUNKS": lanes, "ROWS": height}
    spans = ceil_div(chunks, lanes * _STEPS)
    partial = out if spans == 1 else out.device.empty((spans, *out.shape))
    layout = rows, chunks, lanes * _STEPS, block_chunks(matrix), x_block, -columns % format.per_chunk
    launch = kernel("products", "multiply", format, THREADS=_THREADS, SCALED=scaled, **tile, **defines)
    groups = grid(spans * ceil_div(rows, tile["TEAMS"] * height))
    launch(matrix.words, scales_of(matrix), *operands, partial, *layout, groups=groups)
    if spans > 1:
        ops.sum(partial, 0, out=out)
    return out


class SparseMatrix:
    """A matrix that keeps only the numbers that are not zero."""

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
        lanes = _lanes_for(len(self._entries) // partial.size, 32)
        groups = grid(partial.size, 256 // lanes)
        kernel("sparse", "multiply", LANES=lanes)(self._starts, self._entries, x, partial, groups=groups)
        if partial is not out:
            ops.sum(partial, 1, out=out)
        return out
