"""Turns a loop's multiplications of a counter into additions."""

from __future__ import annotations

from dataclasses import dataclass

from loomc.analysis import pressure
from loomc.analysis.counters import Counters, Entry, is_simple, loops_in
from loomc.dialects import arith, loom
from loomc.passes.support.base import TunedPass
from loomc.passes.support.folding import CseBuilder
from loomc.passes.support.remarks import remark


@dataclass(frozen=True)
class ReduceStrengthPass(TunedPass):
    """Gives the product of a counter and a fixed value, such as `k * columns`, a counter of its own, while there
    are registers. A product with a constant stays, since it folds into addresses. Results do not change.
    """

    name = "reduce-strength"

    def run(self, function: loom.FuncOp) -> None:
        b, live = CseBuilder(function), None
        for loop in filter(is_simple, loops_in(function.body.walk())):
            products = [op for op in loop.body.contents() if isinstance(op, arith.Mul) and op.args[1].constant is None]
            if not any(op.result.type.kind in "iu" for op in products):
                continue
            counters = Counters(loop)
            live = live or pressure.RegisterPressure(function)
            room = (pressure.budget(function, self.machine) - live.within(loop)) // 2
            products = [op for op in products if op.result in counters.linear][: max(room, 0)]
            b.before(loop)
            b.made.clear()
            entry, edge = Entry(b, counters, [op.result for op in products]), loop.body.terminator
            for op in products:
                remark(op, "replaced a multiplication by a counter")
                counter = loop.body.add_param(op.result.type)
                loop.set_args([*loop.args, entry.first(op.result)])
                b.before(edge)
                following = b.op(arith.Add, counter, b.convert(entry.stride(op.result), counter.type))
                edge.set_args([*edge.args, following])
                op.replace_with(counter)
