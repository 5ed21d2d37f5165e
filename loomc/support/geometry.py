"""A periodic lattice, and how its sites are numbered. The compiler and `loomc.lib.lattice` both go by this."""

from __future__ import annotations

import math
import operator
import reprlib
from collections.abc import Iterable
from typing import Any, NamedTuple

from loomc.support.limits import LATTICE_SITES

AXES = "txyz"
LEXICOGRAPHIC, EVEN_ODD, MORTON = SCHEMES = ("lexicographic", "even-odd", "morton")
NEIGHBOR_MODES = ("inline", "table")
#: The buffers that table mode adds to a kernel, in order.
NEIGHBORS, COORDINATES = TABLES = ("neighbors", "coordinates")


class Digit(NamedTuple):
    """One place of a site's number, which has a mixed radix."""

    axis: int
    radix: int
    #: What a unit of it adds to the number, and to the coordinate.
    stride: int
    weight: int


class Geometry(NamedTuple):
    """Sites are numbered by `digits`. With the scheme "even-odd", the even ones then move before the odd ones.

    Of the numbers 2k and 2k + 1 one site is even and the other odd, whatever the extents, so k is the place of each
    among the sites of its parity.
    """

    extents: tuple[int, ...]
    scheme: str
    #: From the slowest to the fastest.
    axes: tuple[int, ...]

    @property
    def volume(self) -> int:
        return math.prod(self.extents)

    @property
    def even_sites(self) -> int:
        return (self.volume + 1) // 2

    @property
    def digits(self) -> list[Digit]:
        """The fastest first. Morton order takes a bit from each axis in turn, and then the extents' odd factors."""
        left, places = list(self.extents), []
        while self.scheme == MORTON and (halved := [axis for axis in reversed(self.axes) if left[axis] % 2 == 0]):
            for axis in halved:
                places.append((axis, 2))
                left[axis] //= 2
        places += [(axis, left[axis]) for axis in reversed(self.axes) if left[axis] > 1]
        digits, stride, weights = [], 1, [1] * len(left)
        for axis, radix in places:
            digits.append(Digit(axis, radix, stride, weights[axis]))
            stride *= radix
            weights[axis] *= radix
        return digits


def extents_of(given: Any) -> tuple[int, ...]:
    try:
        extents = tuple(map(operator.index, given if isinstance(given, Iterable) else [given]))
    except TypeError:
        raise TypeError(f"a lattice's extents are one to four integers, not {reprlib.repr(given)}") from None
    if not 1 <= len(extents) <= len(AXES) or min(extents) < 1:
        raise ValueError(f"a lattice has one to four positive extents, not {reprlib.repr(given)}")
    if math.prod(extents) > LATTICE_SITES:
        raise ValueError(f"a lattice can have at most {LATTICE_SITES:,} sites, not {math.prod(extents):,}")
    return extents


def geometry_of(extents: Any, ordering: str = LEXICOGRAPHIC) -> Geometry:
    """`ordering` is a scheme, the axes from the slowest to the fastest, or both, as in "even-odd:tzyx"."""
    extents = extents_of(extents)
    names = AXES[: len(extents)]
    if not isinstance(ordering, str):
        raise TypeError(f"an ordering must be a string such as '{EVEN_ODD}', not {type(ordering).__name__}")
    scheme, colon, order = ordering.lower().replace("_", "-").partition(":")
    if not colon:
        scheme, order = (scheme, names) if scheme in SCHEMES else (LEXICOGRAPHIC, scheme)
    if scheme not in SCHEMES or sorted(order) != sorted(names):
        raise ValueError(
            f"there is no ordering '{ordering}': it is one of {', '.join(SCHEMES)}; or the axes {', '.join(names)} "
            f"from the slowest to the fastest, as in '{names[::-1]}'; or both, as in '{EVEN_ODD}:{names[::-1]}'"
        )
    return Geometry(extents, scheme, tuple(map(names.index, order)))
