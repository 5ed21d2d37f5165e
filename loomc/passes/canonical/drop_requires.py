"""Leaves out the run-time checks."""

from __future__ import annotations

from dataclasses import dataclass

from loomc.dialects import loom
from loomc.ir import Op
from loomc.passes.support.base import FunctionPass


@dataclass(frozen=True)
class DropRequiresPass(FunctionPass):
    """Removes every `require` and `report`, for unchecked code and for a binary whose host would not look for them.
    With `prints`, the reports that only print stay.

    The results of a launch that would not have failed do not change.
    """

    name = "drop-requires"
    prints: bool = False

    def run(self, function: loom.FuncOp) -> None:
        found: list[Op] = function.body.find(loom.RequireOp, loom.ReportOp)
        for op in found:
            if not (self.prints and isinstance(op, loom.ReportOp) and not op.fails):
                op.remove()
