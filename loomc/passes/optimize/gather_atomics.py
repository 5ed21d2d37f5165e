"""Privatisation: gathers a workgroup's atomics in workgroup memory, and applies the totals once."""

from __future__ import annotations

import math
from dataclasses import dataclass

from loomc.analysis import coarsening
from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import U32, Array, Value, array, constants, pointer, scalar_of
from loomc.passes.optimize.coarsen import CoarsenPass
from loomc.passes.support import versions
from loomc.passes.support.base import FunctionPass, remark
from loomc.passes.support.folding import FoldingBuilder
from loomc.passes.support.interface import add_global
from loomc.passes.support.lengths import Lengths
from loomc.passes.support.regions import can_nest


@dataclass(frozen=True)
class GatherAtomicsPass(FunctionPass):
    """If a kernel only updates a small buffer of integers, by one kind of atomic and without using the results, each
    workgroup updates a copy in workgroup memory. At its end, it applies the elements that have changed to the buffer.

        atomicAdd(&counts[bin], 1)      ->      atomicAdd(&mine[bin], 1); barrier
                                                for i in its share: if mine[i] != 0: atomicAdd(&counts[i], mine[i])

    Where an invocation makes too few updates to pay for applying an array, a workgroup of a large grid does the work of
    `rounds`. It needs calls inlined, and bounds not yet checked. Results do not change.
    """

    name = "gather-atomics"
    rounds: int = 1

    def run(self, function: loom.FuncOp) -> None:
        if not function.is_kernel or not coarsening.gathered_buffers(function) or not can_nest(function, 4):
            return
        versions.single_exit(function)
        # This is asked first, since `coarsen` hides that a load which follows an update is another invocation's.
        buffers = coarsening.gathered_buffers(function)
        is_brief = not function.body.find(loom.LoopOp) and not coarsening.cooperates(function)
        if self.rounds > 1 and is_brief and any(isinstance(loom.pointee_of(each), Array) for each in buffers):
            CoarsenPass(rounds=self.rounds).run(function)
        for buffer in buffers:
            updates = [op for op in function.body.find(loom.AtomicOp) if loom.root_of(op.args[0]) is buffer]
            remark(updates[0], "gathered in workgroup memory first")
            _gather(FoldingBuilder(function), buffer, updates)


def _gather(b: Builder, buffer: Value, updates: list[loom.AtomicOp]) -> None:
    kernel, operation, held = b.function, updates[0].operation, loom.pointee_of(buffer)
    element, type_ = loom.pointee_of(updates[0].args[0]), updates[0].args[1].type
    room = 1 if held is element else loom.length_of(buffer) or coarsening.UNKNOWN_LENGTH
    mine = add_global(kernel, pointer("workgroup", array(element, room)), symbol=loom.global_of(buffer).symbol)
    scalar = scalar_of(type_)
    neutral = {"min": scalar.highest, "max": scalar.lowest, "and": constants.fit(scalar, -1)}.get(operation, 0)
    first = versions.work_in(kernel.body)[0]
    length = b.constant(U32, 1) if held is element else Lengths(b).of(buffer)
    b.before(first)
    fits = b.op(arith.Le, length, room)

    def clear(index: Value) -> None:
        b.atomic("store", b.access(mine, index), b.constant(type_, neutral))

    def apply(index: Value) -> None:
        total = b.atomic("load", b.access(mine, index)).result
        with b.only_if(b.op(arith.Ne, total, neutral)):
            place = buffer if held is element else b.access(buffer, index)
            b.atomic("add" if operation == "sub" else operation, place, total)

    lane, lanes = b.builtin("local_invocation_index"), math.prod(kernel.workgroup_size)
    with b.only_if(fits):
        b.count(lane, length, lanes, clear)
        b.barrier()
    for op in updates:
        b.before(op)
        branch = b.branch(fits)
        with b.inside(branch.blocks[0]):
            # An index past the buffer's end reaches an element that is never applied, or none.
            b.atomic(
                operation, b.access(mine, 0 if held is element else loom.path_of(op.args[0])[0].args[1]), op.args[1]
            )
            b.add(loom.YieldOp)
        branch.blocks[1].take([op])
        branch.blocks[1].insert(loom.YieldOp(span=op.span))
    b.before(kernel.body.terminator)
    with b.only_if(fits):
        b.barrier()
        b.count(lane, length, lanes, apply)
