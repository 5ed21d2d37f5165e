"""Turns a loop's multiplications of an induction variable into additions."""

from __future__ import annotations

from loomc.analysis import pressure
from loomc.analysis.induction import InductionAnalysis
from loomc.dialects import arith, loom
from loomc.passes.support.base import TunedPass, remark
from loomc.passes.support.folding import CseBuilder
from loomc.passes.support.preheader import Preheader


class ReduceStrengthPass(TunedPass):
    """Gives the product of an induction variable and an invariant, such as `k * columns`, an induction variable of its
    own, while there are registers. A product with a constant stays, since it folds into addresses.

    Results do not change.
    """

    name = "reduce-strength"

    def run(self, function: loom.FuncOp) -> None:
        b, live = CseBuilder(function), None
        for loop in function.body.find(loom.LoopOp):
            products = [op for op in loop.body.contents() if isinstance(op, arith.Mul) and op.args[1].constant is None]
            if not any(op.result.type.kind in "iu" for op in products):
                continue
            induction = InductionAnalysis(loop)
            if not induction.is_simple:
                continue
            live = live or pressure.RegisterPressure(function)
            room = (pressure.budget(function, self.machine) - live.within(loop)) // 2
            products = [op for op in products if op.result in induction.linear][: max(room, 0)]
            b.before(loop)
            b.made.clear()
            preheader, edge = Preheader(b, induction, [op.result for op in products]), loop.body.terminator
            for op in products:
                remark(op, "replaced a multiplication by an induction variable")
                variable = loop.body.add_param(op.result.type)
                loop.set_args([*loop.args, preheader.first(op.result)])
                b.before(edge)
                following = b.op(arith.Add, variable, b.convert(preheader.stride(op.result), variable.type))
                edge.set_args([*edge.args, following])
                op.replace_with(variable)
