"""The lengths of arrays, as values, and the indices that one test against a length can serve."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from loomc.analysis.affine import AffineAnalysis, AffineExpr, offset_by, signed
from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import BOOL, U32, Op, Value


class Lengths:
    def __init__(self, b: Builder) -> None:
        self._b = b
        self._known: dict[Value, Value] = {}

    def of(self, array: Value) -> Value:
        """The length of the array that a pointer points to. A buffer's is read once, at the top."""
        b, count = self._b, loom.length_of(array)
        if count:
            return b.constant(U32, count)
        root = loom.root_of(array)
        if root not in self._known:
            with b.at_top():
                held = loom.pointee_of(root)
                # `pure` might find an equal op further down, which is not visible from here.
                if array is not root:
                    array = b.add(loom.AccessOp, (root, b.constant(U32, held.count - 1)), (array.type,)).result
                self._known[root] = b.add(loom.LengthOp, (array,), (U32,)).result
        return self._known[root]

    def inbounds(self, steps: Iterable[Op]) -> Value:
        """Whether the index of each of some `access` ops is in bounds."""
        b = self._b
        found = b.constant(BOOL, True)
        for array, index in (step.args for step in steps):
            found = b.op(arith.And, b.op(arith.Lt, index, self.of(array)), found)
        return found


class Family(NamedTuple):
    """Indices at constant distances from each other, of which only the outermost two need a test against a length."""

    length: Value
    #: One of them, and the least and the greatest distance from it.
    member: Value
    low: int
    high: int

    def has_room(self, b: Builder, member: Value) -> Value:
        """Whether they are all below the length, when the member is this u32."""
        width = b.constant(U32, self.high - self.low)
        room = b.op(arith.Sub, b.op(arith.Max, self.length, width), width) if width.constant else self.length
        return b.op(arith.Lt, offset_by(b, member, self.low), room)


def near(total: AffineExpr) -> int:
    """A zone for `families` that keeps small constants of either sign together."""
    return total.constant + (1 << 27) >> 28


def families(
    indices: Iterable[tuple[Value, Value]], affine: AffineAnalysis, zone: Callable[[AffineExpr], int]
) -> list[Family]:
    """Each index comes after its array's length. `zone` parts those whose constants are too far apart."""
    found: dict[object, Family] = {}
    for length, index in indices:
        total = affine.of(index)
        key = length, total.terms, zone(total)
        _, member, low, high = found.get(key, Family(length, index, 0, 0))
        distance = signed(total.constant - affine.of(member).constant)
        found[key] = Family(length, member, min(low, distance), max(high, distance))
    return list(found.values())
