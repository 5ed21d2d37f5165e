"""Reads and writes the host's memory that holds f16 as plain words."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.passes import ModulePass

from loomc.ir import F16, HOST_SPACES, ModuleOp, component_types
from loomc.passes.support.words import flatten


@dataclass(frozen=True)
class FlattenHalvesPass(ModulePass):
    """Retypes the uniforms and immediates that hold f16 as words, for a device with no 16-bit access
    to them, and with `storage` the storage buffers too. A lone f16 is then stored by two atomics.

    It needs copies split, calls inlined, bounds checked and buffers of whole words. Results do not change.
    """

    name = "flatten-halves"
    storage: bool = True

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        spaces = [space for space in HOST_SPACES if self.storage or space != "storage"]
        flatten(op, lambda held: held.space in spaces and F16 in component_types(held.pointee))
