"""The fabric back end. It writes the configuration words of the design in `loomc/cosim/rtl`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from xdsl.passes import ModulePass

from loomc.backends.fabric.assembly import assemble
from loomc.backends.fabric.selection import select
from loomc.backends.interface import Backend, Binary, Settings
from loomc.dialects import arith, loom
from loomc.passes.legalize.emulate_float_ops import EmulateFloatOpsPass
from loomc.passes.lower.lower_bitwise import LowerBitwisePass
from loomc.support.targets import TARGETS, Target

#: A core does one thing in a cycle and waits for nothing, so copies of code would only use up contexts.
_OFF = TARGETS["lavapipe"].off | {"unswitch", "version-checks", "version-alignment", "licm"}


class FabricBackend(Backend):
    name = "fabric"
    #: No library is linked for these, so that the error names the user's own op.
    accurate_ops = tuple(kind.short for kind in arith.INEXACT)

    def machine(self, target: Target) -> Target:
        return replace(target, off=target.off | _OFF, fuses=True)

    def lowering(self, settings: Settings) -> list[ModulePass]:
        # A target with packed dot products has kept them until here.
        return [LowerBitwisePass(), *super().lowering(settings), EmulateFloatOpsPass()]

    def emit(self, kernels: Sequence[loom.FuncOp], settings: Settings, exact: bool) -> Binary:
        return Binary(assemble([select(kernel) for kernel in kernels]))


BACKEND = FabricBackend()
