"""Groups blocks into batches, and decodes each batch with a dispatch or two."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loomc import Device, DeviceArray
from loomc.formats.files import FormatError, Reader
from loomc.lib.octozip._ahead import THREADS, Ahead
from loomc.lib.octozip._format import ALIGNMENT, PREDICTED, STRIDED, Stored
from loomc.lib.octozip._kernels import launch
from loomc.lib.octozip._layouts import WORD, Bytes
from loomc.lib.octozip._targets import Target
from loomc.support.sizes import ceil_div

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
        self._placeholder: DeviceArray | None = None

    def _jobs(self, part: Stored) -> NDArray[np.uint32]:
        """A `Job` of decode.flow for each block."""
        layout, blocks = part.array.layout, part.blocks
        # The first part may go on from the batch before, so the batch itself need not be aligned.
        offset = aligned(self.start + self.nbytes) - self.start if self.offsets else 0
        counts, heads, words = part.extents()
        sizes, recipes = blocks["size"].astype(np.int64), blocks["recipe"]
        residuals = words * (recipes & PREDICTED != 0)
        columns = counts * ceil_div(layout.width, 4) * (recipes & STRIDED != 0)
        sources = (self.stored_bytes + np.cumsum(sizes) - sizes) // 4
        fields: tuple[Any, ...] = (
            *(sources, sources + heads, words, recipes, blocks["parameter"]),
            (offset + part.array.block_bytes * np.arange(len(blocks))) // 4,
            self.residual_words + np.cumsum(residuals) - residuals,
            self.column_words + np.cumsum(columns) - columns,
            *(counts, layout.width, layout.mantissa, *layout.kernel_strides.values(), *layout.kernel_record.values()),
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

    def read(self, reader: Reader) -> Bytes:
        """Read its blocks as they lie in the file, and check them. No kernel sees a block whose checksum is wrong."""
        encoded, at = np.empty(self.stored_bytes + SLACK, np.uint8), 0
        for array, blocks, first in self.parts:
            reader.read_into(encoded[at : at + int(blocks["size"].sum())], int(blocks["offset"][0]))
            for index, (offset, size, checksum, _, _) in enumerate(blocks.tolist(), first):
                if zlib.crc32(encoded.data[at : at + size]) != checksum:
                    place = f"block {index} of {array.name!r}, at byte {offset:,},"
                    raise FormatError(reader.path, f"{place} is damaged: its checksum is wrong")
                at += size
        encoded[at:] = 0
        return encoded

    def decode(self, encoded: DeviceArray, jobs: DeviceArray, out: Target, offset: int) -> None:
        """Write `nbytes` at a byte offset of `out`. Kernels write whole words, so some targets need a staging array."""
        device = encoded.device
        if not isinstance(out, DeviceArray):
            out.bits[offset // 4 :][: ceil_div(self.nbytes, 4)] = self._staged(encoded, jobs)
        elif not (self.nbytes | offset | out.nbytes) % 4 and out.nbytes <= device.max_binding_bytes:
            self._launch(encoded, jobs, out if out.dtype is WORD else out.reinterpret(WORD), offset // 4)
        else:
            staged = exact = self._staged(encoded, jobs).reinterpret(np.uint8)
            if self.nbytes % 4:
                staged.get(exact := device.empty(self.nbytes, np.uint8))
            out.reinterpret(np.uint8).put(exact, offset)

    def decode_from_host(self, device: Device, encoded: Bytes, out: Target, offset: int) -> None:
        self.decode(device.array(encoded.view(np.uint32)), device.array(self.jobs), out, offset)

    def decode_to_host(self, device: Device, encoded: Bytes, out: Bytes) -> None:
        self._staged(device.array(encoded.view(np.uint32)), device.array(self.jobs)).reinterpret(np.uint8).get(out)

    def _staged(self, encoded: DeviceArray, jobs: DeviceArray) -> DeviceArray:
        staged = encoded.device.empty(ceil_div(self.nbytes, 4), WORD)
        self._launch(encoded, jobs, staged, 0)
        return staged

    def _launch(self, encoded: DeviceArray, jobs: DeviceArray, out: DeviceArray, first: int) -> None:
        residuals = self._scratch(out.device, self.residual_words)
        launch("unpack", encoded, jobs, out, residuals, first, blocks=len(self.jobs), wide=self.many_planes)
        for wide in self.kinds:
            columns = self._scratch(out.device, self.column_words)
            launch("restore", encoded, jobs, residuals, columns, out, first, blocks=len(self.jobs), wide=wide)

    def _scratch(self, device: Device, words: int) -> DeviceArray:
        """Threads may decode a batch at once, so only an array that no kernel touches is kept for the next launch."""
        if words:
            return device.empty(words + 1, WORD)
        if self._placeholder is None:
            self._placeholder = device.empty(1, WORD)
        return self._placeholder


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


def read_ahead(
    reader: Reader, planned: Iterable[Batch], count: int = THREADS, priority: int = 0
) -> Ahead[Batch, Bytes]:
    """Yield each batch with its encoded bytes, while threads read the next `count`."""
    return Ahead(lambda batch: batch.read(reader), planned, count, priority)
