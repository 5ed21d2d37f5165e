"""The `tile` dialect: blocks of constant shape that a whole workgroup holds, of the type `tile<f32, 64, 32>`.

The whole workgroup must reach each op together, and give it the same scalars, unless the op says otherwise. The loads
and stores of tiles take effect in program order. The ops say nothing of which invocation holds an element:
`lower-tiles` chooses that, after calls are inlined and SSA form is built.
"""

from __future__ import annotations

from typing import cast

from xdsl.traits import IsTerminator, NoMemoryEffect, RecursiveMemoryEffect

from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import (
    F32,
    I32,
    SHARED_SPACES,
    U32,
    Array,
    Convergent,
    Op,
    Property,
    Pure,
    Reads,
    Scalar,
    Terminator,
    Type,
    Value,
    Writes,
    traits_def,
)
from loomc.ir.tiles import Tile, tile

#: The arithmetic that combines two elements in each reduction.
REDUCTIONS = {"add": arith.Add, "mul": arith.Mul, "min": arith.Min, "max": arith.Max}
SCANS = ("add", "mul")


def type_of(value: Value) -> Tile:
    return cast(Tile, value.type)


class TileOp(Op):
    traits = traits_def(Convergent())


class SplatOp(TileOp):
    """A tile with its operand in every element."""

    name = "tile.splat"

    def check(self) -> None:
        self.expect_types([type_of(self.result).element], [self.result.type])


class IotaOp(TileOp):
    """The i32s from 0 up, along one axis."""

    name = "tile.iota"

    def check(self) -> None:
        self.expect_types([], [tile(I32, (type_of(self.result).elements,))])


class FromInvocationsOp(TileOp):
    """Each invocation's own operand, at its local index."""

    name = "tile.from_invocations"

    def check(self) -> None:
        made = type_of(self.result)
        self.expect_types([made.element], [tile(made.element, (made.elements,))])


class ToInvocationsOp(TileOp):
    """For each invocation, the element at its local index."""

    name = "tile.to_invocations"

    def check(self) -> None:
        given = type_of(self.args[0])
        self.expect_types([tile(given.element, (given.elements,))], [given.element])


class ExtractOp(Op):
    """The element at an index for each axis, or 0 if there is none. Any invocation may ask for any, by itself."""

    name = "tile.extract"
    traits = traits_def(Pure())

    def check(self) -> None:
        given = type_of(self.args[0])
        self.expect_types([given, *[U32] * given.rank], [given.element])


