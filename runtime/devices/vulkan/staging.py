"""Moves bytes between the host and a buffer through rings of mapped memory."""

from __future__ import annotations

import ctypes
import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

from loomc.runtime.devices.vulkan.adapter import MemoryType
from loomc.runtime.devices.vulkan.api import address_of, check, ffi, lib, round_up
from loomc.runtime.devices.vulkan.memory import Block, VulkanBuffer
from loomc.runtime.devices.vulkan.queue import Queue

_SLOTS = 3
_SLOT_BYTES = 2 << 20
#: A write of this size starts at once. Smaller ones wait to share a submission.
_PROMPT_BYTES = 256 << 10
#: One core copies memory several times slower than the bus moves it, so up to this many share a large transfer.
_THREADS = max(1, min(4, (os.cpu_count() or 1) // 2))


class Ring:
    """Slots that one thread at a time uses in turn: the host copies one piece while the device moves another.

    Host memory is copied by ctypes, whose `memmove`, unlike cffi's, lets other threads run.
    """

    def __init__(self, queue: Queue, block: Block) -> None:
        self._queue, self._block = queue, block
        mapped = ffi.new("void**")
        check(lib.vkMapMemory(queue.device, block.memory, 0, block.size, 0, mapped), "map staging memory")
        self._address = address_of(mapped[0])
        # The page faults are taken now, and not spread over the next several transfers.
        ctypes.memset(self._address, 0, block.size)
        #: The last batch that used each slot.
        self._serials = [0] * _SLOTS
        self._slot = self._filled = 0

    def write(self, target: Block, offset: int, source: int, nbytes: int) -> None:
        queue = self._queue
        for done in range(0, nbytes, _SLOT_BYTES):
            size = min(_SLOT_BYTES, nbytes - done)
            at = self._reserve(size)
            ctypes.memmove(self._address + at, source + done, size)
            with queue.lock:
                batch = queue.open()
                self._serials[self._slot] = batch.serial
                batch.transfer(self._block, at, target, offset + done, size)
                if size >= _PROMPT_BYTES:
                    queue.submit()
                else:
                    queue.submit_if_full()

    def read(self, source: Block, offset: int, target: int, nbytes: int) -> None:
        queue = self._queue
        pieces: deque[tuple[int, int, int, int]] = deque()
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
                pieces.append((batch.serial, target + done, at, size))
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

    def _receive(self, serial: int, target: int, at: int, size: int) -> None:
        self._queue.wait(serial)
        ctypes.memmove(target, self._address + at, size)


_Move = Callable[[Ring, Block, int, int, int], None]


class Staging:
    """Lends a ring to each thread that transfers, and makes another when all are lent."""

    def __init__(self, queue: Queue, types: Sequence[MemoryType]) -> None:
        self._queue, self._types = queue, types
        self._blocks: list[Block] = []
        self._idle: deque[Ring] = deque()
        self._helpers = ThreadPoolExecutor(_THREADS, "loomc-staging")

    def write(self, buffer: VulkanBuffer, data: memoryview, offset: int) -> None:
        self._share(Ring.write, buffer, data, offset)

    def read(self, buffer: VulkanBuffer, out: memoryview, offset: int) -> None:
        self._share(Ring.read, buffer, out, offset)

    def destroy(self) -> None:
        self._helpers.shutdown(wait=False)
        for block in self._blocks:
            block.destroy()

    def _share(self, move: _Move, buffer: VulkanBuffer, host: memoryview, offset: int) -> None:
        threads = max(1, min(_THREADS, len(host) // _SLOT_BYTES))
        share = round_up(-(-len(host) // threads), 4096)
        shared: list[Future[None]] = []
        try:
            for start in range(share, len(host), share):
                part = move, buffer, host[start : start + share], offset + start
                try:
                    shared.append(self._helpers.submit(self._move, *part))
                except RuntimeError:
                    # Executors take no work once the interpreter has begun to exit.
                    self._move(*part)
            self._move(move, buffer, host[:share], offset)
        finally:
            if shared:
                wait(shared)
        for each in shared:
            each.result()

    def _move(self, move: _Move, buffer: VulkanBuffer, host: memoryview, offset: int) -> None:
        with self._queue.visit():
            try:
                ring = self._idle.pop()
            except IndexError:
                block = Block(self._queue.device, self._types, _SLOTS * _SLOT_BYTES, host=True)
                self._blocks.append(block)
                ring = Ring(self._queue, block)
            try:
                move(ring, buffer.block, buffer.offset + offset, address_of(ffi.from_buffer(host)), len(host))
            finally:
                self._idle.append(ring)
