"""Coarsens ahead of time a kernel whose workgroups are too brief to keep memory busy."""

from __future__ import annotations

import math
from dataclasses import dataclass

from loomc.analysis import coarsening
from loomc.analysis.aliasing import reads_buffer
from loomc.analysis.strides import StrideAnalysis
from loomc.dialects import arith, loom
from loomc.passes.canonical.scalarize_integers import ScalarizeIntegersPass
from loomc.passes.optimize.coarsen_products import interleave
from loomc.passes.optimize.unroll import size_of
from loomc.passes.support.base import FunctionPass

_FACTOR = 4
#: A narrower workgroup gains more from `swizzle-ids`.
_NARROWEST = 16
_MOST_OPS, _MOST_ROW_OPS, _MOST_LOADS = 160, 256, 8
#: A workgroup whose store spans more bytes than this keeps memory busy as it is.
_MOST_STORED = 1024
#: The factor for a kernel with a workgroup to a row, and the longest row, in elements, for which that gains.
_ROW_FACTOR, _LONGEST_ROW = 2, 2048
#: Such a row seldom has the 8 iterations that `partial-unroll` would take at a time.
_ROW_UNROLL = 4


@dataclass(frozen=True)
class CoarsenStreamsPass(FunctionPass):
    """Has one workgroup do the work of 4, in a short kernel that loads a few values, stores side by side, and has no
    loop, atomic or transcendental function. Their loads then overlap. The host's dispatch stays as it is.

    A short kernel with barriers whose loops read a buffer, such as a reduction of rows, gets a factor of 2 where its
    buffers turn out to be so small that each workgroup has little to do.

    It needs calls inlined and workgroup memory zeroed, and bounds not yet checked. Results do not change.
    """

    name = "coarsen-streams"
    checked: bool = True

    def run(self, function: loom.FuncOp) -> None:
        if not function.is_kernel or function.grid or function.workgroup_size[0] < _NARROWEST:
            return
        ops = [op for op in function.body.walk() if not isinstance(op, loom.ConstantOp)]
        size, loops = sum(map(size_of, ops)), function.body.find(loom.LoopOp)
        if not 0 < sum(map(reads_buffer, ops)) <= _MOST_LOADS or function.body.find(loom.AtomicOp, loom.VarOp):
            return
        if loops:
            is_row = function.workgroup_size[1:] == (1, 1) and function.body.find(loom.BarrierOp)
            if is_row and size <= _MOST_ROW_OPS and all(map(_is_sweep, loops)) and _can_merge(function, _ROW_FACTOR):
                self._coarsen_rows(function)
        elif size <= _MOST_OPS and not function.body.find(*arith.TRANSCENDENTAL):
            ScalarizeIntegersPass().run(function)
            steps = [step.x for op, step in StrideAnalysis(function.body.walk()).accesses() if op.pointers_written()]
            is_spread = any(steps) or coarsening.cooperates(function)
            stored = max(steps, default=0) * math.prod(function.workgroup_size)
            if is_spread and stored <= _MOST_STORED and _can_merge(function, _FACTOR):
                interleave(function, (_FACTOR, 1, 1), self.checked)

    def _coarsen_rows(self, function: loom.FuncOp) -> None:
        interleave(function, (_ROW_FACTOR, 1, 1), self.checked, _LONGEST_ROW)
        # The kernel is now one branch, whose first block is for short rows.
        for branch in function.body.contents():
            for loop in branch.blocks[0].find(loom.LoopOp) if isinstance(branch, loom.IfOp) else ():
                if not (loop.unroll or loop.nounroll):
                    loop.unroll = _ROW_UNROLL


def _can_merge(kernel: loom.FuncOp, factor: int) -> bool:
    shared = sum(loom.pointee_of(each).size for each in loom.globals_used(kernel, "workgroup"))
    fits = factor * shared <= coarsening.SHARED_BYTES // 2 and not any(map(loom.is_handle, kernel.args))
    return fits and not coarsening.obstacle(kernel)


def _is_sweep(loop: loom.LoopOp) -> bool:
    """Whether it is an innermost loop that reads a buffer, and has no barrier."""
    return not loop.body.find(loom.LoopOp, loom.BarrierOp) and any(map(reads_buffer, loop.nested_ops()))
