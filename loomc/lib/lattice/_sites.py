"""The lattice that a caller's `dims`, `ordering` and `neighbors` describe."""

from __future__ import annotations

import math
import zlib
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from loomc.lib.lattice._numbering import Array, Dims, Numbering, Ordering, numbering_of
from loomc.lib.lattice._tables import check_equal, checked_table
from loomc.support.geometry import HILBERT, geometry_of


def _axes_of(neighbors: Any) -> int:
    """A flat table does not tell, and has four."""
    row = np.shape(neighbors)[1:]
    return math.prod(row) // 2 if row else 4


class Sites:
    def __init__(
        self, dims: Dims | None, ordering: Ordering | None, neighbors: ArrayLike | None, links: Array | None
    ) -> None:
        """The shape of the `links` is all that is used of them."""
        if dims is None and (neighbors is None or ordering is not None):
            raise TypeError("an ordering needs dims=" if neighbors is not None else "give dims= or neighbors=")
        self._named = named = None if dims is None else Numbering(dims, ordering)
        if named and links is not None and links.shape[:2] != (named.volume, len(named.dims)):
            wanted = named.volume, len(named.dims), 3, 3
            raise ValueError(f"dims={named.dims} needs links of the shape {wanted}, not {links.shape}")
        self.axes = len(named.dims) if named else _axes_of(neighbors) if links is None else links.shape[1]
        if self.axes < 2:
            raise ValueError("a gauge field needs two to four axes")
        self._table = None
        if neighbors is not None:
            volume = named.volume if named else None if links is None else len(links)
            self._table = checked_table(neighbors, self.axes, volume)
            if named and ordering is not None:
                check_equal(self._table, named)
            elif named:
                self._named = None
                if (found := self.placed().dims) != named.dims:
                    raise ValueError(f"dims is {named.dims}, but the table of neighbours has the extents {found}")
        self.volume: int = named.volume if named else len(np.asarray(self._table))

    @cached_property
    def numbering(self) -> Numbering | None:
        return self._named or numbering_of(np.asarray(self._table))

    def placed(self) -> Numbering:
        if self.numbering is None:
            raise ValueError("this table's lattice is twisted or in pieces, so it has no extents to go by")
        return self.numbering

    @property
    def inline(self) -> tuple[tuple[int, ...], str] | None:
        """The extents and the ordering, if kernels are to compute neighbours. In Hilbert order that takes too long."""
        if (named := self._named) and self._table is None and isinstance(named.ordering, str):
            return None if geometry_of(named.dims, named.ordering).scheme == HILBERT else (named.dims, named.ordering)
        return None

    @property
    def table(self) -> Array | None:
        return self.placed().table() if self._table is None and not self.inline else self._table

    def keys(self, sites: Array) -> Array:
        """What the sites' random numbers depend on: their coordinates, if they have any."""
        return self.numbering.lexicographic(self.numbering.points(sites)) if self.numbering else sites

    def arguments(self) -> dict[str, object]:
        """The arguments that would describe this lattice again."""
        found: dict[str, object] = {} if self._table is None else {"neighbors": self._table.reshape(-1).copy()}
        if named := self._named:
            ordering = named.ordering
            found |= {"dims": named.dims, "ordering": ordering if isinstance(ordering, str) else ordering.copy()}
        return found

    @property
    def fingerprint(self) -> dict[str, object]:
        arguments = self.arguments().items()
        return {name: zlib.crc32(each.data) if isinstance(each, np.ndarray) else each for name, each in arguments}
