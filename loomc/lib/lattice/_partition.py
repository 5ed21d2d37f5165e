"""Cuts a lattice into blocks, and gives each a table whose entries reach into a halo."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from itertools import permutations
from typing import NamedTuple

import numpy as np

from loomc.lib.lattice._arguments import whole
from loomc.lib.lattice._numbering import Array, Dims, Numbering

#: As in su3.flow.
TILE = 32

Grid = tuple[int, ...]


def padded(count: int) -> int:
    return -(-count // TILE) * TILE


class Block(NamedTuple):
    """A domain's slots hold its own sites and then its halo, peer by peer. Each of those parts starts a tile."""

    #: Its own, by their numbers in the whole lattice. Those on its faces come last.
    sites: Array
    #: By slot, axis and direction, or None where kernels need none.
    table: Array | None = None
    #: For each peer, the slots of the halo that it owns, and the own slots that it needs.
    halos: dict[int, slice] = {}
    borders: dict[int, Array] = {}
    #: How many of the first sites have staples that reach no halo. They fill whole tiles.
    interior: int = 0

    @property
    def slots(self) -> int:
        return max((halo.stop for halo in self.halos.values()), default=padded(len(self.sites)))


def _grids(dims: Dims, count: int) -> Iterator[Grid]:
    if not dims:
        yield from [()] * (count == 1)
        return
    for cuts in range(min(dims[0], count), 0, -1):
        if count % cuts == 0:
            yield from ((cuts, *rest) for rest in _grids(dims[1:], count // cuts))


def most_slots(dims: Dims, grid: Grid) -> int:
    """A bound on the sites of any block, with its halo and the padding for each peer."""
    sites = math.prod(-(-extent // cuts) + 2 * (cuts > 1) for extent, cuts in zip(dims, grid, strict=True))
    return sites + TILE * min(math.prod(grid), 3 ** len(dims))


def best_grid(dims: Dims, count: int) -> Grid | None:
    """The way to cut a lattice into so many blocks that makes them smallest."""
    return min(_grids(dims, count), key=lambda grid: most_slots(dims, grid), default=None)


def grid_of(dims: Dims, domains: int | Dims) -> Grid:
    counts = tuple(whole(each, "a count of domains", 1) for each in np.ravel(domains).tolist())
    grid = counts if np.ndim(domains) else best_grid(dims, counts[0])
    if not grid or len(grid) != len(dims) or any(map(operator.gt, grid, dims)):
        raise ValueError(f"a lattice of {' x '.join(map(str, dims))} cannot be cut into {domains} domains")
    return grid


class Partition:
    """Any process works out any block by itself, in time and memory that go with that block's size."""

    def __init__(self, numbering: Numbering, grid: Grid) -> None:
        self.numbering, self.grid = numbering, grid
        self._dims, self._cuts = np.array(numbering.dims)[:, None], np.array(grid)[:, None]

    def sites(self, domain: int) -> Array:
        place = np.array(np.unravel_index(domain, self.grid))[:, None]
        first, end = (-(-each * self._dims // self._cuts) for each in (place, place + 1))
        points = np.indices((end - first).ravel()).reshape(len(self.grid), -1) + first
        on_face = ((self._cuts > 1) & ((points == first) | (points == end - 1))).any(axis=0)
        sites = self.numbering.sites(points)
        return np.concatenate([np.sort(sites[~on_face]), np.sort(sites[on_face])])

    def _owners(self, points: Array) -> Array:
        return np.asarray(np.ravel_multi_index(tuple(points * self._cuts // self._dims), self.grid))

    def block(self, domain: int) -> Block:
        numbering, own = self.numbering, self.sites(domain)
        points, units = numbering.points(own), np.eye(len(self.grid), dtype=np.int32)[:, :, None]
        # A staple reaches these sites. They come in opposite pairs, so two domains agree on what each needs.
        offsets = [*units, *-units, *(mu - nu for mu, nu in permutations(units, 2))]
        crossings = []
        for offset in offsets:
            reached = (points + offset) % self._dims
            owners = self._owners(reached)
            slots = np.flatnonzero(owners != domain)
            crossings.append([owners[slots], slots, numbering.sites(reached[:, slots])])
        owners, slots, others = np.hstack(crossings)

        halos, borders, held, places, end = {}, {}, [own], [np.arange(len(own))], padded(len(own))
        for peer in np.unique(owners).tolist():
            borders[peer] = np.unique(slots[owners == peer])
            held.append(np.unique(others[owners == peer]))
            places.append(end + np.arange(len(held[-1])))
            halos[peer] = slice(end, end + padded(len(held[-1])))
            end = halos[peer].stop
        table = self._table(np.concatenate(held), np.concatenate(places), end)
        return Block(own, table, halos, borders, int(slots.min()) // TILE * TILE)

    def _table(self, sites: Array, slots: Array, rows: int) -> Array:
        """A step from the halo to a site that the domain lacks stays where it is. No kernel takes one."""
        order = np.argsort(sites)
        sites, slots = sites[order], slots[order]
        table = np.zeros((rows, 2 * len(self.grid)), np.uint32)
        for column, wanted in enumerate(self.numbering.steps(self.numbering.points(sites))):
            found = np.minimum(np.searchsorted(sites, wanted), len(sites) - 1)
            table[slots, column] = np.where(sites[found] == wanted, slots[found], slots)
        return table.reshape(rows, -1, 2)
