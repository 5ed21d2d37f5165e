"""The allocator, which takes large blocks from the driver and suballocates buffers from them.

The queue runs in order, and the host touches a block only while the queue is idle, so a dropped buffer's range can be
handed out again at once: whatever uses it next runs after whatever used it last. Only a block's return to the driver
waits for the queue.
"""

from __future__ import annotations

import gc
import weakref
from collections import deque
from contextlib import suppress
from functools import partial

from loomc.runtime.device import Device
from loomc.runtime.devices.vulkan.adapter import Adapter
from loomc.runtime.devices.vulkan.buffers import ADDRESS_BITS, Block, Place, VulkanBuffer
from loomc.runtime.devices.vulkan.queue import Queue
from loomc.runtime.devices.vulkan.ranges import FreeRanges
from loomc.runtime.errors import OutOfMemory
from loomc.runtime.transfers import round_up

_BLOCK_BYTES = 64 << 20
#: A buffer over this size has a block to itself, so that no small buffer pins a large block.
_SHARED_BYTES = _BLOCK_BYTES // 4
_BLOCK_UNIT = 2 << 20
#: Vulkan lets no device ask for more as the offset of a binding.
_ALIGNMENT = 256


class _Allocation(weakref.ref[VulkanBuffer]):
    """The range that a buffer holds, which is taken back once the buffer is gone."""

    __slots__ = ("address", "block", "nbytes")
    block: Block
    address: int
    nbytes: int


