"""Replaces the dynamic indices of a small local array by selects."""

from __future__ import annotations

from loomc.analysis.ranges import RangeAnalysis
from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import Array, Op, Value
from loomc.passes.support.base import FunctionPass, remark
from loomc.passes.support.folding import FoldingBuilder

#: A select costs about this many times less than an access to local memory.
_SELECTS_PER_ACCESS = 4
_MOST_ELEMENTS = 32


class SelectElementsPass(FunctionPass):
    """Rewrites each access to a local array by a dynamic index as accesses to all the elements that the index can
    reach, with selects. `split-aggregates` can then move the array into registers.

        a[j] = x      with j in 0..1      ->      a[0] = x if j == 0 else a[0]; a[1] = x if j == 1 else a[1]

    It does so if the selects cost less than all the array's accesses to memory would. Results do not change.
    """

    name = "select-elements"

    def run(self, function: loom.FuncOp) -> None:
        arrays = {op.result: list[tuple[Op, range]]() for op in function.body.find(loom.VarOp) if _is_plain(op.result)}
        if not arrays:
            return
        ranges = RangeAnalysis(function)

        def visit(op: Op) -> None:
            step = op.args[0].op if isinstance(op, (loom.LoadOp, loom.StoreOp)) else None
            if isinstance(step, loom.AccessOp) and step.args[0] in arrays:
                low, high = ranges.tight(step.args[1])
                arrays[step.args[0]].append((op, range(low, min(high + 1, loom.length_of(step.args[0])))))

        ranges.walk(visit)
        b = FoldingBuilder(function)
        for accesses in arrays.values():
            dynamic = [(op, reach) for op, reach in accesses if loom.path_of(op.args[0])[0].args[1].constant is None]
            selects = sum(_weight(op) * len(reach) for op, reach in dynamic)
            if selects <= _SELECTS_PER_ACCESS * sum(_weight(op) for op, _ in accesses):
                for op, reach in dynamic:
                    _select(b, op, reach)
                    remark(op, "replaced a dynamic index by selects")


def _is_plain(variable: Value) -> bool:
    """Whether it is a short array, of which only whole scalars or vectors are loaded and stored."""
    held, steps = loom.pointee_of(variable), variable.users()
    if not isinstance(held, Array) or held.count > _MOST_ELEMENTS or held.element.is_aggregate:
        return False
    is_indexed = all(isinstance(step, loom.AccessOp) for step in steps)
    return is_indexed and all(
        isinstance(op, (loom.LoadOp, loom.StoreOp)) for step in steps for op in step.result.users()
    )


def _weight(op: Op) -> int:
    """A guess at how often it runs."""
    return int(8 ** len(loom.loops_around(op)))


def _select(b: Builder, op: Op, reach: range) -> None:
    b.before(op)
    (step,) = loom.path_of(op.args[0])
    variable, index = step.args
    found = b.zero(loom.pointee_of(step.result))
    for position in reach:
        place, is_chosen = b.access(variable, position), b.op(arith.Eq, index, position)
        if isinstance(op, loom.StoreOp):
            b.store(place, b.select(is_chosen, op.args[1], b.load(place)))
        else:
            found = b.select(is_chosen, b.load(place), found)
    op.replace_with(*[found] * len(op.outputs))
    if step.result.first_use is None:
        step.remove()
