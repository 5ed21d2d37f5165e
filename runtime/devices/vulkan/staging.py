"""Moves bytes between the host and a buffer: directly, within a command, or through a staging ring buffer."""

from __future__ import annotations

import ctypes
from collections import deque
from collections.abc import Callable, Sequence

from loomc.runtime.devices.vulkan.adapter import MemoryType
from loomc.runtime.devices.vulkan.api import address_in
from loomc.runtime.devices.vulkan.buffers import Block, VulkanBuffer
from loomc.runtime.devices.vulkan.copier import Copier
from loomc.runtime.devices.vulkan.queue import Queue
from loomc.runtime.transfers import round_up

_SLOTS = 3
_SLOT_BYTES = 4 << 20
#: A write of up to this size is too short to matter to other threads, so it holds the lock throughout.
_SHORT_BYTES = 256 << 10
#: Up to this size, a write is quicker within a command than through a ring.
_INLINE_BYTES = 16 << 10


class Ring:
    """Slots that one thread at a time uses in turn: the host copies one piece while the device moves another."""

    def __init__(self, queue: Queue, block: Block, copier: Copier) -> None:
        self._queue, self._block, self._copier = queue, block, copier
        self._address = block.address
        # The page faults are taken now, and not spread over the next several transfers.
        ctypes.memset(self._address, 0, block.size)
        #: The last batch that used each slot.
        self._serials = [0] * _SLOTS
        self._slot = self._filled = 0

    def write(self, target: Block, offset: int, host: memoryview) -> None:
        queue, source, nbytes = self._queue, address_in(host), len(host)
        for done in range(0, nbytes, _SLOT_BYTES):
            size = min(_SLOT_BYTES, nbytes - done)
            at = self._reserve(size)
            self._copier.copy(self._address + at, source + done, size, host)
            with queue.lock:
                batch = queue.open()
                self._serials[self._slot] = batch.serial
                batch.transfer(self._block, at, target, offset + done, size)
                queue.submit_if_full()

    def read(self, source: Block, offset: int, host: memoryview) -> None:
        queue, target, nbytes = self._queue, address_in(host), len(host)
        pieces: deque[tuple[int, int, int, int, memoryview]] = deque()
        for done in range(0, nbytes, _SLOT_BYTES):
            if len(pieces) == _SLOTS:
                self._receive(*pieces.popleft())
            size = min(_SLOT_BYTES, nbytes - done)
            at = self._reserve(size)
            with queue.lock:
                batch = queue.open()
                self._serials[self._slot] = batch.serial
                batch.transfer(source, offset + done, self._block, at, size)
                pieces.append((batch.serial, target + done, at, size, host))
                queue.submit()
        for piece in pieces:
            self._receive(*piece)

    def _reserve(self, size: int) -> int:
        """The offset of room that the device has finished with. Small transfers share a slot."""
        if self._filled + size > _SLOT_BYTES:
            following = (self._slot + 1) % _SLOTS
            self._queue.wait(self._serials[following])
            self._slot, self._filled = following, 0
        at = self._slot * _SLOT_BYTES + self._filled
        self._filled += round_up(size, 64)
        return at

    def _receive(self, serial: int, target: int, at: int, size: int, host: memoryview) -> None:
        self._queue.wait(serial)
        self._copier.copy(target, self._address + at, size, host)


_Transfer = Callable[[Ring, Block, int, memoryview], None]


class Staging:
    """Lends a ring to each thread that transfers, and makes another when all are lent."""

    def __init__(self, queue: Queue, types: Sequence[MemoryType]) -> None:
        self._queue, self._types = queue, types
        self._blocks: list[Block] = []
        self._idle: deque[Ring] = deque()
        self._copier = Copier()

    def write(self, buffer: VulkanBuffer, data: memoryview, offset: int) -> None:
        queue, block, start, nbytes = self._queue, buffer.block, buffer.offset + offset, len(data)
        with queue.lock:
            # With no work to stay behind, the host writes mapped memory itself, which saves a submission and a wait.
            direct = block.address and queue.is_idle()
            if direct and nbytes <= _SHORT_BYTES:
                block.view[start : start + nbytes] = data
                return
            if nbytes <= _INLINE_BYTES and not (nbytes | offset) & 3:
                queue.open().update(buffer, offset, data)
                queue.submit_if_full()
                return
        if direct:
            with queue.in_use:
                self._copier.copy(block.address + start, address_in(data), nbytes, (data, buffer))
        else:
            self._through_ring(Ring.write, buffer, data, offset)

    def read(self, buffer: VulkanBuffer, out: memoryview, offset: int) -> None:
        self._through_ring(Ring.read, buffer, out, offset)

    def _through_ring(self, transfer: _Transfer, buffer: VulkanBuffer, host: memoryview, offset: int) -> None:
        with self._queue.in_use:
            try:
                ring = self._idle.pop()
            except IndexError:
                block = Block(self._queue.device, self._types, _SLOTS * _SLOT_BYTES, "host")
                self._blocks.append(block)
                ring = Ring(self._queue, block, self._copier)
            try:
                transfer(ring, buffer.block, buffer.offset + offset, host)
            finally:
                self._idle.append(ring)

    def destroy(self) -> None:
        self._copier.close()
        for block in self._blocks:
            block.destroy()
