"""Keeps every access to memory within its array."""

from __future__ import annotations

from dataclasses import dataclass

from loomc.dialects import arith, loom
from loomc.dialects.core import Op, Value
from loomc.dialects.types import BOOL, U32
from loomc.passes.support.base import FunctionPass
from loomc.passes.support.folding import Folder
from loomc.passes.support.ranges import Ranges


@dataclass(frozen=True)
class CheckBoundsPass(FunctionPass):
    """Guards each load, store and atomic with an index that is not provably in range, so that it
    gives zeros and stores nothing. It needs calls inlined. Results do not change.

    The guard is a branch, which drivers turn into a predicate. Clamping the index would hide from
    them that neighbouring accesses share an address, and costs more.
    """

    name = "check-bounds"

    def run(self, function: loom.FuncOp) -> None:
        checker = _Checker(function)
        checker.ranges.walk(checker.visit)


class _Checker:
    def __init__(self, function: loom.FuncOp) -> None:
        self.b = Folder(function)
        self.ranges = Ranges(function)
        self.lengths: dict[Value, Value] = {}

    def length(self, array: Value) -> Value:
        """The length of the array that a pointer points to. A buffer's is read once, at the top."""
        b, count = self.b, loom.pointer_type(array).pointee.count
        if count:
            return b.constant(U32, count)
        root = loom.root_of(array)
        if root not in self.lengths:
            with b.at_top():
                held = loom.pointer_type(root).pointee
                array = root if array is root else b.access(root, held.count - 1)
                self.lengths[root] = b.pure(loom.LengthOp, (array,), U32)
        return self.lengths[root]

    def proven(self, array: Value, index: Value) -> bool:
        count = loom.pointer_type(array).pointee.count
        return self.ranges.of(index)[1] < count if count else self.ranges.below_length(index, array)

    def visit(self, op: Op) -> None:
        if not loom.accesses_memory(op):
            return
        b = self.b
        doubtful = [step.args for step in loom.path_of(op.args[0]) if not self.proven(*step.args)]
        if not doubtful:
            return
        b.before(op)
        inside = b.constant(BOOL, True)
        for array, index in doubtful:
            inside = b.op(arith.And, b.op(arith.Lt, index, self.length(array)), inside)
        zeros = [b.zero(result.type) for result in op.outputs]
        if inside.constant is False:
            op.replace_with(*zeros)
            return
        guard = b.when(inside, zeros)
        for old, new in zip(op.outputs, guard.outputs, strict=True):
            old.replace_with(new)
        guard.blocks[0].take([op])
        guard.blocks[0].insert(loom.YieldOp(op.outputs, span=op.span))
