"""Device memory: large blocks from the driver, and buffers as ranges within them.

The queue runs in order, and the host touches a block only while the queue is idle, so a dropped buffer's range can be
handed out again at once: whatever uses it next runs after whatever used it last. Only a block's return to the driver
waits for the queue.
"""

from __future__ import annotations

import gc
import itertools
from collections import deque
from collections.abc import Callable, Sequence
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
        self.memory: Handle = NULL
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
        self.argument = wide(self.buffer)
        try:
            needs = ffi.new("VkMemoryRequirements*")
            lib.vkGetBufferMemoryRequirements(device, self.buffer, needs)
            chosen = _choose_type(types, needs.memoryTypeBits, place)
            info = struct("MemoryAllocateInfo", allocationSize=needs.size, memoryTypeIndex=chosen)
            made = ffi.new("VkDeviceMemory*")
            check(lib.vkAllocateMemory(device, info, NULL, made), f"allocate {size} bytes")
            self.memory = made[0]
            check(lib.vkBindBufferMemory(device, self.buffer, self.memory, 0), f"allocate {size} bytes")
            if place != "device" and types[chosen].flags & _MAPPABLE == _MAPPABLE:
                mapped = ffi.new("void**")
                result = lib.vkMapMemory(device, self.memory, 0, size, 0, mapped)
                if place == "host":
                    check(result, "map host memory")
                if not result:
                    self.address, self.view = address_of(mapped[0]), memoryview(ffi.buffer(mapped[0], size))
        except DeviceError:
            self.destroy()
            raise

    def destroy(self) -> None:
        lib.vkDestroyBuffer(self.device, self.buffer, NULL)
        lib.vkFreeMemory(self.device, self.memory, NULL)


def _choose_type(types: Sequence[MemoryType], allowed: int, place: Place) -> int:
    # Vulkan guarantees a type of each sort. It lists plainer types first, and `max` keeps the first of equals.
    needed = _MAPPABLE if place == "host" else _LOCAL
    fitting = [index for index, each in enumerate(types) if allowed >> index & 1 and each.flags & needed == needed]
    if place == "host":
        return max(fitting, key=lambda index: (types[index].flags & _CACHED, not types[index].flags & _LOCAL))
    # On an H200, kernels that read a buffer repeatedly take up to 3.7 times as long if its type is one for mapping.
    return max(fitting, key=lambda index: types[index].heap_bytes)


class VulkanBuffer(Buffer):
    def __init__(self, device: Device, nbytes: int, memory: Memory, block: Block, offset: int) -> None:
        self.device, self.nbytes = device, nbytes
        self.block, self.offset = block, offset
        #: Equal for two buffers only if one descriptor serves both. No block's number is ever used again.
        self.key = (block.number << _ADDRESS_BITS | offset) << _ADDRESS_BITS | nbytes
        self._dropped = memory.dropped

    def __del__(self) -> None:
        # A finaliser can interrupt a thread that holds the lock, so it only leaves a note.
        self._dropped.append((self.block, self.offset, self.nbytes))


class MappedBuffer(VulkanBuffer):
    """The host does not use it in queue order, so it has a block to itself, which is never used again."""

    host: memoryview

    def __init__(self, device: Device, nbytes: int, memory: Memory, block: Block, drop: Callable[[], None]) -> None:
        super().__init__(device, nbytes, memory, block, 0)
        self.host, self._drop = block.view[:nbytes], drop

    def __del__(self) -> None:
        self._drop()


