"""The PTX back end. It writes text for sm_70 and later, from legalised IR. `docs/reference/binaries.md` has the ABI."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from xdsl.passes import ModulePass

from loomc.backends.interface import Backend, Binary, Settings
from loomc.backends.ptx import matrices, ptxas
from loomc.backends.ptx.kernel import KernelWriter, symbol
from loomc.backends.ptx.memory import Tables
from loomc.dialects import chunk, loom, matrix
from loomc.ir import Op
from loomc.passes.legalize.driver_workarounds import DriverWorkaroundsPass
from loomc.passes.optimize.expose_offsets import ExposeOffsetsPass
from loomc.support.targets import FLOAT_CONTROLS, Target

_HEADER = "// Written by loomc.\n.version {}\n.target sm_{}\n.address_size 64\n"


class PtxBackend(Backend):
    name = "ptx"
    default_target = "hopper"
    accurate_ops = ("div", "sqrt", "ldexp", "mantissa", "exponent")
    missing_ops = ("asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh")
    _adds_f64 = True
    _always_fuses = True

    def machine(self, target: Target) -> Target:
        # A stencil that is coarsened by guess takes a tenth longer through PTX.
        return replace(target, divides_f64=True, float_controls=FLOAT_CONTROLS, off=target.off | {"coarsen-streams"})

    def lowering(self, settings: Settings) -> list[ModulePass]:
        offsets = [ExposeOffsetsPass()] * (settings.opt == 2)
        return [*offsets, *super().lowering(settings), DriverWorkaroundsPass(ptx=True)]

    def supports(self, op: Op) -> bool:
        if isinstance(op, (matrix.PackOp, matrix.UnpackOp)):
            return False
        return isinstance(op, (matrix.MatrixOp, chunk.ChunkOp)) or super().supports(op)

    def emit(self, kernels: Sequence[loom.FuncOp], settings: Settings, exact: bool) -> Binary:
        """Every device that takes PTX has every feature."""
        tables, aligned = Tables(), "alignment" not in settings.missing
        entries = [KernelWriter(kernel, tables, settings.fast, aligned).write() for kernel in kernels]
        header = _HEADER.format(*matrices.version_for(kernels))
        return Binary("\n".join([header, *tables.declarations, *entries]).encode())

    def symbol(self, kernel: loom.FuncOp) -> str:
        return symbol(kernel)

    def validate(self, code: bytes) -> None:
        ptxas.validate(code)


BACKEND = PtxBackend()
