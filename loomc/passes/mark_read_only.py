"""Finds the buffers that a driver may treat as constant."""

from __future__ import annotations

from dataclasses import dataclass

from loomc.dialects import loom
from loomc.dialects.core import Block, Op, Value
from loomc.passes.support.aliases import Aliases
from loomc.passes.support.base import FunctionPass
from loomc.passes.support.remarks import remark

#: With more loads or writes than this at stake, they are taken to meet.
_MOST_COMPARED = 128


@dataclass(frozen=True)
class MarkReadOnlyPass(FunctionPass):
    """Lists in a kernel's `read_only` the group and binding of each storage buffer that it does not write, if the
    driver may then cache and reorder its loads even when another binding is the same buffer. That holds if no load
    follows a write that it may meet, and each is used up by the time of such a write.

    It needs calls inlined. Results do not change.
    """

    name = "mark-read-only"

    def run(self, function: loom.FuncOp) -> None:
        buffers = [each for each in function.args if loom.pointer_type(each).space == "storage"]
        if not buffers:
            return
        ops = function.body.everything()
        unsafe = {loom.buffer_of(op.args[0]) for op in ops if loom.writes_memory(op)}
        if not function.data.get("distinct") and not unsafe.issuperset(buffers):
            _Hazards(Aliases(function, ops), unsafe).block(function.body)
        safe = [each.op.data for each in buffers if each not in unsafe and each.op]
        function.data["read_only"] = tuple([(data["group"], data["binding"]) for data in safe])


def _writes_storage(op: Op) -> bool:
    return loom.writes_memory(op) and loom.pointer_type(op.args[0]).space == "storage"


class _Hazards:
    def __init__(self, aliases: Aliases, unsafe: set[Value]) -> None:
        self.aliases, self.unsafe = aliases, unsafe
        self.writes: list[Op] = []
        #: Whether a write may have come from another run of a loop, or from another invocation.
        self.anywhere = False
        #: The loads that a driver could still put off.
        self.loose: dict[Op, None] = {}
        self.settled: set[Value] = set()

    def block(self, block: Block) -> None:
        for op in block.contents():
            if op.pure:
                continue
            if isinstance(op, loom.LoadOp):
                self.load(op)
                continue
            if not isinstance(op, (loom.YieldOp, loom.VarOp)):
                self.settle(op)
            if _writes_storage(op):
                for load in [each for each in self.loose if len(self.loose) > _MOST_COMPARED or self.meet(each, op)]:
                    self.spoil(load)
                self.writes.append(op)
            elif isinstance(op, loom.LoopOp):
                self.anywhere |= any(_writes_storage(each) for inner in op.blocks for each in inner.everything())
            if isinstance(op, loom.AtomicOp) or (isinstance(op, loom.BarrierOp) and "storage" in op.data):
                self.anywhere |= bool(self.writes)
            for inner in op.blocks:
                before = len(self.writes)
                self.block(inner)
                if isinstance(inner.terminator, loom.ReturnOp) and not self.anywhere:
                    del self.writes[before:]

    def load(self, op: Op) -> None:
        if loom.pointer_type(op.args[0]).space != "storage" or loom.buffer_of(op.args[0]) in self.unsafe:
            return
        self.loose[op] = None
        if self.anywhere or len(self.writes) > _MOST_COMPARED or any(self.meet(op, each) for each in self.writes):
            self.spoil(op)

    def meet(self, load: Op, write: Op) -> bool:
        return self.aliases.may_meet(load.args[0], write.args[0])

    def spoil(self, load: Op) -> None:
        del self.loose[load]
        if (buffer := loom.buffer_of(load.args[0])) not in self.unsafe:
            remark(load, "its buffer is not marked read-only: if bound twice, a write might reach this load")
            self.unsafe.add(buffer)

    def settle(self, op: Op) -> None:
        """The loads that an op's operands come from have happened by the time that it runs."""
        pending = list(op.args)
        while pending:
            value = pending.pop()
            if value not in self.settled and (source := value.op) is not None:
                self.settled.add(value)
                self.loose.pop(source, None)
                pending += source.args
                if isinstance(source, loom.BranchOp):
                    pending += [end.args[value.index] for end in loom.yields(source)]
