"""Layouts: which elements of a tile each invocation holds.

Along each axis, some lanes take a run of adjacent elements each, and that pattern repeats to the end, or until the next
digit of the lanes' numbers takes over. An invocation keeps its elements in *slots*, which are named by the coordinates
that they have in the first lane.

Every slot holds a real element. One that would lie past the end of an axis holds the last element again, and
invocations that no axis tells apart hold the same elements. So elementwise code needs no masks, and only what must
happen once for each element asks who its *owner* is.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from loomc.dialects.chunk import CHUNK
from loomc.ir import Scalar
from loomc.ir.tiles import Fragment, Tile

Slot = tuple[int, ...]


class Digit(NamedTuple):
    """It moves an invocation's elements along an axis by `index // stride % lanes * step`."""

    lanes: int
    stride: int
    step: int


class Axis(NamedTuple):
    extent: int
    #: The step of each is a multiple of all that the one before it covers.
    digits: tuple[Digit, ...] = ()

    @property
    def run(self) -> int:
        return self.digits[0].step if self.digits else self.extent

    @property
    def period(self) -> int:
        return self.digits[-1].lanes * self.digits[-1].step if self.digits else 1

    def overhangs(self, offset: int) -> bool:
        """Whether a slot lies past the end in some lane."""
        return offset + sum((lanes - 1) * step for lanes, _, step in self.digits) >= self.extent


