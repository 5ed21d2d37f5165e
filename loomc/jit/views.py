"""Where the elements of a view lie in its buffer: a shape, strides and an offset, all counted in elements."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

Shape = tuple[int, ...]

#: NumPy's exact test for overlap is exponential at worst. Past this much work, two views are taken to overlap.
_OVERLAP_WORK = 10_000


class View(NamedTuple):
    shape: Shape
    strides: Shape
    offset: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        """Whether its elements are consecutive, in C order."""
        return not self.size or coalesced(self.shape, [self.strides])[1] == [(1,)]

    @property
    def is_broadcast(self) -> bool:
        """Whether one element stands at several of its indices."""
        return 0 not in self.shape and any(n > 1 and not step for n, step in zip(self.shape, self.strides, strict=True))

    @property
    def span(self) -> tuple[int, int]:
        """The position of its lowest element, and the one after its highest."""
        if not self.size:
            return self.offset, self.offset
        reaches = [(n - 1) * step for n, step in zip(self.shape, self.strides, strict=True)]
        return self.offset + sum(min(x, 0) for x in reaches), self.offset + sum(max(x, 0) for x in reaches) + 1

    def indexed(self, key: Sequence[Any]) -> View:
        """Apply integers, slices and Nones, which cover every axis."""
        shape, strides, offset, axis = [], [], self.offset, 0
        for index in key:
            if index is None:
                shape.append(1)
                strides.append(0)
                continue
            extent, stride = self.shape[axis], self.strides[axis]
            if type(index) is slice:
                taken = range(extent)[index]
                shape.append(len(taken))
                strides.append(stride * taken.step if len(taken) > 1 else stride)
                offset += stride * taken.start if taken else 0
            elif -extent <= (index := operator.index(index)) < extent:
                offset += stride * (index % extent)
            else:
                raise IndexError(f"index {index} is out of bounds for axis {axis} with size {extent}")
            axis += 1
        return View(tuple(shape), tuple(strides), offset)

    def permuted(self, axes: Sequence[int]) -> View:
        return View(tuple([self.shape[at] for at in axes]), tuple([self.strides[at] for at in axes]), self.offset)

    def broadcast(self, shape: Shape) -> View:
        """To a shape that its own broadcasts to."""
        if shape == self.shape:
            return self
        kept = [0 if extent == 1 else stride for extent, stride in zip(self.shape, self.strides, strict=True)]
        return View(shape, (0,) * (len(shape) - len(kept)) + tuple(kept), self.offset)

    def reshaped(self, shape: Shape) -> View | None:
        """The same elements in a shape of the same size, or None if no strides can give that."""
        if not self.size:
            return dense(shape)
        extents, (steps,) = coalesced(self.shape, [self.strides])
        runs, strides, left, stride = list(zip(extents, steps, strict=True)), [], 1, 1
        for extent in reversed(shape):
            if left == 1 and extent > 1:
                left, stride = runs.pop()
            if left % extent:
                return None
            strides.append(stride)
            left, stride = left // extent, stride * extent
        return View(shape, tuple(reversed(strides)), self.offset)

    def split(self, parts: int) -> View:
        """With each element as a new last axis of so many smaller ones."""
        return View((*self.shape, parts), (*[stride * parts for stride in self.strides], 1), self.offset * parts)


class Strided(NamedTuple):
    """What a kernel is compiled for, of the view that one of its parameters takes."""

    name: str
    #: The axes that the kernel's index runs over, and the axes within one element.
    rank: int
    lanes: int
    #: For each of those, whether its stride is 1, and so is no argument.
    is_unit: tuple[bool, ...]


@lru_cache(1024)
def dense(shape: Shape) -> View:
    """The view of a whole buffer in C order."""
    return View(shape, tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))]))


def coalesced(shape: Shape, strides: Sequence[Shape]) -> tuple[Shape, list[Shape]]:
    """The fewest axes, but at least one, that go through the elements of several views of a shape in the same order."""
    extents: list[int] = []
    columns: list[list[int]] = []
    for axis, extent in enumerate(shape):
        if extent != 1:
            column = [each[axis] for each in strides]
            if extents and columns[-1] == [stride * extent for stride in column]:
                extents[-1], columns[-1] = extents[-1] * extent, column
            else:
                extents.append(extent)
                columns.append(column)
    return (tuple(extents), list(zip(*columns, strict=True))) if extents else ((1,), [(1,)] * len(strides))


def overlap(one: View, one_itemsize: int, other: View, other_itemsize: int, distance: int) -> bool:
    """Whether two views have a byte in common, if the second one's buffer starts `distance` bytes after the first's."""

    def stand_in(view: View, itemsize: int, start: int) -> Any:
        """An array at a made-up address, which is never read."""
        data, strides = (start + view.offset * itemsize, True), tuple([each * itemsize for each in view.strides])
        interface = {"shape": view.shape, "strides": strides, "typestr": f"|V{itemsize}", "data": data, "version": 3}
        return np.asarray(SimpleNamespace(__array_interface__=interface))

    start, exact = 1 << 60, np.shares_memory
    try:
        return exact(
            stand_in(one, one_itemsize, start),
            stand_in(other, other_itemsize, start + distance),
            max_work=_OVERLAP_WORK,  # type: ignore[arg-type]
        )
    except np.exceptions.TooHardError:
        return True
