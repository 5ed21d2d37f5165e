"""Python's operators, where they differ from those of the typed builder.

An integer beside a float becomes that float, `/` gives a float, and `//` and `%` round down. As in
C, a signed integer beside an unsigned one becomes unsigned, but comparisons are exact. Two float
types never mix in silence, since that is how precision is lost.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from loomc.diagnostics import Span
from loomc.dialects import arith, loom
from loomc.dialects.core import Value
from loomc.dialects.types import F32, I32, I64, U32, U64, Scalar, Type, scalar_of, with_scalar
from loomc.frontends.kernels import intrinsics, nodes
from loomc.frontends.kernels.inference import Inferring
from loomc.frontends.typed.terms import ABSTRACT_FLOAT, ABSTRACT_INT, Const, Ref, Term

_ZERO = Const(ABSTRACT_INT, 0)


class Promoting(Inferring):
    """Wherever a number is wanted, a run-time integer converts to any float or other integer type."""

    def fits(self, term: Term, target: Type) -> bool:
        promotes = term.type.kind in "iu" and target.kind in "iuf" and target.count == term.type.count
        return super().fits(term, target) or (promotes and not target.abstract)

    def candidates(self, terms: Sequence[Term]) -> Sequence[Term]:
        def rank(term: Term) -> tuple[object, ...]:
            shape = term.type
            return shape.kind != "f", shape.abstract, term in self.weak, -shape.size // (shape.count or 1), shape.kind

        return sorted(terms, key=rank)

    def common_scalar(self, terms: Sequence[Term]) -> Scalar | None:
        scalars = {term.type.scalar for term in terms}
        kinds = {term.type.kind for term in terms if not term.type.abstract}
        return F32 if ABSTRACT_FLOAT in scalars and kinds and kinds <= {"i", "u"} else super().common_scalar(terms)

    def coerce(self, term: Term, target: Type, role: str = "this") -> Term:
        if not Inferring.fits(self, term, target) and self.fits(term, target):
            return self.cast(term, scalar_of(target))
        return super().coerce(term, target, role)

    def retype(self, term: Const, target: Type) -> Const:
        if isinstance(term.value, float) and math.isinf(term.value) and target.kind == "f":
            return Const(target, term.value)
        return super().retype(term, target)

    def store(self, target: Ref, term: Term) -> None:
        root = loom.root_of(target.pointer)
        if root in self.weak and target.type.kind in "iu" and term.type.kind == "f":
            # It started as `total = 0`, and Python would let it become a float.
            self.hint(root, ABSTRACT_FLOAT if term in self.weak else term.type)
            term = self.cast(term, scalar_of(target.type))
        super().store(target, term)

    def as_float(self, term: Term, span: Span) -> Term:
        """An integer as a float, of the type that it will meet."""
        if term.type.kind == "f" or term.type.is_aggregate:
            return term
        if isinstance(term, Const):
            return self.cast(term, ABSTRACT_FLOAT)
        hint = self.hints.get(span)
        converted = self.value(self.cast(term, hint or F32))
        return converted if hint else self.weaken(converted, [span])


def promote(b: Promoting, operator: str, left: Term, right: Term, span: Span) -> tuple[Term, Term]:
    """The operands with the conversions that Python would make."""
    if "f" in (left.type.kind, right.type.kind) or operator == "/":
        return b.as_float(left, span), b.as_float(right, span)
    if not {left.type.kind, right.type.kind} <= {"i", "u"} or operator in ("<<", ">>"):
        return left, right

    def widened(term: Term, other: Term) -> Term:
        too_large = isinstance(term, Const) and term.type is ABSTRACT_INT and term.value > I32.highest
        if too_large and other.type.scalar is I32 and isinstance(term, Const):
            return b.cast(term, U32 if term.value <= U32.highest else I64)
        return term

    left, right = widened(left, right), widened(right, left)
    scalars = {scalar_of(term.type) for term in (left, right) if not term.type.abstract and term not in b.weak}
    if scalars in ({I32, U32}, {I32, U64}, {I64, U64}) and operator not in nodes.COMPARISONS:
        scalar = max(
            scalars, key=lambda each: (each.bits, each is left.type.scalar if operator in ("//", "%") else each.kind)
        )
        return b.made_of(left, scalar), b.made_of(right, scalar)
    return left, right


def compare_mixed(b: Promoting, operator: str, left: Term, right: Term) -> Term | None:
    """Compare a signed and an unsigned integer by their values. None for other operands."""
    kinds = left.type.kind + right.type.kind
    signed, unsigned = (left, right) if kinds == "iu" else (right, left)
    if (
        kinds not in ("iu", "ui")
        or signed.type.abstract
        or signed in b.weak
        or signed.type.count != unsigned.type.count
    ):
        return None
    scalar = max(
        U64 if scalar_of(signed.type).bits == 64 else U32, scalar_of(unsigned.type), key=lambda each: each.bits
    )
    below, above = Const(I32, -1), Const(I32, 0)
    if_negative = b.binary(operator, *((below, above) if signed is left else (above, below)))
    return b.op(
        arith.Select,
        b.binary("<", signed, _ZERO),
        if_negative,
        b.binary(operator, b.cast(left, scalar), b.cast(right, scalar)),
    )


def floor_divide(b: Promoting, left: Term, right: Term, remainder: bool, sides: Sequence[Span]) -> Term:
    quotient = b.binary("/", left, right, sides)
    if quotient.type.kind == "f":
        whole = b.op(arith.Floor, quotient)
        return b.binary("-", left, b.binary("*", whole, right)) if remainder else whole
    rest = b.binary("%", left, right)
    if quotient.type.kind == "u":
        return rest if remainder else quotient
    opposed = b.op(
        arith.And, b.binary("!=", rest, _ZERO), b.binary("!=", b.binary("<", rest, _ZERO), b.binary("<", right, _ZERO))
    )
    if remainder:
        return b.op(arith.Select, opposed, b.binary("+", rest, right), rest)
    return b.op(arith.Select, opposed, b.op(arith.Sub, quotient, 1), quotient)


def power(b: Promoting, base: Term, exponent: Term, span: Span) -> Term:
    if base.type.kind in "iu" and exponent.type.kind in "iu" and isinstance(exponent, Value):
        if not isinstance(base, Const) or base.value != 2:
            raise b.error("an integer's exponent must be a constant", "for a float result, convert the base")
        return b.binary("<<", b.soften(Const(ABSTRACT_INT, 1), span), exponent)
    if exponent.type.kind == "f" or (isinstance(exponent, Const) and not exponent.type.count and exponent.value < 0):
        base = b.as_float(base, span)
    if isinstance(exponent, Const) and exponent.type is ABSTRACT_FLOAT and exponent.value == 0.5:
        return intrinsics.call_shared(b, "sqrt", [base], "**")
    if exponent.type.kind in "iu" and isinstance(exponent, Value):
        # A GPU's pow is undefined for a negative base, where a whole exponent decides the sign.
        magnitude = intrinsics.call_shared(b, "pow", [b.op(arith.Abs, base), b.as_float(exponent, span)], "**")
        flips = b.op(arith.And, b.op(arith.Lt, base, 0), b.op(arith.Ne, b.op(arith.And, exponent, 1), 0))
        result = b.op(arith.Select, flips, b.op(arith.Neg, magnitude), magnitude)
        return b.op(arith.Select, b.op(arith.Eq, exponent, 0), 1, result)
    return intrinsics.power(b, base, exponent)


def signed(b: Promoting, count: Term) -> Term:
    """An id or a length, which Python expects to be able to subtract from."""
    return count if count.type.abstract else b.coerce(count, with_scalar(count.type, I32))