class Memory:
    """The allocator of one device.

    Its state is the blocks and the allocations, each of which changes atomically. The free ranges and the spare blocks
    are derived from those, and are rebuilt if an exception such as Ctrl-C interrupts a change.
    """

    def __init__(self, queue: Queue, adapter: Adapter) -> None:
        self._queue, self._types, self._families = queue, adapter.memory_types, adapter.families
        self._capacity = adapter.limits().memory_bytes
        self._largest = min(adapter.largest_buffer(), self._capacity)
        self._blocks: dict[int, Block] = {}
        self._allocations: dict[int, _Allocation] = {}
        #: The allocations whose buffers are gone. The collector adds to it, even on a thread that holds the lock.
        self._dropped: deque[_Allocation] = deque()
        self._mapped: dict[Block, memoryview] = {}
        self._free = FreeRanges()
        #: Empty blocks, the oldest first, kept because the driver takes milliseconds to make one.
        self._spare: list[Block] = []
        self._changing = False

    @property
    def reserved(self) -> int:
        """The bytes of all blocks held from the driver."""
        return sum(each.size for each in list(self._blocks.values()))

    def allocate(self, device: Device, nbytes: int) -> VulkanBuffer:
        if nbytes > self._largest:
            most = f"a buffer on {device.name} holds at most {self._largest}"
            raise OutOfMemory(f"cannot allocate {nbytes} bytes: {most}")
        try:
            return self._suballocate(device, nbytes)
        except OutOfMemory:
            # Buffers in reference cycles, spare blocks and blocks that wait for the queue can all make room.
            gc.collect()
            self.collect(keep=0)
            self._queue.wait()
            return self._suballocate(device, nbytes)

    def allocate_mapped(self, device: Device, nbytes: int) -> VulkanBuffer:
        """The host does not access such a buffer in queue order, so it gets a block of its own that is never reused."""
        if nbytes > self._largest:
            raise OutOfMemory(f"cannot map {nbytes} bytes: a buffer on {device.name} holds at most {self._largest}")
        queue = self._queue
        with queue.in_use:
            block = Block(queue.device, self._types, _padded(nbytes), "host", self._families)
            host = self._mapped[block] = block.view[:nbytes]
        buffer = VulkanBuffer(device, nbytes, block, 0)
        buffer.host = host
        weakref.finalize(buffer, queue.defer, partial(self._unmap, block)).atexit = False
        return buffer

    def collect(self, keep: int | None = None) -> None:
        """Take back dropped buffers, and give up spare blocks beyond `keep` bytes, by default an eighth of memory."""
        with self._queue.lock:
            # Ctrl-C may have lost the return of a block, so a full collection starts afresh.
            self._changing |= keep == 0
            self._begin_change()
            self._collect()
            if self._spare:
                self._trim(keep)
            self._changing = False

    def spare_bytes(self) -> int:
        """The size of the empty blocks, which `allocate` reuses or releases before it fails."""
        self.collect()
        return sum(each.size for each in self._spare)

    def destroy(self) -> None:
        for block in list(self._mapped):
            self._unmap(block)
        while self._blocks:
            self._blocks.popitem()[1].destroy()

    def _begin_change(self) -> None:
        if self._changing:
            self._rebuild()
        self._changing = True

    def _rebuild(self) -> None:
        self._allocations = {address: each for address, each in self._allocations.items() if each() is not None}
        self._free, self._spare = FreeRanges(), []
        held: dict[Block, list[_Allocation]] = {}
        for address in sorted(self._allocations):
            held.setdefault(self._allocations[address].block, []).append(self._allocations[address])
        for block in list(self._blocks.values()):
            if block.retired:
                self._retire(block)
            elif block not in held:
                self._spare.append(block)
            elif block.place == "both":
                base = block.number << ADDRESS_BITS
                starts = [base, *(each.address + _padded(each.nbytes) for each in held[block])]
                ends = [*(each.address for each in held[block]), base + block.size]
                for start, end in zip(starts, ends, strict=True):
                    if start < end:
                        self._free.give(start, end - start)

    def _suballocate(self, device: Device, nbytes: int) -> VulkanBuffer:
        with self._queue.lock:
            self._queue.check()
            self._begin_change()
            address = self._place(nbytes)
            if self._queue.batch is not None:
                # The range may overlap a buffer that the latest dispatches used, and that had another address.
                self._queue.batch.separate()
            block = self._blocks[address >> ADDRESS_BITS]
            buffer = VulkanBuffer(device, nbytes, block, address & (1 << ADDRESS_BITS) - 1)
            allocation = _Allocation(buffer, self._dropped.append)
            allocation.block, allocation.address, allocation.nbytes = block, address, nbytes
            self._allocations[address] = allocation
            self._changing = False
            return buffer

    def _place(self, nbytes: int) -> int:
        # A loop that makes a temporary gets the last one's range, whose descriptor sets are already written.
        if self._dropped:
            last = self._dropped.pop()
            if self._is_current(last) and last.nbytes == nbytes:
                return last.address
            self._dropped.append(last)
        self._collect()
        size = _padded(nbytes)
        if size > _SHARED_BYTES:
            block = self._block(min(round_up(size, _BLOCK_UNIT), max(size, self._largest)), "device")
            address = block.number << ADDRESS_BITS
        elif (taken := self._free.take(size)) is not None:
            address = taken
        else:
            block = self._block(_BLOCK_BYTES, "both")
            address = block.number << ADDRESS_BITS
            self._free.give(address + size, block.size - size)
        if self._spare:
            self._trim()
        return address

    def _is_current(self, allocation: _Allocation) -> bool:
        """False if `_rebuild` has already taken the allocation back, or if Ctrl-C interrupted its creation."""
        return self._allocations.get(getattr(allocation, "address", 0)) is allocation

    def _block(self, size: int, place: Place) -> Block:
        fitting = [each for each in self._spare if each.place == place and size <= each.size <= size + size // 4]
        if fitting:
            block = min(fitting, key=lambda each: each.size)
            self._spare.remove(block)
            return block
        # Some drivers overcommit, and then the process is killed or the device lost when the memory is touched.
        if self.reserved + size > self._capacity:
            raise OutOfMemory(f"cannot allocate {size} bytes: {self.reserved} of {self._capacity} are in use")
        block = Block(self._queue.device, self._types, size, place, self._families)
        self._blocks[block.number] = block
        return block

    def _collect(self) -> None:
        while self._dropped:
            if not self._is_current(allocation := self._dropped.popleft()):
                continue
            del self._allocations[allocation.address]
            if allocation.block.place == "both":
                start, size = self._free.give(allocation.address, _padded(allocation.nbytes))
                if size < allocation.block.size:
                    continue
                self._free.remove(start)
            self._spare.append(allocation.block)

    def _trim(self, keep: int | None = None) -> None:
        excess = sum(each.size for each in self._spare) - (self._capacity // 8 if keep is None else keep)
        while excess > 0:
            excess -= self._spare[0].size
            self._retire(self._spare.pop(0))

    def _retire(self, block: Block) -> None:
        block.retired = True
        self._queue.defer(partial(self._release, block))

    def _unmap(self, block: Block) -> None:
        # A later use of the view then raises, where it would have crashed.
        with suppress(BufferError):
            self._mapped.pop(block).release()
        block.destroy()

    def _release(self, block: Block) -> None:
        if self._blocks.pop(block.number, None):
            block.destroy()


def _padded(nbytes: int) -> int:
    return round_up(nbytes or 1, _ALIGNMENT)
