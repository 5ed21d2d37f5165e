"""Writes commands into a command buffer, each behind a barrier unless it is a dispatch that needs none."""

from __future__ import annotations

from ctypes import c_uint64
from functools import partial
from typing import Protocol

from loomc.runtime.devices.hazards import Footprint
from loomc.runtime.devices.vulkan.api import NULL, Handle, check, create, ffi, lib, struct, vk
from loomc.runtime.devices.vulkan.buffers import Block, VulkanBuffer
from loomc.runtime.devices.vulkan.commands import Commands, pointer
from loomc.runtime.devices.vulkan.descriptors import Layout
from loomc.runtime.transfers import round_up

_COMPUTE = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT
_TRANSFER = vk.VK_PIPELINE_STAGE_TRANSFER_BIT
_EITHER = _COMPUTE | _TRANSFER
_INDIRECT = vk.VK_PIPELINE_STAGE_DRAW_INDIRECT_BIT
_BIND_POINT = vk.VK_PIPELINE_BIND_POINT_COMPUTE
_SHADER = vk.VK_SHADER_STAGE_COMPUTE_BIT
_STORAGE = vk.VK_ACCESS_SHADER_READ_BIT | vk.VK_ACCESS_SHADER_WRITE_BIT
_SHADER_WRITE = vk.VK_ACCESS_SHADER_WRITE_BIT
_TRANSFER_WRITE = vk.VK_ACCESS_TRANSFER_WRITE_BIT
_STORAGE_OR_UNIFORM = _STORAGE | vk.VK_ACCESS_UNIFORM_READ_BIT
_COUNTS_READ = vk.VK_ACCESS_INDIRECT_COMMAND_READ_BIT
_HOST_ACCESS = vk.VK_ACCESS_HOST_READ_BIT | vk.VK_ACCESS_HOST_WRITE_BIT
_ANY_ACCESS = _STORAGE_OR_UNIFORM | vk.VK_ACCESS_TRANSFER_READ_BIT | _TRANSFER_WRITE

#: A transfer counts as one more command for each of these, so that a batch with much to move starts early.
_COMMAND_BYTES = 8 << 10
#: Dispatches without barriers between them use about this many buffers at most, which bounds the cost of tracking them.
_MOST_TRACKED = 128
_NONE = frozenset[int]()

_ONCE = struct("CommandBufferBeginInfo", flags=vk.VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT)
_REPEATEDLY = struct("CommandBufferBeginInfo", flags=vk.VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT)


class Bindable(Protocol):
    """What an encoder needs of a pipeline."""

    layout: Layout
    #: The pipeline's handle, as an argument for `Commands`.
    argument: object
    #: The zeros that round its immediates up to whole words, as push constants must be.
    padding: bytes


