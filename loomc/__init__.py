"""loomc, a GPU compute compiler. `docs/python.md` describes these names."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

__all__ = [
    "CompileError",
    "Device",
    "DeviceArray",
    "Graph",
    "Kernel",
    "KernelWarning",
    "Module",
    "compile",
    "device",
    "load",
]

if TYPE_CHECKING:
    from loomc.diagnostics import CompileError, KernelWarning
    from loomc.jit.arrays import DeviceArray
    from loomc.jit.devices import Device, Graph, device
    from loomc.jit.kernel import Kernel
    from loomc.jit.module import Module, compile, load

# Each name is imported when it is first used, so that the command line does not pay for NumPy.
_HOMES = {
    "diagnostics": ("CompileError", "KernelWarning"),
    "jit.arrays": ("DeviceArray",),
    "jit.devices": ("Device", "Graph", "device"),
    "jit.kernel": ("Kernel",),
    "jit.module": ("Module", "compile", "load"),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return globals().setdefault(name, getattr(import_module(f"{__name__}.{home}"), name))
    raise AttributeError(f"module 'loomc' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
