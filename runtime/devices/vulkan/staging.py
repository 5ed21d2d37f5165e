"""Moves bytes between the host and a buffer through rings of mapped memory."""

from __future__ import annotations

import ctypes
from collections import deque
from collections.abc import Callable, Sequence

from loomc.runtime.devices.vulkan.adapter import MemoryType
from loomc.runtime.devices.vulkan.api import address_of, check, ffi, lib, round_up
from loomc.runtime.devices.vulkan.copier import Copier
from loomc.runtime.devices.vulkan.memory import Block, VulkanBuffer
from loomc.runtime.devices.vulkan.queue import Queue

_SLOTS = 3
_SLOT_BYTES = 4 << 20


class Ring:
    """Slots that one thread at a time uses in turn: the host copies one piece while the device moves another."""

    def __init__(self, queue: Queue, block: Block, copier: Copier) -> None:
        self._queue, self._block, self._copier = queue, block, copier
        mapped = ffi.new("void**")
        check(lib.vkMapMemory(queue.device, block.memory, 0, block.size, 0, mapped), "map staging memory")
        self._address = address_of(mapped[0])
        # The page faults are taken now, and not spread over the next several transfers.
        ctypes.memset(self._address, 0, block.size)
        #: The last batch that used each slot.
        self._serials = [0] * _SLOTS
        self._slot = self._filled = 0

    def write(self, target: Block, offset: int, host: memoryview) -> None:
        queue, source, nbytes = self._queue, address_of(ffi.from_buffer(host)), len(host)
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
        queue, target, nbytes = self._queue, address_of(ffi.from_buffer(host)), len(host)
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
                batch.show_host()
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


class Staging:
    """Lends a ring to each thread that transfers, and makes another when all are lent."""

    def __init__(self, queue: Queue, types: Sequence[MemoryType]) -> None:
        self._queue, self._types = queue, types
        self._blocks: list[Block] = []
        self._idle: deque[Ring] = deque()
        self._copier = Copier()

    def move(
        self, way: Callable[[Ring, Block, int, memoryview], None], buffer: VulkanBuffer, host: memoryview, offset: int
    ) -> None:
        """`way` is `Ring.write` or `Ring.read`."""
        with self._queue.visit:
            try:
                ring = self._idle.pop()
            except IndexError:
                block = Block(self._queue.device, self._types, _SLOTS * _SLOT_BYTES, host=True)
                self._blocks.append(block)
                ring = Ring(self._queue, block, self._copier)
            try:
                way(ring, buffer.block, buffer.offset + offset, host)
            finally:
                self._idle.append(ring)

    def destroy(self) -> None:
        self._copier.close()
        for block in self._blocks:
            block.destroy()
