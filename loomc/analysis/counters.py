"""The values of a loop that stay the same, and those that move by the same amount in every run."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from loomc.analysis.affine import AffineAnalysis, AffineExpr, combine, is_word
from loomc.analysis.ranges import orderings
from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir.core import Op, Value
from loomc.ir.types import U32
from loomc.passes.support.cloning import Cloner


def is_simple(loop: loom.LoopOp) -> bool:
    """Whether it has one block, and goes round only from the end of that."""
    return len(loop.blocks) == 1 and loom.back_edges(loop) == [loop.body.terminator]


def only_guard(loop: loom.LoopOp, ops: list[Op]) -> tuple[Op, bool] | None:
    """The `if` that starts a simple loop and is its one way out, with the condition on which it leaves.

    `ops` is everything in the loop.
    """
    guard = next(op for op in loop.body.contents() if not op.pure)
    exits = [op for op in ops if isinstance(op, loom.ReturnOp)] + loom.loop_exits(loop.body)[:-1]
    if not isinstance(guard, loom.IfOp) or len(exits) != 1 or exits[0].block not in guard.blocks:
        return None
    return guard, exits[0].block is guard.blocks[0]


def loops_in(ops: Iterable[Op]) -> list[loom.LoopOp]:
    return [op for op in ops if isinstance(op, loom.LoopOp)]


def sources(values: Iterable[Value], ops: list[Op]) -> list[Op]:
    """Those of a list of ops, in order, that some values are computed from."""
    needed, found = set(values), []
    for op in reversed(ops):
        if op.pure and op.result in needed:
            needed.update(op.args)
            found.append(op)
    return found[::-1]


class Counters:
    """Of a simple loop."""

    def __init__(self, loop: loom.LoopOp) -> None:
        self.loop, self.ops, self.affine = loop, loop.body.walk(), AffineAnalysis()
        #: The values that may differ from one run to the next.
        self.varying: set[Value] = set(loop.body.params)
        for op in self.ops:
            if not op.pure or not self.varying.isdisjoint(op.args):
                self.varying.update(op.outputs, *(block.params for block in op.blocks))
        #: What each counter adds to itself.
        self.steps: dict[Value, AffineExpr] = {}
        for param, following in zip(loop.body.params, loop.body.terminator.args, strict=True):
            if is_word(param):
                step = combine([(self.affine.of(following), 1), (AffineExpr({param: 1}, 0), -1)])
                if self.varying.isdisjoint(step.factors):
                    self.steps[param] = step
        #: The counters, and their sums and multiples.
        self.linear: set[Value] = set(self.steps)
        for op in self.ops:
            if op.pure and op.result in self.varying and is_word(op.result) and self._keeps_pace(op):
                self.linear.add(op.result)

    def _keeps_pace(self, op: Op) -> bool:
        moving = [arg for arg in op.args if arg in self.varying]
        if not self.linear.issuperset(moving):
            return False
        if isinstance(op, arith.Shl):
            return op.args[1] not in moving
        return isinstance(op, (arith.Add, arith.Sub, arith.Convert)) or (isinstance(op, arith.Mul) and len(moving) == 1)

    def is_regular(self, value: Value) -> bool:
        return value in self.linear or value not in self.varying


class Counted(NamedTuple):
    """A loop that goes on while `small + gap <= large`, of which one is fixed."""

    counters: Counters
    guard: Op
    small: Value
    large: Value
    gap: int

    @property
    def moving(self) -> Value:
        return self.small if self.small in self.counters.varying else self.large


def counted(loop: loom.LoopOp, ops: list[Op]) -> Counted | str:
    """Or why it is not one. `ops` is everything in the loop."""
    if not is_simple(loop):
        return "it continues early"
    if not (found := only_guard(loop, ops)):
        return "it has an exit other than a test at its top"
    guard, leaves = found
    onward, test = guard.blocks[leaves], guard.args[0].op
    if guard.outputs or len(onward.contents()) > 1 or not isinstance(test, (arith.Lt, arith.Le)):
        return "its test is not one comparison"
    counters = Counters(loop)
    moving = [arg for arg in test.args if arg in counters.varying]
    if not is_word(test.args[0]) or len(moving) != 1 or moving[0] not in counters.linear:
        return "its test does not compare a counter with a fixed bound"
    return Counted(counters, guard, *orderings(test.result, not leaves)[0])


class Entry:
    """Builds, before a loop, the first values and the strides of some of its regular values."""

    def __init__(self, b: Builder, counters: Counters, values: Iterable[Value]) -> None:
        loop = counters.loop
        self._cloner = Cloner(b)
        self._cloner.bind(loop.body.params, loop.args)
        ops = sources([*values, *(each for step in counters.steps.values() for each in step.factors)], counters.ops)
        self._cloner.run(ops)
        self._zero = b.zero(U32)
        self._strides = {
            param: combine(
                [(AffineExpr({self.first(each): 1}, 0), by) for each, by in step.factors.items()], step.constant
            ).build(b)
            for param, step in counters.steps.items()
        }
        for op in ops:
            if op.result in counters.linear:
                self._strides[op.result] = self._derive(b, op, counters)

    def _derive(self, b: Builder, op: Op, counters: Counters) -> Value:
        assert isinstance(op, arith.ArithOp)
        if isinstance(op, arith.Convert):
            return self.stride(op.args[0])
        if isinstance(op, (arith.Add, arith.Sub)):
            return b.op(type(op), *map(self.stride, op.args))
        moving, fixed = op.args if op.args[0] in counters.varying else op.args[::-1]
        return b.op(type(op), self.stride(moving), b.convert(self.first(fixed), U32))

    def first(self, value: Value) -> Value:
        return self._cloner.values.get(value, value)

    def stride(self, value: Value) -> Value:
        """What it gains in a run, as a u32 that wraps."""
        return self._strides.get(value, self._zero)
