"""Builtins on the sites of a lattice."""

from __future__ import annotations

from functools import partial

from loomc.dialects import lattice
from loomc.frontends.typed.body import Body
from loomc.frontends.typed.builtins.table import builtin
from loomc.frontends.typed.terms import Const, Term
from loomc.ir import U32, Props, Scalar
from loomc.support.geometry import AXES
from loomc.support.limits import LATTICE_SITES

#: What each operand is, and the least constant that it cannot be.
_OPERANDS = (("a site", LATTICE_SITES), ("an axis", len(AXES)))

OPS: dict[str, tuple[type[lattice.LatticeOp], Props]] = {
    "latticeForward": (lattice.NeighborOp, (lattice.FORWARD,)),
    "latticeBackward": (lattice.NeighborOp, (lattice.BACKWARD,)),
    "latticeCoordinate": (lattice.CoordinateOp, ()),
    "latticeParity": (lattice.ParityOp, ()),
    "latticeVolume": (lattice.VolumeOp, ()),
}


def _ask(kind: type[lattice.LatticeOp], props: Props, b: Body, *args: Term) -> Term:
    for arg, (what, end) in zip(args, _OPERANDS, strict=False):
        if not isinstance(arg.type, Scalar) or arg.type.kind not in "iu":
            raise b.error(f"{what} must be an integer, not {arg.type}")
        if isinstance(arg, Const) and not 0 <= arg.value < end:
            raise b.error(f"{what} must be from 0 to {end - 1:,}, not {arg.value}")
    return b.ir.pure(kind, [b.value(b.cast(arg, U32)) for arg in args], U32, props)


for _name, (_kind, _props) in OPS.items():
    builtin(_name, "? " * _kind.arity)(partial(_ask, _kind, _props))
