"""The Vulkan device. Importing it loads the Vulkan library, and raises DeviceUnavailable if there is none."""

from loomc.runtime.devices.vulkan.device import VulkanDevice
from loomc.runtime.devices.vulkan.instance import describe

__all__ = ["VulkanDevice", "describe"]