class Memory:
    def __init__(self, queue: Queue, adapter: Adapter) -> None:
        self.dropped: deque[tuple[Block, int, int]] = deque()
        #: The bytes of all blocks held from the driver.
        self.reserved = 0
        self._queue, self._types, self._families = queue, adapter.memory_types, adapter.families
        self._capacity = adapter.limits().memory_bytes
        self._largest = min(adapter.largest_buffer(), self._capacity)
        self._blocks: dict[int, Block] = {}
        self._mapped: dict[Block, memoryview] = {}
        self._free = FreeRanges()
        #: Empty blocks, the oldest first, kept because the driver takes milliseconds to make one.
        self._spare: list[Block] = []

    def allocate(self, device: Device, nbytes: int) -> VulkanBuffer:
        if nbytes > self._largest:
            raise OutOfMemory(
                f"cannot allocate {nbytes} bytes: a buffer on {device.name} holds at most {self._largest}"
            )
        try:
            return self._place(device, nbytes)
        except OutOfMemory:
            # Buffers in reference cycles, spare blocks and blocks that wait for the queue can all make room.
            gc.collect()
            self.collect(keep=0)
            self._queue.wait()
            return self._place(device, nbytes)

    def allocate_mapped(self, device: Device, nbytes: int) -> MappedBuffer:
        if nbytes > self._largest:
            raise OutOfMemory(f"cannot map {nbytes} bytes: a buffer on {device.name} holds at most {self._largest}")
        queue = self._queue
        with queue.visit:
            block = Block(queue.device, self._types, _padded(nbytes), "host", self._families)
            buffer = MappedBuffer(device, nbytes, self, block, partial(queue.defer, partial(self._unmap, block)))
            self._mapped[block] = buffer.host
        return buffer

    def collect(self, keep: int | None = None) -> None:
        """Take back dropped buffers, and give up spare blocks beyond `keep` bytes, by default an eighth of memory."""
        with self._queue.lock:
            self._collect()
            if self._spare:
                self._trim(keep)

    def spare_bytes(self) -> int:
        """Those of the empty blocks, which `allocate` uses or gives up before it fails."""
        self.collect()
        return sum(each.size for each in self._spare)

    def destroy(self) -> None:
        for block in list(self._mapped):
            self._unmap(block)
        while self._blocks:
            self._blocks.popitem()[1].destroy()
        self.reserved = 0

    def _place(self, device: Device, nbytes: int) -> VulkanBuffer:
        with self._queue.lock:
            self._queue.check()
            # A loop that makes a temporary gets the last one's range, whose descriptor sets are already written.
            if self.dropped:
                block, offset, size = last = self.dropped.pop()
                if size == nbytes:
                    return VulkanBuffer(device, nbytes, self, block, offset)
                self.dropped.append(last)
            self._collect()
            size = _padded(nbytes)
            if size > _SHARED_BYTES:
                block, offset = self._block(min(round_up(size, _BLOCK_UNIT), max(size, self._largest)), "device"), 0
            elif (address := self._free.take(size)) is not None:
                number, offset = divmod(address, 1 << _ADDRESS_BITS)
                block = self._blocks[number]
            else:
                block, offset = self._block(_BLOCK_BYTES, "both"), 0
                self._free.give(block.number << _ADDRESS_BITS | size, block.size - size)
            if self._spare:
                self._trim()
            return VulkanBuffer(device, nbytes, self, block, offset)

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
        self.reserved += size
        return block

    def _collect(self) -> None:
        while self.dropped:
            block, offset, nbytes = self.dropped.popleft()
            size = _padded(nbytes)
            if size <= _SHARED_BYTES:
                start, size = self._free.give(block.number << _ADDRESS_BITS | offset, size)
                if size < block.size:
                    continue
                self._free.remove(start)
            self._spare.append(block)

    def _trim(self, keep: int | None = None) -> None:
        excess = sum(each.size for each in self._spare) - (self._capacity // 8 if keep is None else keep)
        while excess > 0:
            block = self._spare.pop(0)
            excess -= block.size
            self._queue.defer(partial(self._release, block))

    def _unmap(self, block: Block) -> None:
        # A later use of the view then raises, where it would have crashed.
        with suppress(BufferError):
            self._mapped.pop(block).release()
        block.destroy()

    def _release(self, block: Block) -> None:
        self._blocks.pop(block.number).destroy()
        self.reserved -= block.size


def _padded(nbytes: int) -> int:
    return round_up(nbytes or 1, _ALIGNMENT)
