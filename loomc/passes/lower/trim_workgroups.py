"""Lets a launch end in the middle of a workgroup."""

from __future__ import annotations

from loomc.dialects import arith, loom
from loomc.ir import BOOL, Op
from loomc.passes.support.base import FunctionPass
from loomc.passes.support.folding import FoldingBuilder
from loomc.passes.support.interface import add_immediate

#: With any other builtin, a kernel may share out its work by the size of a workgroup or of the grid.
_INDEPENDENT = ("global_invocation_id", "workgroup_id")


class TrimWorkgroupsPass(FunctionPass):
    """Makes the invocations past the last that a launch asks for return at once, in a kernel that is `trimmable` and
    has no use for whole workgroups: no barriers, workgroup memory or subgroup ops, and no builtins but the ids of the
    invocation and its workgroup. For each axis on which a workgroup is wider than 1, the host passes the last
    global id in a push constant of `loom.LAST_IDS`.

    It needs calls inlined, and must come before any optimisation, which could change what the kernel uses.
    """

    name = "trim-workgroups"

    def run(self, function: loom.FuncOp) -> None:
        if not function.trimmable or any(map(_cooperates, function.body.walk())):
            return
        b = FoldingBuilder(function)
        axes = [axis for axis, size in enumerate(function.workgroup_size) if size > 1]
        with b.at_top():
            lasts = [add_immediate(b, loom.LAST_IDS[axis]) for axis in axes]
            beyond = b.constant(BOOL, False)
            for axis, last in zip(axes, lasts, strict=True):
                own = b.extract(b.builtin("global_invocation_id"), axis)
                beyond = b.op(arith.Or, b.op(arith.Lt, last, own), beyond)
            if axes:
                b.exit_if(beyond, loom.ReturnOp)


def _cooperates(op: Op) -> bool:
    if isinstance(op, loom.BuiltinOp):
        return op.builtin not in _INDEPENDENT
    return op.convergent or any(loom.space_of(each) == "workgroup" for each in op.pointers())
