"""Removes the memory barriers that WGSL has no way to write."""

from __future__ import annotations

from xdsl.context import Context
from xdsl.passes import ModulePass

from loomc.dialects import loom
from loomc.ir import SHARED_SPACES, ModuleOp, Op, top_level
from loomc.passes.support.base import PassContext

_PLAIN = loom.LoadOp, loom.StoreOp


class DropMemoryBarriersPass(ModulePass):
    """Removes each memory barrier, with a warning. It runs after every pass that moves accesses, so those stay in
    order, but a driver may then reorder them. The results of a single invocation do not change.

    WGSL's atomics are relaxed, so it also warns of an ordered one that may be handing on what plain stores wrote.
    """

    name = "drop-memory-barriers"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        assert isinstance(ctx, PassContext)
        for barrier in top_level(op).find(loom.MemoryBarrierOp):
            problem = "WGSL has no memory barrier, so other invocations may see these accesses in another order"
            ctx.report.warn(problem, barrier.span, "SPIR-V and PTX keep it, as do the vulkan and cuda devices")
            barrier.remove()
        for atomic in filter(None, map(_acquiring, loom.functions(op))):
            problem = "WGSL's atomics are relaxed, so this one does not make other invocations' stores visible"
            ctx.report.warn(problem, atomic.span, "SPIR-V and PTX keep its order, as do the vulkan and cuda devices")


def _acquiring(function: loom.FuncOp) -> Op | None:
    """The first ordered atomic whose result is used, if the function loads from shared memory that it stores to."""
    atomics = (op for op in function.body.find(loom.AtomicOp) if op.ordering == "ordered")
    first = next((op for op in atomics if op.outputs and op.result.users()), None)
    if first is None:
        return None
    loaded, stored = ({loom.root_of(op.args[0]) for op in function.body.find(kind)} for kind in _PLAIN)
    return first if any(loom.space_of(each) in SHARED_SPACES for each in loaded & stored) else None
