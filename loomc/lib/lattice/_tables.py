"""Makes and checks tables of neighbours."""

from __future__ import annotations

from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike, NDArray

from loomc.lib.lattice._numbering import Array, Dims, Numbering, Ordering
from loomc.support.geometry import AXES, LEXICOGRAPHIC
from loomc.support.limits import LATTICE_SITES
from loomc.support.masks import unmasked

_WAYS = ("forward", "backward")


class TableError(ValueError):
    """A table of neighbours does not describe a lattice. `site` is the first site at which it is wrong."""

    def __init__(self, site: int, problem: str) -> None:
        super().__init__(int(site), problem)
        self.site = int(site)

    def __str__(self) -> str:
        return f"the table of neighbours is wrong at site {self.site}: {self.args[1]}"


def neighbor_table(dims: Dims, ordering: Ordering = LEXICOGRAPHIC) -> NDArray[np.uint32]:
    """Return a flat table of neighbours. With four axes, entry `site * 8 + mu * 2` is forward and the next backward."""
    return Numbering(dims, ordering).table().reshape(-1)


def site_coordinates(dims: Dims, ordering: Ordering = LEXICOGRAPHIC) -> NDArray[np.uint32]:
    """Return the coordinates of the sites, with a row for each site."""
    return np.ascontiguousarray(Numbering(dims, ordering).points().T, np.uint32)


def validate_table(neighbors: ArrayLike, axes: int = 4) -> None:
    """Raise `TableError` unless every entry is a site, forward and backward undo each other, and squares close."""
    checked_table(neighbors, axes)


def checked_table(neighbors: ArrayLike, axes: int, volume: int | None = None) -> Array:
    """A copy by site, axis and direction."""
    given = _shaped(neighbors, axes, volume)
    volume = len(given)
    if fault := _first((given < 0) | (given >= volume)):
        raise TableError(fault[0], f"{_entry(*fault[1:])} is {given[fault]}, and the sites are 0 to {volume - 1}")
    table, sites = given.astype(np.uint32, order="C"), np.arange(volume)
    columns = np.ascontiguousarray(table.transpose(1, 2, 0))

    strays = np.array([[pair[1 - way][pair[way]] != sites for way in (0, 1)] for pair in columns])
    if fault := _first(strays.transpose(2, 0, 1)):
        site, mu, way = fault
        there = table[fault]
        back = f"whose {_WAYS[1 - way]} neighbour is site {table[there, mu, 1 - way]}"
        raise TableError(site, f"{_entry(mu, way)} is site {there}, {back}")

    forward, planes = columns[:, 0], list(combinations(range(axes), 2))
    if fault := _first(np.array([forward[nu][forward[mu]] != forward[mu][forward[nu]] for mu, nu in planes]).T):
        site, (mu, nu) = fault[0], planes[fault[1]]
        one, other = forward[nu, forward[mu, site]], forward[mu, forward[nu, site]]
        problem = f"mu = {mu} and then {nu} lead to site {one}, but {nu} and then {mu} to site {other}"
        raise TableError(site, f"its square does not close: {problem}")
    return table


def check_equal(table: Array, numbering: Numbering) -> None:
    expected = numbering.table()
    if fault := _first(table != expected):
        problem = f"is site {table[fault]}, but by dims and the ordering it is site {expected[fault]}"
        raise TableError(fault[0], f"{_entry(*fault[1:])} {problem}")


def _shaped(neighbors: ArrayLike, axes: int, volume: int | None) -> Array:
    given = unmasked(neighbors, "the table")
    if not 1 <= axes <= len(AXES):
        raise ValueError(f"a lattice has one to four axes, not {axes}")
    if given.dtype.kind not in "iu":
        raise TypeError(f"a table of neighbours holds integers, not {given.dtype}")
    sites = given.size // (2 * axes) if volume is None else volume
    if given.shape not in ((sites * 2 * axes,), (sites, 2 * axes), (sites, axes, 2)) or not 0 < sites <= LATTICE_SITES:
        wanted = f"{2 * axes} entries for each {f'of {volume} sites' if volume else 'site'}, flat or in rows"
        raise ValueError(f"a table of neighbours needs {wanted}, and this one has the shape {given.shape}")
    return given.reshape(sites, axes, 2)


def _first(wrong: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(wrong), wrong.shape))) if wrong.any() else ()


def _entry(mu: int, way: int) -> str:
    return f"its {_WAYS[way]} neighbour along mu = {mu}"
