"""A physical device: what it can do, and how to open it with all of that enabled."""

from __future__ import annotations

from typing import NamedTuple

from loomc.runtime.device import Chip, Limits
from loomc.runtime.devices import drivers
from loomc.runtime.devices.vulkan.api import (
    NULL,
    Handle,
    array,
    check,
    ffi,
    lib,
    listed,
    strings,
    struct,
    text,
    version,
    vk,
)
from loomc.runtime.errors import DeviceUnavailable


class _Option(NamedTuple):
    """A structure `VkPhysicalDevice<struct>` of features, which are all enabled where the device has them."""

    struct: str
    #: The Vulkan 1.x that made it core, if any, and the extension that offers it before that.
    core: int | None
    extension: str | None
    #: The fields that each of our feature names needs.
    names: dict[str, str]


_OPTIONS = (
    _Option(
        "16BitStorageFeatures",
        1,
        None,
        {
            "storage16": "storageBuffer16BitAccess",
            "uniform16": "uniformAndStorageBuffer16BitAccess",
            "immediate16": "storagePushConstant16",
        },
    ),
    _Option("8BitStorageFeatures", 2, "VK_KHR_8bit_storage", {"storage8": "storageBuffer8BitAccess"}),
    _Option(
        "ShaderFloat16Int8Features", 2, "VK_KHR_shader_float16_int8", {"f16": "shaderFloat16", "int8": "shaderInt8"}
    ),
    _Option(
        "ShaderAtomicInt64Features",
        2,
        "VK_KHR_shader_atomic_int64",
        {"int64_atomics": "shaderBufferInt64Atomics", "workgroup_int64_atomics": "shaderSharedInt64Atomics"},
    ),
    _Option(
        "ShaderAtomicFloatFeaturesEXT",
        None,
        "VK_EXT_shader_atomic_float",
        {
            "f32_atomics": "shaderBufferFloat32Atomics shaderBufferFloat32AtomicAdd",
            "workgroup_f32_atomics": "shaderSharedFloat32Atomics shaderSharedFloat32AtomicAdd",
        },
    ),
    _Option(
        "ShaderSubgroupExtendedTypesFeatures",
        2,
        "VK_KHR_shader_subgroup_extended_types",
        {"subgroup_extended_types": "shaderSubgroupExtendedTypes"},
    ),
    _Option(
        "ShaderIntegerDotProductFeatures",
        3,
        "VK_KHR_shader_integer_dot_product",
        {"integer_dot": "shaderIntegerDotProduct"},
    ),
    _Option(
        "PipelineExecutablePropertiesFeaturesKHR",
        None,
        "VK_KHR_pipeline_executable_properties",
        {"statistics": "pipelineExecutableInfo"},
    ),
    # These have no name of ours. Other compilers' SPIR-V relies on them.
    _Option("VariablePointersFeatures", 1, None, {}),
    _Option("ScalarBlockLayoutFeatures", 2, "VK_EXT_scalar_block_layout", {}),
    _Option("UniformBufferStandardLayoutFeatures", 2, "VK_KHR_uniform_buffer_standard_layout", {}),
    _Option("VulkanMemoryModelFeatures", 2, "VK_KHR_vulkan_memory_model", {}),
    _Option("ZeroInitializeWorkgroupMemoryFeatures", 3, "VK_KHR_zero_initialize_workgroup_memory", {}),
    _Option("Maintenance4Features", 3, "VK_KHR_maintenance4", {}),
    # Every Vulkan 1.3 device has this, and our barriers use it there.
    _Option("Synchronization2Features", 3, None, {}),
)
_ROBUSTNESS = _Option("Robustness2FeaturesEXT", None, "VK_EXT_robustness2", {})
#: Extensions with no features to choose. A device that offers the portability subset must have it enabled.
_PLAIN_EXTENSIONS = ("VK_KHR_portability_subset", "VK_KHR_shader_float_controls", "VK_KHR_shader_non_semantic_info")
_CORE_FEATURES = {"f64": "shaderFloat64", "int64": "shaderInt64", "int16": "shaderInt16"}
_SUBGROUP_OPERATIONS = ("basic", "vote", "arithmetic", "ballot", "shuffle", "shuffle_relative", "quad")
#: NVIDIA's driver reports 4 GiB, but kernels give wrong results with a binding of 2 GiB or more.
_NVIDIA, _NVIDIA_STORAGE_BYTES = 0x10DE, (1 << 31) - 1
_INTEGRATED = vk.VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU
_RANKS = {
    vk.VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU: 0,
    _INTEGRATED: 1,
    vk.VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU: 2,
    vk.VK_PHYSICAL_DEVICE_TYPE_OTHER: 3,
    vk.VK_PHYSICAL_DEVICE_TYPE_CPU: 4,
}


