"""Blocks of memory from the driver, and the buffers that are ranges within them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Literal

from loomc.runtime.device import Buffer
from loomc.runtime.devices.hazards import Footprint
from loomc.runtime.devices.vulkan.adapter import MemoryType
from loomc.runtime.devices.vulkan.api import NULL, Handle, address_of, check, create, ffi, lib, struct, vk
from loomc.runtime.devices.vulkan.commands import wide
from loomc.runtime.errors import DeviceError
from loomc.runtime.transfers import TransferDevice, round_up

#: An address is a block's number followed by an offset of this many bits, so ranges of two blocks are never adjacent.
ADDRESS_BITS = 48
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
        #: The host address and a view of the memory, if it is mapped. Otherwise the address is 0.
        self.address, self.view = 0, memoryview(b"")
        sharing = vk.VK_SHARING_MODE_CONCURRENT if len(families) > 1 else vk.VK_SHARING_MODE_EXCLUSIVE
        self.buffer = create(
            device, "Buffer", size=size, usage=_USAGE, sharingMode=sharing, pQueueFamilyIndices=list(families)
        )
        try:
            self.argument = wide(self.buffer)
            self._bind_memory(types)
        except BaseException:
            self.destroy()
            raise

    def _bind_memory(self, types: Sequence[MemoryType]) -> None:
        device, size, place = self.device, self.size, self.place
        needs = ffi.new("VkMemoryRequirements*")
        lib.vkGetBufferMemoryRequirements(device, self.buffer, needs)
        chosen = _choose_type(types, needs.memoryTypeBits, place)
        # On an H200, random reads from 16 MB take twice as long if the memory is not dedicated to its buffer.
        owner = struct("MemoryDedicatedAllocateInfo", buffer=self.buffer)
        info = struct("MemoryAllocateInfo", pNext=owner, allocationSize=needs.size, memoryTypeIndex=chosen)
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
    #: The buffer whose memory it is a view of, and so keeps.
    owner: Buffer | None = None

    def __init__(self, device: TransferDevice, nbytes: int, block: Block, offset: int) -> None:
        self.device, self.nbytes = device, nbytes
        self.block, self.offset = block, offset
        #: Equal for two buffers only if one descriptor serves both. No block's number is ever used again.
        self.key = (block.number << ADDRESS_BITS | offset) << ADDRESS_BITS | nbytes

    def padded(self) -> Buffer:
        view = VulkanBuffer(self.device, round_up(self.nbytes, 4), self.block, self.offset)
        view.owner = self
        return view


def footprint_of(buffers: Sequence[VulkanBuffer], written: Sequence[bool]) -> Footprint:
    addresses = [each.key >> ADDRESS_BITS for each in buffers]
    return frozenset(addresses), frozenset(itertools.compress(addresses, written))
