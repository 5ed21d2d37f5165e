"""Writes arrays as an .octozip file, a batch at a time."""

from __future__ import annotations

import hashlib
import math
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

import loomc
from loomc.lib.octozip import _format
from loomc.lib.octozip._ahead import THREADS, Ahead
from loomc.lib.octozip._decoder import BATCH_BYTES
from loomc.lib.octozip._encoder import encode
from loomc.lib.octozip._format import LEAST_BLOCK_WORDS, MOST_BLOCK_WORDS, Description, Directory, Stored
from loomc.lib.octozip._layouts import Bytes
from loomc.support.progress import Progress
from loomc.support.sizes import ceil_div


class Source(NamedTuple):
    array: Description
    #: Gives its bytes from an offset and a length.
    read: Callable[[int, int], Bytes]

    def chunks(self, size: int) -> Iterator[Bytes]:
        for offset in range(0, self.array.nbytes, size):
            yield self.read(offset, min(size, self.array.nbytes - offset))


class Options:
    def __init__(self, abs_error: float | None, rel_error: float | None, block_size: int | None) -> None:
        for name, error in (("absolute", abs_error), ("relative", rel_error)):
            if error is not None and not 0 <= error < math.inf:
                raise ValueError(f"the {name} error must be finite and not negative, and it is {error}")
        self.abs_error, self.rel_error = abs_error, rel_error
        self.words = MOST_BLOCK_WORDS if block_size is None else operator.index(block_size)
        if not LEAST_BLOCK_WORDS <= self.words <= MOST_BLOCK_WORDS:
            raise ValueError(f"a block has {LEAST_BLOCK_WORDS} to {MOST_BLOCK_WORDS:,} words, not {block_size}")

    def completed(self, source: Source) -> Description:
        """The array's description with its bound and block size. A block holds whole elements, unless none fits."""
        array, layout = source.array, source.array.layout
        unit = math.lcm(layout.record, array.dtype.itemsize or 1, 4)
        unit = unit if unit <= 4 * self.words else math.lcm(layout.record, 4)
        size = min(4 * self.words // unit, max(ceil_div(array.nbytes, unit), 1)) * unit
        return array._replace(layout=layout.for_blocks(size), bound=self._bound(source), block_bytes=size)

    def _bound(self, source: Source) -> float:
        layout = source.array.layout
        if not layout.mantissa:
            return 0.0
        bounds = [] if self.abs_error is None else [float(self.abs_error)]
        if self.rel_error is not None:
            low, high = math.inf, -math.inf
            for values in map(layout.floats, source.chunks(BATCH_BYTES // 4)):
                finite = np.isfinite(values)
                low = float(values.min(initial=low, where=finite))
                high = float(values.max(initial=high, where=finite))
            bounds.append(float(self.rel_error) * min(high - low, sys.float_info.max) if low < high else 0.0)
        return min(*bounds, sys.float_info.max) if bounds else 0.0


def checked_metadata(metadata: Mapping[str, Any] | None) -> dict[str, Any]:
    """A copy of the metadata. What JSON cannot hold is refused here, before any work is done."""
    try:
        _format.as_json(result := dict(metadata or {}))
    except (TypeError, ValueError) as error:
        raise type(error)(f"metadata must be a dict that JSON can hold: {error}") from None
    return result


def write(
    file: BinaryIO,
    sources: Sequence[Source],
    options: Options,
    metadata: dict[str, Any],
    device: loomc.Device | str | None,
    is_file: bool = False,
    progress: Progress | None = None,
) -> None:
    arrays = [options.completed(source) for source in sources]
    tables = {array.name: [np.empty(0, _format.BLOCK)] for array in arrays}
    digest, done, total = hashlib.sha256(), 0, sum(array.nbytes for array in arrays)

    def batches() -> Iterator[tuple[Description, int, Bytes]]:
        for array, source in zip(arrays, sources, strict=True):
            count = BATCH_BYTES // array.block_bytes
            for index, raw in enumerate(source.chunks(count * array.block_bytes)):
                yield array, index * count, raw

    file.write(bytes(_format.HEADER_BYTES))
    # One thread is left for the streams that may be running.
    encodings = Ahead(lambda batch: encode(loomc.device(device), *batch), batches(), THREADS - 1)
    for (array, _, raw), (blocks, encoded) in encodings:
        digest.update(raw.data)
        blocks["offset"] += file.tell()
        file.write(encoded.data)
        tables[array.name].append(blocks)
        done += len(raw)
        if progress:
            progress(done, total)
    stored = [Stored(array, np.concatenate(tables[array.name])) for array in arrays]
    _format.write_directory(file, Directory(stored, metadata, digest.digest(), is_file))
