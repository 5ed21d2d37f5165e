"""Keeps the constants that specialising makes from reaching float arithmetic."""

from __future__ import annotations

from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import SHARED_SPACES, Op, Value
from loomc.passes.support.base import FunctionPass


class InsertFencesPass(FunctionPass):
    """Puts an `arithmetic_fence` wherever a float could become a constant once integers and branches have folded:
    after a conversion, a load from a local array or an `extract` from an aggregate, and before a constant that a branch
    or a loop passes on, or that is stored where a load may find it. The exponent of an `ldexp` gets one too.

    A compiler folds `sin(c)` exactly and turns `x / c` into a product, where hardware would give other bits. With the
    fences, the same float instructions run in the general kernel and in every variant, however each is unrolled or
    coarsened. Results do not change.
    """

    name = "insert-fences"

    def run(self, function: loom.FuncOp) -> None:
        b, loaded = Builder(function), [op.args[0] for op in function.body.find(loom.LoadOp)]
        buffers = {loom.buffer_of(each) for each in loaded if loom.space_of(each) in SHARED_SPACES}

        def fenced(value: Value) -> Value:
            return b.pure(loom.FenceOp, (value,), value.type) if _is_partly_constant(value) else value

        for op in function.body.walk():
            b.before(op)
            if isinstance(op, (loom.JumpOp, arith.Select)):
                op.set_args([fenced(each) for each in op.args])
            elif isinstance(op, loom.StoreOp) and loom.buffer_of(op.args[0]) in buffers:
                op.set_args([op.args[0], fenced(op.args[1])])
            elif isinstance(op, arith.Ldexp):
                value, exponent = op.args
                is_fixed = exponent.constant is not None
                op.set_args([value, exponent if is_fixed else b.pure(loom.FenceOp, (exponent,), exponent.type)])
            elif _makes_float(op):
                users = op.result.users()
                b.after(op)
                fence = b.pure(loom.FenceOp, (op.result,), op.result.type)
                for user in users:
                    user.replace_arg(op.result, fence)


def _makes_float(op: Op) -> bool:
    if isinstance(op, loom.LoadOp):
        return op.result.type.kind == "f" and loom.space_of(op.args[0]) in ("function", "private")
    if isinstance(op, loom.ExtractOp):
        return op.result.type.kind == "f" and op.args[0].type.is_aggregate
    return isinstance(op, arith.ArithOp) and op.result.type.kind == "f" and op.args[-1].type.kind != "f"


def _is_partly_constant(value: Value) -> bool:
    parts = value.op.args if isinstance(value.op, loom.ConstructOp) else [value]
    return value.type.kind == "f" and any(each.constant is not None for each in parts)