class TransferOp(TileOp):
    """A load or a store takes a pointer to an array, an offset for each axis, the extents, and one more operand.

    The array is flat and in C order, or has a level of nesting for each axis. The tile lies along the last axes.
    Offsets wrap, so one may stand for a negative number. If a flat array is shorter than its extents say, every
    element of the tile is outside it.
    """

    @property
    def offsets(self) -> tuple[Value, ...]:
        return self.args[1 : len(self.args) // 2]

    @property
    def extents(self) -> tuple[Value, ...]:
        return self.args[len(self.args) // 2 : -1]

    def expect_array(self, moved: Tile) -> list[Type]:
        """Check the array, and give the types of all its operands but the last."""
        depth, element = levels_of(loom.pointee_of(self.args[0]))
        rank = len(self.offsets)
        self.expect(loom.space_of(self.args[0]) in SHARED_SPACES, "needs storage or workgroup memory")
        self.expect(depth in (1, rank) and element is moved.element, f"needs an array of {moved.element}")
        self.expect(rank >= moved.rank, "needs an offset and an extent for each axis")
        return [self.args[0].type, *[U32] * 2 * rank]


class LoadOp(TransferOp):
    """Reads a tile from an array. Its last operand stands for the elements that are outside."""

    name = "tile.load"
    traits = traits_def(Reads(0), Convergent())

    def check(self) -> None:
        made = type_of(self.result)
        self.expect_types([*self.expect_array(made), made.element], [made])


class StoreOp(TransferOp):
    """Writes those elements of its last operand that are inside an array."""

    name = "tile.store"
    traits = traits_def(Reads(0, lambda op: op.adds), Writes(0), Convergent())
    #: Each element is added to what is there, by an atomic.
    adds: Property[bool] = Property(bool, False)

    def check(self) -> None:
        given = type_of(self.args[-1])
        self.expect(not self.adds or has_atomic_add(given.element), f"cannot add {given.element} atomically")
        self.expect_types([*self.expect_array(given), given], [])


class MapOp(TileOp):
    """Runs its block on the elements at each position of tiles of one shape, and gathers what that yields.

    The block may run more than once for a position. It may use outer scalars, read memory and make checks, but it
    writes only its own variables.
    """

    name = "tile.map"
    traits = traits_def(RecursiveMemoryEffect(), Convergent())
    has_regions = True

    def check(self) -> None:
        (block,), made = self.blocks, type_of(self.result)
        self.expect(self.args and isinstance(block.terminator, YieldOp), "needs an operand, and a block that yields")
        self.expect_types([tile(cast(Scalar, each.type), made.shape) for each in block.params], [made])


class YieldOp(Terminator):
    """Gives one element of the result of a `map`."""

    name = "tile.yield"
    traits = traits_def(IsTerminator(), NoMemoryEffect())

    def destination(self) -> list[Type]:
        parent = self.block.parent_op()
        self.expect(isinstance(parent, MapOp), "must end the region of a map")
        return [type_of(parent.result).element]


class BroadcastOp(TileOp):
    """Repeats a tile along its axes of extent 1."""

    name = "tile.broadcast"

    def check(self) -> None:
        given, made = type_of(self.args[0]), type_of(self.result)
        self.expect(all(a in (1, b) for a, b in zip(given.shape, made.shape, strict=True)), f"cannot make {made}")
        self.expect_types([given], [tile(given.element, made.shape)])


class ReshapeOp(TileOp):
    """The same elements in C order, in another shape."""

    name = "tile.reshape"

    def check(self) -> None:
        given, made = type_of(self.args[0]), type_of(self.result)
        self.expect(given.elements == made.elements, f"cannot make {made}")
        self.expect_types([given], [tile(given.element, made.shape)])


class TransposeOp(TileOp):
    """The same elements, with the axes in another order."""

    name = "tile.transpose"
    #: The operand's axis for each of the result's.
    axes: Property[tuple[int, ...]] = Property(tuple, positional=True)

    def check(self) -> None:
        given = type_of(self.args[0])
        self.expect(sorted(self.axes) == [*range(given.rank)], "needs each axis once")
        self.expect_types([given], [tile(given.element, tuple([given.shape[axis] for axis in self.axes]))])


class ReduceOp(TileOp):
    """Combines the numbers along an axis, in any order. That axis is left with the extent 1."""

    name = "tile.reduce"
    operation: Property[str] = Property(tuple(REDUCTIONS), positional=True)
    axis: Property[int] = Property(int)

    def check(self) -> None:
        given = type_of(self.args[0])
        self.expect(0 <= self.axis < given.rank and given.element.kind != "b", "needs numbers, and one of their axes")
        self.expect_types([given], [tile(given.element, reduced(given.shape, self.axis))])


class ScanOp(TileOp):
    """Combines each number with those before it along an axis, in any order."""

    name = "tile.scan"
    operation: Property[str] = Property(SCANS, positional=True)
    axis: Property[int] = Property(int)

    def check(self) -> None:
        given = type_of(self.args[0])
        self.expect(0 <= self.axis < given.rank and given.element.kind != "b", "needs numbers, and one of their axes")
        self.expect_types([given], [given])


class MatmulOp(TileOp):
    """The matrix product of its first two operands, added to its third. It is computed in the type of the third."""

    name = "tile.matmul"
    #: Each product is rounded, and they are added in order. Otherwise both are up to the device.
    exact: Property[bool] = Property(bool, False)

    def check(self) -> None:
        left, made = type_of(self.args[0]), type_of(self.result)
        (m, n), (_, k) = made.shape, left.shape
        self.expect(accumulates(left.element, made.element), f"cannot sum products of {left.element} in {made.element}")
        self.expect_types([tile(left.element, (m, k)), tile(left.element, (k, n)), made], [made])


def reduced(shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    return *shape[:axis], 1, *shape[axis + 1 :]


def accumulates(operand: Scalar, total: Scalar) -> bool:
    """Whether one type holds every value of another, and is of its family."""
    if "b" in (operand.kind, total.kind) or (operand.kind == "f") != (total.kind == "f"):
        return False
    return operand is total or (operand.bits < total.bits and total.kind + operand.kind != "ui")


def has_atomic_add(element: Scalar) -> bool:
    return element is F32 or (element.kind in "iu" and element.bits >= 32)


def levels_of(held: Type) -> tuple[int, Type]:
    """How deep arrays are nested in a type, and what the innermost holds."""
    depth = 0
    while isinstance(held, Array):
        depth, held = depth + 1, held.element
    return depth, held


def holds_extents(b: Builder, array: Value, extents: tuple[Value, ...]) -> Value:
    """Whether a flat array has as many elements as its extents say."""
    count = loom.pointee_of(array).count
    length = b.constant(U32, count) if count else b.pure(loom.LengthOp, (array,), U32)
    holds = b.op(arith.Le, b.reduce(arith.Mul, extents), length)
    if len(extents) == 1:
        return holds
    # The margin is far more than the rounding, so that product has not wrapped.
    rough = b.reduce(arith.Mul, [b.convert(each, F32) for each in extents])
    return b.op(arith.And, holds, b.op(arith.Lt, rough, 2.0**32 - 2.0**14))


def used_in(function: loom.FuncOp) -> bool:
    return bool(function.body.find(TileOp, ExtractOp))
