"""The parts of a known grid in which a kernel does nothing, and in which it meets no edge."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Mapping
from functools import partial

from loomc.analysis.affine import is_word
from loomc.analysis.evaluation import fold
from loomc.analysis.ranges import COMPARISONS, Interval, RangeAnalysis
from loomc.dialects import arith, loom
from loomc.ir import BOOL, Op, Value

#: An interval for the id on each of some axes.
Box = dict[Value, Interval]
#: An edge may take this share of an axis, at either end.
_WIDEST_EDGE = 1 / 8


def live_box(kernel: loom.FuncOp, whole: Box) -> Box:
    """The box beyond whose upper ends no invocation has an effect."""

    def has_effects(box: Box, axis: Value, margin: int) -> bool:
        return _Trial(kernel, box | {axis: (box[axis][1] - margin, box[axis][1])}).has_effects

    box = dict(whole)
    for axis, (low, high) in whole.items():
        box[axis] = low, high - _least(high - low, partial(has_effects, box, axis))
    return box


def interior_box(kernel: loom.FuncOp, whole: Box) -> Box:
    """The largest box in which as many of the kernel's tests are decided as they are far from every edge."""
    widest = {axis: min(int((high - low) * _WIDEST_EDGE) + 1, (high - low) // 2) for axis, (low, high) in whole.items()}
    margins = {(axis, end): widest[axis] for axis in whole for end in (0, 1)}

    def inside(margins: Mapping[tuple[Value, int], int]) -> Box:
        return {axis: (low + margins[axis, 0], high - margins[axis, 1]) for axis, (low, high) in whole.items()}

    def suffices(side: tuple[Value, int], margin: int) -> bool:
        return _Trial(kernel, inside(margins | {side: margin})).undecided <= fewest

    fewest = _Trial(kernel, inside(margins)).undecided
    for side, margin in margins.items():
        margins[side] = _least(margin, partial(suffices, side))
    return inside(margins)


def _least(most: int, holds: Callable[[int], bool]) -> int:
    """The first number for which something holds, or else `most`. That is mostly 0, which is tried first."""
    return 0 if not most or holds(0) else bisect_left(range(most), True, 1, key=holds)


class _Trial(RangeAnalysis):
    """Walks the hot version of a kernel with its ids in a box, and leaves out the blocks that cannot run there."""

    def __init__(self, kernel: loom.FuncOp, box: Mapping[Value, Interval]) -> None:
        super().__init__(kernel)
        self._box, self._fallback = box, loom.fallback_of(kernel)
        self._truths: dict[Value, bool | None] = {}
        self.has_effects = False
        #: How many comparisons, clamps and bounds checks are left.
        self.undecided = 0
        self.walk(self._visit)

    def _infer(self, op: Op) -> Interval | None:
        if isinstance(op, arith.Select) and (truth := self._truth(op.args[0])) is not None:
            return self.of(op.args[1 if truth else 2])
        return self._box.get(op.result) or super()._infer(op)

    def _truth(self, condition: Value) -> bool | None:
        known = self._truths.get(condition, condition.constant)
        return known if condition.type is BOOL else None

    def _visit(self, op: Op) -> None:
        if op.accesses_memory:
            self.undecided += len(self.unproven(op))
        if op.has_side_effects and not isinstance(op, (loom.JumpOp, loom.ReturnOp, loom.BarrierOp)):
            written = op.pointers_written()
            self.has_effects |= not written or any(loom.space_of(each) != "function" for each in written)
        elif isinstance(op, (arith.And, arith.Or, arith.Not)) and op.result.type is BOOL:
            self._truths[op.result] = fold(op, [*map(self._truth, op.args)])
        elif isinstance(op, loom.WrapIndexOp):
            self.undecided += self.tight(op.args[0])[0] < 0
        elif isinstance(op, (arith.Min, arith.Max)) and is_word(op.result):
            self.undecided += self.extreme(op) is None
        elif isinstance(op, COMPARISONS) and is_word(op.args[0]):
            self._truths[op.result] = self.outcome(op)
            self.undecided += self._truths[op.result] is None

    def _branch(self, op: Op, visit: Callable[[Op], None]) -> None:
        truth = isinstance(op, loom.IfOp) and (op is self._fallback or self._truth(op.args[0]))
        if not isinstance(op, loom.IfOp) or truth is None:
            return super()._branch(op, visit)
        taken = op.chosen(truth)
        self._block(taken, visit)
        for result, value in zip(op.outputs, taken.terminator.args, strict=False):
            if not isinstance(taken.terminator, loom.YieldOp):
                break
            self._truths[result] = self._truth(value)
            if result.type.kind in "iu":
                self._facts[result] = self.of(value)
