"""Moves push constants that a device has no room for into a buffer."""

from __future__ import annotations

from dataclasses import dataclass

from loomc.dialects import loom
from loomc.dialects.builder import Builder
from loomc.ir import pointer, round_up
from loomc.passes.legalize.flatten_uniforms import is_std140
from loomc.passes.support.base import FunctionPass
from loomc.passes.support.interface import add_binding, add_buffer
from loomc.passes.support.relocation import relocate


@dataclass(frozen=True)
class BindImmediatesPass(FunctionPass):
    """Gives a kernel its push constants in one more storage buffer, with the same layout. That is for one whose own
    scalars fit its device, but not with the words that `trim-workgroups` and `lower-checks` have added.

    If the kernel is to be `exported` as WGSL, that buffer is its last, and is a uniform buffer if its layout allows.
    Not every browser has push constants, so only a source in WGSL keeps them there.

    It needs calls inlined. Results do not change.
    """

    name = "bind-immediates"
    exported: bool = False

    def run(self, function: loom.FuncOp) -> None:
        for old in function.args if function.preamble is None else ():
            if (held := loom.pointer_type(old)).space == "immediate":
                function.set_args([each for each in function.args if each is not old])
                if self.exported:
                    space = "uniform" if is_std140(held.pointee) else "storage"
                    buffer = add_binding(function, "scalars", pointer(space, held.pointee, False))
                else:
                    size = round_up(held.pointee.size, 4)
                    buffer = add_buffer(function, "scalars", held.pointee, False, immediates=size)
                relocate(Builder(function), {old: buffer})
