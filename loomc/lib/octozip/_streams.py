"""Decoding that runs beside other work: streams from a file, and blocks that are kept encoded."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

import loomc
from loomc import Device, DeviceArray
from loomc.formats.files import FormatError, Reader
from loomc.lib.octozip._ahead import Ahead
from loomc.lib.octozip._decoder import BATCH_BYTES, MOST_BLOCKS, Batch, aligned, batches, read_ahead
from loomc.lib.octozip._format import Stored
from loomc.lib.octozip._layouts import WORD, Bytes, DType
from loomc.lib.octozip._targets import Target, check_target, new_array
from loomc.support.closing import Closing

#: A GPU needs about a thousand blocks at once to be busy.
_RESIDENT_BATCH_BYTES = 256 << 20

#: A batch's blocks, and the decoder's slack.
_Held = DeviceArray | NDArray[np.uint32]


def flat(part: Stored) -> tuple[tuple[int, ...], DType]:
    """The shape and the dtype of some blocks. Where an element is larger than a block, they are bytes."""
    dtype = part.array.dtype
    if not dtype.itemsize or part.array.block_bytes % dtype.itemsize:
        dtype = np.dtype(np.uint8)
    return (part.nbytes // dtype.itemsize,), dtype


def _together(pieces: Iterable[Stored]) -> Iterator[Batch]:
    """Small pieces share a batch. It has no more bytes than came before it, so the first pieces arrive soon."""
    waiting: list[Stored] = []
    nbytes = count = before = 0
    for piece in pieces:
        size = aligned(piece.nbytes)
        if waiting and (nbytes + size > min(before, BATCH_BYTES) or count + len(piece.blocks) > MOST_BLOCKS):
            yield from batches(waiting) if len(waiting) == 1 else [Batch(waiting)]
            waiting, nbytes, count, before = [], 0, 0, before + nbytes
        if size:
            waiting.append(piece)
            nbytes, count = nbytes + size, count + len(piece.blocks)
    yield from [Batch(waiting)] if len(waiting) > 1 else batches(waiting)


def _read(reader: Reader, batch: Batch) -> list[tuple[Batch, Bytes | FormatError]]:
    """A batch that is damaged falls apart, so that the pieces before the damage still arrive."""
    try:
        return [(batch, batch.read(reader))]
    except FormatError as error:
        if len(batch.parts) == 1:
            return [(batch, error)]
    return [each for part in batch.parts for each in _read(reader, Batch([part]))]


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
        self._reads = Ahead(partial(_read, reader), _together(parts()), ahead, priority)
        self._arrived: deque[tuple[Batch, Bytes | FormatError]] = deque()
        #: For the next pieces, the batch that has been decoded with them in it, and where they start there.
        self._decoded: deque[tuple[DeviceArray, int]] = deque()

    @property
    def done(self) -> bool:
        """Whether every array has been taken, or the stream is closed."""
        return self._next is None

    @property
    def ready(self) -> bool:
        """Whether there is a next array, and its first read has finished."""
        return not self.done and (bool(self._decoded or self._arrived) or self._reads.ready)

    def __next__(self) -> tuple[str, DeviceArray]:
        """Start decoding the next array, and return it with its name. This does not wait for the device."""
        part = self._next
        if part is None:
            raise StopIteration
        try:
            out = new_array(self._device, *((part.array.shape, part.array.dtype) if self._whole else flat(part)))
            filled = 0
            while filled < out.nbytes:
                filled += self._fill(out, filled)
        except BaseException:
            self.close()
            raise
        self._next = next(self._parts, None)
        return part.array.name, out

    def _fill(self, out: DeviceArray, offset: int) -> int:
        """Put the next bytes there, and return how many."""
        if not self._decoded:
            if not self._arrived:
                self._arrived.extend(next(self._reads)[1])
            batch, encoded = self._arrived.popleft()
            if isinstance(encoded, FormatError):
                raise encoded
            if len(batch.parts) == 1:
                batch.decode_from_host(self._device, encoded, out, offset)
                return batch.nbytes
            staged = batch.staged(self._device.array(encoded.view(WORD)), self._device.array(batch.jobs))
            self._decoded.extend((staged, each) for each in batch.offsets)
        staged, start = self._decoded.popleft()
        staged.reinterpret(np.uint8).get(out.reinterpret(np.uint8), start)
        return out.nbytes

    def close(self) -> None:
        """End the stream, and cancel the reads that have not begun."""
        self._next = None
        self._reads.close()
        self._arrived.clear()
        self._decoded.clear()


class Encoded:
    """Arrays whose blocks have been checked once, and can be decoded any number of times.

    `Archive.upload` and `encode` make one.
    """

    def __init__(self, device: Device, arrays: Sequence[Stored], blocks: Iterable[tuple[Batch, _Held]]) -> None:
        self._device = device
        #: Where each array's bytes start in what `decode` writes, which has `nbytes`.
        self.offsets: dict[str, int] = {}
        self.nbytes = 0
        for each in arrays:
            self.offsets[each.array.name] = self.nbytes
            self.nbytes += aligned(each.nbytes)
        #: Each has its blocks, their place in what `fetch` fills, and its jobs.
        self._batches: list[tuple[Batch, _Held, int, DeviceArray]] = []
        #: The room that `fetch` needs.
        self.stored_bytes = 0
        self._fetched_jobs: dict[int, DeviceArray] = {}
        for batch, held in blocks:
            self._batches.append((batch, held, self.stored_bytes, device.array(batch.jobs)))
            self.stored_bytes += aligned(held.nbytes)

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


def upload(reader: Reader, device: Device, arrays: Sequence[Stored], on_host: bool) -> Encoded:
    most = max(min(_RESIDENT_BATCH_BYTES, device.max_binding_bytes // 5), BATCH_BYTES)
    # Where the device cannot pin host memory, the blocks stay in NumPy arrays.
    is_unpinned = on_host and not device.empty(0, on_host=True).on_host

    def hold(encoded: Bytes) -> _Held:
        if is_unpinned:
            return encoded.view(WORD)
        held = device.empty(len(encoded) // 4, WORD, on_host=on_host)
        held.put(encoded.view(WORD))
        return held

    reads = read_ahead(reader, batches(arrays, most), count=2)
    return Encoded(device, arrays, ((batch, hold(encoded)) for batch, encoded in reads))
