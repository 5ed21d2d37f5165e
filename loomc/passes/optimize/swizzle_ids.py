"""Renumbers the invocations of a grid, so that those of a subgroup access neighbouring memory."""

from __future__ import annotations

import math

from loomc.analysis import coarsening
from loomc.analysis.strides import StrideAnalysis, Strides
from loomc.dialects import loom
from loomc.dialects.arith import Add, And, Div, Le, Mul, Rem, Select, Sub
from loomc.ir import Op, Value
from loomc.passes.canonical.scalarize_integers import ScalarizeIntegersPass
from loomc.passes.support import versions
from loomc.passes.support.base import TunedPass, remark
from loomc.passes.support.folding import FoldingBuilder
from loomc.passes.support.ids import replace_ids

#: Memory moves in pieces of this many bytes.
_SEGMENT = 64
#: A store to part of a segment costs as much as this many loads, and a loop counts for this many iterations.
_STORE, _ITERATIONS = 2, 8
#: A new shape must cost less than this share of the old one.
_WORTHWHILE = 0.75

#: How many invocations a subgroup spans on x and on y.
_Shape = tuple[int, int]


class SwizzleIdsPass(TunedPass):
    """Changes which of the source's invocations each real one stands for, so that a subgroup covers the rectangle of
    the grid in which its accesses touch the fewest segments of memory. Where that is wider or taller than a workgroup,
    several workgroups share out their invocations anew. The host's dispatch stays as it is.

        b[x * n + y] = a[y * n + x]      in workgroups of 16 x 16, a subgroup covers 4 x 8 in place of 16 x 2

    It leaves a kernel whose invocations work together. It needs calls inlined. Results do not change.
    """

    name = "swizzle-ids"

    def run(self, function: loom.FuncOp) -> None:
        lanes, size = self.machine.subgroup_size, function.workgroup_size
        if not function.is_kernel or size[1] == 1 or math.prod(size) < lanes or math.prod(size).bit_count() > 1:
            return
        if coarsening.cooperates(function) or coarsening.obstacle(function) or any(map(loom.is_handle, function.args)):
            return
        ScalarizeIntegersPass().run(function)
        accesses = list(StrideAnalysis(function.body.walk()).accesses())
        shapes = [(lanes >> shift, 1 << shift) for shift in range(lanes.bit_length())]
        # Workgroups share out their invocations along one axis only.
        shapes = [(x, y) for x, y in shapes if x <= size[0] or y <= size[1]]
        costs = {shape: sum(_weight(op) * _segments(strides, shape) for op, strides in accesses) for shape in shapes}
        best, width = min(costs, key=costs.__getitem__), min(size[0], lanes)
        if costs[best] < costs[width, lanes // width] * _WORTHWHILE:
            remark(function, f"each subgroup covers {best[0]} x {best[1]} invocations of the grid")
            _swizzle(function, best)


def _weight(op: Op) -> int:
    return int(_ITERATIONS ** len(loom.loops_around(op))) * (_STORE if op.pointers_written() else 1)


def _segments(strides: Strides, shape: _Shape) -> float:
    """How many segments the accesses of one subgroup touch."""
    return math.prod(max(count * min(step / _SEGMENT, 1), 1) for step, count in zip(strides, shape, strict=True))


def _swizzle(kernel: loom.FuncOp, shape: _Shape) -> None:
    b, size, builtins = FoldingBuilder(kernel), kernel.workgroup_size, kernel.body.find(loom.BuiltinOp)
    b.before(versions.work_in(kernel.body)[0])
    b.span = kernel.span
    # A tile is as many workgroups as one subgroup needs, which lie along a single axis.
    axis = int(shape[1] > size[1])
    count = max(shape[axis] // size[axis], 1)
    extents = [each * (count if at == axis else 1) for at, each in enumerate(size)]
    group = b.parts(b.builtin("workgroup_id"))
    member = b.op(Rem, group[axis], count)
    group[axis] = b.op(Sub, group[axis], member)
    rest, digits = b.op(Add, b.op(Mul, member, math.prod(size)), b.builtin("local_invocation_index")), list[Value]()
    for radix in (*shape, extents[0] // shape[0], extents[1] // shape[1]):
        digits.append(b.op(Rem, rest, radix))
        rest = b.op(Div, rest, radix)
    within = [*(b.op(Add, b.op(Mul, digits[at + 2], shape[at]), digits[at]) for at in range(2)), rest]
    position = [b.op(Add, b.op(Mul, group[at], size[at]), within[at]) for at in range(3)]
    if count > 1:
        # The workgroups past the last whole tile keep their ids.
        is_whole = b.op(Le, b.op(Add, group[axis], count), b.extract(b.builtin("num_workgroups"), axis))
        own = b.parts(b.builtin("global_invocation_id"))
        position = [b.op(Select, is_whole, *pair) for pair in zip(position, own, strict=True)]
    groups = [b.op(Div, *pair) for pair in zip(position, size, strict=True)]
    local = [b.op(And, each, extent - 1) for each, extent in zip(position, size, strict=True)]
    replace_ids(b, builtins, list(zip(position, groups, local, strict=True)), size)
