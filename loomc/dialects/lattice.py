"""The `lattice` dialect: the sites of a periodic lattice, whatever their numbering.

The ops say nothing of the extents or the ordering, which are options of `lower-lattice`. A site is a u32 below the
volume, and for any other the results are 0. An axis that the lattice lacks has the extent 1.
"""

from __future__ import annotations

from typing import ClassVar

from loomc.ir import U32, Op, Property, Pure, traits_def
from loomc.support.geometry import COORDINATES, NEIGHBORS, TABLES

FORWARD, BACKWARD = DIRECTIONS = ("forward", "backward")


class LatticeOp(Op):
    traits = traits_def(Pure())
    arity: ClassVar[int]

    def check(self) -> None:
        self.expect_types([U32] * self.arity, [U32])


class NeighborOp(LatticeOp):
    """Of a site and an axis: the site one step along it."""

    name = "lattice.neighbor"
    arity = 2
    direction: Property[str] = Property(DIRECTIONS, positional=True)


class CoordinateOp(LatticeOp):
    """Of a site and an axis."""

    name = "lattice.coordinate"
    arity = 2


class ParityOp(LatticeOp):
    """The sum of a site's coordinates, modulo 2."""

    name = "lattice.parity"
    arity = 1


class VolumeOp(LatticeOp):
    """The number of sites."""

    name = "lattice.volume"
    arity = 0
    #: Where sites are looked up, the table whose rows it counts.
    table: Property[str] = Property(TABLES, NEIGHBORS)


def table_for(kind: type[LatticeOp]) -> str:
    """Where sites are looked up, the table that such an op reads by default."""
    return COORDINATES if kind in (CoordinateOp, ParityOp) else NEIGHBORS
