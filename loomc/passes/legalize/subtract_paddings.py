"""Leaves out of a length the bytes that a host adds, because WebGPU binds only whole words."""

from __future__ import annotations

from dataclasses import dataclass

from loomc.dialects import arith, loom
from loomc.ir import U32
from loomc.passes.support.base import FunctionPass
from loomc.passes.support.folding import FoldingBuilder


@dataclass(frozen=True)
class SubtractPaddingsPass(FunctionPass):
    """Has the host say how many bytes it has added to a buffer whose elements are smaller than a word, in an override
    named `padding_GROUP_BINDING`. It takes the buffers of narrow types, and with `f16` those of f16 too. A source in
    WGSL is left as it is, since its `arrayLength` counts whatever is bound.

    It needs bounds checked, and comes before any buffer is retyped as words. Without padding, results do not change.
    """

    name = "subtract-paddings"
    f16: bool = True

    def run(self, function: loom.FuncOp) -> None:
        b = FoldingBuilder(function)
        for op in function.body.find(loom.LengthOp) if function.preamble is None else ():
            buffer, stride = loom.root_of(op.args[0]), loom.pointee_of(op.args[0]).offset(1)
            # The padding is less than a word, so it cannot hold a larger element.
            if stride < 4 and (self.f16 or loom.pointer_type(buffer).has_narrow):
                b.before(op)
                variable = loom.global_of(buffer)
                padding = b.pure(loom.OverrideOp, (), U32, (f"padding_{variable.group}_{variable.binding}",))
                op.replace_with(b.op(arith.Sub, b.pure(loom.LengthOp, op.args, U32), b.op(arith.Div, padding, stride)))
