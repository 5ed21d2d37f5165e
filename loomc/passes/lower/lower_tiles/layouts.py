"""Layouts: which elements of a tile each invocation holds.

Along each axis, some lanes take a run of adjacent elements each, and that pattern repeats to the end. An invocation
keeps its elements in *slots*, which are named by the coordinates that they have in the first lane.

Every slot holds a real element. One that would lie past the end of an axis holds the last element again, and
invocations that no axis tells apart hold the same elements. So elementwise code needs no masks, and only what must
happen once for each element asks who its *owner* is.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from loomc.ir.tiles import Fragment, Tile

Slot = tuple[int, ...]
#: The widest access that hardware has.
_ACCESS_BYTES = 16


class Axis(NamedTuple):
    extent: int
    lanes: int = 1
    #: An invocation's lane on this axis is `index // stride % lanes`.
    stride: int = 1
    run: int = 1

    @property
    def period(self) -> int:
        return self.lanes * self.run

    def overhangs(self, offset: int) -> bool:
        """Whether a slot lies past the end in some lane."""
        return offset + self.period - self.run >= self.extent


class Layout(NamedTuple):
    axes: tuple[Axis, ...]
    #: If there is one, the lanes are subgroups, and a slot is one such matrix, as large as the runs.
    fragment: Fragment | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple([axis.extent for axis in self.axes])

    @property
    def lanes(self) -> int:
        return math.prod(axis.lanes for axis in self.axes)

    def offsets(self, axis: int) -> list[int]:
        extent, _, _, run = own = self.axes[axis]
        starts = range(0, extent, own.period)
        return [*starts] if self.fragment else [at for each in starts for at in range(each, min(each + run, extent))]

    def slots(self) -> list[Slot]:
        return [*product(*map(self.offsets, range(len(self.axes))))]

    def collapsed(self, shape: Sequence[int]) -> Layout:
        """For a tile that is broadcast to this one, or reduced from it."""
        return Layout(tuple([axis if extent > 1 else Axis(1) for axis, extent in zip(self.axes, shape, strict=True)]))

    def permuted(self, order: Sequence[int]) -> Layout:
        return Layout(tuple([self.axes[axis] for axis in order]))

    def reshaped(self, shape: Sequence[int]) -> Layout:
        """For a shape that differs only in its axes of extent 1."""
        kept = (axis for axis in self.axes if axis.extent > 1)
        return Layout(tuple([next(kept) if extent > 1 else Axis(1) for extent in shape]))


def spread(extent: int, lanes: int, stride: int, run: int = 1) -> Axis:
    """With one lane, every stride and run give the same slots, so those are left out to make such axes equal."""
    return Axis(extent, lanes, stride, run) if lanes > 1 else Axis(extent)


def differ_in_units(one: Sequence[int], other: Sequence[int]) -> bool:
    return [each for each in one if each > 1] == [each for each in other if each > 1]


def _power_below(number: int) -> int:
    return 1 << max(number, 1).bit_length() - 1


def _power_above(number: int) -> int:
    return 1 << (number - 1).bit_length()


def coalesced(held: Tile, invocations: int) -> Layout:
    """Neighbouring invocations hold neighbouring runs of a row, each as wide as one access can be."""
    left, stride, axes = _power_below(invocations), 1, list[Axis]()
    run = min(_ACCESS_BYTES // held.element.size, _power_below(held.elements // left))
    for extent in reversed(held.shape):
        own = math.gcd(run, extent) if stride == 1 else 1
        lanes = min(left, _power_above(extent // own))
        axes.insert(0, spread(extent, lanes, stride, own))
        left, stride = left // lanes, stride * lanes
    return Layout(tuple(axes))


def _grid(rows: int, columns: int, grids: Sequence[tuple[int, int]]) -> tuple[int, int]:
    """The lanes down and across that leave each the fewest products, and then the fewest operands to read."""

    def cost(grid: tuple[int, int]) -> tuple[int, ...]:
        high, wide = -(-rows // grid[0]), -(-columns // grid[1])
        return high * wide, high + wide, grid[0]

    return min(grids, key=cost)


def blocked(held: Tile, invocations: int) -> Layout:
    """For the result of a product: each invocation holds a block that is as square as can be."""
    (rows, columns), lanes = held.shape, _power_below(invocations)
    widths = [1 << bit for bit in range(min(lanes, _power_above(columns)).bit_length())]
    down, across = _grid(rows, columns, [(min(lanes // each, _power_above(rows)), each) for each in widths])
    run = math.gcd(_ACCESS_BYTES // held.element.size, _power_below(columns // across), columns)
    return Layout((spread(rows, down, across), spread(columns, across, 1, run)))


def fragmented(held: Tile, fragment: Fragment, subgroups: int) -> Layout:
    """The same for subgroups, which hold whole matrices."""
    (m, n), (rows, columns) = fragment.shape, held.shape
    downs, acrosses = (
        [each for each in range(1, count + 1) if count % each == 0] for count in (rows // m, columns // n)
    )
    grids = [grid for grid in product(downs, acrosses) if math.prod(grid) <= subgroups]
    down, across = _grid(rows // m, columns // n, grids)
    return Layout((Axis(rows, down, across, m), Axis(columns, across, 1, n)), fragment)


def contiguous(layout: Layout, axis: int) -> Layout:
    """The same lanes, each with a single run along an axis."""
    extent, lanes, stride, _ = layout.axes[axis]
    changed = spread(extent, lanes, stride, -(-extent // lanes))
    return Layout((*layout.axes[:axis], changed, *layout.axes[axis + 1 :]))
