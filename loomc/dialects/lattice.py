"""The `lattice` dialect: the sites of a periodic lattice, whatever their numbering.

The ops say nothing of the extents or the ordering, which are options of `lower-lattice`. A site is a u32 below the
volume, and for any other the results are unspecified. An axis that the lattice lacks has the extent 1.
"""

from __future__ import annotations

from typing import ClassVar

from xdsl.ir import Dialect

from loomc.dialects.loom import signature_problem
from loomc.ir.core import Op
from loomc.ir.types import U32

FORWARD, BACKWARD = DIRECTIONS = ("forward", "backward")


class LatticeOp(Op):
    pure = True
    arity: ClassVar[int]
    choices: ClassVar[tuple[str | None, ...]] = (None,)

    def problem(self) -> str | None:
        if self.data not in self.choices:
            return f"needs {' or '.join(f'<{each}>' if each else 'no data' for each in self.choices)}"
        return signature_problem(self, [U32] * self.arity, [U32])


class NeighborOp(LatticeOp):
    """Of a site and an axis: the site one step along it, in the direction that `data` names."""

    name = "lattice.neighbor"
    arity = 2
    choices = DIRECTIONS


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


Lattice = Dialect("lattice", [NeighborOp, CoordinateOp, ParityOp, VolumeOp])
