"""Cuts the forward sweep down to what the reverse sweep needs, and checks that the rest can be repeated."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator

from loomc.dialects import loom
from loomc.ir import Op, Value
from loomc.passes.canonical.dce import remove_dead
from loomc.passes.lower.differentiate.activity import Memory
from loomc.passes.lower.differentiate.reverse import order_error
from loomc.passes.lower.differentiate.rules import RuleOp


def prune(memory: Memory, forward: Collection[Op]) -> None:
    """A write to one of the kernel's own variables stays only for a read that may follow it."""
    kernel = memory.kernel
    for marker in kernel.body.find(RuleOp):
        marker.replace_with(*marker.args[: len(marker.outputs)])
    ops = kernel.body.walk()
    order = {op: at for at, op in enumerate(ops)}
    reads: defaultdict[Value | None, list[Op]] = defaultdict(list)
    for op in ops:
        for variable in map(memory.of, op.pointers_read()):
            if memory.writes.get(variable):
                reads[variable].append(op)
                reads[None] += [op] * (loom.space_of(variable) != "function")
    readers = {}
    for op in ops:
        written: list[Value | None] = [
            each for each in map(memory.of, op.pointers_written()) if memory.writes.get(each)
        ]
        is_barrier = op in forward and op.ordered_spaces() and not op.accesses_memory
        for key in [None] if is_barrier else written:
            start = order[[op, *loom.loops_around(op)][-1]]
            readers[op] = [each for each in reads[key] if order[each] > start]
    unrepeatable = [op for op in ops if op in forward and isinstance(op, loom.AtomicOp) and _is_racing(memory, op)]
    # The reverse sweep may pass a gradient to what a load has read, and yet not need its value.
    passing = {op for op in unrepeatable if not op.pointers_written() and op.result.type.kind == "f"}
    remove_dead(kernel, readers)
    for op in unrepeatable:
        if op in passing or (op.parent and op.result.first_use):
            raise order_error(op)


def _is_racing(memory: Memory, op: loom.AtomicOp) -> bool:
    """Whether an atomic has a result that may depend on the order of invocations."""
    if op.operation != "load":
        return bool(op.outputs)
    writes = {*memory.writes.get(memory.of(op.args[0]), ())}
    if loom.space_of(op.args[0]) == "storage":
        return bool(writes)
    neighbours = (x for step in (1, -1) for each in _until_barrier(op, step) for x in (each, *each.nested_ops()))
    return any(each in writes for each in neighbours)


def _until_barrier(op: Op, step: int) -> Iterator[Op]:
    """The ops that may run after an op, or before it, with no barrier between."""
    while not op.is_top_level:
        ops, parent = op.block.contents()[::step], op.block.parent_op()
        for each in ops[ops.index(op) + 1 :]:
            if _is_barrier(each):
                return
            yield each
        for each in ops if isinstance(parent, loom.LoopOp) else ():
            if _is_barrier(each):
                break
            yield each
        op = parent


def _is_barrier(op: Op) -> bool:
    return isinstance(op, loom.BarrierOp) and op.scope == "workgroup"


def drop_unused_buffers(kernel: loom.FuncOp) -> None:
    used = {loom.buffer_of(arg) for op in kernel.body.walk() for arg in op.args}
    kernel.keep_args([each in used or loom.space_of(each) == "immediate" for each in kernel.args])
