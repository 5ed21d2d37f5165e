"""Runs compiled kernels. It takes binaries and their signatures, and knows no compiler."""

from loomc.runtime.device import Device
from loomc.runtime.errors import DeviceError, DeviceLost, DeviceUnavailable, OutOfMemory

__all__ = ["Device", "DeviceError", "DeviceLost", "DeviceUnavailable", "OutOfMemory"]
