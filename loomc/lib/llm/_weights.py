"""Packed matrices in a device's memory: where they lie, how they get there, and their products."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

import loomc
from loomc import DeviceArray
from loomc.lib.llm._kernels import TILE, aligned, kernel
from loomc.lib.llm._tensors import Format, Tensor
from loomc.support.sizes import ceil_div

#: The most bytes of a file that are in one piece on their way to the device.
CHUNK_BYTES = 8 << 20
READERS = 8

_T = TypeVar("_T")


class Matrix(NamedTuple):
    """Records within an array of words. records.flow describes the two layouts."""

    format: Format
    rows: int
    columns: int
    #: The bytes before its first record, and before the rests of its records. A raw one has None for those.
    start: int
    rests: int | None

    def _next(self, rows: int) -> Matrix:
        """The matrix that would lie right after this one."""
        form, weights = self.format, self.rows * self.columns
        if self.rests is None:
            return self._replace(rows=rows, start=self.start + form.nbytes(weights))
        records = form.records(weights)
        start, rests = self.start + 16 * form.body * records, self.rests + 2 * form.rest * records
        return self._replace(rows=rows, start=start, rests=rests)

    def follows(self, other: Matrix) -> bool:
        """Whether the two can be taken as one."""
        return self == other._next(self.rows)

    def halves(self) -> list[Matrix]:
        """Each must have a multiple of 8 rows, so that the second starts at a multiple of 16 bytes."""
        first = self._replace(rows=self.rows // 2)
        return [first, first._next(first.rows)]


def joined(matrices: Sequence[Matrix]) -> list[Matrix]:
    """The same rows, in as few matrices as can be."""
    found = [matrices[0]]
    for each in matrices[1:]:
        if each.follows(found[-1]):
            found[-1] = found[-1]._replace(rows=found[-1].rows + each.rows)
        else:
            found.append(each)
    return found


class Layout(NamedTuple):
    matrices: list[Matrix]
    nbytes: int


def raw_layout(tensors: Sequence[Tensor]) -> Layout:
    """Each as it is in the file, from a multiple of 16 bytes, which is also how OctoZip decodes them together."""
    matrices, start = [], 0
    for each in tensors:
        matrices.append(Matrix(each.format, each.shape[0], each.shape[1], start, None))
        start += aligned(each.nbytes)
    return Layout(matrices, start)


def parted_layout(tensors: Sequence[Tensor]) -> Layout:
    """All their bodies, and then all their rests."""
    formats = [each.rounded or each.format for each in tensors]
    counts = [form.records(each.shape[0] * each.shape[1]) for form, each in zip(formats, tensors, strict=True)]
    matrices, start, rests = [], 0, sum(16 * form.body * count for form, count in zip(formats, counts, strict=True))
    for each, form, count in zip(tensors, formats, counts, strict=True):
        matrices.append(Matrix(form, each.shape[0], each.shape[1], start, rests))
        start, rests = start + 16 * form.body * count, rests + 4 * ceil_div(form.rest * count, 2)
    return Layout(matrices, aligned(rests))


def chunks(tensor: Tensor, most: int | None = None) -> Iterator[tuple[int, int]]:
    """Ranges of a tensor's bytes. Each but the last holds a multiple of 8 records, and so of 16 bytes."""
    step = tensor.format.nbytes(8 * 32 * tensor.format.units)
    step *= (most or CHUNK_BYTES) // step
    return ((start, min(start + step, tensor.nbytes)) for start in range(0, tensor.nbytes, step))


def read_words(tensor: Tensor, start: int, stop: int) -> NDArray[np.uint32]:
    raw = tensor.read(start, stop)
    return (np.pad(raw, (0, -len(raw) % 16)) if len(raw) % 16 else raw).view(np.uint32)


def in_order(tasks: Iterable[Callable[[], _T]], threads: int) -> Iterator[_T]:
    """Yield the results of tasks in order, while up to `threads` of them run ahead."""
    with ThreadPoolExecutor(threads) as pool:
        started: deque[Future[_T]] = deque()
        for task in tasks:
            started.append(pool.submit(task))
            if len(started) > threads:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()


def readers(tensors: Sequence[Tensor]) -> int:
    """Reading from an archive takes scratch memory on the device, so one thread does it."""
    return 1 if any(each.scratch for each in tensors) else READERS


def upload(room: DeviceArray, tensors: Sequence[Tensor], layout: Layout) -> DeviceArray:
    """A new array with a parted layout. The bytes pass through `room`, which has CHUNK_BYTES."""
    device = room.device
    words = device.empty(layout.nbytes // 4, np.uint32)
    parts = [(each, at, *span) for each, at in zip(tensors, layout.matrices, strict=True) for span in chunks(each)]
    reads = (partial(read_words, tensor, start, stop) for tensor, _, start, stop in parts)
    for (tensor, matrix, start, stop), raw in zip(parts, in_order(reads, readers(tensors)), strict=True):
        source, target = tensor.format, matrix.format
        if source == target and not source.rest:
            words.put(raw, (matrix.start + start) // 4)
            continue
        room.put(raw)
        # A record of the source may make several of the target.
        size, each = source.nbytes(32 * source.units), source.units // target.units
        done, count = start // size * each, (stop - start) // size * each
        places = matrix.start // 4 + done * 4 * target.body, (matrix.rests or 0) // 4 + done * target.rest // 2
        name, threads = ("arrange", count) if source == target else ("quantize", ceil_div(count, 2))
        bits = {} if source == target else {"BITS": target.nbytes(32) // 4}
        kernel(device, "packing", name, source, RAW=True, **bits)(room, room, words, count, *places, threads=threads)
    return words


class Tiling(NamedTuple):
    """The constants of multiply.flow."""

    THREADS: int
    LANES: int
    ROWS: int
    TOKENS: int


def _tilings(device: loomc.Device, columns: int) -> tuple[Tiling, Tiling]:
    """For one token and for more. The two must have the same lanes."""
    if not device.is_gpu:
        return Tiling(32, 4, 4, 1), Tiling(32, 4, 8, 4)
    lanes = 64 if columns >= 2048 else 32 if columns >= 512 else 8
    return Tiling(128, lanes, 4, 1), Tiling(128, lanes, 4, TILE)


class Products:
    """Multiplies by matrices. The bits of a result depend neither on the size of a batch nor on the layout."""

    def __init__(self, device: loomc.Device, width: int, gelu: bool = False) -> None:
        self._device, self._tilings, self._gelu = device, _tilings(device, width), gelu

    def __call__(
        self,
        words: DeviceArray,
        matrices: Sequence[Matrix],
        x: DeviceArray,
        out: DeviceArray,
        tokens: int,
        ending: int,
        column: int = 0,
    ) -> None:
        """The results of the matrices follow one another in each row of `out`, from a column on."""
        tiling = self._tilings[tokens > 1]
        sizes = tiling._asdict() | {"GELU": self._gelu}
        for form, rows, columns, start, rests in joined(matrices):
            multiply = kernel(self._device, "multiply", "multiply", form, RAW=rests is None and form.rest > 0, **sizes)
            scalars = start // 16, (rests or 0) // 2, rows, columns // 32, tokens, column, out.shape[1], ending
            groups = ceil_div(tokens, tiling.TOKENS), ceil_div(rows, tiling.THREADS // tiling.LANES * tiling.ROWS)
            multiply(words, words, x, out, *scalars, groups=groups)
            column += rows
