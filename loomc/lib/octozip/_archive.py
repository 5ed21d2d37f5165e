"""An open .octozip file, and its arrays."""

from __future__ import annotations

import hashlib
import operator
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from io import BufferedReader, BytesIO
from pathlib import Path
from typing import Any, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

import loomc
from loomc import Device, DeviceArray
from loomc.formats.files import FormatError, PathLike, Reader, open_regular
from loomc.lib.octozip._ahead import AHEAD, Ahead
from loomc.lib.octozip._decoder import BATCH_BYTES, Batch, batches, read_ahead
from loomc.lib.octozip._digest import Digest
from loomc.lib.octozip._format import Stored, codec_of, read_directory
from loomc.lib.octozip._layouts import Bytes, DType, bytes_of
from loomc.lib.octozip._streams import Encoded, Stream, flat, upload
from loomc.lib.octozip._targets import Target, check_target, new_array
from loomc.support.closing import Closing
from loomc.support.paths import replacing

_Out = TypeVar("_Out", bound=Target)


class Entry:
    """One array of an archive. Its methods take `blocks`, an index or a slice, to decode only a flat part of it."""

    def __init__(self, reader: Reader, device: Device | str | None, stored: Stored) -> None:
        self._reader, self._device, self._stored = reader, device, stored
        array = stored.array
        self.name, self.dtype, self.shape, self.nbytes = array.name, array.dtype, array.shape, array.nbytes
        #: What the dtype cannot say, such as "bf16" or "Q4_0".
        self.format = array.format
        #: The greatest error that an element may have.
        self.bound = array.bound
        self.metadata, self.block_bytes = array.metadata, array.block_bytes
        self.stored_bytes = int(stored.blocks["size"].sum())

    def __repr__(self) -> str:
        return f"<Entry {self.name!r}: {self.format or self.dtype} {self.shape}>"

    @cached_property
    def codecs(self) -> tuple[str, ...]:
        """The name of the codec of each block."""
        return tuple(map(codec_of, self._stored.blocks["recipe"].tolist()))

    def _chosen(self, blocks: int | slice | None) -> tuple[Stored, tuple[int, ...], DType]:
        if blocks is None:
            return self._stored, self.shape, self.dtype
        count = len(self._stored.blocks)
        if isinstance(blocks, slice):
            start, stop, step = blocks.indices(count)
            if step != 1:
                raise ValueError("a slice of blocks cannot have a step")
        elif -count <= operator.index(blocks) < count:
            start = operator.index(blocks) % count
            stop = start + 1
        else:
            raise IndexError(f"{self.name!r} has no block {blocks}: it has {count}")
        part = self._stored.part(start, stop)
        return part, *flat(part)

    def numpy(self, blocks: int | slice | None = None) -> NDArray[Any]:
        """Decode the array, or some of its blocks, into a NumPy array."""
        part, shape, dtype = self._chosen(blocks)
        result = np.empty(shape, dtype)

        def decode(batch: Batch) -> None:
            out = bytes_of(result)[batch.start :][: batch.nbytes]
            batch.decode_to_host(loomc.device(self._device), batch.read(self._reader), out)

        for _ in Ahead(decode, batches([part])):
            pass
        return result

    @overload
    def decode(self, out: None = None, *, blocks: int | slice | None = None) -> DeviceArray: ...

    @overload
    def decode(self, out: _Out, *, blocks: int | slice | None = None) -> _Out: ...

    def decode(self, out: Target | None = None, *, blocks: int | slice | None = None) -> Target:
        """Decode into a new device array, or into `out`: a device array or a loom's words of the same size."""
        part, shape, dtype = self._chosen(blocks)
        planned = list(batches([part]))
        if out is None:
            out = new_array(loomc.device(self._device), shape, dtype)
        else:
            check_target(out, part.nbytes, dtype, self.format)
            if len(planned) > 1:
                # Damage in a late batch must not leave the caller's memory half overwritten.
                for _ in read_ahead(self._reader, planned):
                    pass
        for batch, encoded in read_ahead(self._reader, planned):
            batch.decode_from_host(loomc.device_of(out), encoded, out, batch.start)
        return out


