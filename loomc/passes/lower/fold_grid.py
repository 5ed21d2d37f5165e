"""Lets a row of workgroups be longer than the device allows."""

from __future__ import annotations

from loomc.dialects import arith, loom
from loomc.passes.support.base import FunctionPass
from loomc.passes.support.folding import FoldingBuilder
from loomc.passes.support.interface import add_immediate


class FoldGridPass(FunctionPass):
    """Makes a kernel see a grid of several rows as a single one. The host passes that row's length in the push
    constant `loom.GROUPS`, and the workgroups past its end return at once.

        workgroup_id      ->      (workgroup_id.y * num_workgroups.x + workgroup_id.x, 0, 0)

    It needs calls inlined, and must come after `trim-workgroups` and before any optimisation. With the grid that
    `runtime.grids.folded` gives, results do not change.
    """

    name = "fold-grid"

    def run(self, function: loom.FuncOp) -> None:
        if not function.is_kernel:
            return
        b, reads = FoldingBuilder(function), function.body.find(loom.BuiltinOp)
        with b.at_top():
            count = add_immediate(b, loom.GROUPS)
            triple, (x, y, _) = loom.BUILTINS["workgroup_id"], b.parts(b.builtin("workgroup_id"))
            group = b.op(arith.Add, b.op(arith.Mul, y, b.extract(b.builtin("num_workgroups"), 0)), x)
            b.exit_if(b.op(arith.Le, count, group), loom.ReturnOp)
            column, *others = b.parts(b.builtin("local_invocation_id"))
            first = b.op(arith.Mul, group, function.workgroup_size[0])
            zero, one = b.zero(x.type), b.number(x.type, 1)
            seen = {
                "workgroup_id": b.construct(triple, [group, zero, zero]),
                "num_workgroups": b.construct(triple, [count, one, one]),
                "global_invocation_id": b.construct(triple, [b.op(arith.Add, first, column), *others]),
            }
        for op in reads:
            if op.builtin in seen:
                op.replace_with(seen[op.builtin])
