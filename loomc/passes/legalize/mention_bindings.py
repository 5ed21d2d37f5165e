"""Keeps the buffers that a kernel no longer uses in its interface."""

from __future__ import annotations

from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import U32, Atomic, Scalar, Value
from loomc.ir.handles import Sampler, Texture
from loomc.passes.support.base import FunctionPass


class MentionBindingsPass(FunctionPass):
    """Ends a kernel with an empty branch on the first scalar of each buffer that it does not use. wgpu's automatic
    layout has only what a kernel uses, and the host binds whatever the source did. The driver removes the branch.
    For a texture it is on the width. A sampler cannot be mentioned by itself, and so drops out.

    It comes after the last `dce`. Results do not change.
    """

    name = "mention-bindings"

    def run(self, function: loom.FuncOp) -> None:
        b, used = Builder(function), {arg for op in function.body.walk() for arg in op.args}
        b.before(function.body.terminator)
        b.span = function.span
        for place in (each for each in function.args if each not in used):
            if not isinstance(loom.pointee_of(place), Sampler):
                with b.only_if(b.op(arith.Eq, _first_scalar(b, place), 0)):
                    pass


def _first_scalar(b: Builder, place: Value) -> Value:
    if isinstance(held := loom.pointee_of(place), Texture):
        size = b.pure(loom.TextureQueryOp, (place,), held.point(U32), ("size",))
        return b.extract(size, 0) if size.type.count else size
    while not isinstance(loom.pointee_of(place), (Scalar, Atomic)):
        place = b.access(place, 0)
    return b.atomic("load", place).result if loom.pointee_of(place).has_atomic else b.load(place)
