"""Keeps a loop's values from being used after it, for a driver that loses them."""

from __future__ import annotations

from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import U32
from loomc.passes.legalize.hide_operands import hidden_zero
from loomc.passes.support.base import FunctionPass


class AddLoopExitsPass(FunctionPass):
    """Starts each loop's body with a `break` that is never taken, although no driver can know that. Nothing in the body
    then dominates the code after the loop, so each result stays an `OpPhi` through the driver's optimiser.

    SwiftShader keeps only a phi's value for an invocation that has left a loop while its neighbours go on.

    It comes after every optimisation. Results do not change.
    """

    name = "add-loop-exits"

    def run(self, function: loom.FuncOp) -> None:
        if loops := function.body.find(loom.LoopOp):
            b = Builder(function)
            zero = hidden_zero(b, U32)
            for loop in loops:
                with b.inside(loop.body, loop.body.first):
                    b.exit_if(b.op(arith.Ne, zero, 0), loom.BreakOp, [b.zero(each.type) for each in loop.outputs])
