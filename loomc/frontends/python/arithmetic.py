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
from loomc.dialects.types import I32, I64, U32, U64, Scalar, Type, scalar_of, with_scalar
from loomc.frontends.kernels import nodes
from loomc.frontends.kernels.inference import Inferring
from loomc.frontends.typed.terms import ABSTRACT_FLOAT, ABSTRACT_INT, Const, Ref, Term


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
        if ABSTRACT_FLOAT in scalars and kinds and kinds <= {"i", "u"}:
            return self.program.real
        return super().common_scalar(terms)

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

    def first_binding(self, term: Term, declaration: Span) -> Term:
        hint = self.hints.get(declaration)
        if hint and term.type.kind in "iu" and not term.type.abstract:
            return self.as_float(term, declaration) if hint.kind == "f" else self.cast(term, hint)
        return super().first_binding(term, declaration)

    def rebind(self, home: Ref, declaration: Span, term: Term) -> None:
        """An integer variable grows to hold what it is bound to, which may be a float."""
        integers = {home.type.kind, term.type.kind} <= {"i", "u"} and home.type.count == term.type.count
        if integers and not term.type.abstract and term not in self.weak:
            held = scalar_of(home.type)
            wanted = max(held, scalar_of(term.type), key=lambda each: (each.bits, each.kind))
            if wanted is not held:
                self.hints[declaration] = I64 if declaration in self._negative and wanted is U32 else wanted
                self._assigned.add(declaration)
            term = self.cast(term, held)
        elif home.type.kind in "iu" and term.type.kind == "f" and home.type.count == term.type.count:
            self.hints[declaration] = ABSTRACT_FLOAT if term in self.weak else scalar_of(term.type)
            self._assigned.add(declaration)
            term = self.cast(term, scalar_of(home.type))
        super().rebind(home, declaration, term)

    def as_float(self, term: Term, span: Span) -> Term:
        """An integer as a float, of the type that it will meet."""
        if term.type.kind == "f" or term.type.is_aggregate:
            return term
        if isinstance(term, Const):
            return self.cast(term, ABSTRACT_FLOAT)
        hint = self.hints.get(span, ABSTRACT_FLOAT)
        converted = self.value(self.cast(term, self.program.real if hint.abstract else hint))
        return self.weaken(converted, [span] * hint.abstract)


def promote(b: Promoting, operator: str, left: Term, right: Term, span: Span) -> tuple[Term, Term]:
    """The operands with the conversions that Python would make."""
    if "f" in (left.type.kind, right.type.kind) or operator == "/":
        return b.as_float(left, span), b.as_float(right, span)
    if not {left.type.kind, right.type.kind} <= {"i", "u"} or operator in ("<<", ">>"):
        return left, right

    def widened(term: Term, other: Term) -> Term:
        too_large = isinstance(term, Const) and term.type is ABSTRACT_INT and term.value > I32.highest
        if too_large and other.type.scalar is I32 and isinstance(term, Const):
            return b.cast(term, U32 if term.value <= U32.highest and operator not in ("//", "%") else I64)
        return term

    left, right = widened(left, right), widened(right, left)
    scalars = {scalar_of(term.type) for term in (left, right) if not term.type.abstract and term not in b.weak}
    if scalars in ({I32, U32}, {I32, U64}, {I64, U64}) and operator not in nodes.COMPARISONS:
        scalar = max(
            scalars, key=lambda each: (each.bits, each is left.type.scalar if operator in ("//", "%") else each.kind)
        )
        return b.made_of(left, scalar), b.made_of(right, scalar)
    return left, right


def extreme_of_mixed(b: Promoting, name: str, signed: Term, unsigned: Term) -> Term:
    """`min`, which is signed, or `max`, which is unsigned, so that the result is always one of the two."""
    wide = 64 in (scalar_of(signed.type).bits, scalar_of(unsigned.type).bits)
    scalar = (I64 if wide else I32) if name == "min" else U64 if wide else U32
    wins = b.compare_mixed("<" if name == "min" else ">", signed, unsigned)
    return b.op(arith.Select, wins, b.cast(signed, scalar), b.cast(unsigned, scalar))


def signed(b: Promoting, count: Term) -> Term:
    """An id or a length, which Python expects to be able to subtract from."""
    return count if count.type.abstract else b.coerce(count, with_scalar(count.type, I32))
