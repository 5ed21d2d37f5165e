"""The driver's functions, and its failures as exceptions."""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Any

from loomc.runtime.devices import drivers
from loomc.runtime.errors import DeviceError, DeviceLost, DeviceUnavailable, OutOfMemory

try:
    from cuda.bindings import driver
except ImportError:
    raise DeviceUnavailable("the cuda device needs a package: pip install cuda-bindings") from None

cu: Any = driver

#: CUDA 11.2 brought the memory pools that the device needs.
_OLDEST_VERSION = 11020
#: After one of these, every call in the process fails.
_FATAL = ("ILLEGAL_", "MISALIGNED_", "LAUNCH_FAILED", "LAUNCH_TIMEOUT", "HARDWARE_", "ECC_", "INVALID_PC")


def check(outcome: tuple[Any, ...]) -> Any:
    """Raise if a driver call failed, and otherwise return the value that it gave with its status."""
    status = outcome[0]
    if status:
        name = status.name.removeprefix("CUDA_ERROR_")
        kind = OutOfMemory if name == "OUT_OF_MEMORY" else DeviceLost if name.startswith(_FATAL) else DeviceError
        raise kind(f"the CUDA driver reports {status.name}")
    return outcome[1] if len(outcome) > 1 else None


def is_done(outcome: tuple[Any, ...]) -> bool:
    """Whether the query of a stream or an event found its work done."""
    if outcome[0] == cu.CUresult.CUDA_ERROR_NOT_READY:
        return False
    check(outcome)
    return True


def elapsed_milliseconds(start: Any, end: Any) -> float:
    """The time between two events."""
    found = ctypes.c_float()
    check((cu.CUresult(_event_elapsed_time()(found, int(start), int(end))),))
    return found.value


@cache
def _event_elapsed_time() -> Any:
    """The package's wrapper calls `cuEventElapsedTime_v2`, which drivers have only from CUDA 12.8 on."""
    address = check(cu.cuGetProcAddress(b"cuEventElapsedTime", _OLDEST_VERSION, 0))
    prototype = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_float), ctypes.c_void_p, ctypes.c_void_p)
    return prototype(int(address))


def start() -> int:
    """Load the driver, and count its devices."""
    drivers.claim()
    try:
        check(cu.cuInit(0))
        return int(check(cu.cuDeviceGetCount()))
    except DeviceError as error:
        raise DeviceUnavailable(f"CUDA cannot start: {error}") from None
    except (RuntimeError, OSError):
        raise DeviceUnavailable("there is no CUDA driver") from None
