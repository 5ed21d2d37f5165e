"""Lowers the `lattice` dialect to arithmetic on coordinates, or to loads from tables."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from loomc.dialects import lattice, loom
from loomc.dialects.arith import Add, And, Eq, Le, Lt, Min, Mul, Select, Shr, Sub, Xor
from loomc.dialects.builder import Builder
from loomc.ir import U32, Op, Value, array, pointer
from loomc.passes.support.base import FunctionPass
from loomc.passes.support.division import divide_below
from loomc.passes.support.folding import CseBuilder
from loomc.passes.support.interface import add_binding, scalar_names
from loomc.support.diagnostics import CompileError, Note
from loomc.support.geometry import AXES, COORDINATES, EVEN_ODD, HILBERT, LEXICOGRAPHIC, NEIGHBORS, Geometry, geometry_of
from loomc.support.hilbert import Operators


@dataclass(frozen=True)
class LowerLatticePass(FunctionPass):
    """Replaces every `lattice` op with `loom` ops. Needs calls inlined.

    With `extents` and without `table`, neighbours are computed for the `ordering`. Otherwise a kernel
    gains the tables that it needs as its last buffers, and `extents` only say how many axes there are: four by default.
    Unless it is `checked`, the results for a site beyond the volume are unspecified.
    """

    name = "lower-lattice"
    extents: tuple[int, ...] = ()
    ordering: str = LEXICOGRAPHIC
    table: bool = False
    checked: bool = True

    def __post_init__(self) -> None:
        if self.extents:
            geometry_of(self.extents, self.ordering)

    def run(self, function: loom.FuncOp) -> None:
        ops = function.body.find(lattice.LatticeOp)
        if not ops:
            return
        b = CseBuilder(function)
        lowering: _Inline | _Tables
        if self.extents and not self.table:
            lowering = _Inline(b, geometry_of(self.extents, self.ordering))
        else:
            lowering = _Tables(b, len(self.extents or AXES), ops)
        for op in ops:
            b.before(op)
            if isinstance(op, lattice.VolumeOp):
                op.replace_with(lowering.volume(op.table))
                continue
            if isinstance(op, lattice.NeighborOp):
                found = lowering.neighbor(op.args[0], op.args[1], op.direction == lattice.BACKWARD)
            elif isinstance(op, lattice.CoordinateOp):
                found = lowering.coordinate(*op.args)
            else:
                found = lowering.parity(*op.args)
            if self.checked:
                found = b.op(Select, b.op(Lt, op.args[0], lowering.volume(_table_of(op))), found, 0)
            op.replace_with(found)


def _table_of(op: lattice.LatticeOp) -> str:
    return op.table if isinstance(op, lattice.VolumeOp) else lattice.table_for(type(op))


def _parity(b: Builder, point: Iterable[Value]) -> Value:
    return b.op(And, b.reduce(Add, [b.zero(U32), *point]), 1)


class _Inline:
    def __init__(self, b: Builder, geometry: Geometry) -> None:
        self.b, self.geometry, self.digits = b, geometry, geometry.digits
        self.even_odd = geometry.scheme == EVEN_ODD
        self.operators = Operators(*(partial(b.op, each) for each in (And, Xor, Shr, Mul)))

    def volume(self, table: str) -> Value:
        return self.b.constant(U32, self.geometry.volume)

    def parity(self, site: Value) -> Value:
        b = self.b
        if self.even_odd:
            return b.convert(b.op(Le, self.geometry.even_sites, site), U32)
        return _parity(b, self._point(site))

    def coordinate(self, site: Value, axis: Value) -> Value:
        return self._along(axis, self._point(self._number(site)).__getitem__, self.b.zero(U32))

    def neighbor(self, site: Value, axis: Value, backward: bool) -> Value:
        return self._along(axis, partial(self._step, site, backward), site)

    def _along(self, axis: Value, value_for: Callable[[int], Value], otherwise: Value) -> Value:
        """An axis that is not known yet may be once loops are unrolled, and the choice then folds."""
        for each in range(len(self.geometry.extents)):
            if axis.constant in (None, each):
                otherwise = self.b.op(Select, self.b.op(Eq, axis, each), value_for(each), otherwise)
        return otherwise

    def _number(self, site: Value) -> Value:
        """What the site's digits spell."""
        b, geometry = self.b, self.geometry
        if not self.even_odd:
            return site
        odd = self.parity(site)
        pair = b.op(Mul, b.op(Sub, site, b.op(Mul, odd, geometry.even_sites)), 2)
        return b.op(Add, pair, b.op(Xor, odd, _parity(b, self._point(pair))))

    def _point(self, number: Value) -> list[Value]:
        b, volume = self.b, self.geometry.volume
        point = [b.zero(U32)] * len(self.geometry.extents)
        for digit in self.digits:
            above = divide_below(b, number, digit.radix, volume // digit.stride)
            place = b.op(Sub, number, b.op(Mul, above, digit.radix))
            point[digit.axis] = b.op(Add, point[digit.axis], b.op(Mul, place, digit.weight))
            number = above
        return self.geometry.transpose(point, self.operators, inverse=True)

    def _spell(self, point: list[Value]) -> Value:
        """The reverse of `_point`, where weights are powers of two."""
        b, extents = self.b, self.geometry.extents
        spelled, number = self.geometry.transpose(point, self.operators), b.zero(U32)
        for digit in self.digits:
            place = b.op(Shr, spelled[digit.axis], digit.weight.bit_length() - 1)
            # Only the last of an axis's digits can be other than a bit.
            if digit.weight * digit.radix < extents[digit.axis]:
                place = b.op(And, place, 1)
            number = b.op(Add, number, b.op(Mul, place, digit.stride))
        return number

    def _step(self, site: Value, backward: bool, axis: int) -> Value:
        b, extent = self.b, self.geometry.extents[axis]
        own = [digit for digit in self.digits if digit.axis == axis]
        if not own:
            return site
        number = self._number(site)
        here = (point := self._point(number))[axis]
        wraps = b.op(Eq, here, 0 if backward else extent - 1)
        if len(own) == 1 and self.geometry.scheme != HILBERT:
            jump = b.op(Select, wraps, b.constant(U32, -(extent - 1) * own[0].stride % (1 << 32)), own[0].stride)
            number = b.op(Sub if backward else Add, number, jump)
        else:
            there = b.op(Select, wraps, extent - 1 if backward else 0, b.op(Sub if backward else Add, here, 1))
            if self.geometry.scheme == HILBERT:
                # A step can change the digits of every axis.
                return self._spell([*point[:axis], there, *point[axis + 1 :]])
            for digit in own:
                old, new = (b.op(Shr, each, digit.weight.bit_length() - 1) for each in (here, there))
                # Only the last of an axis's digits can be other than a bit.
                if digit is not own[-1]:
                    old, new = b.op(And, old, 1), b.op(And, new, 1)
                number = b.op(Add, number, b.op(Mul, b.op(Sub, new, old), digit.stride))
        if not self.even_odd:
            return number
        # The parity stays only on the step that wraps around an odd extent.
        flips = b.op(Select, wraps, b.constant(U32, 1 - extent % 2), 1)
        return b.op(Add, b.op(Shr, number, 1), b.op(Mul, b.op(Xor, self.parity(site), flips), self.geometry.even_sites))


class _Tables:
    """`neighbors[(site * axes + axis) * 2 + backward]` and `coordinates[site * axes + axis]`."""

    def __init__(self, b: Builder, axes: int, ops: list[lattice.LatticeOp]) -> None:
        self.b, self.axes = b, axes
        users: dict[str, Op] = {}
        for op in ops:
            users.setdefault(_table_of(op), op)
        self.tables = {name: self._bind(name, users[name]) for name in (NEIGHBORS, COORDINATES) if name in users}

    def _bind(self, name: str, user: Op) -> Value:
        kernel = self.b.function
        if not kernel.is_kernel:
            raise CompileError("only a kernel can have a lattice's tables", user.span, "inline this function first")
        for variable in map(loom.global_of, kernel.args):
            held = loom.pointer_type(variable.result)
            if name in (variable.symbol, *(scalar_names(held.pointee) if held.space == "immediate" else ())):
                problem = f"this needs a table called '{name}', and the kernel has its own '{name}'"
                raise CompileError(problem, user.span, Note("rename that one", variable.span))
        return add_binding(kernel, name, pointer("storage", array(U32), False))

    def _entry(self, name: str, site: Value, axis: Value, width: int, column: int, otherwise: Value) -> Value:
        """The table has `width` entries for each site and axis. An axis that it lacks must not read past its end."""
        b = self.b
        place = b.op(Add, b.op(Mul, b.op(Min, axis, self.axes - 1), width), column)
        found = b.load(b.access(self.tables[name], b.op(Add, b.op(Mul, site, width * self.axes), place)))
        return b.op(Select, b.op(Lt, axis, self.axes), found, otherwise)

    def volume(self, table: str) -> Value:
        length = self.b.pure(loom.LengthOp, (self.tables[table],), U32)
        return divide_below(self.b, length, self.axes * (2 if table == NEIGHBORS else 1), 1 << 32)

    def parity(self, site: Value) -> Value:
        return _parity(self.b, [self.coordinate(site, self.b.constant(U32, axis)) for axis in range(self.axes)])

    def coordinate(self, site: Value, axis: Value) -> Value:
        return self._entry(COORDINATES, site, axis, 1, 0, self.b.zero(U32))

    def neighbor(self, site: Value, axis: Value, backward: bool) -> Value:
        return self._entry(NEIGHBORS, site, axis, 2, int(backward), site)
