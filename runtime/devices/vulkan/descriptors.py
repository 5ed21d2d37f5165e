"""Pipeline layouts, and descriptor sets that are written once and reused."""

from __future__ import annotations

from collections.abc import Sequence

from loomc.runtime.devices.vulkan.api import NULL, Handle, check, create, ffi, lib, struct, vk
from loomc.runtime.devices.vulkan.buffers import VulkanBuffer
from loomc.runtime.devices.vulkan.commands import pointer, wide

_SHADER = vk.VK_SHADER_STAGE_COMPUTE_BIT
_TYPES = {False: vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, True: vk.VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER}
_POOL_SETS = 256
_POOL_DESCRIPTORS = 2048

#: The group, the binding number and whether it is a uniform, for each buffer in order.
Slots = tuple[tuple[int, int, bool], ...]


class Layout:
    """How buffers and push constants reach a kernel. Kernels with the same bindings share one, and its sets."""

    def __init__(self, device: Handle, slots: Slots, immediate_bytes: int) -> None:
        self.device, self.slots, self.immediate_bytes = device, slots, immediate_bytes
        self.uniforms = any(uniform for _, _, uniform in slots)
        self.groups = max((group + 1 for group, _, _ in slots), default=0)
        self.set_layouts: Handle = ffi.new("VkDescriptorSetLayout[]", self.groups)
        #: For each group that has bindings, the template that fills its set from one array of all the buffers.
        self.templates: dict[int, Handle] = {}
        self.handle: Handle = NULL
        try:
            for group in range(self.groups):
                self._describe(group)
            push = [(_SHADER, 0, immediate_bytes)] if immediate_bytes else []
            self.handle = create(device, "PipelineLayout", pSetLayouts=list(self.set_layouts), pPushConstantRanges=push)
        except BaseException:
            self.destroy()
            raise
        self.argument = wide(self.handle)

    def destroy(self) -> None:
        lib.vkDestroyPipelineLayout(self.device, self.handle, NULL)
        for template in self.templates.values():
            lib.vkDestroyDescriptorUpdateTemplate(self.device, template, NULL)
        for set_layout in self.set_layouts:
            lib.vkDestroyDescriptorSetLayout(self.device, set_layout, NULL)

    def _describe(self, group: int) -> None:
        own = [(at, number, _TYPES[uniform]) for at, (of, number, uniform) in enumerate(self.slots) if of == group]
        bindings = [(number, kind, 1, _SHADER) for _, number, kind in own]
        self.set_layouts[group] = create(self.device, "DescriptorSetLayout", pBindings=bindings)
        if own:
            stride = ffi.sizeof("VkDescriptorBufferInfo")
            entries = [(number, 0, 1, kind, at * stride, stride) for at, number, kind in own]
            fields = {"pDescriptorUpdateEntries": entries, "descriptorSetLayout": self.set_layouts[group]}
            self.templates[group] = create(self.device, "DescriptorUpdateTemplate", **fields)


class DescriptorSets:
    """Sets cached by layout and buffers. None is rewritten, so any may be in flight. All are destroyed at once."""

    def __init__(self, device: Handle) -> None:
        #: What `get` returns, by the layout and the buffers' keys.
        self._known: dict[tuple[object, ...], object] = {}
        #: The array behind each of those.
        self.arrays: list[Handle] = []
        self._device = device
        self._pools: list[Handle] = []
        self._sets_left = self._descriptors_left = 0
        self._request = struct("DescriptorSetAllocateInfo")

    def get(self, layout: Layout, buffers: Sequence[VulkanBuffer]) -> object:
        """The argument for an array with a set for each group of the layout."""
        key = layout, *[each.key for each in buffers]
        if (found := self._known.get(key)) is None:
            sets = self._allocate(layout)
            # A descriptor's range cannot be empty.
            ranges = [(each.block.buffer, each.offset, each.nbytes or 1) for each in buffers]
            contents = ffi.new("VkDescriptorBufferInfo[]", ranges)
            for group, template in layout.templates.items():
                lib.vkUpdateDescriptorSetWithTemplate(self._device, sets[group], template, contents)
            self.arrays.append(sets)
            found = self._known[key] = pointer(sets)
        return found

    def destroy(self) -> None:
        while self._pools:
            lib.vkDestroyDescriptorPool(self._device, self._pools.pop(), NULL)

    def _allocate(self, layout: Layout) -> Handle:
        sets = ffi.new("VkDescriptorSet[]", layout.groups)
        if layout.groups:
            if layout.groups > self._sets_left or len(layout.slots) > self._descriptors_left:
                self._grow(max(_POOL_SETS, layout.groups), max(_POOL_DESCRIPTORS, len(layout.slots)))
            self._sets_left -= layout.groups
            self._descriptors_left -= len(layout.slots)
            self._request.descriptorSetCount, self._request.pSetLayouts = layout.groups, layout.set_layouts
            check(lib.vkAllocateDescriptorSets(self._device, self._request, sets), "allocate descriptor sets")
        return sets

    def _grow(self, sets: int, descriptors: int) -> None:
        sizes = [(kind, descriptors) for kind in _TYPES.values()]
        self._pools.append(create(self._device, "DescriptorPool", maxSets=sets, pPoolSizes=sizes))
        self._request.descriptorPool = self._pools[-1]
        self._sets_left, self._descriptors_left = sets, descriptors
