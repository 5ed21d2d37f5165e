"""Device memory: large blocks from the driver, and buffers as ranges within them.

The queue runs in order, and the host touches a block only while the queue is idle, so a dropped buffer's range can be
handed out again at once: whatever uses it next runs after whatever used it last. Only a block's return to the driver
waits for the queue.
"""

from __future__ import annotations

import gc
import itertools
import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Literal

from loomc.runtime.device import Buffer, Device
from loomc.runtime.devices.vulkan.adapter import Adapter, MemoryType
from loomc.runtime.devices.vulkan.api import (
    NULL,
    Handle,
    address_of,
    array,
    check,
    create,
    ffi,
    lib,
    round_up,
    struct,
    vk,
)
from loomc.runtime.devices.vulkan.commands import wide
from loomc.runtime.devices.vulkan.queue import Queue
from loomc.runtime.devices.vulkan.ranges import FreeRanges
from loomc.runtime.errors import DeviceError, OutOfMemory

_BLOCK_BYTES = 64 << 20
#: A buffer over this size has a block to itself, so that no small buffer pins a large block.
_SHARED_BYTES = _BLOCK_BYTES // 4
_BLOCK_UNIT = 2 << 20
#: Vulkan lets no device ask for more as the offset of a binding.
_ALIGNMENT = 256
#: Each block has its own stretch of one address space, too long for two blocks' ranges ever to be neighbours.
_ADDRESS_BITS = 48
_block_numbers = itertools.count(1)

_LOCAL = vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
_MAPPABLE = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
_CACHED = vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT
_TRANSFER = vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
_BOUND = vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | vk.VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT
_USAGE = _TRANSFER | _BOUND | vk.VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT

#: "both" is the device's main memory, mapped only if its plainest type can be, as on an integrated GPU.
Place = Literal["device", "host", "both"]


class Block:
    """One allocation from the driver and a VkBuffer over all of it, on the device or on the host."""

    def __init__(
        self, device: Handle, types: Sequence[MemoryType], size: int, place: Place, families: Sequence[int] = ()
    ) -> None:
        """`families` are those of the queues that use it, if there are several."""
        self.device, self.size, self.place = device, size, place
        self.number = next(_block_numbers)
        #: Whether it is on its way back to the driver.
        self.retired = False
        self._memory = ffi.new("VkDeviceMemory*")
        #: Where the host sees it, or 0, and its bytes there.
        self.address, self.view = 0, memoryview(b"")
        self.buffer = create(
            device,
            "Buffer",
            size=size,
            usage=_USAGE,
            sharingMode=vk.VK_SHARING_MODE_CONCURRENT if len(families) > 1 else vk.VK_SHARING_MODE_EXCLUSIVE,
            queueFamilyIndexCount=len(families),
            pQueueFamilyIndices=array("uint32_t", families),
        )
        try:
            self.argument = wide(self.buffer)
            self._back(types)
        except BaseException:
            self.destroy()
            raise

    def _back(self, types: Sequence[MemoryType]) -> None:
        device, size, place = self.device, self.size, self.place
        needs = ffi.new("VkMemoryRequirements*")
        lib.vkGetBufferMemoryRequirements(device, self.buffer, needs)
        chosen = _choose_type(types, needs.memoryTypeBits, place)
        info = struct("MemoryAllocateInfo", allocationSize=needs.size, memoryTypeIndex=chosen)
        if (result := lib.vkAllocateMemory(device, info, NULL, self._memory)) < 0:
            self._memory[0] = NULL
        check(result, f"allocate {size} bytes")
        check(lib.vkBindBufferMemory(device, self.buffer, self._memory[0], 0), f"allocate {size} bytes")
        if place != "device" and types[chosen].flags & _MAPPABLE == _MAPPABLE:
            mapped = ffi.new("void**")
            result = lib.vkMapMemory(device, self._memory[0], 0, size, 0, mapped)
            if place == "host":
                check(result, "map host memory")
            if not result:
                self.address, self.view = address_of(mapped[0]), memoryview(ffi.buffer(mapped[0], size))

    def destroy(self) -> None:
        lib.vkDestroyBuffer(self.device, self.buffer, NULL)
        lib.vkFreeMemory(self.device, self._memory[0], NULL)


def _choose_type(types: Sequence[MemoryType], allowed: int, place: Place) -> int:
    # Vulkan lists plainer types first, and `max` keeps the first of equals.
    offered = [index for index in range(len(types)) if allowed >> index & 1]
    if place != "host":
        # On an H200, kernels that read a buffer repeatedly take up to 3.7 times as long if its type is one for mapping.
        return max(offered, key=lambda index: (types[index].flags & _LOCAL, types[index].heap_bytes))
    if not (mappable := [index for index in offered if types[index].flags & _MAPPABLE == _MAPPABLE]):
        raise DeviceError("the device has no memory that the host can map")
    return max(mappable, key=lambda index: (types[index].flags & _CACHED, not types[index].flags & _LOCAL))


