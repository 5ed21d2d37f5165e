"""loomc, a GPU compute compiler.

The types and builtins of kernels, such as `loomc.f32` and `loomc.global_id`, are attributes too.
"""

from __future__ import annotations

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from loomc import support  # noqa: F401 (it notes the time)

__version__ = "0.1.0"

__all__ = [
    "Array",
    "Checkpointer",
    "CompileError",
    "Const",
    "Device",
    "DeviceArray",
    "Graph",
    "IrBuilder",
    "Kernel",
    "KernelWarning",
    "Module",
    "Profile",
    "Sampler",
    "Tape",
    "as_dtype",
    "autotune",
    "compile",
    "device",
    "device_of",
    "from_dlpack",
    "jit",
    "load",
    "profile",
    "torch_op",
]

if TYPE_CHECKING:
    from loomc.frontends.python.surface import Array, Const
    from loomc.jit.arrays import Device, DeviceArray
    from loomc.jit.devices import device, device_of
    from loomc.jit.dlpack_tensors import from_dlpack
    from loomc.jit.function import jit
    from loomc.jit.graphs import Graph
    from loomc.jit.ir_builder import IrBuilder
    from loomc.jit.kernel import Kernel
    from loomc.jit.layouts import as_dtype
    from loomc.jit.module import Module, compile, load
    from loomc.jit.samplers import Sampler
    from loomc.jit.tape import Tape
    from loomc.jit.torch_op import torch_op
    from loomc.jit.tuning import autotune
    from loomc.runtime.looms.snapshot import Checkpointer
    from loomc.runtime.profiling import Profile, profile
    from loomc.support.diagnostics import CompileError, KernelWarning

# Each name is imported when it is first used, so that the command line does not pay for NumPy.
_HOMES = {
    "support.diagnostics": ("CompileError", "KernelWarning"),
    "frontends.python.surface": ("Array", "Const"),
    "jit.arrays": ("Device", "DeviceArray"),
    "jit.graphs": ("Graph",),
    "jit.devices": ("device", "device_of"),
    "jit.dlpack_tensors": ("from_dlpack",),
    "jit.ir_builder": ("IrBuilder",),
    "jit.kernel": ("Kernel",),
    "jit.layouts": ("as_dtype",),
    "jit.module": ("Module", "compile", "load"),
    "jit.samplers": ("Sampler",),
    "jit.tape": ("Tape",),
    "jit.torch_op": ("torch_op",),
    "jit.tuning": ("autotune",),
    "runtime.looms.snapshot": ("Checkpointer",),
    "runtime.profiling": ("Profile", "profile"),
}


def _kernel_names() -> set[str]:
    from loomc.frontends.kernels.intrinsics import NAMES
    from loomc.frontends.python.surface import DECLARATIONS

    # Python has its own ways to say these.
    return {*NAMES, *DECLARATIONS} - {"int", "float", "complex", "len", "array_new"}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return globals().setdefault(name, getattr(import_module(f"{__name__}.{home}"), name))
    if name.isidentifier() and not name.startswith("_"):
        if find_spec(f"{__name__}.{name}"):
            return import_module(f"{__name__}.{name}")
        if name not in _kernel_names():
            import_module("loomc.driver.plugins").load()
        if name in _kernel_names():
            return globals().setdefault(name, import_module("loomc.frontends.python.surface").intrinsic(name))
    raise AttributeError(f"module 'loomc' has no attribute '{name}'")


def __dir__() -> list[str]:
    return sorted({*__all__, *_kernel_names()})
