"""Reads and writes the host's memory that holds narrow types as plain words."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.passes import ModulePass

from loomc.dialects import loom
from loomc.dialects.builder import Builder
from loomc.ir import F16, HOST_SPACES, ModuleOp, Pointer, Scalar, component_types
from loomc.passes.support.words import flatten, pass_size


@dataclass(frozen=True)
class FlattenNarrowPass(ModulePass):
    """Retypes as words the uniforms and immediates that hold 8- or 16-bit integers or bf16, and with `f16` those that
    hold f16. It does the same to a storage buffer if one of these has a width in `storage`. Less than a word is then
    stored by two atomics, which leave the word's other bytes alone.

    Such a buffer must be bound as whole words, and Vulkan cannot bind less than a byte of any. So with `sizes`, the
    host pads each storage buffer of narrow types, and passes its true size in a push constant, which gives its length.

    It needs copies split, calls inlined and bounds checked, and comes before `widen-narrow`. Results do not change.
    """

    name = "flatten-narrow"
    storage: tuple[int, ...] = (8, 16)
    f16: bool = False
    sizes: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for kernel in loom.kernels(op) if self.sizes else ():
            self._pass_sizes(Builder(kernel))
        flatten(op, lambda variable: self._is_chosen(loom.pointer_type(variable)))

    def _is_chosen(self, held: Pointer) -> bool:
        if held.space not in HOST_SPACES or not (held.has_narrow or self.f16):
            return False
        scalars = (each for each in component_types(held.pointee) if isinstance(each, Scalar))
        widths = {each.bits for each in scalars if each.has_narrow or (self.f16 and each is F16)}
        return bool(widths.intersection(self.storage) if held.space == "storage" else widths)

    def _pass_sizes(self, b: Builder) -> None:
        for buffer in b.function.args:
            held = loom.pointer_type(buffer)
            if held.space == "storage" and (held.has_narrow or self._is_chosen(held)):
                pass_size(b, buffer)
