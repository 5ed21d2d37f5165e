"""Coarsens a kernel ahead of time, where that is sure to pay."""

from __future__ import annotations

from dataclasses import dataclass

from loomc.analysis import coarsening, pressure
from loomc.analysis.induction import InductionAnalysis
from loomc.dialects import loom
from loomc.ir import Op
from loomc.ir.builder import OpBuilder
from loomc.ir.cloning import Cloner
from loomc.passes.canonical.cse import CsePass
from loomc.passes.canonical.dce import DcePass
from loomc.passes.canonical.scalarize_integers import ScalarizeIntegersPass
from loomc.passes.canonical.simplify import SimplifyPass
from loomc.passes.optimize.coarsen import CoarsenPass
from loomc.passes.optimize.jam import JamPass
from loomc.passes.optimize.remove_barriers import RemoveBarriersPass
from loomc.passes.support.base import TunedPass, listener, remark

_FACTORS, _COPIES = (4, 4, 1), 16
#: The copies may need at most this share of the loads that they would need apart.
_MOST_LOADS = 0.3
_MOST_OPS = 400


@dataclass(frozen=True)
class CoarsenProductsPass(TunedPass):
    """Has one workgroup do the work of 4 x 4, in a kernel that is shaped like a matrix product: each load in its loops
    depends on only one axis of the grid. It tries `coarsen` and `jam` on a copy of the kernel, and keeps the result if
    that saves most of the loads and fits the target. The host's dispatch stays as it is.

    It needs calls inlined and workgroup memory zeroed, and bounds not yet checked. Results do not change.
    """

    name = "coarsen-products"
    checked: bool = True

    def run(self, function: loom.FuncOp) -> None:
        if not function.is_kernel or function.grid or min(function.workgroup_size[:2]) == 1:
            return
        loops = _long_loops(loom.hot_block(function).walk())
        if len(loops) != 1 or len(function.body.walk()) > _MOST_OPS or coarsening.obstacle(function):
            return
        before = _loads(loops[0])
        written = (loom.space_of(each) for op in loops[0].nested_ops() for each in op.pointers_written())
        if before < 2 or "storage" in written:
            return
        known, trial = set(function.block.contents()), self._coarsened_copy(function)
        if problem := self._problem(trial, before):
            remark(function, f"not coarsened: {problem}")
            for op in reversed(function.block.contents()):
                if op not in known:
                    op.remove()
            return
        remark(function, "coarsened by 4 x 4 workgroups where the grid is large")
        for op in reversed(function.body.contents()):
            op.remove()
        function.body.take(trial.body.contents())
        trial.remove()

    def _coarsened_copy(self, kernel: loom.FuncOp) -> loom.FuncOp:
        b = OpBuilder(kernel.block)
        b.before(kernel)
        Cloner(b).run([kernel])
        ops = kernel.block.contents()
        copy = ops[ops.index(kernel) - 1]
        assert isinstance(copy, loom.FuncOp)
        token = listener.set(None)
        try:
            interleave(copy, _FACTORS, self.checked)
        finally:
            listener.reset(token)
        return copy

    def _problem(self, trial: loom.FuncOp, before: int) -> str:
        loops = _long_loops(loom.hot_block(trial).walk())
        # The other is the version for small grids.
        if len(loops) != 2 or _loads(loops[0]) > before * _COPIES * _MOST_LOADS:
            return "its invocations share too few loads"
        if sum(loom.pointee_of(each).size for each in loom.globals_used(trial, "workgroup")) > coarsening.SHARED_BYTES:
            return "it would need too much workgroup memory"
        fits = pressure.RegisterPressure(trial).within(loops[0]) <= pressure.budget(trial, self.machine)
        return "" if fits else "it would need too many registers"


def interleave(kernel: loom.FuncOp, factors: tuple[int, ...], checked: bool, elements: int = 0) -> None:
    """Make each workgroup of a large grid do the work of so many on each axis. `elements` is as for `coarsen`."""
    tidy = SimplifyPass(), CsePass(), DcePass()
    coarsen = CoarsenPass(strided=factors, elements=elements)
    for each in (ScalarizeIntegersPass(), coarsen, *tidy, JamPass(checked), *tidy):
        each.run(kernel)
    RemoveBarriersPass().run(kernel)


def _long_loops(ops: list[Op]) -> list[loom.LoopOp]:
    """The outermost loops that load from a buffer, unless constants end them soon or they are to stay rolled."""
    outermost = (op for op in ops if isinstance(op, loom.LoopOp) and not (op.nounroll or loom.loops_around(op)))
    return [loop for loop in outermost if _loads(loop) and not InductionAnalysis(loop).trip_count(16, 0)]


def _loads(loop: loom.LoopOp) -> int:
    return sum(loom.space_of(op.args[0]) == "storage" for op in loop.body.find(loom.LoadOp))
