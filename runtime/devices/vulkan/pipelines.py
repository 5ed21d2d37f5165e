"""Turns SPIR-V into compute pipelines, through the cache on disk."""

from __future__ import annotations

import weakref
from contextlib import ExitStack

from loomc.runtime.device import Device, Pipeline, Signature
from loomc.runtime.devices.vulkan import matrices
from loomc.runtime.devices.vulkan.api import NULL, Handle, check, create, ffi, lib, struct, text, vk
from loomc.runtime.devices.vulkan.commands import wide
from loomc.runtime.devices.vulkan.descriptors import Layout, Slots
from loomc.runtime.devices.vulkan.queue import Queue
from loomc.runtime.errors import DeviceError
from loomc.runtime.transfers import round_up
from loomc.support import cache as disk

#: What NVIDIA's driver, NVK and RADV call the statistics that have a name of ours.
_STATISTICS = dict.fromkeys(("Register Count", "Number of GPRs", "VGPRs"), "registers")
_STATISTICS |= dict.fromkeys(("Local Memory Size", "SLM Size", "SLM size", "Scratch size"), "local_bytes")
#: A cached pipeline counts as at least this large, which bounds the number of files.
_LEAST_CACHED_BYTES = 64 << 10


class VulkanPipeline(Pipeline):
    def __init__(self, device: Device, signature: Signature, layout: Layout, handle: Handle, owner: Pipelines) -> None:
        super().__init__(device, signature)
        self.layout, self.argument = layout, wide(handle)
        self.padding = bytes(layout.immediate_bytes - signature.immediate_bytes)
        #: Which buffers it may write, as far as barriers are concerned.
        self.written = [each.written for each in signature.bindings]
        self._handle, self._owner = handle, owner

    def distrust(self) -> None:
        self.written = [not each.uniform for each in self.signature.bindings]

    def statistics(self) -> dict[str, int]:
        # NVIDIA's driver sets bits in the upper half of the local memory's size.
        found = self._owner.statistics(self._handle)
        return {ours: found[theirs] & 0xFFFFFFFF for theirs, ours in _STATISTICS.items() if theirs in found}


class Pipelines:
    def __init__(self, queue: Queue, identity: bytes, has_statistics: bool) -> None:
        """`identity` is part of every cache key, and must change whenever the driver's output would."""
        self._flags = vk.VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR if has_statistics else 0
        self._queue, self._device, self._identity = queue, queue.device, identity
        self._layouts: dict[tuple[Slots, int], Layout] = {}

    def load(self, device: Device, code: bytes, signature: Signature) -> VulkanPipeline:
        slots = tuple((each.group, each.binding, each.uniform) for each in signature.bindings)
        key = slots, round_up(signature.immediate_bytes, 4)
        with self._queue.in_use:
            with self._queue.lock:
                if key not in self._layouts:
                    self._layouts[key] = self._queue.own(Layout(self._device, *key), Layout.destroy)
            layout = self._layouts[key]
            # The handle is owned before the driver fills it in, since that is where Ctrl-C mostly comes.
            made = self._queue.own(ffi.new("VkPipeline*"), self._destroy)
            # The driver may take seconds, during which other threads can dispatch and compile.
            self._compile(code, signature, layout, made)
        pipeline = VulkanPipeline(device, signature, layout, made[0], self)
        weakref.finalize(pipeline, self._queue.drop, made).atexit = False
        return pipeline

    def statistics(self, handle: Handle) -> dict[str, int]:
        """The driver's whole numbers about a pipeline, under its own names."""
        if not self._flags:
            return {}
        with self._queue.in_use:
            name = "vkGetPipelineExecutableStatisticsKHR"
            query = ffi.cast(f"PFN_{name}", lib.vkGetDeviceProcAddr(self._device, name.encode()))
            info, count = struct("PipelineExecutableInfoKHR", pipeline=handle), ffi.new("uint32_t*")
            check(query(self._device, info, count, NULL), "count a pipeline's statistics")
            blank = {"sType": vk.VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR}
            found = ffi.new("VkPipelineExecutableStatisticKHR[]", [blank] * count[0])
            check(query(self._device, info, count, found), "read a pipeline's statistics")
        whole = [getattr(vk, f"VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_{each}_KHR") for each in ("UINT64", "INT64")]
        return {text(each.name): each.value.u64 for each in found if each.format in whole}

    def _destroy(self, made: Handle) -> None:
        lib.vkDestroyPipeline(self._device, made[0], NULL)

    def _compile(self, code: bytes, signature: Signature, layout: Layout, made: Handle) -> None:
        device, entry = self._device, signature.entry
        flags = matrices.REQUIRE_FULL_SUBGROUPS if "cooperative_matrix" in signature.features else 0
        key = disk.digest(self._identity, code, repr((entry, layout.slots, layout.immediate_bytes)).encode())
        path = disk.locate("pipelines", key.hex())
        stored = (disk.read(path) if path else None) or b""
        with ExitStack() as cleanup:
            cache = create(device, "PipelineCache", initialDataSize=len(stored), pInitialData=ffi.from_buffer(stored))
            cleanup.callback(lib.vkDestroyPipelineCache, device, cache, NULL)
            module = create(device, "ShaderModule", codeSize=len(code), pCode=ffi.from_buffer("uint32_t[]", code))
            cleanup.callback(lib.vkDestroyShaderModule, device, module, NULL)
            name, compute = ffi.new("char[]", entry.encode()), vk.VK_SHADER_STAGE_COMPUTE_BIT
            stage = struct("PipelineShaderStageCreateInfo", flags=flags, stage=compute, module=module, pName=name)
            info = struct("ComputePipelineCreateInfo", flags=self._flags, stage=stage[0], layout=layout.handle)
            result = lib.vkCreateComputePipelines(device, cache, 1, info, NULL, made)
            if result == vk.VK_ERROR_UNKNOWN:
                cause = "NVIDIA's says this of a kernel with 16 KiB of local arrays, which the cuda device can run"
                raise DeviceError(f"the driver cannot compile kernel '{entry}': VK_ERROR_UNKNOWN. {cause}")
            check(result, f"compile kernel '{entry}'")
            if path and not stored and (data := self._contents(cache)):
                disk.write(path, data, _LEAST_CACHED_BYTES)

    def _contents(self, cache: Handle) -> bytes | None:
        size = ffi.new("size_t*")
        if lib.vkGetPipelineCacheData(self._device, cache, size, NULL) != vk.VK_SUCCESS:
            return None
        data = ffi.new("char[]", size[0])
        if lib.vkGetPipelineCacheData(self._device, cache, size, data) != vk.VK_SUCCESS:
            return None
        return bytes(ffi.buffer(data, size[0]))
