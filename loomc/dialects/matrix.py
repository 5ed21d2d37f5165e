"""The `matrix` dialect: the small matrices that a subgroup multiplies in hardware.

A value such as `fragment<f16, 16, 16, 8, left>` is an invocation's share of the left operand of a product with m = 16,
n = 16 and k = 8. Which elements those are is the device's secret. A whole subgroup must reach each op together, with
the same scalars. `lower-tiles` makes these ops, in the shapes that a device lists. Unlike other ops, a load or a store
is not checked: it must be in bounds, and its rows must be aligned as the back end needs.
"""

from __future__ import annotations

from typing import cast

from loomc.dialects import loom
from loomc.ir import U32, Array, Convergent, Op, Property, Reads, Scalar, Type, Value, Writes, traits_def
from loomc.ir.tiles import Fragment, fragment

_TOGETHER = Convergent(lambda op: "subgroup")


def type_of(value: Value) -> Fragment:
    return cast(Fragment, value.type)


class MatrixOp(Op):
    traits = traits_def(_TOGETHER)


class TransferOp(MatrixOp):
    """Its first operands are a pointer to an array in workgroup memory, and the index at which the matrix starts."""

    stride: Property[int]

    @property
    def unit(self) -> Type:
        """What the index and the stride count, which need not be the matrix's own elements."""
        return loom.pointee_of(self.args[0]).part(0)

    def expect_array(self, moved: Value) -> list[Type]:
        is_flat = isinstance(loom.pointee_of(self.args[0]), Array) and isinstance(self.unit, Scalar)
        self.expect(is_flat and loom.space_of(self.args[0]) == "workgroup", "needs a workgroup array of scalars")
        self.expect(isinstance(moved.type, Fragment) and self.stride > 0, "needs a fragment and a positive stride")
        return [self.args[0].type, U32]


class LoadOp(TransferOp):
    """Reads a matrix from a workgroup array, from an index on."""

    name = "matrix.load"
    traits = traits_def(Reads(0), _TOGETHER)
    #: From the start of one row to the next, or of one column if the fragment is column-major.
    stride: Property[int] = Property(int)

    def check(self) -> None:
        self.expect_types(self.expect_array(self.result), [self.result.type])


class StoreOp(TransferOp):
    """Writes its last operand, an accumulator, to a workgroup array, from an index on."""

    name = "matrix.store"
    traits = traits_def(Writes(0), _TOGETHER)
    #: From the start of one row to the next.
    stride: Property[int] = Property(int)

    def check(self) -> None:
        self.expect_types([*self.expect_array(self.args[2]), _accumulator(self.args[2])], [])


class SplatOp(MatrixOp):
    """An accumulator with its operand in every element."""

    name = "matrix.splat"

    def check(self) -> None:
        self.expect_types([type_of(self.result).element], [_accumulator(self.result)])


class MultiplyAddOp(MatrixOp):
    """The product of a left and a right operand, added to an accumulator. Integers wrap."""

    name = "matrix.multiply_add"

    def check(self) -> None:
        element, total = type_of(self.args[0]).element, _accumulator(self.result)
        operands = zip(("left", "right"), map(type_of, self.args), strict=False)
        wanted = [fragment(element, role, total.product, each.column_major) for role, each in operands]
        self.expect_types([*wanted, total], [total])


def _accumulator(like: Value) -> Fragment:
    return fragment(type_of(like).element, "accumulator", type_of(like).product)
