"""Lattices and SU(3) gauge theory in plain NumPy, from the definitions. Nothing here uses loomc."""

from itertools import product

import numpy as np


def coordinates_of(dims, ordering="lexicographic"):
    """Each site's coordinates, found by sorting all of them."""
    names = "txyz"[: len(dims)]
    scheme, _, order = ordering.partition(":")
    axes = [names.index(each) for each in (scheme if sorted(scheme) == sorted(names) else order or names)]
    twos = [(extent & -extent).bit_length() - 1 for extent in dims]

    def key(point):
        if scheme != "morton":
            return sum(point) % 2 if scheme == "even-odd" else 0, [point[axis] for axis in axes]
        bits = [point[axis] >> bit & 1 for bit in range(max(twos))[::-1] for axis in axes if bit < twos[axis]]
        return [point[axis] >> twos[axis] for axis in axes], bits

    return np.array(sorted(product(*map(range, dims)), key=key))


def table_of(points):
    """By site, axis and direction."""
    dims = points.max(axis=0) + 1
    sites = np.empty(dims, np.int64)
    sites[*points.T] = np.arange(len(points))
    steps = [[np.roll(sites, shift, axis)[*points.T] for shift in (-1, 1)] for axis in range(len(dims))]
    return np.transpose(steps, (2, 0, 1)).copy()
