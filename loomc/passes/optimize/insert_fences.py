"""Keeps the constants that specialising makes from reaching float arithmetic."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass

from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import F64, SHARED_SPACES, Op, Value
from loomc.passes.support.base import FunctionPass
from loomc.support.reachability import reachable

_APPROXIMATED = (*arith.TRANSCENDENTAL, arith.Div, arith.Sqrt, arith.Rsqrt)


@dataclass(frozen=True)
class InsertFencesPass(FunctionPass):
    """Puts an `arithmetic_fence` wherever a float could become a constant once integers and branches have folded:
    after a conversion, a load from a local array or an `extract` from an aggregate, and before a constant that a branch
    or a loop passes on, or that is stored where a load may find it. The exponent of an `ldexp` gets one too.

    A compiler folds `sin(c)` exactly and turns `x / c` into a product, where hardware would give other bits. With the
    fences, the same float instructions run in the general kernel and in every variant, however each is unrolled or
    coarsened.

    NVIDIA's compilers also merge one approximation into the next, as in `a / b / c` and `1 / exp(x)`, but only in some
    loops. `approximations` puts a fence between them. It first makes `x * rsqrt(y)` of `x / sqrt(y)`, which is the
    merger that saves most, and the only change to any result.
    """

    name = "insert-fences"
    approximations: bool = False

    def run(self, function: loom.FuncOp) -> None:
        b, loaded = Builder(function), [op.args[0] for op in function.body.find(loom.LoadOp)]
        buffers = {loom.buffer_of(each) for each in loaded if loom.space_of(each) in SHARED_SPACES}
        reloaded = set(map(loom.buffer_of, loaded))

        def fenced(value: Value) -> Value:
            return b.pure(loom.FenceOp, (value,), value.type) if _is_partly_constant(value) else value

        for division in function.body.find(arith.Div) if self.approximations else ():
            _multiply_by_rsqrt(b, division)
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
            elif _makes_float(op) or (
                self.approximations and is_approximate(op) and _may_be_merged(op.result, reloaded)
            ):
                users = op.result.users()
                b.after(op)
                fence = b.pure(loom.FenceOp, (op.result,), op.result.type)
                for user in users:
                    user.replace_arg(op.result, fence)


def is_approximate(op: Op | None) -> bool:
    """Whether it is left to the hardware's approximations."""
    if not isinstance(op, arith.ArithOp) or not isinstance(op, _APPROXIMATED):
        return False
    return op.fp_mode != arith.ACCURATE and op.result.type.kind == "f" and op.result.type.scalar is not F64


def _may_be_merged(value: Value, reloaded: Container[Value]) -> bool:
    """Whether an approximation may take it, once loops are unrolled and the stores to some variables forwarded."""
    passes_on = arith.Neg, arith.Abs, arith.Select, loom.ExtractOp, loom.ConstructOp
    users = list(reachable(value.users(), lambda op: op.result.users() if isinstance(op, passes_on) else ()))
    is_stored = any(isinstance(op, loom.StoreOp) and loom.buffer_of(op.args[0]) in reloaded for op in users)
    return is_stored or any(is_approximate(op) or isinstance(op, loom.JumpOp) for op in users)


def _multiply_by_rsqrt(b: Builder, op: Op) -> None:
    dividend, divisor = op.args
    is_splat = isinstance(divisor.op, loom.ConstructOp) and len(set(divisor.op.args)) == 1
    root = divisor.op.args[0].op if divisor.op and is_splat else divisor.op
    if isinstance(root, arith.Sqrt) and all(is_approximate(each) and not each.props for each in (op, root)):
        b.before(op)
        factor = b.op(arith.Rsqrt, *root.args)
        factor = b.construct(divisor.type, [factor] * len(divisor.op.args)) if divisor.op and is_splat else factor
        op.replace_with(b.op(arith.Mul, dividend, factor))


def _makes_float(op: Op) -> bool:
    if isinstance(op, loom.LoadOp):
        return op.result.type.kind == "f" and loom.space_of(op.args[0]) in ("function", "private")
    if isinstance(op, loom.ExtractOp):
        return op.result.type.kind == "f" and op.args[0].type.is_aggregate
    return isinstance(op, arith.ArithOp) and op.result.type.kind == "f" and op.args[-1].type.kind != "f"


def _is_partly_constant(value: Value) -> bool:
    parts = value.op.args if isinstance(value.op, loom.ConstructOp) else [value]
    return value.type.kind == "f" and any(each.constant is not None for each in parts)
