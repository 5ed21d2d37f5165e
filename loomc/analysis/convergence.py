"""Checks that the invocations which must take part in an op together all reach it."""

from __future__ import annotations

from loomc.analysis.tile_uniformity import TileUniformity
from loomc.analysis.uniformity import UniformityAnalysis
from loomc.dialects import loom, tile
from loomc.dialects.subgroup_matrix import SubgroupMatrixOp
from loomc.ir import ModuleOp, Op
from loomc.support.diagnostics import CompileError, Note, Report

_NAMES = {loom.BarrierOp: "barrier", loom.SubgroupOp: "subgroup operation", loom.UniformOp: "uniform load"}


def check_uniformity(module: ModuleOp, report: Report) -> None:
    """Report convergent ops that only some invocations may reach. Needs SSA form and no calls."""
    for kernel in loom.kernels(module):
        analyses: dict[bool, UniformityAnalysis] = {}
        for op in kernel.body.walk():
            scope = op.convergence_scope()
            severity = op.severity if isinstance(op, (loom.SubgroupOp, SubgroupMatrixOp)) else "error"
            # `lower-tiles` checks those, since it cannot go on after a warning.
            if severity == "off" or isinstance(op, tile.TileOp) or not (scope or isinstance(op, loom.UniformOp)):
                continue
            what = "subgroup matrix operation" if isinstance(op, SubgroupMatrixOp) else _NAMES.get(type(op), op.name)
            within_subgroup = scope == "subgroup"
            if within_subgroup not in analyses:
                kind = TileUniformity if tile.used_in(kernel) else UniformityAnalysis
                analyses[within_subgroup] = kind(kernel, within_subgroup)
            analysis = analyses[within_subgroup]
            say = report.violation if severity == "error" else report.warn
            if isinstance(op, loom.UniformOp):
                load = op.args[0].op
                if load and load.accesses_memory and load.args[0] in analysis.varying:
                    say(f"the pointer of this {what} must be uniform", op.span, _origin(analysis.varying[load.args[0]]))
            elif op in analysis.divergent:
                branch = analysis.divergent[op]
                notes = Note("they can go different ways here", branch.span), _origin(analysis.varying[branch.args[0]])
                if isinstance(op, loom.BarrierOp) and op.collective:
                    problem = "this needs the whole workgroup, and some invocations may not reach it"
                    raise CompileError(problem, op.span, *notes, "let those pass a value that changes nothing")
                say(f"this {what} is in non-uniform control flow: some invocations may not reach it", op.span, *notes)
            elif _is_relative_shuffle(op) and (source := analysis.varying.get(op.args[1])):
                say("the second argument of this shuffle must be uniform", op.span, _origin(source))
            elif isinstance(op, SubgroupMatrixOp):
                sources = [analysis.varying[x] for x in op.args if x in analysis.varying and not x.type.is_aggregate]
                if sources:
                    say(f"the arguments of this {what} must be uniform", op.span, _origin(sources[0]))


def _is_relative_shuffle(op: Op) -> bool:
    return isinstance(op, loom.SubgroupOp) and op.operation in ("shuffle_xor", "shuffle_up", "shuffle_down")


def _origin(source: Op) -> Note:
    return Note("because this value can differ between invocations", source.span)
