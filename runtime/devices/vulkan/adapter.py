"""A physical device: what it can do, and how to open it with all of that enabled."""

from __future__ import annotations

from typing import NamedTuple

from loomc.runtime.device import Chip, Limits
from loomc.runtime.devices import drivers
from loomc.runtime.devices.vulkan import matrices
from loomc.runtime.devices.vulkan.api import NULL, Handle, check, ffi, lib, listed, strings, struct, text, version, vk
from loomc.runtime.errors import DeviceUnavailable

#: The `VkPhysicalDevice<name>` structures whose features are all enabled where the device has them. Each has the
#: Vulkan 1.x that made it core, if any, and the extension that offers it before that.
_FEATURE_STRUCTS = {
    "16BitStorageFeatures": (1, None),
    "8BitStorageFeatures": (2, "VK_KHR_8bit_storage"),
    "ShaderFloat16Int8Features": (2, "VK_KHR_shader_float16_int8"),
    "ShaderAtomicInt64Features": (2, "VK_KHR_shader_atomic_int64"),
    "ShaderAtomicFloatFeaturesEXT": (None, "VK_EXT_shader_atomic_float"),
    "ShaderSubgroupExtendedTypesFeatures": (2, "VK_KHR_shader_subgroup_extended_types"),
    "ShaderIntegerDotProductFeatures": (3, "VK_KHR_shader_integer_dot_product"),
    "PipelineExecutablePropertiesFeaturesKHR": (None, "VK_KHR_pipeline_executable_properties"),
    "CooperativeMatrixFeaturesKHR": (None, "VK_KHR_cooperative_matrix"),
    "SubgroupSizeControlFeatures": (3, "VK_EXT_subgroup_size_control"),
    # Other compilers' SPIR-V relies on these.
    "VariablePointersFeatures": (1, None),
    "ScalarBlockLayoutFeatures": (2, "VK_EXT_scalar_block_layout"),
    "UniformBufferStandardLayoutFeatures": (2, "VK_KHR_uniform_buffer_standard_layout"),
    "VulkanMemoryModelFeatures": (2, "VK_KHR_vulkan_memory_model"),
    "ZeroInitializeWorkgroupMemoryFeatures": (3, "VK_KHR_zero_initialize_workgroup_memory"),
    "Maintenance4Features": (3, "VK_KHR_maintenance4"),
    # Every Vulkan 1.3 device has this, and our barriers use it there.
    "Synchronization2Features": (3, None),
}
_ROBUSTNESS = {"Robustness2FeaturesEXT": (None, "VK_EXT_robustness2")}
_CORE_FEATURES = {"f64": "shaderFloat64", "int64": "shaderInt64", "int16": "shaderInt16"}
#: Our names for features, and the Vulkan features that each one needs.
_FEATURES = _CORE_FEATURES | {
    "storage16": "storageBuffer16BitAccess",
    "uniform16": "uniformAndStorageBuffer16BitAccess",
    "immediate16": "storagePushConstant16",
    "storage8": "storageBuffer8BitAccess",
    "f16": "shaderFloat16",
    "int8": "shaderInt8",
    "int64_atomics": "shaderBufferInt64Atomics",
    "workgroup_int64_atomics": "shaderSharedInt64Atomics",
    "f32_atomics": "shaderBufferFloat32Atomics shaderBufferFloat32AtomicAdd",
    "workgroup_f32_atomics": "shaderSharedFloat32Atomics shaderSharedFloat32AtomicAdd",
    "subgroup_extended_types": "shaderSubgroupExtendedTypes",
    "integer_dot": "shaderIntegerDotProduct",
    "cooperative_matrix": "cooperativeMatrix vulkanMemoryModel computeFullSubgroups",
    "statistics": "pipelineExecutableInfo",
}
#: Extensions with no features to choose. A device that offers the portability subset must have it enabled.
_PLAIN_EXTENSIONS = ("VK_KHR_portability_subset", "VK_KHR_shader_float_controls", "VK_KHR_shader_non_semantic_info")
_SUBGROUP_OPERATIONS = ("basic", "vote", "arithmetic", "ballot", "shuffle", "shuffle_relative", "quad")
#: NVIDIA's driver reports 4 GiB, but kernels give wrong results with a binding of 2 GiB or more.
_NVIDIA, _NVIDIA_STORAGE_BYTES = 0x10DE, (1 << 31) - 1
#: The types of device, the best first.
_TYPES = ("DISCRETE_GPU", "INTEGRATED_GPU", "VIRTUAL_GPU", "OTHER", "CPU")
_RANKS = {getattr(vk, f"VK_PHYSICAL_DEVICE_TYPE_{name}"): rank for rank, name in enumerate(_TYPES)}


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
        self.rank = _RANKS.get(self.properties.deviceType, _TYPES.index("OTHER"))
        self.is_gpu = _TYPES[self.rank] != "CPU"
        self.shares_memory = _TYPES[self.rank] in ("CPU", "INTEGRATED_GPU")
        families = listed(lib.vkGetPhysicalDeviceQueueFamilyProperties, "VkQueueFamilyProperties", handle)
        computing = [index for index, each in enumerate(families) if each.queueFlags & vk.VK_QUEUE_COMPUTE_BIT]
        self.usable = bool(computing) and self.version >= version(1, 1)
        if self.properties.vendorID == _NVIDIA:
            # On a queue that can also draw, a multiprocessor has half the workgroup memory, and so fewer workgroups.
            computing.sort(key=lambda index: families[index].queueFlags & vk.VK_QUEUE_GRAPHICS_BIT)
        self.family = computing[0] if computing else 0
        sorts = vk.VK_QUEUE_GRAPHICS_BIT | vk.VK_QUEUE_COMPUTE_BIT | vk.VK_QUEUE_TRANSFER_BIT
        copying = [i for i, each in enumerate(families) if each.queueFlags & sorts == vk.VK_QUEUE_TRANSFER_BIT]
        #: The compute queue family, and then a dedicated transfer queue family if there is one.
        self.families = (self.family, *copying[:1])
        self.timestamp_bits: int = families[self.family].timestampValidBits
        offered = listed(lib.vkEnumerateDeviceExtensionProperties, "VkExtensionProperties", handle, NULL)
        self._extensions = {text(each.extensionName) for each in offered}
        memory = ffi.new("VkPhysicalDeviceMemoryProperties*")
        lib.vkGetPhysicalDeviceMemoryProperties(handle, memory)
        types, heaps = memory.memoryTypes[0 : memory.memoryTypeCount], memory.memoryHeaps
        self.memory_types = [MemoryType(each.propertyFlags, heaps[each.heapIndex].size) for each in types]

    def driver(self) -> str:
        api = f"Vulkan 1.{self.properties.apiVersion >> 12 & 0x3FF}"
        driver = self._driver()
        return f"{api}, {text(driver.driverName)} {text(driver.driverInfo)}" if driver else api

    def chip(self) -> Chip:
        driver = self._driver()
        return Chip(self.properties.vendorID, self.properties.deviceID, text(driver.driverName) if driver else "")

    def _driver(self) -> Handle | None:
        reports = self.version >= version(1, 2) or "VK_KHR_driver_properties" in self._extensions
        return self._query("DriverProperties") if reports else None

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
        """The memory budget that is left in the main device-local heap, or None if the driver does not report it."""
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
        chain = [NULL]
        for name, (core, extension) in {**_FEATURE_STRUCTS, **(_ROBUSTNESS if robust else {})}.items():
            if core is None or self.version < version(1, core):
                if extension is None or extension not in self._extensions:
                    continue
                extensions.append(extension)
            chain.append(struct(f"PhysicalDevice{name}", pNext=chain[-1]))
        bfloat16 = matrices.bfloat16_features(chain[-1]) if matrices.BFLOAT16_EXTENSION in self._extensions else None
        extensions += [matrices.BFLOAT16_EXTENSION] * bool(bfloat16)
        query = struct("PhysicalDeviceFeatures2", pNext=bfloat16 or chain[-1])
        lib.vkGetPhysicalDeviceFeatures2(self.handle, query)
        supported = {field for each in (query.features, *chain[1:]) for field in dir(each) if getattr(each, field)}
        if robust and "robustBufferAccess" not in supported:
            raise DeviceUnavailable(f"{self.name} has no robust buffer access")

        names = {name for name, fields in _FEATURES.items() if supported.issuperset(fields.split())}
        names |= self._subgroup_features() | self._float_controls()
        names.update(["cooperative_bf16"] * bool(bfloat16 and matrices.multiplies_bfloat16(bfloat16)))
        # Vulkan does not promise it, and another driver for the same GPU, such as Dozen, may not fuse.
        names.update(["fused_fma"] * (self.chip().driver == "NVIDIA"))

        enabled = {field: field in supported for field in _CORE_FEATURES.values()} | {"robustBufferAccess": robust}
        queues = [struct("DeviceQueueCreateInfo", queueFamilyIndex=at, pQueuePriorities=[1]) for at in self.families]
        info = struct(
            "DeviceCreateInfo",
            pNext=query.pNext,
            pQueueCreateInfos=[each[0] for each in queues],
            ppEnabledExtensionNames=strings(extensions),
            pEnabledFeatures=ffi.new("VkPhysicalDeviceFeatures*", enabled),
        )
        made = ffi.new("VkDevice*")
        check(lib.vkCreateDevice(self.handle, info, NULL, made), f"open {self.name}")
        return made[0], frozenset(names)

    def _float_controls(self) -> set[str]:
        """The float controls. Subnormals count only for a width whose mode can be set independently of the others."""
        if self.version < version(1, 2) and "VK_KHR_shader_float_controls" not in self._extensions:
            return set()
        has = self._query("FloatControlsProperties")
        independent = {
            vk.VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_32_BIT_ONLY: (32,),
            vk.VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL: (16, 32, 64),
        }.get(has.denormBehaviorIndependence, ())
        specials = {f"specials{n}" for n in (16, 32, 64) if getattr(has, f"shaderSignedZeroInfNanPreserveFloat{n}")}
        return specials | {f"subnormals{n}" for n in independent if getattr(has, f"shaderDenormPreserveFloat{n}")}

    def _subgroup_features(self) -> set[str]:
        subgroups = self._query("SubgroupProperties")
        if not subgroups.supportedStages & vk.VK_SHADER_STAGE_COMPUTE_BIT:
            return set()
        bits = {name: getattr(vk, f"VK_SUBGROUP_FEATURE_{name.upper()}_BIT") for name in _SUBGROUP_OPERATIONS}
        return {f"subgroup_{name}" for name, bit in bits.items() if subgroups.supportedOperations & bit}

    def _query(self, name: str) -> Handle:
        answer = struct(f"PhysicalDevice{name}")
        lib.vkGetPhysicalDeviceProperties2(self.handle, struct("PhysicalDeviceProperties2", pNext=answer))
        return answer
