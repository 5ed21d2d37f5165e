"""The CUDA device, through `cuda-bindings`. It needs NVIDIA's driver, and no toolkit."""

from loomc.runtime.devices.cuda.adapter import describe
from loomc.runtime.devices.cuda.device import CudaDevice

__all__ = ["CudaDevice", "describe"]
