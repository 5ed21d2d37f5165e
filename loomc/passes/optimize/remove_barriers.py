"""Removes the barriers that order nothing."""

from __future__ import annotations

from collections.abc import Iterator

from loomc.analysis.aliasing import AliasAnalysis, AliasClass
from loomc.dialects import loom
from loomc.ir import SHARED_SPACES, Op
from loomc.passes.support.base import FunctionPass, remark

#: With more ops than this on one side of it, a barrier stays.
_FARTHEST = 2000


class RemoveBarriersPass(FunctionPass):
    """Removes a barrier unless some memory is accessed both between it and the barrier before, and between it and the
    next, and is written on one of the two sides. An atomic on a buffer counts as writing every buffer that the kernel
    writes. It needs calls inlined. Results do not change.
    """

    name = "remove-barriers"

    def run(self, function: loom.FuncOp) -> None:
        barriers = function.body.find(loom.BarrierOp) if function.is_kernel else []
        aliases = AliasAnalysis(function) if barriers else None
        for barrier in barriers:
            assert aliases is not None
            before, after = (_accesses(aliases, _reached(barrier, forward)) for forward in (False, True))
            if (
                before is not None
                and after is not None
                and not any(before[x] or after[x] for x in before.keys() & after)
            ):
                remark(barrier, "removed a barrier that orders nothing")
                barrier.remove()


def _reached(barrier: loom.BarrierOp, forward: bool) -> Iterator[Op]:
    """The ops that may run between a barrier and the next, or the last, that is as strong."""
    op: Op = barrier
    # A jump may go past the next barrier, though nothing can go past the one before.
    may_leave = False
    while not isinstance(op, loom.FuncOp):
        ops = op.block.contents()
        for each in ops[ops.index(op) + 1 :] if forward else ops[: ops.index(op)][::-1]:
            if _stands_in(each, barrier) and not may_leave:
                return
            yield from (each, *each.nested_ops())
            may_leave |= forward and isinstance(each, loom.BranchOp) and any(map(loom.loop_exits, each.blocks))
        op = op.block.parent_op()
        if isinstance(op, loom.LoopOp):
            yield from op.nested_ops()
        may_leave |= forward and isinstance(ops[-1], (loom.BreakOp, loom.ContinueOp))


def _stands_in(op: Op, barrier: loom.BarrierOp) -> bool:
    return isinstance(op, loom.BarrierOp) and op.scope == "workgroup" and set(op.spaces) >= set(barrier.spaces)


def _accesses(aliases: AliasAnalysis, ops: Iterator[Op]) -> dict[AliasClass, bool] | None:
    """The shared memory that some ops access, with whether they write it. None if that is not known."""
    found: dict[AliasClass, bool] = {}
    for count, op in enumerate(ops):
        orders = op.ordering == "ordered" if isinstance(op, loom.AtomicOp) else isinstance(op, loom.MemoryBarrierOp)
        if op.opaque or count > _FARTHEST or orders:
            return None
        # Even a relaxed atomic may hand what is on the barrier's other side to or from another workgroup.
        if isinstance(op, loom.AtomicOp) and loom.space_of(op.args[0]) == "storage":
            found |= dict.fromkeys(aliases.clobbers(op), True)
        for pointer in op.pointers():
            if loom.space_of(pointer) in SHARED_SPACES or loom.is_handle(pointer):
                key = aliases.alias_class(pointer)
                found[key] = found.get(key, False) or pointer in op.pointers_written()
    return found
