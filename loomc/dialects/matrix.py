"""The `matrix` dialect: the small matrices that a subgroup multiplies in hardware.

A value such as `fragment<f16, 16, 16, 8, left>` is an invocation's share of the left operand of a product with m = 16,
n = 16 and k = 8. Which elements those are is the device's secret. A whole subgroup must reach each op together, with
the same scalars. `lower-tiles` makes these ops, in the shapes that a device lists. Unlike other ops, a load or a store
is not checked: it must be in bounds, and its rows must be aligned as the back end needs.

`pack`, `unpack`, `mma` and `group_multiply` are NVIDIA's, and say where each element is, so they have plain numbers. Of
each block of 16 by 8 sums or 16-bit operands, invocation `i` of a subgroup of 32 has four: the columns `i % 4 * 2` and
the next, of the row `i // 4` and then of the row 8 below it.
"""

from __future__ import annotations

from typing import NamedTuple, cast

from loomc.dialects import loom
from loomc.dialects.chunk import CHUNK, is_chunks
from loomc.ir import (
    BF16,
    F16,
    F32,
    F64,
    U32,
    Array,
    Barrier,
    Convergent,
    Op,
    Property,
    Reads,
    Scalar,
    Type,
    Value,
    Writes,
    traits_def,
    types_of,
)
from loomc.ir.tiles import Fragment, fragment

_TOGETHER = Convergent(lambda op: "subgroup")
_IN_ORDER = Barrier(lambda op: ("workgroup",))
#: The most chunks in a row of a panel, and the bytes that the first panel is aligned to.
PANEL_CHUNKS, PANEL_ALIGNMENT = 8, 1024
#: The product whose fragments `pack` and `unpack` take.
EXPOSED = 16, 16, 16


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
        is_flat = isinstance(loom.pointee_of(self.args[0]), Array) and (
            isinstance(self.unit, Scalar) or self.unit is CHUNK
        )
        self.expect(is_flat and loom.space_of(self.args[0]) == "workgroup", "needs workgroup scalars or chunks")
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


class PackOp(MatrixOp):
    """A matrix of 16 x 16 from its two blocks. It takes eight f32 sums, or the four words of a 16-bit left operand."""

    name = "matrix.pack"

    def check(self) -> None:
        element = type_of(self.result).element
        if element in (F16, BF16):
            self.expect_types([U32] * 4, [fragment(element, "left", EXPOSED)])
        else:
            self.expect_types([F32] * 8, [fragment(F32, "accumulator", EXPOSED)])


class UnpackOp(MatrixOp):
    """The eight f32 sums that `pack` would make its operand from."""

    name = "matrix.unpack"

    def check(self) -> None:
        self.expect_types([fragment(F32, "accumulator", EXPOSED)], [F32] * 8)


class MmaOp(MatrixOp):
    """Adds the product of 16 x 8 by 8 x 8 f64s to 16 x 8 sums. Its operands are four, two and four numbers.

    Of the left one, invocation `i` has the rows `i // 4` and 8 more, at the depth `i % 4` and then at 4 more. Of the
    right one it has the column `i // 4`, at the same depths.
    """

    name = "matrix.mma"

    def check(self) -> None:
        self.expect_types([F64] * 10, [F64] * 4)


class Panels(NamedTuple):
    """How a matrix lies in an array of chunks. It is cut into panels of whole rows that are `width` chunks wide.

    Within row `r` of a panel, the position of each chunk is swizzled by an exclusive or with `r % 8 * width // 8`.
    """

    width: int
    #: The chunks from one panel to the next.
    distance: int
    #: The axis that the product sums over.
    depth_axis: int


class GroupMultiplyOp(MatrixOp):
    """Starts to add the product of 64 x `depth` by `depth` x n to some f32 sums, in four subgroups with 16 rows each.

    It takes an array of chunks and the index at which the right operand starts, then the same for the left one or
    else the words that hold it, and then the sums. Until a `wait` has ended it, its memory must not change, and its
    results may only be passed on, as the sums of the next one.
    """

    name = "matrix.group_multiply"
    traits = traits_def(Reads(0), Reads(2, lambda op: bool(op.left)), _IN_ORDER, _TOGETHER)
    #: The type of both operands.
    element: Property[str] = Property(("f16", "bf16"))
    depth: Property[int] = Property(int)
    #: The width of the operand's swizzled panels in chunks, the distance between them, and which axis is `depth`.
    right: Property[tuple[int, ...]] = Property(tuple)
    left: Property[tuple[int, ...]] = Property(tuple, ())

    @property
    def sums(self) -> tuple[Value, ...]:
        return self.args[-len(self.outputs) :]

    def check(self) -> None:
        places = [(Panels(*each), self.args[at]) for at, each in ((0, self.right), (2, self.left)) if each]
        self.expect(all(x.width in (2, 4, 8) and is_chunks(array) for x, array in places), "needs panels of chunks")
        has_shape = self.depth > 0 and self.depth % 16 == 0 and len(self.outputs) in range(4, 129, 4)
        self.expect(has_shape, "has a shape that no instruction has")
        left, sums = [self.args[2].type, U32] if self.left else [U32] * (self.depth // 4), [F32] * len(self.outputs)
        self.expect_types([self.args[0].type, U32, *left, *sums], sums)


class WaitOp(MatrixOp):
    """Waits for every `group_multiply` but the latest `pending`. With none pending, it makes their results usable."""

    name = "matrix.wait"
    traits = traits_def(_IN_ORDER, _TOGETHER)
    pending: Property[int] = Property(int, 0)

    def check(self) -> None:
        self.expect(
            self.pending == 0 or (self.pending > 0 and not self.args), "passes sums on only if none are pending"
        )
        self.expect_types([F32] * len(self.args), types_of(self.args))


def _accumulator(like: Value) -> Fragment:
    return fragment(type_of(like).element, "accumulator", type_of(like).product)
