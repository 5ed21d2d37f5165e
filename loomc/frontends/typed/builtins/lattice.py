"""Builtins on the sites of a lattice."""

from __future__ import annotations

from functools import partial

from loomc.dialects import arith, lattice
from loomc.frontends.typed.body import Body
from loomc.frontends.typed.builtins.table import builtin
from loomc.frontends.typed.terms import Const, Term
from loomc.ir import I32, U32, U64, Props, Scalar
from loomc.support.geometry import AXES, NEIGHBORS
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


def _operand(b: Body, arg: Term, what: str, end: int) -> Term:
    """A u32, which is out of range if the argument is."""
    if not isinstance(arg.type, Scalar) or arg.type.kind not in "iu":
        raise b.error(f"{what} must be an integer, not {arg.type}")
    if isinstance(arg, Const):
        if not 0 <= arg.value < end:
            raise b.error(f"{what} must be from 0 to {end - 1:,}, not {arg.value}")
    elif arg.type.size == 8:
        arg = b.op(arith.Min, b.cast(arg, U64), U32.highest)
    return b.cast(arg, U32)


def ask(name: str, b: Body, *args: Term, checked: bool = False) -> Term:
    """With `checked`, a site or an axis that is out of range fails the launch, as an index does in Python."""
    kind, props = OPS[name]
    operands = [b.value(_operand(b, arg, *limit)) for arg, limit in zip(args, _OPERANDS, strict=False)]
    if checked and operands:
        table = lattice.table_for(kind)
        volume = b.ir.pure(lattice.VolumeOp, (), U32, () if table == NEIGHBORS else (table,))
        b.require(b.op(arith.Lt, operands[0], volume), IndexError, "the site is not on the lattice")
        for axis in operands[1:]:
            b.require(b.op(arith.Lt, axis, len(AXES)), IndexError, f"the axis is not from 0 to {len(AXES) - 1}")
    found = b.ir.pure(kind, operands, U32, props)
    if checked and kind is lattice.NeighborOp:
        b.require(b.op(arith.Lt, found, I32.highest + 1), OverflowError, "the table's entry does not fit in an i32")
    return found


for _name, (_kind, _) in OPS.items():
    builtin(_name, "? " * _kind.arity)(partial(ask, _name))