class Encoder:
    """A command buffer in a pool of its own. It is for one thread at a time."""

    def __init__(self, commands: Commands) -> None:
        self.device = device = commands.device
        self._pool = create(device, "CommandPool", queueFamilyIndex=commands.family)
        made = ffi.new("VkCommandBuffer*")
        info = struct("CommandBufferAllocateInfo", commandPool=self._pool, commandBufferCount=1)
        result = lib.vkAllocateCommandBuffers(device, info, made)
        if result < 0:
            lib.vkDestroyCommandPool(device, self._pool, NULL)
        check(result, "allocate a command buffer")
        self.handle: Handle = made[0]
        self._commands, self._target = commands, pointer(self.handle)
        self._region = ffi.new("VkBufferCopy[1]")
        self._region_argument = pointer(self._region)
        barrier = partial(commands.barrier, self.handle)
        self._to_anything = barrier(_EITHER, _SHADER_WRITE | _TRANSFER_WRITE, _EITHER, _ANY_ACCESS)
        # A wide barrier lengthens the gap between two dispatches, so they have narrow ones.
        self._to_storage = barrier(_COMPUTE, _SHADER_WRITE, _COMPUTE, _STORAGE)
        self._to_uniforms = barrier(_COMPUTE, _SHADER_WRITE, _COMPUTE, _STORAGE_OR_UNIFORM)
        # The second of these keeps later writes behind the reading of the counts.
        self._to_counts = barrier(_EITHER, _SHADER_WRITE | _TRANSFER_WRITE, _INDIRECT, _COUNTS_READ)
        self._from_counts = barrier(_INDIRECT, 0, _EITHER, 0)
        #: Ends every command buffer, since waiting on a fence does not by itself hand memory over to the host.
        self.to_host = barrier(_EITHER, _SHADER_WRITE | _TRANSFER_WRITE, vk.VK_PIPELINE_STAGE_HOST_BIT, _HOST_ACCESS)

    def begin(self, reusable: bool = False) -> None:
        self.count = 0
        self._after_dispatch = False
        #: That of the dispatches since the last barrier, and whether that barrier served reads of uniforms.
        self._used, self._written, self._covers_uniforms = _NONE, _NONE, False
        #: The footprint of the last command, if that is a dispatch which must be kept apart from a repeat of itself.
        self._repeatable: Footprint | None = None
        self._pipeline: object = None
        self._sets: object = None
        self._immediates = b""
        check(lib.vkResetCommandPool(self.device, self._pool, 0), "reset a command buffer")
        check(lib.vkBeginCommandBuffer(self.handle, _REPEATEDLY if reusable else _ONCE), "begin a command buffer")

    def end(self) -> None:
        self.to_host()
        check(lib.vkEndCommandBuffer(self.handle), "end a command buffer")

    def destroy(self) -> None:
        lib.vkDestroyCommandPool(self.device, self._pool, NULL)

    def separate(self) -> None:
        """Put the next command behind a barrier, whatever it uses."""
        self._repeatable, self._after_dispatch = None, False

    def dispatch(
        self, pipeline: Bindable, sets: object, footprint: Footprint, immediates: bytes, x: int, y: int, z: int
    ) -> None:
        """Bind a pipeline and its arguments, and dispatch it unless `x` is 0.

        One `footprint` object always comes with the same pipeline and buffers.
        """
        if footprint is self._repeatable:
            self._between_repeats()
        else:
            self._bind(pipeline, sets, footprint)
        if immediates != self._immediates:
            layout, padded, self._immediates = pipeline.layout, immediates + pipeline.padding, b""
            self._commands.push_constants(self._target, layout.argument, _SHADER, 0, layout.immediate_bytes, padded)
            self._immediates = immediates
        if x:
            self._commands.dispatch(self._target, x, y, z)
        self.count += 1

    def _bind(self, pipeline: Bindable, sets: object, footprint: Footprint) -> None:
        """Add any barrier that a dispatch needs, and bind its pipeline and its buffers."""
        commands, target, layout, (used, written) = self._commands, self._target, pipeline.layout, footprint
        self._repeatable, narrow = None, self._to_uniforms if layout.uniforms else self._to_storage
        if not self._after_dispatch:
            self._to_anything()
            self._used, self._written, self._covers_uniforms = used, written, True
            self._after_dispatch = True
        elif (
            written.isdisjoint(self._used)
            and used.isdisjoint(self._written)
            and (self._covers_uniforms or not layout.uniforms)
            and len(self._used) < _MOST_TRACKED
        ):
            self._used, self._written = self._used | used, self._written | written
        else:
            narrow()
            self._used, self._written, self._covers_uniforms = used, written, layout.uniforms
        # What is bound counts as unknown while it changes, since Ctrl-C may come on either side of the call.
        if pipeline.argument is not self._pipeline:
            self._pipeline, self._immediates = None, b""
            commands.bind_pipeline(target, _BIND_POINT, pipeline.argument)
            self._pipeline = pipeline.argument
        if sets is not self._sets:
            self._sets = None
            if layout.groups:
                commands.bind_sets(target, _BIND_POINT, layout.argument, 0, layout.groups, sets, 0, None)
            self._sets = sets
        if written:
            self._between_repeats, self._repeatable = narrow, footprint

    def dispatch_indirect(
        self, pipeline: Bindable, sets: object, footprint: Footprint, immediates: bytes, grid: VulkanBuffer, offset: int
    ) -> None:
        self._to_counts()
        self.dispatch(pipeline, sets, footprint, immediates, 0, 0, 0)
        self._commands.dispatch_indirect(self._target, grid.block.argument, c_uint64(grid.offset + offset))
        self._from_counts()

    def copy(
        self, source: VulkanBuffer, source_offset: int, target: VulkanBuffer, target_offset: int, nbytes: int
    ) -> None:
        self.transfer(source.block, source.offset + source_offset, target.block, target.offset + target_offset, nbytes)

    def transfer(self, source: Block, source_offset: int, target: Block, target_offset: int, nbytes: int) -> None:
        self._order()
        self._region[0] = source_offset, target_offset, nbytes
        self._commands.copy_buffer(self._target, source.argument, target.argument, 1, self._region_argument)
        self.count += 1 + nbytes // _COMMAND_BYTES

    def update(self, buffer: VulkanBuffer, offset: int, words: memoryview) -> None:
        """Write whole, aligned words, which travel in the command buffer itself."""
        self._order()
        nbytes = len(words)
        lib.vkCmdUpdateBuffer(self.handle, buffer.block.buffer, buffer.offset + offset, nbytes, ffi.from_buffer(words))
        self.count += 1 + nbytes // _COMMAND_BYTES

    def clear(self, buffer: VulkanBuffer) -> None:
        self._order()
        # A fill takes whole words. The bytes that round it up are the buffer's own padding.
        lib.vkCmdFillBuffer(self.handle, buffer.block.buffer, buffer.offset, round_up(buffer.nbytes, 4), 0)
        self.count += 1

    def timestamp(self, pool: Handle, query: int) -> None:
        """Note the time at which all earlier commands are done."""
        # What is timed must not start before the first timestamp.
        self.separate()
        lib.vkCmdResetQueryPool(self.handle, pool, query, 1)
        lib.vkCmdWriteTimestamp(self.handle, vk.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, pool, query)

    def _order(self) -> None:
        # This reaches back into earlier submissions too, so the first command of a buffer needs nothing more.
        self._repeatable, self._after_dispatch = None, False
        self._to_anything()


class Timer:
    """Two timestamp queries."""

    def __init__(self, device: Handle) -> None:
        self._device = device
        self.pool = create(device, "QueryPool", queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=2)

    def ticks(self) -> tuple[int, int]:
        """The two timestamps, whose commands must have been submitted."""
        stamps = ffi.new("uint64_t[2]")
        flags = vk.VK_QUERY_RESULT_64_BIT | vk.VK_QUERY_RESULT_WAIT_BIT
        check(lib.vkGetQueryPoolResults(self._device, self.pool, 0, 2, 16, stamps, 8, flags), "read timestamps")
        return stamps[0], stamps[1]

    def destroy(self) -> None:
        lib.vkDestroyQueryPool(self._device, self.pool, NULL)
