"""Fuses multiplications into the additions that use them."""

from __future__ import annotations

from dataclasses import dataclass

from loomc.dialects import arith, loom
from loomc.dialects.core import Op, Value
from loomc.passes.support.base import FunctionPass
from loomc.passes.support.folding import Folder
from loomc.passes.support.remarks import remark


@dataclass(frozen=True)
class FuseFmaPass(FunctionPass):
    """Turns `a * b + c`, `a * b - c` and `c - a * b` into `fma`, where nothing else uses the product
    and neither op is exact.

    This changes results: the product is no longer rounded, on devices that fuse.
    """

    name = "fuse-fma"

    def run(self, function: loom.FuncOp) -> None:
        b = Folder(function)
        for op in function.body.everything():
            if not isinstance(op, (arith.Add, arith.Sub)) or op.data or op.result.type.kind != "f":
                continue
            left, right = op.args
            product = _product(left, op) or _product(right, op)
            if product is None:
                continue
            remark(op, "fused a multiplication into an addition")
            b.before(op)
            x, y = product.args
            addend = right if product is left.op else left
            if isinstance(op, arith.Sub):
                if product is left.op:
                    addend = b.op(arith.Neg, addend)
                else:
                    y = b.op(arith.Neg, y)
            op.replace_with(b.op(arith.Fma, x, y, addend))
            product.remove()


def _product(value: Value, user: Op) -> Op | None:
    op = value.op
    fusable = isinstance(op, arith.Mul) and not op.data and op.block is user.block and value.has_one_use()
    return op if fusable else None
