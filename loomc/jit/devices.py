"""Opens devices by name, and chooses the one that a launch runs on."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from loomc.jit.arrays import Device, DeviceArray, DeviceBinder
from loomc.jit.assemblers import DRIVER, LOOMC, backend_for, check_assembler
from loomc.runtime import DeviceUnavailable
from loomc.runtime.device import Device as Backend
from loomc.runtime.devices import KINDS, open_device
from loomc.support import forks

if TYPE_CHECKING:
    from loomc.runtime.looms.resource import Resource
    from loomc.runtime.looms.words import Words

#: By name, or for a GPU with loomc's assembler, by its number and that.
_opened: dict[str | tuple[int, str], Device] = {}
_lock = forks.rlock()


def device(name: str | Device | None = None, *, assembler: str = DRIVER) -> Device:
    """Return the device of a kind, such as "vulkan", or "vulkan:1" for the second adapter of that kind.

    The default is the device that `LOOMC_DEVICE` names, or else the best one available. With `assembler="loomc"`,
    a cuda device runs machine code that loomc has written, in place of what the driver makes of PTX.
    """
    if assembler != DRIVER:
        check_assembler(assembler)
        return _with_own_assembler(name)
    if isinstance(name, Device):
        return name
    name = name or os.environ.get("LOOMC_DEVICE", "")
    with _lock:
        if name not in _opened:
            _opened[name] = _open(name) if name else _best()
        return _opened[name]


def device_of(thing: DeviceArray | Words | Resource) -> Device:
    """Return the device that holds a device array, a loom's words, or a loom, mailbox, stack or pool."""
    if isinstance(thing, DeviceArray):
        return thing.device
    if not hasattr(thing, "_binder"):
        raise TypeError(f"a {type(thing).__name__} is not on a device")
    if not isinstance(thing._binder, DeviceBinder):
        raise TypeError("the loom's pool must be on a device from loomc.device(), which can compile kernels")
    return thing._binder.owner


def chosen_by(args: Sequence[object], wanted: Device | str | None) -> Device:
    """Return the device for a launch: the one asked for, else that of its first device array, else the default."""
    if wanted is None:
        for arg in args:
            if isinstance(arg, DeviceArray):
                return arg._device
    return device(wanted)


def latest() -> Backend | None:
    """The device that was opened last, where new kernels are likeliest to run."""
    with _lock:
        return next((each._backend for each in reversed(_opened.values())), None)


def _open(name: str) -> Device:
    if name == "reference":
        from loomc.jit.reference import ReferenceDevice

        return Device(ReferenceDevice())
    kind, index = _adapter(name)
    return device(kind) if index == 0 else Device(open_device(kind, index))


def _adapter(name: str) -> tuple[str, int | None]:
    kind, colon, number = name.partition(":")
    if kind not in KINDS or (colon and not number.isdecimal()):
        raise DeviceUnavailable(f"there is no device '{name}': choose from {', '.join(KINDS)} and reference")
    return kind, int(number) if colon else None


def _with_own_assembler(name: str | Device | None) -> Device:
    if not isinstance(name, str) or name.partition(":")[0] != "cuda":
        raise ValueError('only a cuda device has an assembler: use loomc.device("cuda", assembler="loomc")')
    from loomc.runtime.devices.cuda import CubinDevice

    index = _adapter(name)[1] or 0
    with _lock:
        if (key := (index, LOOMC)) not in _opened:
            opened = CubinDevice(index)
            backend_for(opened, LOOMC)
            _opened[key] = Device(opened)
        return _opened[key]


def _best() -> Device:
    reasons = []
    for kind in KINDS:
        try:
            found = device(kind)
        except DeviceUnavailable as error:
            reasons.append(str(error))
            continue
        # A machine with an NVIDIA GPU may have no Vulkan driver but one for its CPU.
        with suppress(DeviceUnavailable):
            return found if found._backend.is_gpu else device("cuda")
        return found
    message = f"loomc is using its NumPy reference device, which is slow: {reasons[0]}"
    warnings.warn(message, RuntimeWarning, stacklevel=3)
    return device("reference")
