"""Forbids every change to float arithmetic."""

from __future__ import annotations

from dataclasses import dataclass

from loomc.dialects import arith, loom, tile
from loomc.passes.support.base import FunctionPass

_ROUNDING = (arith.Add, arith.Sub, arith.Mul, arith.Div, arith.Rem, arith.Sqrt, arith.Fma)


@dataclass(frozen=True)
class MarkExactPass(FunctionPass):
    """Marks float arithmetic as exact, so that neither a later pass nor the driver fuses or reorders it.

    Without `everywhere`, it does so only in the functions that ask for it. An op with another mark keeps that.
    """

    name = "mark-exact"
    everywhere: bool = True

    def run(self, function: loom.FuncOp) -> None:
        for op in function.body.walk() if self.everywhere or function.exact else ():
            if isinstance(op, _ROUNDING) and op.result.type.kind == "f" and not op.props:
                op.fp_mode = arith.EXACT
            elif isinstance(op, tile.MatmulOp) and tile.type_of(op.result).element.kind == "f":
                op.exact = True
