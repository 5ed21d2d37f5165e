"""The kinds of device. Each is imported, and its driver loaded, only on request."""

from __future__ import annotations

from contextlib import suppress
from importlib import import_module

from loomc.runtime.device import Description, Device
from loomc.runtime.errors import DeviceError, DeviceUnavailable

#: The class of each kind, in the module of that name. The module also has `describe()`.
KINDS = {"vulkan": "VulkanDevice", "cuda": "CudaDevice", "wgpu": "WgpuDevice"}


def open_device(kind: str, index: int | None = None) -> Device:
    """A new device of one kind. Adapters are numbered from 0, the best first, which is the default."""
    if kind not in KINDS:
        raise DeviceUnavailable(f"there is no kind of device '{kind}': choose from {', '.join(KINDS)}")
    device: Device = getattr(import_module(f"{__name__}.{kind}"), KINDS[kind])(index)
    return device


def list_devices() -> list[Description]:
    """Every adapter of every kind that is available here."""
    found: list[Description] = []
    for kind in KINDS:
        with suppress(DeviceError):
            found += import_module(f"{__name__}.{kind}").describe()
    return found
