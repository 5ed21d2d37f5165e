"""A periodic lattice, and how its sites are numbered. The compiler and `loomc.lib.lattice` both go by this."""

from __future__ import annotations

import math
import operator
import reprlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from loomc.support import hilbert
from loomc.support.limits import LATTICE_SITES

AXES = "txyz"
LEXICOGRAPHIC, EVEN_ODD, MORTON, HILBERT = SCHEMES = ("lexicographic", "even-odd", "morton", "hilbert")
NEIGHBOR_MODES = ("inline", "table")
#: The buffers that table mode adds to a kernel, in order.
NEIGHBORS, COORDINATES = TABLES = ("neighbors", "coordinates")

_Number = TypeVar("_Number")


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

    With the scheme "hilbert" the digits are Morton's, but they spell a point's `transpose`.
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
        interleaves = self.scheme in (MORTON, HILBERT)
        while interleaves and (halved := [axis for axis in reversed(self.axes) if left[axis] % 2 == 0]):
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

    def transpose(self, point: Sequence[_Number], do: hilbert.Operators, inverse: bool = False) -> list[_Number]:
        """What the digits spell for a point, or the reverse. The curve fills the largest cubes of the even axes."""
        result = list(point)
        if self.scheme == HILBERT and len(even := [axis for axis in self.axes if self.extents[axis] % 2 == 0]) > 1:
            bits = min(self.extents[axis] & -self.extents[axis] for axis in even).bit_length() - 1
            convert = hilbert.from_transpose if inverse else hilbert.to_transpose
            for axis, each in zip(even, convert([result[axis] for axis in even], bits, do), strict=True):
                result[axis] = each
        return result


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
