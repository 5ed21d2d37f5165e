"""Subgroup matrices as arrays. Of n lanes, lane i holds the columns i, i + n, ... of each row, row after row."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property

from loomc.dialects import arith, loom
from loomc.dialects import subgroup_matrix as ops
from loomc.dialects.arith import Add, Div, Mul, Rem
from loomc.ir import U32, Pointer, Type, Value, component_types, types
from loomc.ir.subgroup_matrices import SubgroupMatrix
from loomc.passes.lower.lower_subgroup_matrices.lowering import Lowering

#: WebGPU promises subgroups of so many invocations.
_FEWEST_LANES = 4


class Emulation(Lowering):
    """The invocations beyond those lanes hold copies."""

    @cached_property
    def _lanes(self) -> int:
        held = {each.type.pointee if isinstance(each.type, Pointer) else each.type for each in self.values}
        columns = [x.columns for each in held for x in component_types(each) if isinstance(x, SubgroupMatrix)]
        most = self.resources.subgroup_size if self.resources.shuffles else _FEWEST_LANES
        return math.gcd(most, self.kernel.workgroup_size[0], *columns)

    def held(self, own: SubgroupMatrix) -> Type:
        return types.array(types.promoted(own.element), own.rows * own.columns // self._lanes)

    def _count(self, stop: int, body: Callable[[Value], None]) -> None:
        self.b.count(self.b.zero(U32), stop, 1, body)

    def _place(self, matrix: SubgroupMatrix, slot: Value) -> tuple[Value, Value]:
        """The row and the column of what this invocation has in a slot."""
        b, width = self.b, matrix.columns // self._lanes
        lane = b.op(Rem, b.builtin("subgroup_invocation_id"), self._lanes)
        return b.op(Div, slot, width), b.op(Add, b.op(Mul, b.op(Rem, slot, width), self._lanes), lane)

    def _made(self, matrix: SubgroupMatrix, component: Callable[[Value], Value]) -> Value:
        b, held = self.b, self.held(matrix)
        made = b.var(b.zero(held))
        self._count(held.count, lambda slot: b.store(b.access(made, slot), component(slot)))
        return b.load(made)

    def lower(self, op: ops.SubgroupMatrixOp, matrices: list[SubgroupMatrix]) -> Value | None:
        b, own = self.b, matrices[-1]
        if isinstance(op, ops.LoadOp):
            return self._made(own, lambda slot: self.read(op, own.element, *self._place(own, slot)))
        if isinstance(op, ops.StoreOp):
            self._store(op, own)
            return None
        if isinstance(op, ops.MultiplyAddOp):
            return self._multiply(op, matrices[0].columns, own)
        number = self.operand(op.args[-1], own.element)
        if not isinstance(op, ops.MapOp):
            return self._made(own, lambda _: number)
        kind, given = ops.OPERATIONS[op.operation], b.var(op.args[0])
        return self._made(own, lambda at: self.narrowed(b.op(kind, b.load(b.access(given, at)), number), own.element))

    def _store(self, op: ops.StoreOp, matrix: SubgroupMatrix) -> None:
        b, given = self.b, self.b.var(op.args[3])

        def store(slot: Value) -> None:
            self.write(op, matrix.element, *self._place(matrix, slot), b.load(b.access(given, slot)))

        with b.only_if(b.op(arith.Lt, b.builtin("subgroup_invocation_id"), self._lanes)):
            self._count(op.args[3].type.count, store)

    def _multiply(self, op: ops.MultiplyAddOp, depth: int, total: SubgroupMatrix) -> Value:
        b, width, wide = self.b, total.columns // self._lanes, types.promoted(total.element)
        left, right, sums = map(b.var, op.args)

        def add_terms(row: Value, k: Value) -> None:
            own = b.load(b.access(left, b.op(Add, b.op(Mul, row, depth // self._lanes), b.op(Div, k, self._lanes))))
            shuffled = own, b.op(Rem, k, self._lanes)
            x = b.convert(
                b.add(loom.SubgroupOp, shuffled, (own.type,), operation="shuffle", severity="off").result, wide
            )
            for column in range(width):
                y = b.convert(b.load(b.access(right, b.op(Add, b.op(Mul, k, width), column))), wide)
                place = b.access(sums, b.op(Add, b.op(Mul, row, width), column))
                old = b.load(place)
                b.store(place, b.op(arith.Fma, x, y, old) if wide.kind == "f" else b.op(Add, old, b.op(Mul, x, y)))

        self._count(total.rows, lambda row: self._count(depth, lambda k: add_terms(row, k)))
        return self._made(total, lambda slot: self.narrowed(b.load(b.access(sums, slot)), total.element))
