"""Builds the code by which an invocation finds its elements of a tile."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from loomc.dialects import arith, loom
from loomc.dialects.arith import Add, And, Lt, Mul
from loomc.ir import BOOL, U32, Value
from loomc.passes.lower.lower_tiles.layouts import Digit, Layout, Slot
from loomc.passes.support.folding import CseBuilder
from loomc.support.resources import Resources

#: What an invocation has in each of its slots.
Held = dict[Slot, Value]


class Coordinate(NamedTuple):
    """A sum of multiples of values, and a constant. No two of these share a bit, so each can be divided by itself."""

    terms: tuple[tuple[Value, int], ...] = ()
    offset: int = 0


class Workgroup:
    def __init__(self, kernel: loom.FuncOp, resources: Resources) -> None:
        self.b, self.resources = CseBuilder(kernel), resources
        self.size = math.prod(kernel.workgroup_size)

    def index(self, layout: Layout) -> Value:
        return self.b.builtin("subgroup_id" if layout.fragment else "local_invocation_index")

    def lane(self, layout: Layout, digit: Digit) -> Value:
        return self.b.op(arith.Rem, self.b.op(arith.Div, self.index(layout), digit.stride), digit.lanes)

    def total(self, coordinate: Coordinate) -> Value:
        b = self.b
        return b.reduce(Add, [*(b.op(Mul, *term) for term in coordinate.terms), b.constant(U32, coordinate.offset)])

    def divided(self, coordinate: Coordinate, power: int) -> tuple[Coordinate, Coordinate]:
        """The quotient and the remainder, by a power of two. The constant stays one, and so goes into an address."""
        high = [(value, step // power) for value, step in coordinate.terms if step % power == 0]
        low = tuple([term for term in coordinate.terms if term[1] % power])
        if low:
            whole = self.total(Coordinate(low))
            high, low = [*high, (self.b.op(arith.Div, whole, power), 1)], ((self.b.op(arith.Rem, whole, power), 1),)
        return Coordinate(tuple(high), coordinate.offset // power), Coordinate(low, coordinate.offset % power)

    def _position(self, layout: Layout, axis: int, offset: int) -> Coordinate:
        """Where a slot lies on an axis, which may be past its end."""
        return Coordinate(tuple([(self.lane(layout, each), each.step) for each in layout.axes[axis].digits]), offset)

    def coordinate(self, layout: Layout, axis: int, offset: int) -> Coordinate:
        """That of the element which the slot holds."""
        own, position = layout.axes[axis], self._position(layout, axis, offset)
        if own.overhangs(offset):
            return Coordinate(((self.b.op(arith.Min, self.total(position), own.extent - 1), 1),))
        is_binary = layout.fragment or all(each.step.bit_count() == 1 for each in own.digits)
        return position if is_binary else Coordinate(((self.total(position), 1),))

    def coordinates(self, layout: Layout, slot: Slot) -> list[Coordinate]:
        return [self.coordinate(layout, *each) for each in enumerate(slot)]

    def is_within(self, layout: Layout, axis: int, offset: int) -> Value:
        own = layout.axes[axis]
        if not own.overhangs(offset):
            return self.b.constant(BOOL, True)
        return self.b.op(Lt, self.total(self._position(layout, axis, offset)), own.extent)

    def only_if(self, condition: Value) -> AbstractContextManager[None]:
        return nullcontext() if condition.constant else self.b.only_if(condition)

    def either(self, condition: Value, one: Callable[[], list[Value]], other: Callable[[], list[Value]]) -> list[Value]:
        """What one of two builds gives, by a condition."""
        if condition.constant is not None:
            return one() if condition.constant else other()
        branch = self.b.branch(condition)
        for block, build in zip(branch.blocks, (one, other), strict=True):
            with self.b.inside(block):
                end = self.b.add(loom.YieldOp, build())
        return [branch.add_result(each.type) for each in end.args]

    def as_owner(self, layout: Layout, slots: Iterable[Slot], act: Callable[[Slot], object]) -> None:
        """Build something for each of these slots, in the one invocation that owns its element."""
        b, axes, is_first = self.b, range(len(layout.axes)), self.b.constant(BOOL, True)
        if layout.lanes < self.size // (self.resources.subgroup_size if layout.fragment else 1):
            first = Coordinate(tuple([(self.lane(layout, each), each.stride) for each in layout.digits]))
            is_first = b.op(arith.Eq, self.index(layout), self.total(first))
        with self.only_if(is_first):
            for slot in slots:
                with self.only_if(b.reduce(And, [self.is_within(layout, axis, slot[axis]) for axis in axes])):
                    act(slot)

    def reach(self, layout: Layout) -> int:
        return max((each.lanes * each.stride for each in layout.digits), default=1)
