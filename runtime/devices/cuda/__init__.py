"""The CUDA device, through `cuda-bindings`. It needs NVIDIA's driver, and no toolkit."""

from loomc.runtime.devices.cuda.adapter import describe
from loomc.runtime.devices.cuda.device import CubinDevice, CudaDevice

__all__ = ["CubinDevice", "CudaDevice", "describe"]