class VulkanBuffer(Buffer):
    def __init__(self, device: Device, nbytes: int, block: Block, offset: int) -> None:
        self.device, self.nbytes = device, nbytes
        self.block, self.offset = block, offset
        #: Equal for two buffers only if one descriptor serves both. No block's number is ever used again.
        self.key = (block.number << _ADDRESS_BITS | offset) << _ADDRESS_BITS | nbytes


class _Lease(weakref.ref[VulkanBuffer]):
    """The range that a buffer holds, which is taken back once the buffer is gone."""

    __slots__ = ("address", "block", "nbytes")
    block: Block
    address: int
    nbytes: int


class Memory:
    """The blocks and the leases are the truth, and each changes in one step. The free ranges and the spare blocks
    follow from them, and are worked out afresh if an exception such as Ctrl-C has cut a change short.
    """

    def __init__(self, queue: Queue, adapter: Adapter) -> None:
        self._queue, self._types, self._families = queue, adapter.memory_types, adapter.families
        self._capacity = adapter.limits().memory_bytes
        self._largest = min(adapter.largest_buffer(), self._capacity)
        self._blocks: dict[int, Block] = {}
        self._leases: dict[int, _Lease] = {}
        #: The leases whose buffers are gone. The collector adds to it, even on a thread that holds the lock.
        self._ended: deque[_Lease] = deque()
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
            raise OutOfMemory(
                f"cannot allocate {nbytes} bytes: a buffer on {device.name} holds at most {self._largest}"
            )
        try:
            return self._lease(device, nbytes)
        except OutOfMemory:
            # Buffers in reference cycles, spare blocks and blocks that wait for the queue can all make room.
            gc.collect()
            self.collect(keep=0)
            self._queue.wait()
            return self._lease(device, nbytes)

    def allocate_mapped(self, device: Device, nbytes: int) -> VulkanBuffer:
        """The host does not use it in queue order, so it has a block to itself, which is never used again."""
        if nbytes > self._largest:
            raise OutOfMemory(f"cannot map {nbytes} bytes: a buffer on {device.name} holds at most {self._largest}")
        queue = self._queue
        with queue.visit:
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
        """Those of the empty blocks, which `allocate` uses or gives up before it fails."""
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
        self._leases = {address: each for address, each in self._leases.items() if each() is not None}
        self._free, self._spare = FreeRanges(), []
        held: dict[Block, list[_Lease]] = {}
        for address in sorted(self._leases):
            held.setdefault(self._leases[address].block, []).append(self._leases[address])
        for block in list(self._blocks.values()):
            if block.retired:
                self._retire(block)
            elif block not in held:
                self._spare.append(block)
            elif block.place == "both":
                base = block.number << _ADDRESS_BITS
                starts = [base, *(each.address + _padded(each.nbytes) for each in held[block])]
                for start, end in zip(
                    starts, [*(each.address for each in held[block]), base + block.size], strict=True
                ):
                    if start < end:
                        self._free.give(start, end - start)

    def _lease(self, device: Device, nbytes: int) -> VulkanBuffer:
        with self._queue.lock:
            self._queue.check()
            self._begin_change()
            address = self._place(nbytes)
            block = self._blocks[address >> _ADDRESS_BITS]
            buffer = VulkanBuffer(device, nbytes, block, address & (1 << _ADDRESS_BITS) - 1)
            lease = _Lease(buffer, self._ended.append)
            lease.block, lease.address, lease.nbytes = block, address, nbytes
            self._leases[address] = lease
            self._changing = False
            return buffer

    def _place(self, nbytes: int) -> int:
        # A loop that makes a temporary gets the last one's range, whose descriptor sets are already written.
        if self._ended:
            last = self._ended.pop()
            if self._is_current(last) and last.nbytes == nbytes:
                return last.address
            self._ended.append(last)
        self._collect()
        size = _padded(nbytes)
        if size > _SHARED_BYTES:
            block = self._block(min(round_up(size, _BLOCK_UNIT), max(size, self._largest)), "device")
            address = block.number << _ADDRESS_BITS
        elif (taken := self._free.take(size)) is not None:
            address = taken
        else:
            block = self._block(_BLOCK_BYTES, "both")
            address = block.number << _ADDRESS_BITS
            self._free.give(address + size, block.size - size)
        if self._spare:
            self._trim()
        return address

    def _is_current(self, lease: _Lease) -> bool:
        """It is not if `_rebuild` has dealt with it, or if it was never finished."""
        return self._leases.get(getattr(lease, "address", 0)) is lease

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
        while self._ended:
            if not self._is_current(lease := self._ended.popleft()):
                continue
            del self._leases[lease.address]
            if lease.block.place == "both":
                start, size = self._free.give(lease.address, _padded(lease.nbytes))
                if size < lease.block.size:
                    continue
                self._free.remove(start)
            self._spare.append(lease.block)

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
