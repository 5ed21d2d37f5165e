"""Inlines the functions that have just been linked."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.passes import ModulePass

from loomc.dialects import loom
from loomc.ir import ModuleOp
from loomc.passes.canonical.build_ssa import TO_REGISTERS
from loomc.passes.canonical.cse import CsePass
from loomc.passes.canonical.dce import DcePass
from loomc.passes.canonical.inline import InlinePass
from loomc.passes.canonical.simplify import SimplifyPass


@dataclass(frozen=True)
class InlineLibrariesPass(ModulePass):
    """If a module has functions beside its kernels, inlines them, rebuilds SSA form, and with `simplify` cleans up
    after them. Most modules link nothing, and so pay for none of that. Results do not change.
    """

    name = "inline-libraries"
    simplify: bool = True

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if loom.functions(op) != loom.kernels(op):
            cleanup = (SimplifyPass(), CsePass(), DcePass()) * self.simplify
            for each in (InlinePass(), *TO_REGISTERS, *cleanup):
                each.apply(ctx, op)
