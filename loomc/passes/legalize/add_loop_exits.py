"""Keeps a loop's values from being used after it, for a driver that loses them."""

from __future__ import annotations

from loomc.analysis.uniformity import UniformityAnalysis
from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import Op
from loomc.passes.support.base import FunctionPass


class AddLoopExitsPass(FunctionPass):
    """Starts a loop's body with a `break` that is never taken, although no driver can know that. Nothing in the body
    then dominates the code after the loop, so each result stays an `OpPhi` through the driver's optimiser.

    SwiftShader keeps only a phi's value for an invocation that has left a loop while its neighbours go on. So a loop
    that all invocations leave together is left as it is.

    It comes after every optimisation. Results do not change.
    """

    name = "add-loop-exits"

    def run(self, function: loom.FuncOp) -> None:
        if loops := _divergent_loops(function):
            b = Builder(function)
            with b.at_top():
                # A test of `hidden_zero`, which goes by the first axis, would give its value away for the whole loop.
                never = b.op(arith.Eq, b.extract(b.builtin("num_workgroups"), 1), 0)
            for loop in loops:
                with b.inside(loop.body, loop.body.first):
                    b.exit_if(never, loom.BreakOp, [b.zero(each.type) for each in loop.outputs])


class _AmongEntrants(UniformityAnalysis):
    """Within a loop, it compares only the invocations that have entered. It knows nothing of local variables."""

    def _loop(self, loop: loom.LoopOp, split: Op | None) -> Op | None:
        return super()._loop(loop, None)

    def _access(self, op: Op, origin: Op | None, split: Op | None) -> None:
        is_local = any(loom.space_of(each) == "function" for each in op.pointers_read())
        super()._access(op, op if is_local else origin, split)


def _divergent_loops(function: loom.FuncOp) -> list[loom.LoopOp]:
    loops = function.body.find(loom.LoopOp)
    divergent = _AmongEntrants(function).divergent if loops else {}
    return [loop for loop in loops if loop in divergent]
