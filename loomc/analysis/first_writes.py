"""Proves that workgroup memory is written before it is read, so that it needs no zeroing.

Indices and conditions that depend on the local id alone are worked out for every invocation.
"""

from __future__ import annotations

import math
from functools import cached_property
from itertools import product
from typing import Any

from loomc.analysis.evaluation import fold_all
from loomc.analysis.uniformity import UniformityAnalysis
from loomc.dialects import loom
from loomc.ir import Block, Op, Type, Value
from loomc.support.stack import recursive

_DEPTH = 24
_LARGEST = 1 << 16
#: The analysis gives up after this many folds and offsets.
_EFFORT = 200_000

#: For each variable, the (invocation, byte offset) of the scalars that have surely been written.
_Writes = dict[Value, frozenset[tuple[int, int]]]


def read_before_written(kernel: loom.FuncOp, variables: list[Value]) -> set[Value]:
    """Those of a kernel's workgroup variables that it may read before it has written them."""
    analysis = _FirstWrites(kernel, variables)
    analysis.block(kernel.body, analysis.everyone, True)
    return analysis.unsafe


def _scalar_offsets(held: Type) -> list[int]:
    if not held.count:
        return [0]
    return [held.offset(i) + offset for i in range(held.count) for offset in _scalar_offsets(held.part(i))]


class _FirstWrites:
    def __init__(self, kernel: loom.FuncOp, variables: list[Value]) -> None:
        sizes = kernel.workgroup_size
        self.everyone = frozenset(range(math.prod(sizes)))
        self.ids = [(x, y, z) for z, y, x in product(*map(range, sizes[::-1]))]
        indices = sorted(self.everyone)
        self.builtins: dict[str, list[Any]] = {"local_invocation_id": self.ids, "local_invocation_index": indices}
        self.kernel = kernel
        self.unsafe = {each for each in variables if loom.pointee_of(each).size > _LARGEST}
        small = [each for each in variables if each not in self.unsafe]
        self.totals = {each: len(_scalar_offsets(loom.pointee_of(each))) for each in small}
        self.pending: _Writes = {}
        #: The offsets that a barrier has made visible to all.
        self.visible: dict[Value, frozenset[int]] = {}
        self.tables: dict[Value, list[Any] | None] = {}
        self.effort = 0

    @cached_property
    def varying(self) -> dict[Value, Op]:
        return UniformityAnalysis(self.kernel).varying

    def is_decided(self, root: Value) -> bool:
        return root in self.unsafe or len(self.visible.get(root, ())) == self.totals[root]

    def table(self, value: Value, depth: int = _DEPTH) -> list[Any] | None:
        """The value in each invocation, if the local id decides it."""
        op = value.op
        if value.constant is not None:
            return [value.constant] * len(self.ids)
        if value not in self.tables:
            found: list[Any] | None = None
            if isinstance(op, loom.BuiltinOp):
                found = self.builtins.get(op.builtin)
            elif op is not None and op.pure and op.args and depth and self.effort < _EFFORT:
                columns = [column for arg in op.args if (column := self.table(arg, depth - 1))]
                if len(columns) == len(op.args):
                    self.effort += len(self.ids)
                    found = fold_all(op, columns)
            self.tables[value] = None if found is None or None in found else found
        return self.tables[value]

    def touched(self, pointer: Value, lanes: frozenset[int]) -> frozenset[tuple[int, int]] | None:
        starts = dict.fromkeys(lanes, 0)
        for step in loom.path_of(pointer):
            whole, indices = loom.pointee_of(step.args[0]), self.table(step.args[1])
            if indices is None:
                return None
            inbounds = [lane for lane in starts if indices[lane] < whole.count]
            starts = {lane: starts[lane] + whole.offset(indices[lane]) for lane in inbounds}
        offsets = _scalar_offsets(loom.pointee_of(pointer))
        self.effort += len(lanes) * len(offsets)
        if self.effort >= _EFFORT:
            return None
        return frozenset((lane, start + offset) for lane, start in starts.items() for offset in offsets)

    @recursive
    def block(self, block: Block, lanes: frozenset[int], together: bool) -> frozenset[int]:
        """`lanes` surely run the block if any invocation does. Returns those of them that surely go on after it."""
        for op in block.contents():
            if op.blocks and all(map(self.is_decided, self.totals)):
                # Nothing in the rest of this block can read what is unwritten.
                return frozenset()
            if isinstance(op, loom.BranchOp):
                lanes = self.branch(op, lanes, together)
            elif isinstance(op, loom.LoopOp):
                before = self.pending, self.visible
                for inner in op.blocks:
                    self.block(inner, lanes if inner is op.body else frozenset(), together)
                    self.pending, self.visible = before
                if op.body.find(loom.ReturnOp):
                    lanes = frozenset()
            elif isinstance(op, loom.BarrierOp):
                if together and "workgroup" in op.spaces and op.scope == "workgroup" and self.effort < _EFFORT:
                    self.effort += sum(len(writes) // 8 + 1 for writes in self.pending.values())
                    self.visible = {root: frozenset(at for _, at in writes) for root, writes in self.pending.items()}
            elif op.accesses_memory:
                self.access(op, lanes)
        return lanes if isinstance(block.terminator, loom.YieldOp) else frozenset()

    def access(self, op: Op, lanes: frozenset[int]) -> None:
        if op.opaque:
            self.unsafe.update([root for root in self.totals if not self.is_decided(root)])
        read = op.pointers_read()
        for pointer in op.pointers():
            root = loom.root_of(pointer)
            if root not in self.totals or self.is_decided(root):
                continue
            if pointer in read:
                reads = self.touched(pointer, self.everyone)
                if reads is None or not self.visible.get(root, frozenset()).issuperset(at for _, at in reads):
                    self.unsafe.add(root)
            # Any other op's trait says only that it may write.
            elif isinstance(op, (loom.StoreOp, loom.AtomicOp)) and (writes := self.touched(pointer, lanes)):
                self.effort += (len(self.pending) + len(self.pending.get(root, ()))) // 16
                self.pending = self.pending | {root: writes.union(self.pending.get(root, ()))}

    def branch(self, op: loom.BranchOp, lanes: frozenset[int], together: bool) -> frozenset[int]:
        selectors = self.table(op.args[0])
        if selectors is not None:
            shares = [frozenset(lane for lane in lanes if op.chosen(selectors[lane]) is each) for each in op.blocks]
            return frozenset().union(*(self.block(*each, False) for each in zip(op.blocks, shares, strict=True)))
        uniform = op.args[0] not in self.varying
        before = self.pending, self.visible
        ends = []
        for block in op.blocks:
            going_on = self.block(block, lanes, together and uniform)
            # Where all take one way, a way that leaves says nothing about the code after the branch.
            if not (together and uniform) or isinstance(block.terminator, loom.YieldOp):
                ends.append((going_on, self.pending))
            self.pending, self.visible = before
        if not ends:
            return frozenset()
        first = ends[0][1]
        if first is not self.pending:
            self.pending = {root: first[root].intersection(*(end.get(root, ()) for _, end in ends)) for root in first}
        return lanes.intersection(*(going_on for going_on, _ in ends))
