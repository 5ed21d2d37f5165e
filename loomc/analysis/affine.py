"""Affine expressions: 32-bit integers as sums of multiples of other values. They tell how far apart indices are."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import I32, U32, Op, Value, constants

#: A value with more terms than this, or deeper ones, is one term itself.
_MOST_TERMS = 8
_DEPTH = 48

Terms = frozenset[tuple[Value, int]]


def signed(number: int) -> int:
    return (number + 0x8000_0000 & 0xFFFF_FFFF) - 0x8000_0000


def is_word(value: Value) -> bool:
    return value.type is U32 or value.type is I32


class AffineExpr(NamedTuple):
    """It equals its value modulo 2^32. The factors and the constant are signed."""

    factors: dict[Value, int]
    constant: int

    @property
    def terms(self) -> Terms:
        """What two expressions that differ by a constant have in common."""
        return frozenset(self.factors.items())

    def build(self, b: Builder) -> Value:
        """As a u32."""
        total = b.zero(U32)
        for value, factor in self.factors.items():
            part = b.op(arith.Mul, b.convert(value, U32), abs(factor))
            total = b.op(arith.Add if factor > 0 else arith.Sub, total, part)
        return b.op(arith.Add, total, self.constant)


def combine(parts: Iterable[tuple[AffineExpr, int]], constant: int = 0) -> AffineExpr:
    """The total of some expressions, each times a number."""
    factors: dict[Value, int] = {}
    for each, scale in parts:
        constant += each.constant * scale
        for value, factor in each.factors.items():
            factors[value] = signed(factors.get(value, 0) + factor * scale)
    return AffineExpr({value: factor for value, factor in factors.items() if factor}, signed(constant))


def _low_zeros(number: int) -> int:
    return (number & -number).bit_length() - 1 if number else 32


class AffineAnalysis:
    def __init__(self) -> None:
        self._known: dict[Value, AffineExpr] = {}
        self._zeros: dict[Value, int] = {}
        self._edges: dict[Op, list[Op]] = {}

    def of(self, value: Value, depth: int = _DEPTH) -> AffineExpr:
        if value.constant is not None:
            return AffineExpr({}, signed(value.constant))
        known = self._known.get(value)
        if known is None:
            known = self._expand(value, depth - 1) if depth else None
            if known is None or len(known.factors) > _MOST_TERMS:
                known = AffineExpr({value: 1}, 0)
            self._known[value] = known
        return known

    def _expand(self, value: Value, depth: int) -> AffineExpr | None:
        op = value.op
        if isinstance(op, arith.Convert):
            return self.of(op.args[0], depth) if is_word(op.args[0]) else None
        if isinstance(op, arith.Neg):
            return combine([(self.of(op.args[0], depth), -1)])
        if not isinstance(op, (arith.Add, arith.Sub, arith.Mul, arith.Shl, arith.Or)):
            return None
        left, number = self.of(op.args[0], depth), op.args[1].constant
        if isinstance(op, (arith.Add, arith.Sub)):
            return combine([(left, 1), (self.of(op.args[1], depth), 1 if isinstance(op, arith.Add) else -1)])
        if number is None:
            return None
        if isinstance(op, arith.Or):
            return combine([(left, 1)], number) if 0 <= number < 1 << self.zeros(left, depth) else None
        return combine([(left, number if isinstance(op, arith.Mul) else 1 << number % 32)])

    def zeros(self, total: AffineExpr, depth: int = _DEPTH) -> int:
        """How many of its lowest bits are surely 0."""
        found = _low_zeros(total.constant)
        for value, factor in total.factors.items():
            if value not in self._zeros:
                # A loop's parameter may lead back to itself.
                self._zeros[value] = 0
                self._zeros[value] = self._term_zeros(value, depth - 1) if depth > 0 else 0
            found = min(found, _low_zeros(factor) + self._zeros[value])
        return found

    def _term_zeros(self, value: Value, depth: int) -> int:
        def zeros(each: Value) -> int:
            return self.zeros(self.of(each), depth)

        op = value.op
        if isinstance(op, arith.Mul):
            return sum(map(zeros, op.args))
        if isinstance(op, arith.And):
            return max(map(zeros, op.args))
        if isinstance(op, (arith.Min, arith.Max, arith.Select, arith.Or, arith.Xor)):
            return min(map(zeros, op.args[-2:]))
        if isinstance(op, (arith.Shl, loom.UniformOp)):
            return zeros(op.args[0])
        loop = value.owner.parent_op() if op is None else None
        if not isinstance(loop, loom.LoopOp) or len(loop.blocks) != 1:
            return 0
        own = AffineExpr({value: 1}, 0)
        if loop not in self._edges:
            self._edges[loop] = loom.back_edges(loop)
        # These expressions are not kept, since a pass that walks forward may yet replace their terms.
        ahead = AffineAnalysis()
        ahead._zeros, ahead._edges = self._zeros, self._edges
        steps = [combine([(ahead.of(edge.args[value.index]), 1), (own, -1)]) for edge in self._edges[loop]]
        return min([zeros(loop.args[value.index]), *(ahead.zeros(step, depth) for step in steps)])


def offset_by(b: Builder, index: Value, distance: int) -> Value:
    return b.op(arith.Add, index, constants.fit(U32, distance))
