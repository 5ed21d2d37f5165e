"""Removes the memory barriers that WGSL has no way to write."""

from __future__ import annotations

from xdsl.context import Context
from xdsl.passes import ModulePass

from loomc.dialects import loom
from loomc.ir import ModuleOp, top_level
from loomc.passes.support.base import PassContext


class DropMemoryBarriersPass(ModulePass):
    """Removes each memory barrier, with a warning. It runs after every pass that moves accesses, so those stay in
    order, but a driver may then reorder them. The results of a single invocation do not change.
    """

    name = "drop-memory-barriers"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        assert isinstance(ctx, PassContext)
        for barrier in top_level(op).find(loom.MemoryBarrierOp):
            problem = "WGSL has no memory barrier, so other invocations may see these accesses in another order"
            ctx.report.warn(problem, barrier.span, "SPIR-V and PTX keep it, as do the vulkan and cuda devices")
            barrier.remove()
