"""The Vulkan instance, with its validation layer, and the adapters that it finds."""

from __future__ import annotations

from contextlib import closing
from typing import Any

from loomc.runtime.device import Description
from loomc.runtime.devices import drivers
from loomc.runtime.devices.vulkan.adapter import Adapter
from loomc.runtime.devices.vulkan.api import NULL, Handle, check, ffi, lib, listed, strings, struct, text, version, vk
from loomc.runtime.errors import DeviceError, DeviceUnavailable

_LAYER = "VK_LAYER_KHRONOS_validation"
_PORTABILITY = "VK_KHR_portability_enumeration"


class Instance:
    #: Whether an instance has been left alive to keep the drivers loaded.
    _pinned = False

    def __init__(self, validate: bool = False) -> None:
        drivers.claim()
        #: The warnings and errors of the validation layer.
        self.messages: list[str] = []
        self._messenger = ffi.new("VkDebugUtilsMessengerEXT*")
        self._found = False
        self.version = _loader_version()
        offered = listed(lib.vkEnumerateInstanceExtensionProperties, "VkExtensionProperties", NULL)
        # The loader hides drivers that are layered on another API, such as MoltenVK, unless they are asked for.
        portable = any(text(each.extensionName) == _PORTABILITY for each in offered)
        layers, extensions, chain = [], [_PORTABILITY] if portable else [], NULL
        if validate:
            if not has_validation_layer():
                raise DeviceUnavailable(f"the Vulkan validation layer ({_LAYER}) is not installed")
            layers.append(_LAYER)
            extensions += ["VK_EXT_debug_utils", "VK_EXT_validation_features"]
            checks = [vk.VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT]
            chain = struct("ValidationFeaturesEXT", pEnabledValidationFeatures=checks)
        info = struct(
            "InstanceCreateInfo",
            pNext=chain,
            flags=vk.VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR if portable else 0,
            pApplicationInfo=struct("ApplicationInfo", apiVersion=self.version),
            ppEnabledLayerNames=strings(layers),
            ppEnabledExtensionNames=strings(extensions),
        )
        made = ffi.new("VkInstance*")
        try:
            check(lib.vkCreateInstance(info, NULL, made), "find a Vulkan driver")
        except DeviceError as error:
            raise DeviceUnavailable(str(error)) from None
        self.handle: Handle = made[0]
        if validate:
            self._listen()

    def adapters(self) -> list[Adapter]:
        """The adapters that can run kernels, the best first."""
        try:
            handles = [each[0] for each in listed(lib.vkEnumeratePhysicalDevices, "VkPhysicalDevice", self.handle)]
        except DeviceError as error:
            raise DeviceUnavailable(f"no Vulkan driver found a device ({error})") from None
        found = [Adapter(handle, self.version) for handle in handles]
        self._found = any(each.usable for each in found)
        return sorted((each for each in found if each.usable), key=lambda each: each.rank)

    def close(self) -> None:
        if self._messenger[0]:
            self._function("vkDestroyDebugUtilsMessengerEXT")(self.handle, self._messenger[0], NULL)
        # The loader unloads the drivers with the last instance. NVIDIA's leaves a hook that each thread that has used
        # it calls as it ends, which would then crash. So one instance is never destroyed.
        if self._found and not Instance._pinned:
            Instance._pinned = True
        else:
            lib.vkDestroyInstance(self.handle, NULL)

    def _function(self, name: str) -> Any:
        return ffi.cast(f"PFN_{name}", lib.vkGetInstanceProcAddr(self.handle, name.encode()))

    def _listen(self) -> None:
        messages = self.messages

        def collect(severity: int, kinds: int, data: Handle, user: Handle) -> int:
            messages.append(text(data.pMessage))
            return 0

        self._callback = ffi.callback("PFN_vkDebugUtilsMessengerCallbackEXT", collect)
        info = struct(
            "DebugUtilsMessengerCreateInfoEXT",
            messageSeverity=vk.VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT
            | vk.VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
            messageType=vk.VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT,
            pfnUserCallback=self._callback,
        )
        result = self._function("vkCreateDebugUtilsMessengerEXT")(self.handle, info, NULL, self._messenger)
        check(result, "listen to the validation layer")


def has_validation_layer() -> bool:
    layers = listed(lib.vkEnumerateInstanceLayerProperties, "VkLayerProperties")
    return any(text(each.layerName) == _LAYER for each in layers)


def describe() -> list[Description]:
    with closing(Instance()) as instance:
        adapters = enumerate(instance.adapters())
        return [Description("vulkan", number, each.name, each.is_gpu, each.driver()) for number, each in adapters]


def _loader_version() -> int:
    found = ffi.new("uint32_t*")
    if hasattr(lib, "vkEnumerateInstanceVersion"):
        lib.vkEnumerateInstanceVersion(found)
    if found[0] < version(1, 1):
        raise DeviceUnavailable("the Vulkan loader is older than Vulkan 1.1")
    return min(int(found[0]), version(1, 3))
