"""Reads uniform buffers whose layout Vulkan would refuse as plain words."""

from __future__ import annotations

from xdsl.context import Context
from xdsl.passes import ModulePass

from loomc.dialects import loom
from loomc.ir import ModuleOp, Sequential, Struct, Type, component_types, round_up
from loomc.passes.support.words import flatten


class FlattenUniformsPass(ModulePass):
    """Retypes a uniform buffer that breaks std140's 16-byte rules, as one with a `mat3x2` does, as an
    array of `vec4<u32>`, and computes each load's address.

    It needs copies split, calls inlined and bounds checked. Results do not change.
    """

    name = "flatten-uniforms"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        flatten(op, lambda each: loom.space_of(each) == "uniform" and not is_std140(loom.pointee_of(each)))


def is_std140(held: Type) -> bool:
    return all(map(_is_spaced, component_types(held)))


def _is_spaced(held: Type) -> bool:
    if not isinstance(held, Struct):
        return not (isinstance(held, Sequential) and held.is_aggregate and held.stride % 16)
    free = 0
    for _, member, offset in held.members:
        if offset < free or (member.is_aggregate and offset % 16):
            return False
        free = round_up(offset + member.size, 16 if member.is_aggregate else 1)
    return True
