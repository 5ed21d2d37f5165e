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
_MOST_OPS, _MOST_LOADS = 160, 8
#: A workgroup whose store spans more bytes than this keeps memory busy as it is.
_MOST_STORED = 1024


@dataclass(frozen=True)
class CoarsenStreamsPass(FunctionPass):
    """Has one workgroup do the work of 4, in a short kernel that loads a few values, stores side by side, and has no
    loop, atomic or transcendental function. Their loads then overlap. The host's dispatch stays as it is.

    It needs calls inlined and workgroup memory zeroed, and bounds not yet checked. Results do not change.
    """

    name = "coarsen-streams"
    checked: bool = True

    def run(self, function: loom.FuncOp) -> None:
        if not function.is_kernel or function.grid or function.workgroup_size[0] < _NARROWEST:
            return
        ops = [op for op in function.body.walk() if not isinstance(op, loom.ConstantOp)]
        if sum(map(size_of, ops)) > _MOST_OPS or not 0 < sum(map(reads_buffer, ops)) <= _MOST_LOADS:
            return
        if function.body.find(loom.LoopOp, loom.AtomicOp, loom.VarOp, *arith.TRANSCENDENTAL):
            return
        ScalarizeIntegersPass().run(function)
        steps = [step.x for op, step in StrideAnalysis(function.body.walk()).accesses() if op.pointers_written()]
        is_spread = any(steps) or coarsening.cooperates(function)
        stored = max(steps, default=0) * math.prod(function.workgroup_size)
        if not is_spread or stored > _MOST_STORED or coarsening.obstacle(function):
            return
        shared = sum(loom.pointee_of(each).size for each in loom.globals_used(function, "workgroup"))
        if _FACTOR * shared <= coarsening.SHARED_BYTES // 2 and not any(map(loom.is_handle, function.args)):
            interleave(function, (_FACTOR, 1, 1), self.checked)
