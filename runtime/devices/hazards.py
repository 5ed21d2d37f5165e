"""Which buffers some commands use, and so whether they must be ordered with others."""

from __future__ import annotations

from collections.abc import Iterable

#: The addresses of the buffers that are used, and of those among them that are written. A device's own buffers that
#: are alive at the same time overlap only if they start at the same address.
Footprint = tuple[frozenset[int], frozenset[int]]


def union(footprints: Iterable[Footprint]) -> Footprint:
    used, written = set[int](), set[int]()
    for each in footprints:
        used |= each[0]
        written |= each[1]
    return frozenset(used), frozenset(written)


def are_independent(one: Footprint, other: Footprint) -> bool:
    return one[1].isdisjoint(other[0]) and other[1].isdisjoint(one[0])
