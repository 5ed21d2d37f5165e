"""Fits WGSL's subgroup matrices to a device."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.passes import ModulePass

from loomc.dialects import loom, subgroup_matrix
from loomc.ir import ModuleOp, Op, top_level
from loomc.ir.subgroup_matrices import holds_matrix
from loomc.passes.canonical.build_ssa import TO_REGISTERS
from loomc.passes.canonical.dce import DcePass
from loomc.passes.canonical.localize_privates import LocalizePrivatesPass
from loomc.passes.canonical.simplify import SimplifyPass
from loomc.passes.optimize.unroll import UnrollPass
from loomc.passes.support.base import remark
from loomc.support import limits
from loomc.support.resources import Resources


@dataclass(frozen=True)
class LowerSubgroupMatricesPass(ModulePass):
    """Makes ops of the `matrix` dialect of a kernel's subgroup matrices, if its products are all among `matrices`.

    Those load and store only aligned rows in workgroup memory, so any other matrix passes through a copy there. Loops
    are unrolled first, since no array can hold such a matrix.

    In any other kernel, a few invocations of each subgroup hold some columns of a matrix each, and a product is
    shuffles and multiply-adds. With `shuffles` those may be the whole subgroup, and otherwise they are at most four.

    It needs SSA form and no calls. The rounding of a product depends on the options.
    """

    name = "lower-subgroup-matrices"
    workgroup_bytes: int = limits.VARIABLE_BYTES
    subgroup_size: int = 0
    shuffles: bool = False
    matrices: tuple[str, ...] = ()
    row_alignment: int = 16

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        variables = [each for each in top_level(op).contents() if _is_matrix_variable(each)]
        for kernel in loom.kernels(op):
            makers = kernel.body.find(subgroup_matrix.SubgroupMatrixOp, loom.ConstantOp)
            if variables or any(not each.outputs or holds_matrix(each.result.type) for each in makers):
                self._lower(kernel)
        for each in variables:
            each.remove()

    def _lower(self, kernel: loom.FuncOp) -> None:
        # Most kernels have no such matrices, and need not wait for these to load.
        from loomc.passes.lower.lower_subgroup_matrices import emulation, hardware

        unrolling = [UnrollPass(), *TO_REGISTERS, SimplifyPass()] * 2 * bool(self.matrices)
        for each in LocalizePrivatesPass(), *TO_REGISTERS, SimplifyPass(), *unrolling, DcePass():
            each.run(kernel)
        own = Resources(self.workgroup_bytes, self.subgroup_size, self.shuffles, self.matrices, self.row_alignment)
        lowering = hardware.Hardware(kernel, own)
        if obstacle := lowering.obstacle():
            remark(kernel, f"emulated the subgroup matrices, since {obstacle}")
            emulation.Emulation(kernel, own).run()
        else:
            lowering.run()


def _is_matrix_variable(op: Op) -> bool:
    return (
        isinstance(op, loom.GlobalOp)
        and loom.space_of(op.result) == "private"
        and holds_matrix(loom.pointee_of(op.result))
    )
