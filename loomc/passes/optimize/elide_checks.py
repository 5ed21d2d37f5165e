"""Removes the run-time checks, and the wraps of negative indices, that can never take effect."""

from __future__ import annotations

from loomc.analysis.ranges import RangeAnalysis
from loomc.dialects import arith, loom
from loomc.ir import BOOL, U32, Block, Op, Value
from loomc.passes.canonical.cse import CsePass
from loomc.passes.support.base import FunctionPass, remark
from loomc.passes.support.checks import has_checks, is_required
from loomc.passes.support.folding import FoldingBuilder
from loomc.passes.support.regions import remove_unused
from loomc.support.stack import recursive


class ElideChecksPass(FunctionPass):
    """Replaces a `wrap_index` whose index is never negative by that index. Removes a `require` whose operand follows
    from the ranges of integers and the branches on the way to it, or that an earlier one has tested already.

    It needs SSA form. Results do not change.
    """

    name = "elide-checks"

    def run(self, function: loom.FuncOp) -> None:
        if not has_checks(function):
            return
        # A fact is about one value, so equal ones must be the same.
        CsePass().run(function)
        b, ranges = FoldingBuilder(function), RangeAnalysis(function)

        def visit(op: Op) -> None:
            if isinstance(op, loom.WrapIndexOp) and ranges.tight(op.args[0])[0] >= 0:
                b.before(op)
                index = b.convert(op.args[0], U32)
                ranges.inherit(index, op.result)
                op.replace_with(index)
            elif isinstance(op, arith.Lt) and is_required(op) and ranges.proves(op.result):
                # Only its first use is known to be here, but whatever holds here holds for the later ones.
                remark(op, "removed a check that cannot fail")
                op.replace_with(b.constant(BOOL, True))
            elif isinstance(op, loom.RequireOp) and ranges.proves(op.args[0]):
                op.remove()

        ranges.walk(visit)
        CsePass().run(function)
        _remove_repeats(function.body, set())
        remove_unused(function.body)


@recursive
def _remove_repeats(block: Block, tested: set[Value]) -> None:
    own = []
    for op in block.contents():
        if isinstance(op, loom.RequireOp) and op.args[0] in tested:
            op.remove()
        elif isinstance(op, loom.RequireOp):
            tested.add(op.args[0])
            own.append(op.args[0])
        for inner in op.blocks:
            _remove_repeats(inner, tested)
    tested.difference_update(own)
