"""Builds the code by which an invocation finds its elements of a tile, and passes them through workgroup memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from loomc.dialects import arith, loom, matrix
from loomc.dialects.arith import Add, And, Lt, Mul
from loomc.ir import BOOL, U32, Scalar, Value, round_up
from loomc.passes.lower.lower_tiles.layouts import Layout, Slot
from loomc.passes.lower.lower_tiles.scratch import READ, WRITE, Scratch
from loomc.passes.support.folding import CseBuilder
from loomc.support.resources import Resources

#: What an invocation has in each of its slots.
Held = dict[Slot, Value]
#: Rows whose bytes are a multiple of this would start in few different banks, so they are padded.
_CROWDED_BYTES = 64
_PADDING_BYTES = 16
#: A larger exchange is made in parts, if the tile has them.
_EXCHANGE_BYTES = 16 << 10


class Staged(NamedTuple):
    """Some or all of a tile in workgroup memory."""

    variable: Value
    strides: tuple[int, ...]
    #: The coordinate on the first axis at which it starts.
    origin: int = 0


class Workgroup:
    def __init__(self, kernel: loom.FuncOp, resources: Resources, noalias: bool) -> None:
        self.b, self.resources = CseBuilder(kernel), resources
        self.size = math.prod(kernel.workgroup_size)
        self.scratch = Scratch(self.b, noalias)
        self.exchange_bytes = min(_EXCHANGE_BYTES, resources.workgroup_bytes // 4)

    def index(self, layout: Layout) -> Value:
        return self.b.builtin("subgroup_id" if layout.fragment else "local_invocation_index")

    def lane(self, layout: Layout, axis: int) -> Value:
        b, own = self.b, layout.axes[axis]
        return b.op(arith.Rem, b.op(arith.Div, self.index(layout), own.stride), own.lanes)

    def position(self, layout: Layout, axis: int, offset: int) -> Value:
        """Where a slot lies on an axis, which may be past its end."""
        return self.b.op(Add, self.b.op(Mul, self.lane(layout, axis), layout.axes[axis].run), offset)

    def coordinate(self, layout: Layout, axis: int, offset: int) -> Value:
        """That of the element which the slot holds."""
        own, position = layout.axes[axis], self.position(layout, axis, offset)
        return self.b.op(arith.Min, position, own.extent - 1) if own.overhangs(offset) else position

    def is_within(self, layout: Layout, axis: int, offset: int) -> Value:
        own = layout.axes[axis]
        if not own.overhangs(offset):
            return self.b.constant(BOOL, True)
        return self.b.op(Lt, self.position(layout, axis, offset), own.extent)

    def combined(self, coordinates: Iterable[Value], strides: Iterable[int | Value]) -> Value:
        b = self.b
        return b.reduce(Add, [b.op(Mul, *pair) for pair in zip(coordinates, strides, strict=True)])

    def only_if(self, condition: Value) -> AbstractContextManager[None]:
        return nullcontext() if condition.constant else self.b.only_if(condition)

    def as_owner(self, layout: Layout, slots: Iterable[Slot], act: Callable[[Slot], object]) -> None:
        """Build something for each of these slots, in the one invocation that owns its element."""
        b, axes, is_first = self.b, range(len(layout.axes)), self.b.constant(BOOL, True)
        if layout.lanes < self.size // (self.resources.subgroup_size if layout.fragment else 1):
            first = self.combined([self.lane(layout, axis) for axis in axes], [each.stride for each in layout.axes])
            is_first = b.op(arith.Eq, self.index(layout), first)
        with self.only_if(is_first):
            for slot in slots:
                with self.only_if(b.reduce(And, [self.is_within(layout, axis, slot[axis]) for axis in axes])):
                    act(slot)

    # Workgroup memory

    def reserve(self, scalar: Scalar, shape: Sequence[int], for_matrices: bool = False) -> Staged:
        """Room for a tile in C order."""
        pitch = shape[-1] * scalar.size
        if len(shape) > 1:
            step = self.resources.row_alignment if for_matrices else _PADDING_BYTES
            pitch = round_up(pitch, step) if for_matrices else pitch
            pitch += step * (pitch % _CROWDED_BYTES == 0 and shape[-2] > 1)
        padded = *shape[:-1], pitch // scalar.size
        return Staged(self.scratch.allocate(scalar, math.prod(padded)), dense_strides(padded))

    def address(self, staged: Staged, coordinates: Iterable[Value]) -> Value:
        """The index in its variable."""
        return self.b.op(Add, self.combined(coordinates, staged.strides), -staged.origin * staged.strides[0])

    def element(self, staged: Staged, coordinates: Iterable[Value]) -> Value:
        return self.b.access(staged.variable, self.address(staged, coordinates), inbounds=True)

    def write(self, staged: Staged, layout: Layout, held: Held) -> None:
        b = self.b

        def store(slot: Slot) -> None:
            at = [self.position(layout, *each) for each in enumerate(slot)]
            if layout.fragment:
                operands = staged.variable, self.address(staged, at), held[slot]
                b.add(matrix.StoreOp, operands, stride=staged.strides[0])
            else:
                b.store(self.element(staged, at), held[slot])

        self.scratch.mark(WRITE, staged.variable)
        self.as_owner(layout, held, store)

    def read(self, staged: Staged, layout: Layout, slots: Iterable[Slot]) -> Held:
        b = self.b

        def load(at: list[Value]) -> Value:
            if not layout.fragment:
                return b.load(self.element(staged, at))
            operands = staged.variable, self.address(staged, at)
            return b.add(matrix.LoadOp, operands, (layout.fragment,), stride=staged.strides[0]).result

        self.scratch.mark(READ, staged.variable)
        return {slot: load([self.coordinate(layout, *each) for each in enumerate(slot)]) for slot in slots}

    def exchange(self, scalar: Scalar, held: Held, source: Layout, target: Layout) -> Held:
        """Move a tile to another layout, a band of rows at a time. Each band has whole periods of both layouts."""
        (rows, *rest), period = source.shape, math.lcm(source.axes[0].period, target.axes[0].period)
        height = period * max(1, self.exchange_bytes // (period * math.prod(rest) * scalar.size))
        slots, moved = target.slots(), Held()
        for top in range(0, rows, height):
            band = range(top, min(top + height, rows))
            staged = self.reserve(scalar, (len(band), *rest), bool(source.fragment or target.fragment))
            staged = staged._replace(origin=top)
            self.write(staged, source, {slot: each for slot, each in held.items() if slot[0] in band})
            moved |= self.read(staged, target, [slot for slot in slots if slot[0] in band])
        return moved

    def publish(self, values: Sequence[Value], layout: Layout) -> Callable[[int, Value], Value]:
        """Let the other invocations see some values. What this returns reads one, by its position and an index.

        It has a place for each index up to the layout's last lane. The invocations beyond those are copies.
        """
        b, index, count = self.b, self.index(layout), self.reach(layout)
        staged = Staged(self.scratch.allocate(values[0].type.scalar or U32, len(values) * count), (count, 1))
        self.scratch.mark(WRITE, staged.variable)
        with self.only_if(b.op(Lt, index, count) if count < self.size else b.constant(BOOL, True)):
            for at, value in enumerate(values):
                b.store(self.element(staged, [b.constant(U32, at), index]), value)
        self.scratch.mark(READ, staged.variable)
        return lambda at, other: b.load(self.element(staged, [b.constant(U32, at), other]))

    def reach(self, layout: Layout) -> int:
        return max(axis.lanes * axis.stride for axis in layout.axes)


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])
