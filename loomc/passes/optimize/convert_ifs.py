"""If-conversion: runs a loop's branch unconditionally if it is nearly always taken."""

from __future__ import annotations

from loomc.analysis.aliasing import reads_buffer
from loomc.analysis.induction import InductionAnalysis, conjuncts
from loomc.analysis.uniformity import UniformityAnalysis
from loomc.dialects import arith, loom
from loomc.ir import Op, Value
from loomc.passes.optimize.unroll import size_of
from loomc.passes.support.base import FunctionPass, remark
from loomc.passes.support.folding import FoldingBuilder

_MOST_SPECULATED = 64


class ConvertIfsPass(FunctionPass):
    """Replaces by selects a branch in a counted loop that loads and computes, and that is skipped only for one index or
    at the edge of an array. `partial-unroll` can then overlap the loads of several iterations.

        for j in range(n):                      for j in range(n):
            if j != i: s += x[j]        ->          s = s + x[j] if j != i else s

    The loads run where they may be out of bounds, so bounds must be checked later. Results do not change.
    """

    name = "convert-ifs"

    def run(self, function: loom.FuncOp) -> None:
        varying = None
        for loop in function.body.find(loom.LoopOp):
            found = [(op, truth) for op in loop.body.contents() for truth in (True, False) if _can_speculate(op, truth)]
            if not found or loop.nounroll or isinstance((induction := InductionAnalysis(loop)).exit_test(), str):
                continue
            varying = UniformityAnalysis(function).varying if varying is None else varying
            for branch, truth in found:
                if all(_mostly_holds(*each, induction, varying) for each in conjuncts(branch.args[0], truth)):
                    remark(branch, "runs always, since it is nearly always taken")
                    _convert(FoldingBuilder(function), branch)


def _can_speculate(branch: Op, truth: bool) -> bool:
    """Whether one block of an `if` only computes and loads, and the other is empty."""
    if not isinstance(branch, loom.IfOp) or len(loom.yields(branch)) < 2 or len(branch.chosen(not truth).walk()) > 1:
        return False
    ops = branch.chosen(truth).contents()[:-1]
    loads = [op for op in ops if not op.pure]
    if not loads or not all(map(reads_buffer, loads)) or any(each.type.is_aggregate for each in branch.outputs):
        return False
    is_promised = any(step.inbounds for op in loads for step in loom.path_of(op.args[0]))
    return not is_promised and sum(map(size_of, ops)) <= _MOST_SPECULATED


def _mostly_holds(condition: Value, truth: bool, induction: InductionAnalysis, varying: dict[Value, Op]) -> bool:
    """Whether it excludes one value of an index, or compares an invocation's own index with the grid's bound."""
    op = condition.op
    if not isinstance(op, (arith.Eq, arith.Ne, arith.Lt, arith.Le)) or op.args[0].type.kind not in "iu":
        return False
    if not all(map(induction.is_regular, op.args)):
        return False
    if isinstance(op, (arith.Eq, arith.Ne)):
        return truth == isinstance(op, arith.Ne) and condition in induction.varying
    bounds = [each for each in op.args if each not in varying]
    return len(bounds) == 1 and bounds[0] not in induction.varying


def _convert(b: FoldingBuilder, branch: Op) -> None:
    for block in branch.blocks:
        branch.block.take(block.contents()[:-1], branch)
    b.before(branch)
    pairs = zip(*(block.terminator.args for block in branch.blocks), strict=True)
    branch.replace_with(*[b.select(branch.args[0], x, y) for x, y in pairs])
