"""Versions a kernel ahead of time for the usual sizes of a window."""

from __future__ import annotations

from loomc.analysis import coarsening
from loomc.analysis.affine import combine, is_word
from loomc.analysis.induction import InductionAnalysis
from loomc.analysis.pressure import reads_parameter
from loomc.dialects import arith, loom
from loomc.ir import Value
from loomc.passes.support import versions
from loomc.passes.support.base import FunctionPass, remark
from loomc.passes.support.folding import FoldingBuilder, FoldingCloner
from loomc.passes.support.regions import can_nest

#: The last would make too much code of a window with a loop inside it.
_USUAL_WIDTHS = 3, 5, 7
_MOST_OPS, _MOST_IDS = 300, 1 << 29


class GuessWindowsPass(FunctionPass):
    """Where one parameter sizes a window, gives the kernel a version for each value that makes the window 3, 5 or 7
    wide. Its loops can be unrolled there. A window is a loop from `-r` to `r`, or two nested loops of one length.

        for d in range(-p.r, p.r + 1): ...      ->      if p.r == 1: for d in range(-1, 2): ...
                                                        elif p.r == 2: ...
                                                        else: for d in range(-p.r, p.r + 1): ...

    It needs calls inlined, and parameters hoisted. Results do not change.
    """

    name = "guess-windows"

    def run(self, function: loom.FuncOp) -> None:
        if not window_of(function):
            return
        versions.single_exit(function)
        if not (window := window_of(function)):
            return
        (parameter, values), b = window, FoldingBuilder(function)
        assert parameter.op is not None
        remark(parameter.op, f"this sizes a window, so there are versions for {', '.join(map(str, values))}")
        ops = versions.work_in(function.body)
        ops = ops[ops.index(parameter.op) + 1 :]
        b.before(function.body.terminator)
        # A window around an id has a constant width only if its ends cannot wrap.
        ids = (
            []
            if coarsening.cooperates(function) or coarsening.obstacle(function)
            else b.parts(b.builtin("global_invocation_id"))
        )
        tests = [b.op(arith.Lt, each, _MOST_IDS) for each in ids]
        for value in values:
            branch = b.branch(b.reduce(arith.And, [*tests, b.op(arith.Eq, parameter, value)]))
            with b.inside(branch.blocks[0]):
                cloner = FoldingCloner(b)
                cloner.bind([parameter], [b.constant(parameter.type, value)])
                cloner.run(ops)
                b.add(loom.YieldOp)
            branch.blocks[1].take(ops)
            branch.blocks[1].insert(loom.YieldOp(span=branch.span))
            b.before(branch.blocks[1].terminator)


def window_of(kernel: loom.FuncOp) -> tuple[Value, list[int]] | None:
    """The parameter that sizes a window of a small kernel, and its usual values."""
    if not kernel.is_kernel or not (loops := kernel.body.find(loom.LoopOp)) or len(kernel.body.walk()) > _MOST_OPS:
        return None
    widths = {loop: _width(loop) for loop in loops if not loop.nounroll}
    for loop, width in widths.items():
        if width and width[0].op in kernel.body.contents() and can_nest(kernel, len(_USUAL_WIDTHS) + 4):
            parameter, factor, constant = width
            own = [each for each in (loop, *loop.body.find(loom.LoopOp)) if widths.get(each) == width]
            usual = _USUAL_WIDTHS[: -1 if own[-1].body.find(loom.LoopOp) else None]
            values = [(each - constant) // factor for each in usual if (each - constant) % factor == 0]
            if (len(own) > 1 or (factor, constant) == (2, 1)) and values and min(values) >= 0:
                return parameter, values
    return None


def _width(loop: loom.LoopOp) -> tuple[Value, int, int] | None:
    """A loop's trip count as a parameter, times a factor, plus a constant."""
    induction = InductionAnalysis(loop)
    for variable, _, first, step in induction.recurrences():
        for small, large, gap in induction.orderings():
            if small is variable and isinstance(step, arith.Add) and step.args[1].constant == 1 and is_word(small):
                count = combine([(induction.affine.of(large), 1), (induction.affine.of(first), -1)], 1 - gap)
                for term, factor in count.factors.items():
                    if len(count.factors) == 1 and factor > 0 and term.op and reads_parameter(term.op):
                        return term, factor, count.constant
    return None
