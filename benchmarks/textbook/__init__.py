"""Textbook kernels, written with no thought for the hardware, whose sizes come at run time.

To add one, write `kernels/NAME.wgsl` or a `@loomc.jit` function, and describe it in the file of its family. Its
arguments are its inputs, its outputs and then its parameters, which in WGSL are a uniform struct. It must write
workgroup and local arrays before it reads them, and index within bounds, because its CUDA twin checks nothing. Every
dispatch must do the same work, whatever the last one has left in the outputs.
"""

from __future__ import annotations

from importlib import import_module

from problems import Kernel

_FAMILIES = ("algebra", "grids", "irregular", "simulations", "steps")


def kernels(held_out: bool) -> dict[str, Kernel]:
    """The open kernels by name, and after them the held-out ones if they are asked for."""
    modules = [import_module(f"{__name__}.{name}") for name in (*_FAMILIES, *["held_out.problems"] * held_out)]
    return {each.name: each for module in modules for each in vars(module).values() if isinstance(each, Kernel)}
