"""Moves bytes between the host and a buffer through a ring of mapped memory, a piece at a time.

The host copies one piece while the device moves another.
"""

from __future__ import annotations

import ctypes
import os
import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

from loomc.runtime.devices.vulkan.adapter import MemoryType
from loomc.runtime.devices.vulkan.api import Handle, check, ffi, lib, round_up, vk
from loomc.runtime.devices.vulkan.memory import Block, VulkanBuffer
from loomc.runtime.devices.vulkan.queue import Queue

_SLOTS = 4
_SLOT_BYTES = 8 << 20
#: One core copies memory several times slower than the bus moves it, so up to this many share a piece.
_COPIERS = max(1, min(4, (os.cpu_count() or 1) // 2))
_LEAST_SHARE = 1 << 20


class Staging:
    """A ring for one direction. Its memory is taken on first use."""

    def __init__(self, queue: Queue, types: Sequence[MemoryType]) -> None:
        self._queue, self._types = queue, types
        self._lock = threading.Lock()
        self._block: Block | None = None
        self._address = 0
        #: The last batch that used each slot.
        self._serials = [0] * _SLOTS
        self._slot = self._filled = 0
        self._helpers = ThreadPoolExecutor(_COPIERS, "loomc-staging")

    def write(self, buffer: VulkanBuffer, data: memoryview, offset: int) -> None:
        queue = self._queue
        with queue.visit(), self._lock, ffi.from_buffer(data) as host:
            ring, source = self._ring(), _address_of(host)
            for done in range(0, len(data), _SLOT_BYTES):
                size = min(_SLOT_BYTES, len(data) - done)
                at = self._reserve(size)
                self._move(self._address + at, source + done, size)
                with queue.lock:
                    batch = queue.open()
                    self._serials[self._slot] = batch.serial
                    batch.transfer(ring, at, buffer.block, buffer.offset + offset + done, size)
                    if size >= _LEAST_SHARE:
                        queue.submit()
                    else:
                        queue.submit_if_full()

    def read(self, buffer: VulkanBuffer, out: memoryview, offset: int) -> None:
        queue = self._queue
        with queue.visit(), self._lock, ffi.from_buffer(out) as host:
            ring, target = self._ring(), _address_of(host)
            pieces: deque[tuple[int, int, int, int]] = deque()
            for number, done in enumerate(range(0, len(out), _SLOT_BYTES)):
                if len(pieces) == _SLOTS:
                    self._receive(*pieces.popleft())
                at, size = number % _SLOTS * _SLOT_BYTES, min(_SLOT_BYTES, len(out) - done)
                with queue.lock:
                    batch = queue.open()
                    batch.transfer(buffer.block, buffer.offset + offset + done, ring, at, size)
                    batch.show_host()
                    pieces.append((batch.serial, target + done, at, size))
                    queue.submit()
            for piece in pieces:
                self._receive(*piece)

    def destroy(self) -> None:
        self._helpers.shutdown(wait=False)
        if self._block is not None:
            self._block.destroy()

    def _ring(self) -> Block:
        if self._block is None:
            self._block = Block(self._queue.device, self._types, _SLOTS * _SLOT_BYTES, host=True)
        if not self._address:
            mapped = ffi.new("void**")
            whole = vk.VK_WHOLE_SIZE % (1 << 64)
            check(lib.vkMapMemory(self._queue.device, self._block.memory, 0, whole, 0, mapped), "map staging memory")
            self._address = _address_of(mapped[0])
        return self._block

    def _reserve(self, size: int) -> int:
        """The offset of room in the ring that the device has finished with. Small writes share a slot."""
        if self._filled + size > _SLOT_BYTES:
            following = (self._slot + 1) % _SLOTS
            self._queue.wait(self._serials[following])
            self._slot, self._filled = following, 0
        at = self._slot * _SLOT_BYTES + self._filled
        self._filled += round_up(size, 64)
        return at

    def _receive(self, serial: int, target: int, at: int, size: int) -> None:
        self._queue.wait(serial)
        self._move(target, self._address + at, size)

    def _move(self, target: int, source: int, size: int) -> None:
        """Copy host memory. Unlike cffi's, the `memmove` of ctypes lets other threads run."""
        share = max(_LEAST_SHARE, round_up(size // _COPIERS, 4096))
        shared: list[Future[int]] = []
        try:
            while size >= 2 * share:
                size -= share
                try:
                    shared.append(self._helpers.submit(ctypes.memmove, target + size, source + size, share))
                except RuntimeError:
                    # Executors take no work once the interpreter has begun to exit.
                    ctypes.memmove(target + size, source + size, share)
            ctypes.memmove(target, source, size)
        finally:
            if shared:
                wait(shared)


def _address_of(pointer: Handle) -> int:
    return int(ffi.cast("uintptr_t", pointer))