class Layout(NamedTuple):
    axes: tuple[Axis, ...]
    #: If there is one, the lanes are subgroups, and a slot is one such matrix, as large as the runs.
    fragment: Fragment | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple([axis.extent for axis in self.axes])

    @property
    def digits(self) -> list[Digit]:
        return [digit for axis in self.axes for digit in axis.digits]

    @property
    def lanes(self) -> int:
        return math.prod(digit.lanes for digit in self.digits)

    def offsets(self, axis: int) -> list[int]:
        extent, digits = own = self.axes[axis]
        every = range(0, extent, own.run if self.fragment else 1)
        return [at for at in every if not any(at // step % lanes for lanes, _, step in digits)]

    def slots(self) -> list[Slot]:
        return [*product(*map(self.offsets, range(len(self.axes))))]

    def joined(self, element: Scalar) -> int:
        """How many adjacent slots of a row one aligned access can take."""
        last = self.axes[-1]
        return 1 if last.extent % last.period else math.gcd(last.run, last.extent, CHUNK.size // element.size)

    def collapsed(self, shape: Sequence[int]) -> Layout:
        """For a tile that is broadcast to this one, or reduced from it."""
        return Layout(tuple([axis if extent > 1 else Axis(1) for axis, extent in zip(self.axes, shape, strict=True)]))

    def permuted(self, order: Sequence[int]) -> Layout:
        return Layout(tuple([self.axes[axis] for axis in order]))

    def reshaped(self, shape: Sequence[int]) -> Layout | None:
        """For the same elements in another shape, if each can stay where it is."""
        kept = [axis for axis in self.axes if axis.extent > 1]
        if [axis.extent for axis in kept] == [extent for extent in shape if extent > 1]:
            return Layout(tuple([kept.pop(0) if extent > 1 else Axis(1) for extent in shape]))
        if any(axis.extent % axis.period for axis in self.axes):
            return None
        scaled = zip(self.axes, dense_strides(self.shape), strict=True)
        left = [each._replace(step=each.step * size) for axis, size in [*scaled][::-1] for each in axis.digits]
        axes = list[Axis]()
        for extent in reversed(shape):
            own = []
            while left and left[0].step < extent:
                lanes, stride, step = left.pop(0)
                here = min(lanes, extent // step)
                if lanes % here or extent % (here * step):
                    return None
                own.append(Digit(here, stride, step))
                left[:0] = [Digit(lanes // here, stride * here, extent)] * (here < lanes)
            if any(each.step % extent for each in left):
                return None
            left = [each._replace(step=each.step // extent) for each in left]
            axes.insert(0, spread(extent, *own))
        return Layout(tuple(axes))


def spread(extent: int, *digits: Digit) -> Axis:
    """With the fewest digits that give the same slots, so that such axes are equal."""
    kept = list[Digit]()
    for digit in (each for each in digits if each.lanes > 1):
        if kept and digit[1:] == (kept[-1].stride * kept[-1].lanes, kept[-1].step * kept[-1].lanes):
            digit = kept[-1]._replace(lanes=kept.pop().lanes * digit.lanes)
        kept.append(digit)
    return Axis(extent, tuple(kept))


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def _power_below(number: int) -> int:
    return 1 << max(number, 1).bit_length() - 1


def _power_above(number: int) -> int:
    return 1 << (number - 1).bit_length()


def coalesced(held: Tile, invocations: int, run_bytes: int = 0, runs: bool = True) -> Layout:
    """Neighbouring invocations hold neighbouring runs of a row. By default a run is a chunk, unless that idles some."""
    left, stride, axes, size = _power_below(invocations), 1, list[Axis](), held.element.size
    run = run_bytes // size or min(CHUNK.size // size if runs else 1, _power_below(held.elements // left))
    for extent in reversed(held.shape):
        own = 1 if axes and (stride > 1 or run_bytes) else math.gcd(run, extent)
        lanes = min(left, _power_above(extent // own))
        if run_bytes and not axes:
            # A run that overhangs is no run.
            lanes = math.gcd(left, extent // own)
        axes.insert(0, spread(extent, Digit(lanes, stride, own)))
        left, stride = left // lanes, stride * lanes
    return Layout(tuple(axes))


def _grid(rows: int, columns: int, grids: Sequence[tuple[int, int]]) -> tuple[int, int]:
    """The lanes down and across that leave each the fewest products, and then the fewest operands to read."""

    def cost(grid: tuple[int, int]) -> tuple[int, ...]:
        high, wide = -(-rows // grid[0]), -(-columns // grid[1])
        return high * wide, high + wide, grid[0]

    return min(grids, key=cost)


def blocked(held: Tile, invocations: int, runs: tuple[int, int]) -> Layout:
    """For the result of a product: each invocation holds a block that is as square as can be, in at most these runs.

    Two neighbours have the same columns, since NVIDIA serves a wide read twice as fast if they share it.
    """
    (rows, columns), lanes = held.shape, _power_below(invocations)
    widths = [1 << bit for bit in range(min(lanes, _power_above(columns)).bit_length())]
    down, across = _grid(rows, columns, [(min(lanes // each, _power_above(rows)), each) for each in widths])
    high = math.gcd(runs[0], _power_below(rows // down), rows)
    wide, pair = math.gcd(runs[1], _power_below(columns // across), columns), min(down, 2)
    first = spread(rows, Digit(pair, 1, high), Digit(down // pair, pair * across, pair * high))
    return Layout((first, spread(columns, Digit(across, pair, wide))))


def subgroup_grid(rows: int, columns: int, subgroups: int) -> tuple[int, int]:
    """The subgroups down and across a result that has so many matrices, such that each gets as many."""
    downs, acrosses = ([each for each in range(1, count + 1) if count % each == 0] for count in (rows, columns))
    return _grid(rows, columns, [grid for grid in product(downs, acrosses) if math.prod(grid) <= subgroups])


def fragmented(held: Tile, fragment: Fragment, subgroups: int) -> Layout:
    """The same for subgroups, which hold whole matrices."""
    (m, n), (rows, columns) = fragment.shape, held.shape
    down, across = subgroup_grid(rows // m, columns // n, subgroups)
    return Layout((Axis(rows, (Digit(down, across, m),)), Axis(columns, (Digit(across, 1, n),))), fragment)


#: The lanes of a subgroup that `mma` puts down its accumulator, and across it.
MMA_ROWS, MMA_COLUMNS = Digit(8, 4, 1), Digit(4, 1, 2)


def for_mma(held: Tile, down: int, across: int, width: int) -> Layout:
    """For subgroups of 32 that hold 16 rows by `width` columns at a time, as the `matrix` dialect describes."""
    rows = spread(held.shape[0], MMA_ROWS, Digit(down, 32, 16))
    return Layout((rows, spread(held.shape[1], MMA_COLUMNS, Digit(across, 32 * down, width))))


def contiguous(layout: Layout, axis: int) -> Layout:
    """The same lanes, each with a single run along an axis that has at most one digit."""
    extent, digits = layout.axes[axis]
    changed = spread(extent, *(each._replace(step=-(-extent // each.lanes)) for each in digits))
    return Layout((*layout.axes[:axis], changed, *layout.axes[axis + 1 :]))