class MemoryType(NamedTuple):
    flags: int
    heap_bytes: int


class Adapter:
    def __init__(self, handle: Handle, instance_version: int) -> None:
        self.handle = handle
        self.properties: Handle = ffi.new("VkPhysicalDeviceProperties*")
        lib.vkGetPhysicalDeviceProperties(handle, self.properties)
        self.name = text(self.properties.deviceName)
        self.version: int = min(self.properties.apiVersion, instance_version)
        self.rank = _RANKS.get(self.properties.deviceType, 3)
        self.is_gpu: bool = self.properties.deviceType != vk.VK_PHYSICAL_DEVICE_TYPE_CPU
        self.shares_memory: bool = not self.is_gpu or self.properties.deviceType == _INTEGRATED
        families = listed(lib.vkGetPhysicalDeviceQueueFamilyProperties, "VkQueueFamilyProperties", handle)
        computing = [index for index, each in enumerate(families) if each.queueFlags & vk.VK_QUEUE_COMPUTE_BIT]
        self.usable = bool(computing) and self.version >= version(1, 1)
        self.family = computing[0] if computing else 0
        sorts = vk.VK_QUEUE_GRAPHICS_BIT | vk.VK_QUEUE_COMPUTE_BIT | vk.VK_QUEUE_TRANSFER_BIT
        copying = [i for i, each in enumerate(families) if each.queueFlags & sorts == vk.VK_QUEUE_TRANSFER_BIT]
        #: The family that computes, and then that of a copy engine, if there is one.
        self.families = (self.family, *copying[:1])
        self.timestamp_bits: int = families[self.family].timestampValidBits
        offered = listed(lib.vkEnumerateDeviceExtensionProperties, "VkExtensionProperties", handle, NULL)
        self._extensions = {text(each.extensionName) for each in offered}
        memory = ffi.new("VkPhysicalDeviceMemoryProperties*")
        lib.vkGetPhysicalDeviceMemoryProperties(handle, memory)
        self.memory_types = [
            MemoryType(each.propertyFlags, memory.memoryHeaps[each.heapIndex].size)
            for each in memory.memoryTypes[0 : memory.memoryTypeCount]
        ]

    def driver(self) -> str:
        api = f"Vulkan 1.{self.properties.apiVersion >> 12 & 0x3FF}"
        driver = self._driver()
        return f"{api}, {text(driver.driverName)} {text(driver.driverInfo)}" if driver else api

    def chip(self) -> Chip:
        driver = self._driver()
        return Chip(self.properties.vendorID, self.properties.deviceID, text(driver.driverName) if driver else "")

    def _driver(self) -> Handle | None:
        tells = self.version >= version(1, 2) or "VK_KHR_driver_properties" in self._extensions
        return self._query("DriverProperties") if tells else None

    def identity(self) -> bytes:
        """Changes whenever the driver's compiled pipelines would."""
        own = self.properties
        return bytes(own.pipelineCacheUUID) + f"{own.vendorID} {own.deviceID} {own.driverVersion}".encode()

    def newest_spirv(self) -> tuple[int, int]:
        return 1, 6 if self.version >= version(1, 3) else 5 if self.version >= version(1, 2) else 3

    def largest_buffer(self) -> int:
        if self.version >= version(1, 3):
            return int(self._query("Maintenance4Properties").maxBufferSize)
        return int(self._query("Maintenance3Properties").maxMemoryAllocationSize)

    def free_bytes(self) -> int | None:
        """What the driver would still give this process of the heap that buffers come from, if it tells."""
        if "VK_EXT_memory_budget" not in self._extensions:
            return None
        budget = struct("PhysicalDeviceMemoryBudgetPropertiesEXT")
        query = struct("PhysicalDeviceMemoryProperties2", pNext=budget)
        lib.vkGetPhysicalDeviceMemoryProperties2(self.handle, query)
        heaps = query.memoryProperties.memoryHeaps[0 : query.memoryProperties.memoryHeapCount]
        local = vk.VK_MEMORY_HEAP_DEVICE_LOCAL_BIT
        *_, index = max((each.flags & local, each.size, index) for index, each in enumerate(heaps))
        return max(int(budget.heapBudget[index] - budget.heapUsage[index]), 0)

    def limits(self) -> Limits:
        own = self.properties.limits
        local = vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
        is_nvidia = self.properties.vendorID == _NVIDIA
        return Limits(
            max_groups=tuple(own.maxComputeWorkGroupCount),
            max_workgroup_size=tuple(own.maxComputeWorkGroupSize),
            max_invocations=own.maxComputeWorkGroupInvocations,
            workgroup_bytes=own.maxComputeSharedMemorySize,
            storage_bytes=min(own.maxStorageBufferRange, _NVIDIA_STORAGE_BYTES if is_nvidia else 1 << 32),
            uniform_bytes=own.maxUniformBufferRange,
            immediate_bytes=own.maxPushConstantsSize,
            storage_bindings=min(own.maxPerStageDescriptorStorageBuffers, own.maxDescriptorSetStorageBuffers),
            uniform_bindings=min(own.maxPerStageDescriptorUniformBuffers, own.maxDescriptorSetUniformBuffers),
            groups_bound=own.maxBoundDescriptorSets,
            subgroup_size=self._query("SubgroupProperties").subgroupSize,
            memory_bytes=max((each.flags & local, each.heap_bytes) for each in self.memory_types)[1],
            loop_iterations=drivers.loop_iterations(self.name, self.driver()),
        )

    def open(self, robust: bool) -> tuple[Handle, frozenset[str]]:
        """A logical device with a queue of each of `families`, and the names of its features."""
        extensions = [each for each in _PLAIN_EXTENSIONS if each in self._extensions]
        chain, chained = NULL, {}
        for option in (*_OPTIONS, _ROBUSTNESS) if robust else _OPTIONS:
            if option.core is None or self.version < version(1, option.core):
                if option.extension is None or option.extension not in self._extensions:
                    continue
                extensions.append(option.extension)
            chain = struct(f"PhysicalDevice{option.struct}", pNext=chain)
            chained[option.struct] = chain
        query = struct("PhysicalDeviceFeatures2", pNext=chain)
        lib.vkGetPhysicalDeviceFeatures2(self.handle, query)

        core = {field: getattr(query.features, field) for field in _CORE_FEATURES.values()}
        names = {name for name, field in _CORE_FEATURES.items() if core[field]} | self._subgroup_features()
        names |= self._float_controls()
        # Vulkan does not promise it, and another driver for the same GPU, such as Dozen, may not fuse.
        names.update(["fused_fma"] * (self.chip().driver == "NVIDIA"))
        for option in _OPTIONS:
            for name, fields in option.names.items() if option.struct in chained else ():
                if all(getattr(chained[option.struct], field) for field in fields.split()):
                    names.add(name)
        if robust and not query.features.robustBufferAccess:
            raise DeviceUnavailable(f"{self.name} has no robust buffer access")

        queues = [
            struct("DeviceQueueCreateInfo", queueFamilyIndex=each, queueCount=1, pQueuePriorities=array("float", [1]))
            for each in self.families
        ]
        info = struct(
            "DeviceCreateInfo",
            pNext=chain,
            queueCreateInfoCount=len(queues),
            pQueueCreateInfos=array("VkDeviceQueueCreateInfo", [each[0] for each in queues]),
            enabledExtensionCount=len(extensions),
            ppEnabledExtensionNames=strings(extensions),
            pEnabledFeatures=ffi.new("VkPhysicalDeviceFeatures*", {**core, "robustBufferAccess": robust}),
        )
        made = ffi.new("VkDevice*")
        check(lib.vkCreateDevice(self.handle, info, NULL, made), f"open {self.name}")
        return made[0], frozenset(names)

    def _float_controls(self) -> set[str]:
        """Keeping subnormals counts only for a width that can be set apart from the others."""
        if self.version < version(1, 2) and "VK_KHR_shader_float_controls" not in self._extensions:
            return set()
        has = self._query("FloatControlsProperties")
        apart = {
            vk.VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_32_BIT_ONLY: (32,),
            vk.VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL: (16, 32, 64),
        }.get(has.denormBehaviorIndependence, ())
        specials = {f"specials{n}" for n in (16, 32, 64) if getattr(has, f"shaderSignedZeroInfNanPreserveFloat{n}")}
        return specials | {f"subnormals{n}" for n in apart if getattr(has, f"shaderDenormPreserveFloat{n}")}

    def _subgroup_features(self) -> set[str]:
        subgroups = self._query("SubgroupProperties")
        if not subgroups.supportedStages & vk.VK_SHADER_STAGE_COMPUTE_BIT:
            return set()
        return {
            f"subgroup_{name}"
            for name in _SUBGROUP_OPERATIONS
            if subgroups.supportedOperations & getattr(vk, f"VK_SUBGROUP_FEATURE_{name.upper()}_BIT")
        }

    def _query(self, name: str) -> Handle:
        answer = struct(f"PhysicalDevice{name}")
        lib.vkGetPhysicalDeviceProperties2(self.handle, struct("PhysicalDeviceProperties2", pNext=answer))
        return answer
