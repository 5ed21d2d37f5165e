"""Reads and writes the host's memory that holds narrow types as plain words."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.passes import ModulePass

from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import F16, HOST_SPACES, U32, ModuleOp, Pointer, Scalar, component_types
from loomc.passes.support.folding import FoldingBuilder
from loomc.passes.support.words import flatten, pass_size


@dataclass(frozen=True)
class FlattenNarrowPass(ModulePass):
    """Retypes as words the uniforms and immediates that hold 8- or 16-bit integers or bf16, and with `f16` those that
    hold f16. It does the same to a storage buffer if one of these has a width in `storage`. Less than a word is then
    stored by two atomics, which leave the word's other bytes alone.

    Such a buffer must be bound as whole words, and Vulkan cannot bind less than a byte of any. So with `sizes`, the
    host pads each storage buffer of narrow types, and passes its true size in a push constant, which gives its length.
    With `paddings`, the host instead says how many bytes it added, in an override named `padding_GROUP_BINDING`.

    It needs copies split, calls inlined and bounds checked, and comes before `widen-narrow`. Results do not change.
    """

    name = "flatten-narrow"
    storage: tuple[int, ...] = (8, 16)
    f16: bool = False
    sizes: bool = False
    paddings: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for kernel in loom.kernels(op) if self.sizes else ():
            self._pass_sizes(Builder(kernel))
        for kernel in loom.kernels(op) if self.paddings else ():
            self._subtract_paddings(FoldingBuilder(kernel))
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

    def _subtract_paddings(self, b: Builder) -> None:
        for op in b.function.body.find(loom.LengthOp):
            buffer, stride = loom.root_of(op.args[0]), loom.pointee_of(op.args[0]).offset(1)
            # The padding is less than a word, so it cannot hold a larger element.
            if stride < 4 and (held := loom.pointer_type(buffer)).has_narrow and self._is_chosen(held):
                b.before(op)
                variable = loom.global_of(buffer)
                padding = b.pure(loom.OverrideOp, (), U32, (f"padding_{variable.group}_{variable.binding}",))
                op.replace_with(b.op(arith.Sub, b.pure(loom.LengthOp, op.args, U32), b.op(arith.Div, padding, stride)))
