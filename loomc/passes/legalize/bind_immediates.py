"""Moves push constants that a device has no room for into a buffer."""

from __future__ import annotations

from loomc.dialects import loom
from loomc.dialects.builder import Builder
from loomc.ir import round_up
from loomc.passes.support.base import FunctionPass
from loomc.passes.support.interface import add_buffer
from loomc.passes.support.relocation import relocate


class BindImmediatesPass(FunctionPass):
    """Gives a kernel its push constants in one more storage buffer, with the same layout. That is for one whose own
    scalars fit its device, but not with the words that `trim-workgroups` and `lower-checks` have added.

    It is for kernels that loomc's runtime loads, and needs calls inlined. Results do not change.
    """

    name = "bind-immediates"

    def run(self, function: loom.FuncOp) -> None:
        for old in function.args:
            if (held := loom.pointer_type(old)).space == "immediate":
                function.set_args([each for each in function.args if each is not old])
                buffer = add_buffer(function, "scalars", held.pointee, False, immediates=round_up(held.pointee.size, 4))
                relocate(Builder(function), {old: buffer})
