"""Lowers the loads and stores of tiles."""

from __future__ import annotations

import math
from collections.abc import Callable

from loomc.dialects import arith, loom, tile
from loomc.dialects.arith import Add, And, Le, Lt
from loomc.ir import BOOL, Value
from loomc.passes.lower.lower_tiles.layouts import Layout, Slot
from loomc.passes.lower.lower_tiles.scratch import READ, UPDATE, WRITE
from loomc.passes.lower.lower_tiles.values import Tiles
from loomc.passes.lower.lower_tiles.workgroup import Held

#: With fewer slots than this, a version without masks saves too little.
_FEWEST_VERSIONED = 4
_VECTOR_LANES = 4


class _Window:
    """Where a tile lies in an array."""

    def __init__(self, t: Tiles, op: tile.TransferOp, layout: Layout) -> None:
        self.t, self.layout, self.array = t, layout, op.args[0]
        self.offsets, self.extents = op.offsets, op.extents
        self.leading = len(op.offsets) - len(layout.axes)
        self.is_flat = tile.levels_of(loom.pointee_of(self.array))[0] == 1
        if self.is_flat:
            holds = tile.holds_extents(t.b, self.array, op.extents)
            self.extents = t.b.op(arith.Select, holds, op.extents[0], 0), *op.extents[1:]

    def _indices(self, slot: Slot) -> list[Value]:
        t, own = self.t, self.offsets[self.leading :]
        along = (t.b.op(Add, own[axis], t.coordinate(self.layout, axis, at)) for axis, at in enumerate(slot))
        return [*self.offsets[: self.leading], *along]

    def contains(self, slot: Slot) -> Value:
        b = self.t.b
        return b.reduce(And, [b.op(Lt, *pair) for pair in zip(self._indices(slot), self.extents, strict=True)])

    def pointer(self, slot: Slot) -> Value:
        b, indices, found = self.t.b, self._indices(slot), self.array
        if not self.is_flat:
            for index in indices:
                found = b.access(found, index)
            return found
        flat = indices[0]
        for index, extent in zip(indices[1:], self.extents[1:], strict=True):
            flat = b.op(Add, b.op(arith.Mul, flat, extent), index)
        return b.access(found, flat, inbounds=True)

    def versioned(self, build: Callable[[bool], list[Value]]) -> list[Value]:
        """Build the accesses with masks, and again without, for a tile that is wholly inside, with aligned runs."""
        b, offsets, extents = self.t.b, self.offsets, self.extents
        if len(self.layout.slots()) < _FEWEST_VERSIONED:
            return build(True)
        plain = b.constant(BOOL, True)
        for offset, extent, count in zip(offsets, extents, (*[1] * self.leading, *self.layout.shape), strict=True):
            fits = b.op(And, b.op(Lt, offset, extent), b.op(Le, count, b.op(arith.Sub, extent, offset)))
            plain = b.op(And, plain, fits)
        low = math.gcd(self.layout.axes[-1].run, _VECTOR_LANES) - 1 if self.is_flat else 0
        starts = b.op(arith.Or, offsets[-1], extents[-1]) if len(extents) > 1 else offsets[-1]
        branch = b.branch(b.op(And, plain, b.op(arith.Eq, b.op(And, starts, low), 0)))
        with b.inside(branch.blocks[0]):
            # Clearing the bits that are known to be 0 lets `vectorize` see that they are.
            self.offsets, self.extents = ((*each[:-1], b.op(And, each[-1], ~low)) for each in (offsets, extents))
            end = b.add(loom.YieldOp, build(False))
        with b.inside(branch.blocks[1]):
            self.offsets, self.extents = offsets, extents
            b.add(loom.YieldOp, build(True))
        return [branch.add_result(each.type) for each in end.args]


def load(t: Tiles, op: tile.LoadOp, layout: Layout) -> Held:
    b, window, slots = t.b, _Window(t, op, layout), layout.slots()

    def element(slot: Slot, masked: bool) -> Value:
        if not masked:
            return b.load(window.pointer(slot))
        guard = b.when(window.contains(slot), op.args[-1:])
        with b.inside(guard.blocks[0]):
            b.add(loom.YieldOp, [element(slot, False)])
        return guard.result

    t.scratch.mark(READ, window.array)
    return dict(zip(slots, window.versioned(lambda masked: [element(slot, masked) for slot in slots]), strict=True))


def store(t: Tiles, op: tile.StoreOp) -> None:
    b, layout = t.b, t.layouts.registers[op.args[-1]]
    held, window = t.get(op.args[-1], layout), _Window(t, op, layout)

    def elements(masked: bool) -> list[Value]:
        def element(slot: Slot) -> None:
            with t.only_if(window.contains(slot) if masked else b.constant(BOOL, True)):
                if op.adds:
                    b.atomic("add", window.pointer(slot), held[slot])
                else:
                    b.store(window.pointer(slot), held[slot])

        t.as_owner(layout, held, element)
        return []

    t.scratch.mark(UPDATE if op.adds else WRITE, window.array)
    window.versioned(elements)
