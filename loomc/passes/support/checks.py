"""Finds the ops that make up run-time checks."""

from __future__ import annotations

from loomc.dialects import arith, loom
from loomc.ir import Op


def has_checks(function: loom.FuncOp) -> bool:
    return bool(function.body.find(loom.RequireOp, loom.WrapIndexOp))


def is_required(comparison: Op) -> bool:
    return any(isinstance(user, loom.RequireOp) for user in comparison.result.users())


def is_check(op: Op) -> bool:
    """Whether the op is there only for an index that is negative or out of range, or for some other failure."""
    kinds = loom.RequireOp, loom.WrapIndexOp, loom.SubscriptOp
    return isinstance(op, kinds) or (isinstance(op, arith.Lt) and is_required(op))


def requires_in(op: Op) -> list[Op]:
    return [each for each in op.nested_ops() if isinstance(each, loom.RequireOp)]
