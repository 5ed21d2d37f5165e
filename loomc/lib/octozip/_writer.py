"""Writes arrays as an .octozip file, a batch at a time."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from threading import Semaphore
from typing import Any, BinaryIO

import numpy as np

import loomc
from loomc import Device
from loomc.lib.octozip import _format
from loomc.lib.octozip._ahead import FAR_AHEAD, Ahead
from loomc.lib.octozip._decoder import BATCH_BYTES, SLACK, Group, checksums, groups
from loomc.lib.octozip._digest import Digest
from loomc.lib.octozip._encoder import ENCODERS, encode, most_group_bytes, table_of
from loomc.lib.octozip._format import (
    ALIGNMENT,
    LEAST_BLOCK_WORDS,
    MOST_BLOCK_WORDS,
    Blocks,
    Description,
    Directory,
    Stored,
)
from loomc.lib.octozip._layouts import Bytes, bytes_of
from loomc.lib.octozip._sources import Source, read_group, stage_group
from loomc.lib.octozip._writeback import Writeback
from loomc.support.progress import Progress
from loomc.support.sizes import ceil_div

#: A GPU encodes a batch in less time than the host takes to direct it, so it gets this many at once.
_GPU_BATCHES = 2


class Options:
    def __init__(
        self, abs_error: float | None, rel_error: float | None, block_size: int | None, compress: bool = True
    ) -> None:
        """Without `compress` every block is a holder, and no device is used."""
        for name, error in (("absolute", abs_error), ("relative", rel_error)):
            if error is not None and not 0 <= error < math.inf:
                raise ValueError(f"the {name} error must be finite and not negative, and it is {error}")
        self.abs_error, self.rel_error, self.compress = abs_error, rel_error, compress
        self.words = MOST_BLOCK_WORDS if block_size is None else operator.index(block_size)
        if not LEAST_BLOCK_WORDS <= self.words <= MOST_BLOCK_WORDS:
            raise ValueError(f"a block has {LEAST_BLOCK_WORDS} to {MOST_BLOCK_WORDS:,} words, not {block_size}")

    def planned(self, sources: Sequence[Source], device: Device | str | None) -> tuple[list[Stored], Blocks]:
        """The arrays with their bounds and block sizes, and the empty table in which each has its rows."""
        arrays = [self._completed(each, device) for each in sources]
        counts = np.array([ceil_div(each.nbytes, each.block_bytes) for each in arrays], np.int64)
        table = np.zeros(counts.sum(), _format.BLOCK)
        rows = zip(arrays, _format.starts(counts).tolist(), counts.tolist(), strict=True)
        return [Stored(array, table[at : at + count]) for array, at, count in rows], table

    def _completed(self, source: Source, device: Device | str | None) -> Description:
        """A block holds whole elements, unless none fits."""
        array, layout = source.array, source.array.layout
        least = math.lcm(layout.record, 4 if self.compress else ALIGNMENT)
        unit = math.lcm(least, array.dtype.itemsize or 1)
        unit = unit if unit <= 4 * self.words else least
        size = min(4 * self.words // unit, max(ceil_div(array.nbytes, unit), 1)) * unit
        return array._replace(layout=layout.for_blocks(size), bound=self._bound(source, device), block_bytes=size)

    def _bound(self, source: Source, device: Device | str | None) -> float:
        if not source.array.layout.mantissa:
            return 0.0
        bounds = [] if self.abs_error is None else [float(self.abs_error)]
        if self.rel_error is not None:
            bounds.append(float(self.rel_error) * source.spread(device))
        return min(*bounds, sys.float_info.max) if bounds else 0.0


def checked_metadata(metadata: Mapping[str, Any] | None) -> dict[str, Any]:
    """A copy of the metadata. What JSON cannot hold is refused here, before any work is done."""
    try:
        _format.as_json(result := dict(metadata or {}))
    except (TypeError, ValueError) as error:
        raise type(error)(f"metadata must be a dict that JSON can hold: {error}") from None
    return result


def _encoded(
    sources: Mapping[str, Source], device: Device | None, encoders: Semaphore, group: Group
) -> tuple[Bytes, Blocks, Bytes]:
    """A group's own bytes, its blocks with offsets from 0, and their bytes. Without a device they are holders."""
    # Holders lie just as the group's own bytes do, so scalars cost no launches.
    if device is None or (not group.start % ALIGNMENT and all(each.nbytes <= ALIGNMENT for each in group.parts)):
        own = encoded = read_group(group, sources)
        blocks = table_of(group.places()[1])
    else:
        data, raw = stage_group(device, group, sources)
        with encoders:
            batch, words = encode(data, group)
        own, blocks = bytes_of(data.numpy()) if raw is None else raw, batch.blocks
        encoded = bytes_of(words.numpy())[:-SLACK]
    blocks["checksum"] = checksums(encoded, blocks)
    return own, blocks, encoded


def write(
    file: BinaryIO,
    sources: Sequence[Source],
    options: Options,
    metadata: dict[str, Any],
    device: Device | str | None,
    is_file: bool = False,
    progress: Progress | None = None,
) -> None:
    """Threads read, encode and check some batches, and others hash some, while the caller's writes one."""
    arrays, table = options.planned(sources, device)
    written, done, total = 0, 0, sum(each.nbytes for each in arrays)
    # Version 2 lacks the source's plain SHA-256, which only decoding without loss can give again.
    version = 2 if total > BATCH_BYTES and not any(each.array.bound for each in arrays) else 1
    digest, writeback = Digest(version), Writeback(file)
    chosen = loomc.device(device) if total and options.compress else None
    work = partial(_encoded, {each.array.name: each for each in sources}, chosen, Semaphore(ENCODERS))
    is_roomy = (
        chosen and total > BATCH_BYTES and chosen.is_gpu and most_group_bytes(chosen) >= _GPU_BATCHES * BATCH_BYTES
    )
    size = BATCH_BYTES * (_GPU_BATCHES if is_roomy else 1)
    file.write(bytes(_format.HEADER_BYTES))
    with closing(Ahead(work, groups(arrays, size), FAR_AHEAD)) as encodings:
        for group, (raw, blocks, encoded) in encodings:
            digest.update(pieces := group.pieces(raw))
            blocks["offset"] += file.tell()
            file.write(encoded.data)
            writeback.advance()
            table[written : written + len(blocks)] = blocks
            written, done = written + len(blocks), done + sum(map(len, pieces))
            if progress:
                progress(done, total)
    _format.write_directory(file, Directory(arrays, metadata, version, digest.digest(), is_file))
