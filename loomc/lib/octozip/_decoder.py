"""Groups blocks into batches, and decodes each batch with a dispatch or two."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator
from itertools import starmap
from typing import Any, TypeVar

import numpy as np

from loomc import Device, DeviceArray
from loomc.formats.files import FormatError, Reader
from loomc.lib.octozip._ahead import AHEAD, Ahead
from loomc.lib.octozip._format import (
    ALIGNMENT,
    PREDICTED,
    STRIDED,
    Blocks,
    Counts,
    Stored,
    block_ranges,
    extents,
    per_block,
    starts,
)
from loomc.lib.octozip._kernels import launch
from loomc.lib.octozip._layouts import WORD, Bytes
from loomc.lib.octozip._targets import Target
from loomc.support.sizes import ceil_div

#: The decoded bytes that are worked on at once. Scratch memory is at most 5 times this, and fits any device's bindings.
BATCH_BYTES = 16 << 20
MOST_BLOCKS = 1 << 15
#: The decoder looks a few words ahead, also at the end of the last block.
SLACK = 32

_Size = TypeVar("_Size", int, Counts)


class Group:
    """Parts of arrays that are worked on together. Their decoded bytes lie one after another, each part aligned."""

    def __init__(self, parts: list[Stored], start: int = 0) -> None:
        #: Where its decoded bytes start among those of all the groups.
        self.start = start
        self.parts = parts
        self.offsets: list[int] = []
        self.nbytes = 0
        for part in parts:
            # The first part may go on from the group before, so the group itself need not be aligned.
            self.offsets.append(aligned(start + self.nbytes) - start if self.offsets else 0)
            self.nbytes = self.offsets[-1] + part.nbytes

    def places(self) -> tuple[Counts, Counts]:
        """Where each block's decoded bytes start, and how many there are."""
        within, nbytes = block_ranges(self.parts)
        return per_block(self.parts, [(each,) for each in self.offsets])[0] + within, nbytes

    def pieces(self, decoded: Bytes) -> list[Bytes]:
        """Each part's bytes."""
        return [decoded[at : at + part.nbytes] for part, at in zip(self.parts, self.offsets, strict=True)]

    def with_blocks(self, blocks: Blocks) -> list[Stored]:
        """Its parts, with the rows of another table."""
        firsts = starts(np.array([len(each.blocks) for each in self.parts])).tolist()
        return [
            Stored(each.array, blocks[at : at + len(each.blocks)], each.first)
            for each, at in zip(self.parts, firsts, strict=True)
        ]


