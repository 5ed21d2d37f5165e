"""Asks for C's results from float division and functions."""

from __future__ import annotations

from dataclasses import dataclass

from loomc.dialects import arith, loom
from loomc.passes.support.base import FunctionPass


@dataclass(frozen=True)
class MarkAccuratePass(FunctionPass):
    """Marks float division, remainders, roots and functions as accurate, and kernels as keeping subnormals.
    Unmarked, they have only Vulkan's bounds. The driver runs it on what a Python or .flow source lowers to.

    Without `everywhere`, it marks only the ops of the functions that ask to be exact.
    """

    name = "mark-accurate"
    everywhere: bool = True

    def run(self, function: loom.FuncOp) -> None:
        if self.everywhere and function.is_kernel:
            function.subnormals = True
        for op in function.body.walk() if self.everywhere or function.exact else ():
            if isinstance(op, arith.INEXACT) and op.args[0].type.kind == "f":
                op.fp_mode = arith.ACCURATE
