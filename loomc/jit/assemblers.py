"""Who turns a kernel into machine code: the device's driver, or loomc itself."""

from __future__ import annotations

from loomc.runtime import DeviceError, DeviceUnavailable
from loomc.runtime.device import Device

DRIVER, LOOMC = "driver", "loomc"
#: The name under which `autotune` takes those.
ASSEMBLER = "assembler"
#: The first compute capability for which loomc has no machine code.
_BLACKWELL = 100


def check_assembler(assembler: object) -> None:
    if assembler not in (DRIVER, LOOMC):
        raise ValueError(f"assembler must be {DRIVER!r} or {LOOMC!r}, not {assembler!r}")


def backend_for(device: Device, assembler: str | None) -> str:
    """The back end whose code a device loads with an assembler. None is the one that it was opened with."""
    if assembler == LOOMC:
        if device.kind != "cuda":
            raise DeviceUnavailable(f"loomc's assembler is only for the cuda device, and this is {device.kind}")
        if device.chip.device >= _BLACKWELL:
            raise DeviceUnavailable("loomc has no machine code for GPUs that are newer than Hopper")
        return "sass"
    if assembler == DRIVER and device.backend == "sass":
        raise DeviceError(f"a device that was opened with assembler={LOOMC!r} never uses the driver's")
    return device.backend
