"""Finds the buffers that a driver may treat as constant."""

from __future__ import annotations

from itertools import product, starmap

from loomc.analysis.aliasing import AliasAnalysis, written_globals
from loomc.dialects import loom
from loomc.ir import Block, Op, Value
from loomc.passes.support.base import FunctionPass, remark
from loomc.support.stack import recursive

#: With more loads or writes than this at stake, they are taken to alias.
_MOST_COMPARED = 128


class MarkReadOnlyPass(FunctionPass):
    """Lists in a kernel's `read_only` the group and binding of each storage buffer that it does not write, if the
    driver may then cache and reorder its loads even when another binding is the same buffer. That holds if no load
    follows a write that it may alias, and no load's value is needed after such a write.

    It needs calls inlined. Results do not change.
    """

    name = "mark-read-only"

    def run(self, function: loom.FuncOp) -> None:
        buffers = [each for each in function.args if loom.space_of(each) == "storage"]
        if not buffers:
            return
        ops = function.body.walk()
        unsafe = written_globals(function, ops)
        if not function.noalias and not unsafe.issuperset(buffers):
            _Hazards(AliasAnalysis(function, ops), unsafe).block(function.body)
        safe = [loom.global_of(each) for each in buffers if each not in unsafe]
        function.read_only = tuple([(each.group, each.binding) for each in safe])


def _in_storage(pointers: list[Value]) -> list[Value]:
    return [each for each in pointers if loom.space_of(each) == "storage"]


def _writes_storage(op: Op) -> bool:
    return op.opaque or bool(op.has_side_effects and _in_storage(op.pointers_written()))


class _Hazards:
    def __init__(self, aliases: AliasAnalysis, unsafe: set[Value]) -> None:
        self.aliases, self.unsafe = aliases, unsafe
        self.writes: list[Op] = []
        #: Whether a write may have come from another iteration of a loop, or from another invocation.
        self.anywhere = False
        #: The loads that no write has met since, and in order, those that one has.
        self.fresh: dict[Op, None] = {}
        self.stale: dict[Op, None] = {}
        #: What has been computed for some op with an effect.
        self.settled: set[Value] = set()

    @recursive
    def block(self, block: Block) -> None:
        for op in block.contents():
            if op.pure:
                continue
            if not isinstance(op, loom.YieldOp):
                self.settle(op)
            if op.accesses_memory and not op.ordered_spaces():
                self.read(op)
            repeats = isinstance(op, loom.LoopOp) and not self.anywhere and any(map(_writes_storage, op.nested_ops()))
            if op.opaque or repeats:
                self.anywhere, self.stale, self.fresh = True, self.stale | self.fresh, {}
            elif _writes_storage(op):
                too_many = len(self.fresh) > _MOST_COMPARED
                for load in [each for each in self.fresh if too_many or self.conflict(each, op)]:
                    self.stale[load] = self.fresh.pop(load)
                self.writes.append(op)
            # An atomic in workgroup memory may signal a write to a buffer too.
            if (spaces := op.ordered_spaces()) and (op.accesses_memory or "storage" in spaces):
                self.anywhere |= bool(self.writes)
            for inner in op.blocks:
                writes, stale = len(self.writes), len(self.stale)
                self.block(inner)
                if isinstance(inner.terminator, loom.ReturnOp) and not self.anywhere:
                    del self.writes[writes:]
                    self.fresh.update(self.stale.popitem() for _ in range(len(self.stale) - stale))

    def read(self, op: Op) -> None:
        if self.unsafe.issuperset(map(loom.buffer_of, _in_storage(op.pointers_read()))):
            return
        if self.anywhere or len(self.writes) > _MOST_COMPARED or any(self.conflict(op, each) for each in self.writes):
            self.spoil(op)
        else:
            self.fresh[op] = None

    def conflict(self, load: Op, write: Op) -> bool:
        return any(starmap(self.aliases.may_alias, product(load.pointers_read(), write.pointers_written())))

    def spoil(self, load: Op) -> None:
        for buffer in map(loom.buffer_of, _in_storage(load.pointers_read())):
            if buffer not in self.unsafe:
                remark(load, "its buffer is not marked read-only: if bound twice, a write might reach this load")
                self.unsafe.add(buffer)

    def settle(self, op: Op) -> None:
        """A driver could put off a load that an op's operands come from until now, or repeat it."""
        pending = list(op.args)
        while pending:
            value = pending.pop()
            source = value.op
            if source is not None and source in self.stale:
                self.spoil(source)
            elif source is not None and value not in self.settled and (source.pure or source.blocks):
                self.settled.add(value)
                pending += source.args
                if isinstance(source, loom.BranchOp):
                    pending += [end.args[value.index] for end in loom.yields(source)]
