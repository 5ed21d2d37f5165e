"""Decoding that runs beside other work: streams from a file, and blocks that are kept encoded."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Self

import numpy as np

from loomc import Device, DeviceArray
from loomc.lib.octozip._ahead import Ahead
from loomc.lib.octozip._decoder import BATCH_BYTES, SLACK, Batch, aligned, batches
from loomc.lib.octozip._format import Stored
from loomc.lib.octozip._layouts import Bytes, DType
from loomc.lib.octozip._reader import Reader
from loomc.lib.octozip._targets import Target, check_target, device_of, new_array, place_of
from loomc.runtime.device import Buffer, upload

#: A GPU needs about a thousand blocks at once to be busy.
_RESIDENT_BATCH_BYTES = 256 << 20


def flat(part: Stored) -> tuple[tuple[int, ...], DType]:
    """The shape and the dtype of some blocks. Where an element is larger than a block, they are bytes."""
    dtype = part.array.dtype
    if not dtype.itemsize or part.array.block_bytes % dtype.itemsize:
        dtype = np.dtype(np.uint8)
    return (part.nbytes // dtype.itemsize,), dtype


class Stream(Iterator[tuple[str, DeviceArray]]):
    """Names and decoded arrays, in order. Taking one starts its decoding, and does not wait for the device."""

    def __init__(
        self, reader: Reader, device: Device, arrays: Sequence[Stored], blocks: int | None, ahead: int, priority: int
    ) -> None:
        def parts() -> Iterator[Stored]:
            if blocks is None:
                return iter(arrays)
            return (each.part(at, at + blocks) for each in arrays for at in range(0, len(each.blocks), blocks))

        self._device, self._whole, self._parts = device, blocks is None, parts()
        self._next = next(self._parts, None)
        self._reads = Ahead(reader.read, (batch for part in parts() for batch in batches([part])), ahead, priority)

    @property
    def done(self) -> bool:
        return self._next is None

    @property
    def ready(self) -> bool:
        """Whether there is a next one, and its first read is over."""
        return not self.done and self._reads.ready

    def __next__(self) -> tuple[str, DeviceArray]:
        part = self._next
        if part is None:
            raise StopIteration
        try:
            out = new_array(self._device, *((part.array.shape, part.array.dtype) if self._whole else flat(part)))
            filled = 0
            while filled < out.nbytes:
                batch, encoded = next(self._reads)
                batch.decode_from_host(self._device, encoded, out._buffer, filled)
                filled += batch.nbytes
        except BaseException:
            self.close()
            raise
        self._next = next(self._parts, None)
        return part.array.name, out

    def close(self) -> None:
        self._next = None
        self._reads.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Encoded:
    """Arrays whose blocks have been read and checked once, and can be decoded any number of times."""

    def __init__(self, reader: Reader, device: Device, arrays: Sequence[Stored], on_host: bool) -> None:
        backend = device._backend
        self._device = device
        #: Where each array's bytes start in what `decode` writes, which has `nbytes`.
        self.offsets: dict[str, int] = {}
        self.nbytes = 0
        for each in arrays:
            self.offsets[each.array.name] = self.nbytes
            self.nbytes += aligned(each.nbytes)
        self._on_host = on_host
        #: Each has its blocks, their place in what `fetch` fills, and its jobs.
        self._batches: list[tuple[Batch, Buffer | Bytes, int, Buffer]] = []
        #: The room that `fetch` needs.
        self.stored_bytes = 0
        self._fetched_jobs: dict[int, Buffer] = {}
        most = max(min(_RESIDENT_BATCH_BYTES, backend.limits.storage_bytes // 5), BATCH_BYTES)
        for batch, encoded in Ahead(reader.read, batches(arrays, most), count=2):
            held = backend.allocate_mapped(len(encoded)) if on_host else upload(backend, encoded, False)
            if on_host and held is not None and held.host is not None:
                held.host[:] = encoded.data
            jobs = upload(backend, batch.jobs, False)
            self._batches.append((batch, encoded if held is None else held, self.stored_bytes, jobs))
            self.stored_bytes += aligned(len(encoded))

    def fetch(self, room: DeviceArray, during: Callable[[], object] = lambda: None) -> None:
        """Copy the blocks to the start of a device array, beside the launches that `during` makes."""
        backend, buffer = self._device._backend, self._room(room, self.stored_bytes)
        for _, held, place, _ in self._batches:
            if isinstance(held, Buffer):
                during = partial(backend.copy_during, held, buffer, place, during)
            else:
                backend.write(buffer, held, place)
        during()

    def decode_fetched(self, room: DeviceArray, out: DeviceArray) -> None:
        """As `decode`, but from where `fetch` has put the blocks, and to the start of an array that may be longer."""
        encoded, target = self._room(room, self.stored_bytes), self._room(out, self.nbytes)
        if encoded is target:
            raise ValueError("blocks cannot be decoded into the array that holds them")
        for batch, _, place, _ in self._batches:
            if place not in self._fetched_jobs:
                jobs = batch.jobs.copy()
                jobs[:, :2] += place // 4
                self._fetched_jobs[place] = upload(self._device._backend, jobs, False)
            batch.decode(self._device, encoded, self._fetched_jobs[place], target, batch.start)

    def _room(self, array: DeviceArray, nbytes: int) -> Buffer:
        check_target(array, max(nbytes, array.nbytes), np.dtype(np.uint32), None)
        if array.device is not self._device:
            raise ValueError(f"the blocks are for {self._device!r}, but the array is on {array.device!r}")
        return array._buffer

    def decode(self, out: Target | None = None) -> Target:
        """Into `nbytes` of uint32, uint8 or a loom's bits. The bytes between arrays are undefined."""
        device, backend, words = self._device, self._device._backend, np.dtype(np.uint32)
        out = new_array(device, (self.nbytes // 4,), words) if out is None else out
        check_target(out, self.nbytes, words, None)
        if device_of(out) is not device:
            raise ValueError(f"the blocks are for {device!r}, but out is on {device_of(out)!r}")
        buffer, offset, _ = place_of(out)
        for batch, held, _, jobs in self._batches:
            if not isinstance(held, Buffer):
                encoded = upload(backend, held, False)
            elif self._on_host:
                # The link is quick for one long copy, and slow for the decoder's scattered reads.
                encoded = backend.allocate(batch.stored_bytes + SLACK)
                backend.copy(held, 0, encoded, 0, encoded.nbytes)
            else:
                encoded = held
            batch.decode(device, encoded, jobs, buffer, offset + batch.start)
        return out
