"""Which buffers some dispatches use, and so whether a barrier must come between them and others."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import compress

from loomc.runtime.devices.vulkan.buffers import ADDRESS_BITS, VulkanBuffer

#: The addresses of the buffers that are used, and of those among them that are written. Buffers that are alive at the
#: same time overlap only if they start at the same address.
Footprint = tuple[frozenset[int], frozenset[int]]


def footprint_of(buffers: Sequence[VulkanBuffer], written: Sequence[bool]) -> Footprint:
    addresses = [each.key >> ADDRESS_BITS for each in buffers]
    return frozenset(addresses), frozenset(compress(addresses, written))


def union(footprints: Iterable[Footprint]) -> Footprint:
    used, written = set[int](), set[int]()
    for each in footprints:
        used |= each[0]
        written |= each[1]
    return frozenset(used), frozenset(written)


def are_independent(one: Footprint, other: Footprint) -> bool:
    return one[1].isdisjoint(other[0]) and other[1].isdisjoint(one[0])