class Archive(Mapping[str, Entry], Closing):
    """Named arrays, in the order in which they were stored. `open` and `compress` make one."""

    def __init__(self, file: BufferedReader | BytesIO, path: str, device: Device | str | None) -> None:
        self._reader, self._device = Reader(file, path), device
        try:
            self._directory = directory = read_directory(file, path)
        except BaseException:
            file.close()
            raise
        self._status = None if isinstance(file, BytesIO) else os.fstat(file.fileno())
        self._entries = {each.array.name: Entry(self._reader, device, each) for each in directory.arrays}
        self.metadata = directory.metadata
        #: Whether it holds a whole file, from `zip_file`, rather than arrays from `save` or `compress`.
        self.is_file = directory.is_file
        self.nbytes = sum(each.nbytes for each in directory.arrays)
        self.stored_bytes = file.seek(0, os.SEEK_END)
        self.ratio = self.nbytes / self.stored_bytes

    @cached_property
    def source_hash(self) -> str:
        """The SHA-256 of the arrays' bytes in order, before any loss. A large lossless archive is decoded for it."""
        if self._directory.version == 1:
            return self._directory.digest.hex()
        found = hashlib.sha256()
        for piece in self._contents():
            found.update(piece.data)
        return found.hexdigest()

    def __getitem__(self, name: str) -> Entry:
        """Return the entry of this name, or raise KeyError."""
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        """Iterate over the arrays' names."""
        return iter(self._entries)

    def __len__(self) -> int:
        """Return the number of arrays."""
        return len(self._entries)

    def __repr__(self) -> str:
        return f"<Archive {self._reader.path!r}: {len(self)} arrays, {self.ratio:.2f}x>"

    def close(self) -> None:
        """Close the file. What has been decoded or uploaded stays usable."""
        with self._reader.lock:
            self._reader.file.close()

    def _named(self, names: Iterable[str] | None) -> list[Stored]:
        chosen = [names] if isinstance(names, str) else self if names is None else names
        return [self[name]._stored for name in chosen]

    def stream(
        self, names: Iterable[str] | None = None, *, blocks: int | None = None, ahead: int = AHEAD, priority: int = 0
    ) -> Stream:
        """Decode arrays one after another, while threads make up to `ahead` reads of 16 MiB in advance.

        The stream gives whole arrays, or with `blocks` flat pieces of that many blocks. Streams of a higher `priority`
        are read first.
        """
        for name, count in (("blocks", 1 if blocks is None else blocks), ("ahead", ahead)):
            if operator.index(count) < 1:
                raise ValueError(f"{name} must be at least 1, not {count}")
        return Stream(self._reader, loomc.device(self._device), self._named(names), blocks, ahead, priority)

    def upload(self, names: Iterable[str] | None = None, *, on_host: bool = False) -> Encoded:
        """Keep arrays encoded in the device's memory, or in host memory from which the device fetches them."""
        return upload(self._reader, loomc.device(self._device), self._named(names), on_host)

    def _contents(self) -> Iterator[Bytes]:
        """Yield all the decoded bytes in order. At the end, a lossless archive's hash is checked."""
        digest, arrays = Digest(self._directory.version), self._directory.arrays
        exact = not any(each.array.bound for each in arrays)

        def decode(batch: Batch) -> Bytes:
            encoded, decoded = batch.read(self._reader), np.empty(batch.nbytes, np.uint8)
            batch.decode_to_host(loomc.device(self._device), encoded, decoded)
            return decoded

        for batch, decoded in Ahead(decode, batches(arrays)):
            pieces = batch.pieces(decoded)
            if exact:
                digest.update(pieces)
            yield from pieces
        if exact and digest.digest() != self._directory.digest:
            raise FormatError(self._reader.path, "what was decoded does not have the source's hash")

    def verify(self) -> None:
        """Decode everything, and raise FormatError if a checksum is wrong, or a lossless archive's hash is."""
        for _ in self._contents():
            pass

    def save(self, path: PathLike) -> None:
        """Replace a file with a copy of this archive, in one step and durably."""
        with replacing(Path(path), durable=True, source=self._status) as file:
            for offset in range(0, self.stored_bytes, BATCH_BYTES):
                file.write(self._reader.read(offset, min(BATCH_BYTES, self.stored_bytes - offset)).data)


def open(path: PathLike, *, device: Device | str | None = None) -> Archive:
    """Open an .octozip file, and check its header and directory. Blocks are read and checked when they are needed."""
    return Archive(open_regular(path), os.fspath(path), device)
