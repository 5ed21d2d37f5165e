"""Groups blocks into batches, and decodes each batch with a dispatch or two."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loomc import Device
from loomc.lib.octozip._format import ALIGNMENT, PREDICTED, STRIDED, Stored, pieces
from loomc.lib.octozip._kernels import launch
from loomc.lib.octozip._layouts import Bytes
from loomc.runtime.device import Buffer, upload

#: The decoded bytes that are worked on at once. Scratch memory is at most 5 times this, and fits any device's bindings.
BATCH_BYTES = 16 << 20
_MOST_BLOCKS = 1 << 15
#: The decoder looks a few words ahead, also at the end of the last block.
SLACK = 32


class Batch:
    """Parts of arrays. Their blocks lie one after another, and so does what they decode to, each part aligned."""

    def __init__(self, parts: list[Stored], start: int = 0) -> None:
        #: Where its decoded bytes start among those of all the batches.
        self.start = start
        self.parts = parts
        self.offsets: list[int] = []
        self.nbytes = self.stored_bytes = self.residual_words = self.column_words = 0
        #: Whether predicted blocks have numbers of 8 bytes, of fewer, or both.
        self.kinds: set[bool] = set()
        self.many_planes = any(max(len(each.planes), each.width) > 4 for each in (part.array.layout for part in parts))
        self.jobs = np.concatenate([self._jobs(part) for part in parts])

    def _jobs(self, part: Stored) -> NDArray[np.uint32]:
        """A `Job` of decode.flow for each block."""
        layout, blocks = part.array.layout, part.blocks
        # The first part may go on from the batch before, so the batch itself need not be aligned.
        offset = aligned(self.start + self.nbytes) - self.start if self.offsets else 0
        counts, heads, words = part.extents()
        sizes, recipes = blocks["size"].astype(np.int64), blocks["recipe"]
        residuals = words * (recipes & PREDICTED != 0)
        columns = counts * pieces(layout.width, 4) * (recipes & STRIDED != 0)
        sources = (self.stored_bytes + np.cumsum(sizes) - sizes) // 4
        fields: tuple[Any, ...] = (
            *(sources, sources + heads, words, recipes, blocks["parameter"]),
            (offset + part.array.block_bytes * np.arange(len(blocks))) // 4,
            self.residual_words + np.cumsum(residuals) - residuals,
            self.column_words + np.cumsum(columns) - columns,
            *(counts, layout.width, layout.mantissa, *layout.all_strides, *layout.starts),
        )
        jobs = np.empty((len(blocks), len(fields)), np.uint32)
        for index, field in enumerate(fields):
            jobs[:, index] = field
        self.offsets.append(offset)
        self.nbytes = offset + part.nbytes
        self.stored_bytes += int(sizes.sum())
        self.residual_words += int(residuals.sum())
        self.column_words += int(columns.sum())
        if residuals.any():
            self.kinds.add(layout.width == 8)
        return jobs

    def decode(self, device: Device, encoded: Buffer, jobs: Buffer, out: Buffer, offset: int) -> None:
        """Write `nbytes` at `offset` of `out`, and nothing beyond them."""
        backend = device._backend
        direct = not (self.nbytes | offset | out.nbytes) % 4 and out.nbytes <= backend.limits.storage_bytes
        target, first = (out, offset // 4) if direct else (backend.allocate(aligned(self.nbytes)), 0)
        residuals = backend.allocate(4 * self.residual_words + 4)
        launch(device, "unpack", [encoded, jobs, target, residuals], [first], len(self.jobs), self.many_planes)
        for wide in self.kinds:
            columns = backend.allocate(4 * self.column_words + 4)
            launch(device, "restore", [encoded, jobs, residuals, columns, target], [first], len(self.jobs), wide)
        if not direct:
            backend.copy(target, 0, out, offset, self.nbytes)

    def decode_from_host(self, device: Device, encoded: Bytes, out: Buffer, offset: int) -> None:
        backend = device._backend
        self.decode(device, upload(backend, encoded, False), upload(backend, self.jobs, False), out, offset)

    def decode_to_host(self, device: Device, encoded: Bytes, out: Bytes) -> None:
        staged = device._backend.allocate(self.nbytes)
        self.decode_from_host(device, encoded, staged, 0)
        device._backend.read(staged, out)


def aligned(nbytes: int) -> int:
    return nbytes + -nbytes % ALIGNMENT


def batches(arrays: Iterable[Stored], most_bytes: int = BATCH_BYTES) -> Iterator[Batch]:
    """Each array starts at the first aligned byte after the one before it."""
    parts: list[Stored] = []
    start = end = count = 0
    for stored in arrays:
        size, done = stored.array.block_bytes, 0
        while done < len(stored.blocks):
            at = end if done else aligned(end)
            if parts and (done or at + size - start > most_bytes or count == _MOST_BLOCKS):
                yield Batch(parts, start)
                parts, count = [], 0
            if not parts:
                start = at
            room = min(max((start + most_bytes - at) // size, 1), _MOST_BLOCKS - count)
            parts.append(stored.part(done, done + room))
            done, count, end = done + room, count + len(parts[-1].blocks), at + parts[-1].nbytes
    if parts:
        yield Batch(parts, start)
