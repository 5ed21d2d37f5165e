"""Makes private variables local to the kernels that use them."""

from __future__ import annotations

from loomc.dialects import loom
from loomc.dialects.builder import Builder
from loomc.passes.support.base import FunctionPass
from loomc.passes.support.relocation import relocate


class LocalizePrivatesPass(FunctionPass):
    """In a kernel without calls or other opaque ops, replaces each writable private global with a variable, which
    the passes for variables can then remove. Results do not change.
    """

    name = "localize-privates"

    def run(self, function: loom.FuncOp) -> None:
        ops = function.body.walk()
        if not function.is_kernel or any(op.opaque for op in ops):
            return
        b, places = Builder(function), {}
        b.before(next(op for op in ops if not isinstance(op, loom.ConstantOp)))
        for each in loom.globals_used(function, "private"):
            if (held := loom.pointer_type(each)).writable:
                variable = loom.global_of(each)
                places[each] = b.var(b.constant(held.pointee, variable.initial_value), variable.symbol)
        if places:
            relocate(b, places)
