"""Upper bounds on the iterations of a function's loops."""

from __future__ import annotations

import math

from loomc.analysis import pressure
from loomc.analysis.induction import InductionAnalysis
from loomc.analysis.ranges import RangeAnalysis
from loomc.dialects import arith, loom
from loomc.ir import Block, Op, Value, constants
from loomc.support.stack import recursive

#: A loop that does not step by a constant is simulated for at most this many iterations.
_MOST_SIMULATED = 72


class TripCounts:
    def __init__(self, function: loom.FuncOp) -> None:
        self._ranges = RangeAnalysis(function)
        self._ranges.walk(lambda op: None)
        self._totals: dict[Op, float] = {}

    @recursive
    def within(self, block: Block) -> float:
        """The most iterations that the loops in a block have between them, counting both sides of each branch."""
        return sum(map(self.total, block.contents()))

    def total(self, op: Op) -> float:
        """The same for one op. It is infinite where there is no bound."""
        if not op.blocks:
            # Some back ends write this as a loop.
            return isinstance(op, loom.AtomicOp) and op.operation == "compare_exchange"
        if op not in self._totals:
            inner = sum(map(self.within, op.blocks))
            self._totals[op] = self._own(op) * (1 + inner) if isinstance(op, loom.LoopOp) else inner
        return self._totals[op]

    def _own(self, loop: loom.LoopOp) -> float:
        """The most times that its body starts."""
        induction, of, found = InductionAnalysis(loop), self._ranges.of, math.inf
        tests = induction.orderings()
        for param, scalar, first, step in induction.recurrences():
            if not isinstance(step, arith.Add) or not step.args[1].constant:
                continue
            half = 1 << scalar.bits - 1
            stride = (constants.fit(scalar, step.args[1].constant) + half) % (2 * half) - half
            for small, large, gap in tests:
                if small is param and stride > 0 and (last := of(large)[1] - gap) + stride <= scalar.highest:
                    found = min(found, max(last - of(first)[0], 0) // stride + 2)
                elif large is param and stride < 0 and (last := of(small)[0] + gap) + stride >= scalar.lowest:
                    found = min(found, max(of(first)[1] - last, 0) // -stride + 2)
        return found if found < math.inf else induction.trip_count(_MOST_SIMULATED, _MOST_SIMULATED) or math.inf


def is_oblivious(kernel: loom.FuncOp) -> bool:
    """Whether the launch alone decides when each loop ends, so that no data can make the kernel run for long."""
    for loop in kernel.body.find(loom.LoopOp):
        guards = InductionAnalysis(loop).guards()
        if loom.back_edges(loop) and not (guards and is_given([guards[0][0].args[0]])):
            return False
    # A bound may be vast, if the data are meant to end the loop sooner.
    exits = (op for op in kernel.body.find(loom.BranchOp) if _can_end_loop(op))
    return is_given([op.args[0] for op in exits]) and not any(op.opaque for op in kernel.body.walk())


def _can_end_loop(branch: Op) -> bool:
    jumps = [op for block in branch.blocks for op in (*loom.loop_exits(block), *block.find(loom.ReturnOp))]
    is_repeated = any(isinstance(loop, loom.LoopOp) and loom.back_edges(loop) for loop in loom.loops_around(branch))
    return is_repeated and any(not isinstance(op, loom.ContinueOp) for op in jumps)


def is_given(values: list[Value]) -> bool:
    """Whether they come from the launch and from induction variables alone, and not from what the kernel loads."""
    seen = set(values)
    for value in (pending := list(values)):
        op = value.op
        if op is None:
            loop = value.owner.parent_op()
            assert isinstance(loop, loom.LoopOp)
            if len(loop.blocks) > 1:
                return False
            sources = [each.args[value.index] for each in (loop, *loom.back_edges(loop))]
        elif op.pure:
            sources = list(op.args)
        elif isinstance(op, loom.GlobalOp) or pressure.reads_parameter(op):
            continue
        else:
            return False
        pending += [each for each in sources if each not in seen]
        seen.update(sources)
    return True
