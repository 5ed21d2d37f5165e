"""Leaves out the run-time checks."""

from __future__ import annotations

from loomc.dialects import loom
from loomc.passes.support.base import FunctionPass


class DropRequiresPass(FunctionPass):
    """Removes every `require`, for unchecked code and for a binary whose host would not look for failures.

    The results of a launch that would not have failed do not change.
    """

    name = "drop-requires"

    def run(self, function: loom.FuncOp) -> None:
        for op in function.body.find(loom.RequireOp):
            op.remove()