class Batch(Group):
    """A group whose blocks are encoded, and also lie one after another."""

    def __init__(self, parts: list[Stored], start: int = 0) -> None:
        super().__init__(parts, start)
        # Concatenating records would compare their dtypes field by field.
        self.blocks = np.frombuffer(bytearray().join(each.blocks.tobytes() for each in parts), parts[0].blocks.dtype)
        layouts = [each.array.layout for each in parts]
        self.many_planes = any(max(len(each.planes), each.width) > 4 for each in layouts)
        rows = [(x.width, x.mantissa, *x.kernel_strides.values(), *x.kernel_record.values()) for x in layouts]
        shared, (places, nbytes) = per_block(parts, rows), self.places()
        widths, sizes, recipes = shared[0], self.blocks["size"].astype(np.int64), self.blocks["recipe"].astype(np.int64)
        counts, heads, words = extents(nbytes, widths, recipes)
        predicted, sources = recipes & PREDICTED != 0, starts(sizes) // 4
        residuals, columns = words * predicted, counts * ceil_div(widths, 4) * (recipes & STRIDED != 0)
        fields: tuple[Any, ...] = sources, sources + heads, words, recipes, self.blocks["parameter"], places // 4
        #: A `Job` of decode.flow for each block.
        self.jobs = np.stack([*fields, starts(residuals), starts(columns), counts, *shared], 1).astype(WORD)
        self.stored_bytes, self.residual_words, self.column_words = (int(x.sum()) for x in (sizes, residuals, columns))
        #: Whether predicted blocks have numbers of 8 bytes, of fewer, or both.
        self.kinds: set[bool] = set((widths[predicted] == 8).tolist())
        self._placeholder: DeviceArray | None = None

    def read(self, reader: Reader) -> Bytes:
        """Read its blocks as they lie in the file, and check them. No kernel sees a block whose checksum is wrong."""
        encoded, blocks = np.empty(self.stored_bytes + SLACK, np.uint8), self.blocks
        offsets, places = blocks["offset"].astype(np.int64), starts(blocks["size"].astype(np.int64))
        # Blocks that are neighbours in the file take one read, whichever arrays they belong to.
        firsts = [0, *np.flatnonzero(np.diff(offsets - places)) + 1]
        for first, stop in zip(firsts, [*places[firsts[1:]], self.stored_bytes], strict=True):
            reader.read_into(encoded[places[first] : stop], int(offsets[first]))
        for wrong in np.flatnonzero(checksums(encoded, blocks) != blocks["checksum"]):
            name, index = [(x.array.name, x.first + at) for x in self.parts for at in range(len(x.blocks))][wrong]
            place = f"block {index} of {name!r}, at byte {offsets[wrong]:,},"
            raise FormatError(reader.path, f"{place} is damaged: its checksum is wrong")
        encoded[self.stored_bytes :] = 0
        return encoded

    def decode(self, encoded: DeviceArray, jobs: DeviceArray, out: Target, offset: int) -> None:
        """Write `nbytes` at a byte offset of `out`. Kernels write whole words, so some targets need a staging array."""
        device = encoded.device
        if not isinstance(out, DeviceArray):
            out.bits[offset // 4 :][: ceil_div(self.nbytes, 4)] = self.staged(encoded, jobs)
        elif not (self.nbytes | offset | out.nbytes) % 4 and out.nbytes <= device.max_binding_bytes:
            self._launch(encoded, jobs, out if out.dtype is WORD else out.reinterpret(WORD), offset // 4)
        else:
            staged = exact = self.staged(encoded, jobs).reinterpret(np.uint8)
            if self.nbytes % 4:
                staged.get(exact := device.empty(self.nbytes, np.uint8))
            out.reinterpret(np.uint8).put(exact, offset)

    def decode_from_host(self, device: Device, encoded: Bytes, out: Target, offset: int) -> None:
        self.decode(device.array(encoded.view(np.uint32)), device.array(self.jobs), out, offset)

    def decode_to_host(self, device: Device, encoded: Bytes, out: Bytes) -> None:
        self.staged(device.array(encoded.view(np.uint32)), device.array(self.jobs)).reinterpret(np.uint8).get(out)

    def staged(self, encoded: DeviceArray, jobs: DeviceArray) -> DeviceArray:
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


def aligned(nbytes: _Size) -> _Size:
    return nbytes + -nbytes % ALIGNMENT


def checksums(encoded: Bytes, blocks: Blocks) -> list[int]:
    """Those of blocks that lie one after another."""
    data, sizes = encoded.data, blocks["size"].astype(np.int64)
    return [zlib.crc32(data[at : at + size]) for at, size in zip(starts(sizes).tolist(), sizes.tolist(), strict=True)]


def batches(arrays: Iterable[Stored], most_bytes: int = BATCH_BYTES) -> Iterator[Batch]:
    return starmap(Batch, _cut(arrays, most_bytes))


def groups(arrays: Iterable[Stored], most_bytes: int) -> Iterator[Group]:
    return starmap(Group, _cut(arrays, most_bytes))


def _cut(arrays: Iterable[Stored], most_bytes: int) -> Iterator[tuple[list[Stored], int]]:
    """Each array starts at the first aligned byte after the one before it."""
    parts: list[Stored] = []
    start = end = count = 0
    for stored in arrays:
        size, done = stored.array.block_bytes, 0
        while done < len(stored.blocks):
            at = end if done else aligned(end)
            if parts and (done or at + size - start > most_bytes or count == MOST_BLOCKS):
                yield parts, start
                parts, count = [], 0
            if not parts:
                start = at
            room = min(max((start + most_bytes - at) // size, 1), MOST_BLOCKS - count)
            parts.append(stored.part(done, done + room))
            done, count, end = done + room, count + len(parts[-1].blocks), at + parts[-1].nbytes
    if parts:
        yield parts, start


def read_ahead(reader: Reader, planned: Iterable[Batch], count: int = AHEAD, priority: int = 0) -> Ahead[Batch, Bytes]:
    """Yield each batch with its encoded bytes, while threads read the next `count`."""
    return Ahead(lambda batch: batch.read(reader), planned, count, priority)
