"""Index-set splitting: gives the interior of a known grid a version without tests for edges."""

from __future__ import annotations

from loomc.analysis.coarsening import obstacle
from loomc.analysis.grid_regions import Box, interior_box, live_box
from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import Value
from loomc.passes.canonical.cse import CsePass
from loomc.passes.support import versions
from loomc.passes.support.base import TunedPass, remark
from loomc.passes.support.folding import FoldingBuilder

#: A subgroup that lies across an edge runs both versions, so an axis is not split if more than this share would.
_MOST_AT_EDGES = 1 / 4


class SplitGridPass(TunedPass):
    """Finds the box of ids within which a kernel's comparisons, clamps and bounds checks always go one way, and copies
    the body for it. `simplify-ranges` then removes them there. Invocations past the last that has any effect skip both.

        if 0 < i < 999:                       if 0 < id < 999: y[i] = x[i - 1] + x[i + 1]      after simplifying
            y[i] = x[i - 1] + x[i + 1]   ->   elif id < 1000: the body as it was

    It needs `coarsen`, which leaves one id for each axis. Results do not change.
    """

    name = "split-grid"

    def run(self, function: loom.FuncOp) -> None:
        if not function.grid or obstacle(function):
            return
        versions.single_exit(function)
        b, axes = FoldingBuilder(function), self._axes(function)
        whole: Box = {}
        with b.at_top():
            for axis, name, count, _ in axes:
                whole[b.extract(b.builtin(name), axis)] = 0, count - 1
        # The kernel's own reads of the ids become these.
        CsePass().run(function)
        live = live_box(function, whole)
        interior = interior_box(function, live)
        for (id_, (low, high)), (*_, width) in zip(dict(interior).items(), axes, strict=True):
            last = live[id_][1]
            if -(-low // width) - (high - last) // width > (last // width + 1) * _MOST_AT_EDGES:
                interior[id_] = live[id_]
        block = loom.hot_block(function)
        ops = [op for op in versions.work_in(block) if not _reads_id(op.outputs, whole)]
        if not ops:
            return
        b.before(ops[0])
        if live != whole:
            guard = b.when(_is_within(b, live, whole))
            guard.blocks[0].take(ops)
            guard.blocks[0].insert(loom.YieldOp(span=guard.span))
            b.before(ops[0])
        if interior != live:
            remark(function, "the interior of the grid has a version without tests for edges")
            versions.duplicate(b, _is_within(b, interior, live), ops)

    def _axes(self, kernel: loom.FuncOp) -> list[tuple[int, str, int, int]]:
        """Each axis with the builtin to go by, how many values that has, and how many of them one subgroup spans."""
        ops, found, lanes = kernel.body.walk(), [], self.machine.subgroup_size
        reads = [(op.index, op.args[0].op) for op in ops if isinstance(op, loom.ExtractOp)]
        by_group = {axis for axis, op in reads if isinstance(op, loom.BuiltinOp) and op.builtin == "workgroup_id"}
        # A workgroup with barriers must take one way as a whole.
        together = any(op.convergent for op in ops)
        for axis, (groups, size) in enumerate(zip(kernel.grid, kernel.workgroup_size, strict=True)):
            if together or axis in by_group:
                found.append((axis, "workgroup_id", groups, 1))
            else:
                found.append((axis, "global_invocation_id", groups * size, min(size, lanes)))
            lanes = max(lanes // size, 1)
        return [each for each in found if each[2] > 1]


def _reads_id(results: tuple[Value, ...], ids: Box) -> bool:
    """Whether these are the results of one of the ops that read the ids."""
    return any(each in ids or (id_.op and each in id_.op.args) for each in results for id_ in ids)


def _is_within(b: Builder, box: Box, outer: Box) -> Value:
    tests = [b.op(arith.Le, low, id_) for id_, (low, _) in box.items() if low > outer[id_][0]]
    tests += [b.op(arith.Le, id_, high) for id_, (_, high) in box.items() if high < outer[id_][1]]
    return b.reduce(arith.And, tests)
