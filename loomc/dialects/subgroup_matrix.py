"""The `subgroup_matrix` dialect: WGSL's subgroup matrices, in any shape and on any device.

A whole subgroup must reach each op together, with the same scalars. `lower-subgroup-matrices` makes ops of the `matrix`
dialect of them where a device has those, and plain arithmetic elsewhere.
"""

from __future__ import annotations

from typing import cast

from loomc.dialects import arith, loom
from loomc.ir import SHARED_SPACES, U32, Array, Convergent, Op, Property, Reads, Type, Value, Writes, traits_def
from loomc.ir.subgroup_matrices import SubgroupMatrix

_TOGETHER = Convergent(lambda op: "subgroup")
OPERATIONS = {"add": arith.Add, "sub": arith.Sub, "mul": arith.Mul}


def type_of(value: Value) -> SubgroupMatrix:
    return cast(SubgroupMatrix, value.type)


class SubgroupMatrixOp(Op):
    traits = traits_def(_TOGETHER)
    #: How to report a use in non-uniform control flow, or with scalars that differ.
    severity: Property[str] = Property(("error", "warning", "off"), "error")

    def expect_matrices(self, *values: Value) -> None:
        self.expect(all(isinstance(each.type, SubgroupMatrix) for each in values), "needs a subgroup matrix")


class TransferOp(SubgroupMatrixOp):
    """Its first operands are a pointer to an array of scalars or vectors, an offset and a stride.

    Both count components, as if the array's bytes were an array of those. Each component is checked as an access is.
    """

    column_major: Property[bool]

    def expect_array(self, moved: Value) -> list[Type]:
        held = loom.pointee_of(self.args[0])
        is_flat = isinstance(held, Array) and held.element.kind in "iuf"
        self.expect(is_flat and loom.space_of(self.args[0]) in SHARED_SPACES, "needs a shared array of numbers")
        self.expect_matrices(moved)
        return [self.args[0].type, U32, U32]


class LoadOp(TransferOp):
    """Reads a matrix."""

    name = "subgroup_matrix.load"
    traits = traits_def(Reads(0), _TOGETHER)
    #: Whether the stride is from one column to the next, rather than from one row.
    column_major: Property[bool] = Property(bool, False)

    def check(self) -> None:
        self.expect_types(self.expect_array(self.result), [self.result.type])


class StoreOp(TransferOp):
    """Writes its last operand, whose components are as wide as the array's scalars."""

    name = "subgroup_matrix.store"
    traits = traits_def(Writes(0), _TOGETHER)
    #: As for a load.
    column_major: Property[bool] = Property(bool, False)

    def check(self) -> None:
        self.expect_types([*self.expect_array(self.args[3]), self.args[3].type], [])


class SplatOp(SubgroupMatrixOp):
    """A matrix with its operand in every component. One of bytes takes the nearest that it can hold."""

    name = "subgroup_matrix.splat"

    def check(self) -> None:
        self.expect_matrices(self.result)
        self.expect_types([type_of(self.result).number], [self.result.type])


class MapOp(SubgroupMatrixOp):
    """Combines each component of a matrix with a scalar, which is taken as a splat takes it. Integers wrap."""

    name = "subgroup_matrix.map"
    operation: Property[str] = Property(OPERATIONS)

    def check(self) -> None:
        self.expect_matrices(self.result)
        self.expect_types([self.result.type, type_of(self.result).number], [self.result.type])


class MultiplyAddOp(SubgroupMatrixOp):
    """The product of a left and a right operand, added to an accumulator. Integers wrap."""

    name = "subgroup_matrix.multiply_add"

    def check(self) -> None:
        self.expect(len(self.args) == 3 and self.result.type is self.args[2].type, "needs an accumulator")
        self.expect_matrices(*self.args)
        self.expect(can_multiply(*map(type_of, self.args)), "has matrices that do not fit together")


def can_multiply(left: SubgroupMatrix, right: SubgroupMatrix, total: SubgroupMatrix) -> bool:
    roles = (left.role, right.role, total.role) == ("left", "right", "accumulator")
    shapes = (left.rows, left.columns, right.columns) == (total.rows, right.rows, total.columns)
    return roles and shapes and left.element is right.element
