"""Keeps the buffers that a kernel no longer uses in its interface."""

from __future__ import annotations

from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import Atomic, Scalar
from loomc.passes.support.base import FunctionPass


class MentionBindingsPass(FunctionPass):
    """Ends a kernel with an empty branch on the first scalar of each buffer that it does not use. wgpu's automatic
    layout has only what a kernel uses, and the host binds whatever the source did. The driver removes the branch.

    It comes after the last `dce`. Results do not change.
    """

    name = "mention-bindings"

    def run(self, function: loom.FuncOp) -> None:
        b, used = Builder(function), {arg for op in function.body.walk() for arg in op.args}
        b.before(function.body.terminator)
        b.span = function.span
        for place in (each for each in function.args if each not in used):
            while not isinstance(loom.pointee_of(place), (Scalar, Atomic)):
                place = b.access(place, 0)
            first = b.atomic("load", place).result if loom.pointee_of(place).has_atomic else b.load(place)
            with b.only_if(b.op(arith.Eq, first, 0)):
                pass
