"""The Vulkan commands that a dispatch needs, in the form that is cheapest to call from Python.

Calls are most of what a dispatch costs the host, and their cost grows with each argument. ctypes without declared
argument types takes a third less time than cffi. It passes an `int` as 32 bits, so pointers and handles must be
wrapped by `pointer` and `wide`.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any

from loomc.runtime.devices.vulkan.api import Handle, address_of, ffi, lib, struct


class Commands:
    def __init__(self, device: Handle, family: int, synchronization2: bool, validated: bool) -> None:
        self.device, self.family = device, family
        made = ffi.new("VkQueue*")
        lib.vkGetDeviceQueue(device, family, 0, made)
        #: The queue of the family, to which its command buffers are submitted.
        self.queue: Handle = made[0]
        self._synchronization2 = synchronization2
        # These calls are too short to give up the GIL for. The validation layer, though, may hold a lock that they
        # need while its callback on another thread waits for the GIL.
        self._prototype = (ctypes.CFUNCTYPE if validated else ctypes.PYFUNCTYPE)(None)
        self.bind_pipeline = self._function("vkCmdBindPipeline")
        self.bind_sets = self._function("vkCmdBindDescriptorSets")
        self.push_constants = self._function("vkCmdPushConstants")
        self.dispatch = self._function("vkCmdDispatch")
        self.dispatch_indirect = self._function("vkCmdDispatchIndirect")
        self.copy_buffer = self._function("vkCmdCopyBuffer")
        self._barrier = self._function("vkCmdPipelineBarrier2" if synchronization2 else "vkCmdPipelineBarrier")
        self._barriers: dict[tuple[int, ...], Handle] = {}

    def barrier(self, buffer: Handle, before: int, written: int, after: int, accessed: int) -> Callable[[], None]:
        """A function that adds a memory barrier to a command buffer, from the stages and accesses on each side."""
        if self._synchronization2:
            barrier = struct(
                "MemoryBarrier2", srcStageMask=before, srcAccessMask=written, dstStageMask=after, dstAccessMask=accessed
            )
            info = struct("DependencyInfo", memoryBarrierCount=1, pMemoryBarriers=barrier)
        else:
            info = struct("MemoryBarrier", srcAccessMask=written, dstAccessMask=accessed)
        # Only its address is passed on, so the structure is kept here.
        kept = pointer(self._barriers.setdefault((before, written, after, accessed), info))
        if self._synchronization2:
            return partial(self._barrier, pointer(buffer), kept)
        return partial(self._barrier, pointer(buffer), before, after, 0, 1, kept, 0, None, 0, None)

    def _function(self, name: str) -> Any:
        function: Any = self._prototype(address_of(lib.vkGetDeviceProcAddr(self.device, name.encode())))
        function.argtypes = None
        return function


def pointer(target: Handle) -> object:
    """An argument for a pointer or a command buffer. It does not keep the target alive."""
    return ctypes.c_void_p.from_param(address_of(target))


def wide(handle: Handle) -> object:
    """An argument for a handle that is 64 bits on every platform."""
    return ctypes.c_uint64.from_param(address_of(handle))
