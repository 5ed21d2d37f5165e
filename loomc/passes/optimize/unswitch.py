"""Loop unswitching."""

from __future__ import annotations

from dataclasses import dataclass

from loomc.analysis.induction import InductionAnalysis
from loomc.analysis.uniformity import UniformityAnalysis
from loomc.dialects import loom
from loomc.dialects.builder import Builder
from loomc.ir import BOOL, Op, Value, types_of
from loomc.passes.support.base import FunctionPass, remark
from loomc.passes.support.folding import FoldingBuilder, FoldingCloner
from loomc.passes.support.regions import backward_slice, can_nest


@dataclass(frozen=True)
class UnswitchPass(FunctionPass):
    """Takes out of an innermost loop a branch around accesses to memory, if the whole workgroup takes it the same way
    in every iteration. Each side gets a copy of the loop, whose accesses the tuning passes can then work on.

        for k in range(n):                   if flag:
            if flag: s += x[k]        ->         for k in range(n): s += x[k]
            else: s += y[k]                  else:
                                                 for k in range(n): s += y[k]

    The copies of a loop may come to `budget` ops. It needs calls inlined. Results do not change.
    """

    name = "unswitch"
    budget: int = 256

    def run(self, function: loom.FuncOp) -> None:
        pending = [(loop, self.budget) for loop in function.body.find(loom.LoopOp)]
        b, varying = FoldingBuilder(function), None
        for loop, room in pending:
            induction = InductionAnalysis(loop)
            if not induction.is_simple or 2 * len(induction.ops) > room or not (found := _candidates(induction)):
                continue
            varying = UniformityAnalysis(function).varying if varying is None else varying
            condition = next((each for each in found if each not in varying), None)
            if condition is not None and can_nest(loop, 1):
                remark(loop, "made a copy for each side of an invariant branch")
                pending += [(copy, room // 2) for copy in _unswitch(b, induction, condition, varying)]


def _candidates(induction: InductionAnalysis) -> list[Value]:
    if any(isinstance(op, loom.LoopOp) or op.convergent for op in induction.ops):
        return []
    branches = (op for op in induction.loop.body.contents() if isinstance(op, loom.IfOp))
    return [
        op.args[0]
        for op in branches
        if op.args[0] not in induction.varying and any(each.accesses_memory for each in op.nested_ops())
    ]


def _unswitch(
    b: Builder, induction: InductionAnalysis, condition: Value, varying: dict[Value, Op]
) -> list[loom.LoopOp]:
    loop = induction.loop
    loop.block.take(backward_slice([condition], induction.ops), loop)
    b.before(loop)
    branch = b.branch(condition, types_of(loop.outputs))
    for block, truth in zip(branch.blocks, (True, False), strict=True):
        with b.inside(block):
            cloner = FoldingCloner(b)
            cloner.bind([condition], [b.constant(BOOL, truth)])
            cloner.run([loop])
            b.add(loom.YieldOp, cloner.copies(loop.outputs))
        varying.update({new: varying[old] for old, new in cloner.values.items() if old in varying})
    varying.update({new: varying[old] for old, new in zip(loop.outputs, branch.outputs, strict=True) if old in varying})
    loop.replace_with(*branch.outputs)
    return [each for block in branch.blocks for each in block.find(loom.LoopOp)]
