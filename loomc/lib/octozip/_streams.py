"""Decoding that runs beside other work: streams from a file, and blocks that are kept encoded."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

import loomc
from loomc import Device, DeviceArray
from loomc.formats.files import Reader
from loomc.lib.octozip._decoder import BATCH_BYTES, Batch, aligned, batches, read_ahead
from loomc.lib.octozip._format import Stored
from loomc.lib.octozip._layouts import WORD, DType
from loomc.lib.octozip._targets import Target, check_target, new_array
from loomc.support.closing import Closing

#: A GPU needs about a thousand blocks at once to be busy.
_RESIDENT_BATCH_BYTES = 256 << 20


def flat(part: Stored) -> tuple[tuple[int, ...], DType]:
    """The shape and the dtype of some blocks. Where an element is larger than a block, they are bytes."""
    dtype = part.array.dtype
    if not dtype.itemsize or part.array.block_bytes % dtype.itemsize:
        dtype = np.dtype(np.uint8)
    return (part.nbytes // dtype.itemsize,), dtype


class Stream(Iterator[tuple[str, DeviceArray]], Closing):
    """An iterator over the names and the decoded arrays of an archive. `Archive.stream` makes one."""

    def __init__(
        self, reader: Reader, device: Device, arrays: Sequence[Stored], blocks: int | None, ahead: int, priority: int
    ) -> None:
        def parts() -> Iterator[Stored]:
            if blocks is None:
                return iter(arrays)
            return (each.part(at, at + blocks) for each in arrays for at in range(0, len(each.blocks), blocks))

        self._device, self._whole, self._parts = device, blocks is None, parts()
        self._next = next(self._parts, None)
        self._reads = read_ahead(reader, (batch for part in parts() for batch in batches([part])), ahead, priority)

    @property
    def done(self) -> bool:
        """Whether every array has been taken, or the stream is closed."""
        return self._next is None

    @property
    def ready(self) -> bool:
        """Whether there is a next array, and its first read has finished."""
        return not self.done and self._reads.ready

    def __next__(self) -> tuple[str, DeviceArray]:
        """Start decoding the next array, and return it with its name. This does not wait for the device."""
        part = self._next
        if part is None:
            raise StopIteration
        try:
            out = new_array(self._device, *((part.array.shape, part.array.dtype) if self._whole else flat(part)))
            filled = 0
            while filled < out.nbytes:
                batch, encoded = next(self._reads)
                batch.decode_from_host(self._device, encoded, out, filled)
                filled += batch.nbytes
        except BaseException:
            self.close()
            raise
        self._next = next(self._parts, None)
        return part.array.name, out

    def close(self) -> None:
        """End the stream, and cancel the reads that have not begun."""
        self._next = None
        self._reads.close()


class Encoded:
    """Arrays whose blocks have been read and checked once, and can be decoded any number of times."""

    def __init__(self, reader: Reader, device: Device, arrays: Sequence[Stored], on_host: bool) -> None:
        self._device = device
        #: Where each array's bytes start in what `decode` writes, which has `nbytes`.
        self.offsets: dict[str, int] = {}
        self.nbytes = 0
        for each in arrays:
            self.offsets[each.array.name] = self.nbytes
            self.nbytes += aligned(each.nbytes)
        #: Each has its blocks, their place in what `fetch` fills, and its jobs.
        self._batches: list[tuple[Batch, DeviceArray | NDArray[np.uint32], int, DeviceArray]] = []
        #: The room that `fetch` needs.
        self.stored_bytes = 0
        self._fetched_jobs: dict[int, DeviceArray] = {}
        most = max(min(_RESIDENT_BATCH_BYTES, device.max_binding_bytes // 5), BATCH_BYTES)
        # Where the device cannot pin host memory, the blocks stay in NumPy arrays.
        is_unpinned = on_host and not device.empty(0, on_host=True).on_host
        for batch, encoded in read_ahead(reader, batches(arrays, most), count=2):
            held = encoded.view(WORD) if is_unpinned else device.empty(len(encoded) // 4, WORD, on_host=on_host)
            if isinstance(held, DeviceArray):
                held.put(encoded.view(WORD))
            self._batches.append((batch, held, self.stored_bytes, device.array(batch.jobs)))
            self.stored_bytes += aligned(len(encoded))

    def fetch(self, room: DeviceArray, during: Callable[[], object] = lambda: None) -> None:
        """Copy the blocks to the start of a device array, beside the launches that `during` makes."""
        self._check(room, self.stored_bytes)
        target = room.reinterpret(np.uint8)
        for _, held, place, _ in self._batches:
            if isinstance(held, DeviceArray):
                during = partial(target.put, held.reinterpret(np.uint8), place, during=during)
            else:
                target.put(held.view(np.uint8), place)
        during()

    def decode_fetched(self, room: DeviceArray, out: DeviceArray) -> None:
        """Decode the blocks that `fetch` has put in `room`, to the start of `out`, which may be longer."""
        self._check(room, self.stored_bytes)
        self._check(out, self.nbytes)
        if room.shares_memory(out):
            raise ValueError("blocks cannot be decoded into the array that holds them")
        if room.nbytes % 4:
            # Kernels take whole words.
            room.get(whole := self._device.empty(self.stored_bytes, np.uint8))
            room = whole
        encoded = room.reinterpret(WORD)
        for batch, _, place, _ in self._batches:
            if place not in self._fetched_jobs:
                jobs = batch.jobs.copy()
                jobs[:, :2] += place // 4
                self._fetched_jobs[place] = self._device.array(jobs)
            batch.decode(encoded, self._fetched_jobs[place], out, batch.start)

    def _check(self, array: DeviceArray, nbytes: int) -> None:
        check_target(array, max(nbytes, array.nbytes), WORD, None)
        if array.device is not self._device:
            raise ValueError(f"the blocks are for {self._device!r}, but the array is on {array.device!r}")

    def decode(self, out: Target | None = None) -> Target:
        """Decode all the arrays into `nbytes` of uint32, uint8 or a loom's bits. Bytes between arrays are undefined."""
        device = self._device
        out = new_array(device, (self.nbytes // 4,), WORD) if out is None else out
        check_target(out, self.nbytes, WORD, None)
        if loomc.device_of(out) is not device:
            raise ValueError(f"the blocks are for {device!r}, but out is on {loomc.device_of(out)!r}")
        for batch, held, _, jobs in self._batches:
            encoded = held if isinstance(held, DeviceArray) else device.array(held)
            if encoded.on_host:
                # The link is quick for one long copy, and slow for the decoder's scattered reads.
                encoded.get(copied := device.empty(encoded.size, WORD))
                encoded = copied
            batch.decode(encoded, jobs, out, batch.start)
        return out
