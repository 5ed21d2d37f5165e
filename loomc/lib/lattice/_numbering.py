"""Goes between sites and their coordinates, on arrays."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from loomc.support.geometry import AXES, EVEN_ODD, HILBERT, LEXICOGRAPHIC, Geometry, extents_of, geometry_of
from loomc.support.hilbert import Operators
from loomc.support.masks import unmasked

Array = NDArray[Any]
Dims = Sequence[int]
Ordering = str | ArrayLike


class Numbering:
    """Points are arrays by axis and then by site."""

    def __init__(self, dims: Dims | int, ordering: Ordering | None = None) -> None:
        self.dims = extents_of(dims)
        self.volume = math.prod(self.dims)
        #: A name that the compiler knows, or each site's lexicographic number.
        self.ordering = _checked(LEXICOGRAPHIC if ordering is None else ordering, self.dims)
        self._geometry: Geometry | None = None
        if isinstance(self.ordering, str):
            self._geometry = geometry_of(self.dims, self.ordering)
        else:
            self._inverse = np.empty_like(self.ordering)
            self._inverse[self.ordering] = np.arange(self.volume)

    def points(self, sites: Array | None = None) -> Array:
        """The coordinates of these sites, or of all."""
        sites = np.arange(self.volume, dtype=np.int32) if sites is None else sites
        if self._geometry is None:
            return np.array(np.unravel_index(np.take(self.ordering, sites), self.dims), np.int32)
        if self._geometry.scheme != EVEN_ODD:
            return _coordinates(self._geometry, sites)
        odd = sites >= self._geometry.even_sites
        pairs = 2 * np.where(odd, sites - self._geometry.even_sites, sites)
        return _coordinates(self._geometry, pairs + (_parity(_coordinates(self._geometry, pairs)) != odd))

    def sites(self, points: Array) -> Array:
        if self._geometry is None:
            found: Array = self._inverse[self.lexicographic(points)]
            return found
        found, spelled = np.zeros(points.shape[1:], np.int32), self._geometry.transpose(list(points), Operators())
        for digit in self._geometry.digits:
            found += spelled[digit.axis] // digit.weight % digit.radix * digit.stride
        if self._geometry.scheme == EVEN_ODD:
            found = found // 2 + _parity(points) * self._geometry.even_sites
        return found

    def lexicographic(self, points: Array) -> Array:
        return np.asarray(np.ravel_multi_index(tuple(points), self.dims))

    def steps(self, points: Array) -> Iterator[Array]:
        """The points' neighbours, in the order of a table's columns."""
        for axis, extent in enumerate(self.dims):
            for step in (1, -1):
                moved = points.copy()
                moved[axis] = (points[axis] + step) % extent
                yield self.sites(moved)

    def table(self) -> Array:
        """By site, axis and direction."""
        table = np.empty((self.volume, 2 * len(self.dims)), np.uint32)
        for column, sites in enumerate(self.steps(self.points())):
            table[:, column] = sites
        return table.reshape(self.volume, -1, 2)


def numbering_of(table: Array) -> Numbering | None:
    """The numbering that a valid table describes, with site 0 as the origin. A twisted or split lattice has none."""
    sites, dims = np.zeros(1, np.uint32), []
    for forward in table[:, :, 0].T:
        # The lines from the sites so far double in length, until the origin's comes back to it.
        lines, leap = sites[:, None], forward
        while not (ends := np.flatnonzero(np.append(lines[0, 1:], leap[0]) == 0)).size:
            if lines.size >= len(table):
                return None
            lines, leap = np.hstack([lines, leap[lines]]), leap[leap]
        dims.append(int(ends[0]) + 1)
        sites = lines[:, : dims[-1]].ravel()
    if len(sites) != len(table) or np.bincount(sites).max() > 1:
        return None
    return Numbering(dims, np.argsort(sites))


def _checked(ordering: Ordering, dims: tuple[int, ...]) -> str | Array:
    if isinstance(ordering, str):
        return ordering
    given, volume = unmasked(ordering, "the ordering"), math.prod(dims)
    if given.dtype.kind not in "iu" or given.shape != (volume,):
        wanted = f"a name, such as '{AXES[: len(dims)][::-1]}', or a permutation of the {volume} sites"
        raise ValueError(f"an ordering is {wanted}, not {given.dtype} in the shape {given.shape}")
    if (missing := np.flatnonzero(~np.isin(np.arange(volume), given))).size:
        raise ValueError(f"the ordering is not a permutation: it lacks {missing[0]}")
    return given.astype(np.int32)


def _coordinates(geometry: Geometry, numbers: Array) -> Array:
    points = np.zeros((len(geometry.extents), len(numbers)), np.int32)
    for digit in geometry.digits:
        points[digit.axis] += numbers // digit.stride % digit.radix * digit.weight
    return (
        np.array(geometry.transpose(list(points), Operators(), inverse=True)) if geometry.scheme == HILBERT else points
    )


def _parity(points: Array) -> Array:
    return np.asarray(points.sum(axis=0, dtype=np.int32) & 1)
