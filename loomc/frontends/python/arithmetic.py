"""Python's operators, where they differ from those of the typed builder.

An integer beside a float becomes that float, and `/` gives a float. No implicit conversion changes an integer's value:
a signed one that may be negative and an unsigned one meet in i64, and one that may not fit where it goes is checked at
run time. f32 and f64 never mix in silence, since that is how precision is lost.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from loomc.dialects import arith, loom
from loomc.frontends.kernels import nodes
from loomc.frontends.kernels.inference import Inferring
from loomc.frontends.python.doubles import Doubles
from loomc.frontends.typed.terms import ABSTRACT_FLOAT, ABSTRACT_INT, ZERO, Const, ConstantError, Ref, Term
from loomc.ir import Value, constants
from loomc.ir.types import ALL_SCALARS, F32, F64, HALVES, I32, I64, U32, U64, Scalar, Type, scalar_of, with_scalar
from loomc.support.diagnostics import Span


def _is_integer(type_: Type) -> bool:
    return type_.kind in "iu" and not type_.abstract


def _joined(scalars: Sequence[Scalar], negative: bool) -> Scalar:
    """The type for integers of several types, given whether any may be negative."""
    widest = max(scalars, key=lambda each: (each.bits, each.kind))
    if widest.has_narrow and widest.kind == "u" and any(each.kind == "i" for each in scalars):
        return ALL_SCALARS[f"i{2 * widest.bits}"]
    return I64 if negative and widest is U32 else widest


def _holds(scalar: Scalar, constant: Const) -> bool:
    return all(scalar.lowest <= each <= scalar.highest for each in constants.lanes(constant.value))


class Promoting(Doubles):
    """Wherever a number is wanted, a run-time integer converts to any float or other integer type."""

    def facts(self, terms: Sequence[Term]) -> tuple[Any, ...]:
        return all(map(self.is_natural, terms)), self.joint_dtype(terms), *self.range_of(terms)

    def assume(self, value: Value, facts: Any) -> None:
        natural, dtype, is_wide, exponents = facts
        self.assume_range(value, is_wide, exponents)
        self.typed(self.mark_natural(value) if natural else value, dtype)

    def is_signed(self, term: Term) -> bool:
        """Whether it is signed for good, and not a weak one that may yet turn unsigned."""
        return term.type.kind == "i" and not term.type.abstract and (term not in self.weak or self.stays_signed(term))

    def fits(self, term: Term, target: Type) -> bool:
        promotes = term.type.kind in "iu" and target.kind in "iuf" and not target.abstract
        return super().fits(term, target) or (promotes and target.count == term.type.count)

    def candidates(self, terms: Sequence[Term]) -> Sequence[Term]:
        def rank(term: Term) -> tuple[object, ...]:
            type_, yields = term.type, term in self.weak or term.type.scalar in HALVES
            return type_.kind != "f", type_.abstract, yields, -type_.size // (type_.count or 1), type_.kind

        return sorted(terms, key=rank)

    def common_narrow(self, terms: Sequence[Term]) -> Scalar | None:
        """The type in which integers meet, if one has 8 or 16 bits. It is NumPy's, if that holds the literals."""
        if not any(each.type.has_narrow for each in terms) or not all(each.type.kind in "iu" for each in terms):
            return None
        scalars, literals = [], []
        for each in terms:
            if (dtype := self.dtype_of(each)) is not None:
                scalars.append(ALL_SCALARS[f"{dtype.kind}{8 * dtype.itemsize}"])
            elif isinstance(each, Const) and each.type.abstract:
                literals.append(each)
            else:
                scalars.append(scalar_of(each.type))
        joined = _joined(scalars, not all(map(self.is_natural, terms)))
        wider = (I32, I64) if joined.has_narrow else (I64,) if joined.bits == 32 else ()
        return next((each for each in (joined, *wider) if all(_holds(each, literal) for literal in literals)), joined)

    def _common_integer(self, terms: Sequence[Term]) -> Scalar | None:
        """The type in which signed and unsigned integers meet, if there are both."""
        signed, unsigned = [*filter(self.is_signed, terms)], [each for each in terms if each.type.kind == "u"]
        if not signed or not unsigned or not all(each.type.kind in "iu" for each in terms):
            return None
        natural = all(self.is_natural(each) for each in terms if each in signed or isinstance(each, Const))
        return _joined([scalar_of(each.type) for each in (*signed, *unsigned)], not natural)

    def common_scalar(self, terms: Sequence[Term]) -> Scalar | None:
        scalars = {term.type.scalar for term in terms}
        kinds = {term.type.kind for term in terms if not term.type.abstract}
        if ABSTRACT_FLOAT in scalars and kinds and kinds <= {"i", "u"}:
            return self.program.real
        return self.common_narrow(terms) or self._common_integer(terms) or super().common_scalar(terms)

    def common_type(self, terms: Sequence[Term]) -> Type | None:
        negative = [each for each in terms if isinstance(each, Const) and each.type is ABSTRACT_INT and each.value < 0]
        typed = [Const(I32, -1) if each in negative else each for each in terms]
        scalar = self.common_narrow(terms) or self._common_integer(typed)
        kinds = {term.type.kind for term in terms if not term.type.abstract}
        if kinds and kinds <= {"i", "u"} and any(term.type is ABSTRACT_FLOAT for term in terms):
            scalar = self.program.real
        if scalar and len({term.type.count for term in terms}) == 1:
            return with_scalar(terms[0].type, scalar)
        return super().common_type(terms)

    def coerce(self, term: Term, target: Type, role: str = "this") -> Term:
        if term.type is target or target.kind not in "iuf" or not self.fits(term, target):
            return super().coerce(term, target, role)
        if _is_integer(term.type) and _is_integer(target):
            self._check_range(term, scalar_of(target))
        if Inferring.fits(self, term, target):
            return super().coerce(term, target, role)
        return self.cast(term, scalar_of(target))

    def op(self, kind: type[arith.ArithOp], *operands: Term | float, to: Type | None = None) -> Term:
        """Float constants may give an infinity or NaN, which is left to run time."""
        try:
            return super().op(kind, *operands, to=to)
        except ConstantError:
            constant = [each for each in operands if isinstance(each, Const) and each.type.kind == "f"]
            if not constant or self._builder is None or self.span is None:
                raise
            late: dict[object, Term] = {each: self.value(self.soften(each, self.span)) for each in constant}
            return super().op(kind, *(late.get(each, each) for each in operands), to=to)

    def unary(self, operator: str, operand: Term) -> Term:
        """An unsigned number wraps when it is negated, as NumPy's does."""
        wraps = operator == "-" and operand.type.kind == "u"
        return self.wrapped(self.op(arith.Sub, 0, operand), [operand]) if wraps else super().unary(operator, operand)

    def _check_range(self, term: Term, target: Scalar) -> None:
        source, problem = scalar_of(term.type), f"this {term.type} does not fit in {target}"
        if isinstance(term, Const):
            if not self.unevaluated and not all(constants.fit(target, v) == v for v in constants.lanes(term.value)):
                raise ConstantError(problem, self.span, f"{target}(...) would wrap it")
            return
        problem += f": {target}(...) would wrap it"
        if source.highest > target.highest:
            self.require(self.op(arith.Le, term, target.highest), OverflowError, problem)
        if source.lowest < target.lowest and not self.is_natural(term):
            self.require(self.op(arith.Le, target.lowest, term), OverflowError, problem)

    def store(self, target: Ref, term: Term) -> None:
        root, floats = loom.root_of(target.pointer), term.type.kind == target.type.kind == "f"
        if root in self.weak and target.type.kind in "iu" and term.type.kind == "f":
            # It started as `total = 0`, and Python would let it become a float.
            self.hint(root, ABSTRACT_FLOAT if term in self.weak else term.type)
            term = self.cast(term, scalar_of(target.type))
        elif root in self.weak and term.type.kind == "i" and term not in self.weak and not self.is_natural(term):
            self.keep_signed(root)
        elif floats and loom.space_of(root) != "function" and not self.fits(term, target.type):
            # An array rounds what is stored in it, as NumPy's does.
            term = self.cast(term, scalar_of(target.type))
        super().store(target, term)

    def first_binding(self, term: Term, declaration: Span) -> Term:
        hint = self.hints.get(declaration)
        if hint and _is_integer(term.type):
            if hint.kind == "f":
                return self.as_float(term, declaration)
            self._grow(declaration, hint, term)
            return self.cast(term, hint)
        return super().first_binding(self.without_halves(term, declaration) if hint else term, declaration)

    def _grow(self, declaration: Span, held: Scalar, term: Term, home: Value | None = None) -> None:
        """Hint at a type for a variable that holds an integer as well as what it holds now."""
        given = [scalar_of(term.type)] * (not term.type.abstract and term not in self.weak)
        wanted = _joined([held, *given], False)
        if held.has_narrow:
            wanted = self.common_narrow([Const(held, held.lowest), term]) or wanted
        if wanted is U32:
            holds_negative = home is not None and not self.signs.holds_naturals(home) and not self.settled
            may_be_negative = (isinstance(term, Const) or self.is_signed(term)) and not self.is_natural(term)
            wanted = _joined([wanted], holds_negative or may_be_negative or declaration in self._negative)
        if wanted is not held:
            self.hints[declaration] = wanted
            self._assigned.add(declaration)

    def rebind(self, home: Ref, declaration: Span, term: Term) -> None:
        """A variable of an integer or a 16-bit float grows to hold what it is bound to."""
        held = home.type
        if held.kind in "iu" and term.type.kind in "iuf" and held.count == term.type.count:
            if term.type.kind == "f":
                weak = term in self.weak or term.type.scalar in HALVES
                self.hints[declaration] = ABSTRACT_FLOAT if weak else scalar_of(term.type)
                self._assigned.add(declaration)
            else:
                self._grow(declaration, scalar_of(held), term, home.pointer)
            if self.hints.get(declaration, held.scalar) is not held.scalar:
                # The next round has the right type, so until then any value of this one will do.
                term = self.mark_natural(self.ir.convert(self.value(term), held)) if term.type.kind != "i" else term
        elif held.scalar in HALVES and term.type.scalar in (F32, F64) and term in self.weak:
            self.hints.setdefault(declaration, ABSTRACT_FLOAT)
        super().rebind(home, declaration, term)

    def as_float(self, term: Term, span: Span) -> Term:
        """An integer as a float, of the type that it will meet. A 64-bit one is an f64 until then."""
        if term.type.kind == "f" or term.type.is_aggregate:
            return term
        if isinstance(term, Const):
            return self.cast(term, ABSTRACT_FLOAT)
        if scalar_of(term.type).bits == 64 and self.needs_double(span):
            return self.weaken(self.value(self.cast(term, F64)), [span])
        return self._plain_float(term, span)

    def without_halves(self, term: Term, span: Span) -> Term:
        """Python's own floats are at least f32."""
        return self._plain_float(term, span) if term.type.scalar in HALVES else term

    def _plain_float(self, term: Term, span: Span) -> Term:
        hint = self.hints.get(span, ABSTRACT_FLOAT)
        converted = self.value(self.cast(term, self.program.real if hint.abstract else hint))
        return self.weaken(converted, [span] * hint.abstract)

    def numbers(self, elements: Sequence[Term], site: Span) -> Term:
        """An array. If nothing has decided the type of its elements, it is weak."""
        if any(each.type.kind == "f" for each in elements):
            elements = [self.as_float(each, site) if each.type.kind in "iu" else each for each in elements]
        plain = all(each.type.abstract or each in self.weak for each in elements)
        if not plain or all(isinstance(each, Const) for each in elements) or any(e.type.count for e in elements):
            return self.infer("array", elements)
        hint = self.hints.get(site)
        if hint is None:
            made = self.weaken(self.value(self.infer("array", elements)), [site])
            if not all(map(self.is_natural, elements)):
                self.keep_signed(made)
            return made
        elements = [self.as_float(each, site) if hint.abstract else self.coerce(each, hint) for each in elements]
        return self.weaken(self.value(self.infer("array", elements)), [site] * hint.abstract)


def promote(b: Promoting, operator: str, left: Term, right: Term, span: Span) -> tuple[Term, Term]:
    """The operands with the conversions that Python would make."""
    if "f" in (left.type.kind, right.type.kind) or operator == "/":
        return _beside_float(b, left, right, span), _beside_float(b, right, left, span)
    if not {left.type.kind, right.type.kind} <= {"i", "u"} or operator in ("<<", ">>"):
        return left, right
    if operator in nodes.COMPARISONS:
        left, right = b.full_width(left), b.full_width(right)
    elif narrow := b.common_narrow([left, right]):
        return b.made_of(left, narrow), b.made_of(right, narrow)
    left, right = _beside_integer(b, operator, left, right), _beside_integer(b, operator, right, left)
    if left.type.kind == right.type.kind or left.type.abstract or right.type.abstract or operator in nodes.COMPARISONS:
        return left, right
    signed, unsigned = sorted((left, right), key=lambda each: each.type.kind)
    if operator == "-":
        b.keep_signed(signed)
    if not b.is_signed(signed):
        return left, right
    scalars = [scalar_of(signed.type), scalar_of(unsigned.type)]
    if operator == "&":
        # The unsigned side masks the sign away.
        scalar = _joined(scalars, False)
        return b.cast(left, scalar), b.cast(right, scalar)
    scalar = _joined(scalars, operator == "-" or not b.is_natural(signed))
    return b.made_of(b.settle(left), scalar), b.made_of(b.settle(right), scalar)


def _beside_float(b: Promoting, term: Term, other: Term, span: Span) -> Term:
    exact = (F32, F64, *HALVES) if term.type.has_narrow and term.type.size == (term.type.count or 1) else (F32, F64)
    decided = other.type.scalar in exact and other.type.kind == "f" and other not in b.weak
    return b.cast(term, scalar_of(other.type)) if decided and _is_integer(term.type) else b.as_float(term, span)


def _beside_integer(b: Promoting, operator: str, term: Term, other: Term) -> Term:
    """A literal that the other side's 32 bits cannot hold has a type of its own."""
    if not isinstance(term, Const) or term.type is not ABSTRACT_INT or other.type.scalar not in (I32, U32):
        return term
    if other.type.scalar is I32 and I32.highest < term.value <= U32.highest:
        return b.cast(term, I64 if operator in ("//", "%") else U32)
    held = scalar_of(other.type)
    if term.value < 0 and held is U32 and operator in ("&", *nodes.COMPARISONS):
        return term
    return term if held.lowest <= term.value <= held.highest else b.cast(term, I64)


def shift(b: Promoting, operator: str, value: Term, count: Term, span: Span) -> Term:
    """A count of the whole width or more shifts every bit out, where the hardware would take it modulo the width."""
    if not b.is_natural(count):
        b.require(b.binary(">=", count, ZERO), ValueError, "this shift count is negative")
    if not count.type.abstract and (value.type.has_narrow or value.type.abstract):
        value = b.made_of(value, b.common_narrow([value, count]) or scalar_of(value.type))
    if isinstance(value, Const) and value.type is ABSTRACT_INT:
        value = b.soften(b.cast(value, U32) if value.value >> 31 == 1 else value, span)
    last = scalar_of(value.type).bits - 1
    count = b.settle(b.concretize(count))
    shifted = b.binary(operator, value, b.op(arith.Min, count, last))
    if operator == ">>" and value.type.kind == "i":
        return shifted
    return b.op(arith.Select, b.op(arith.Le, count, last), shifted, 0)


def extreme_of_mixed(b: Promoting, name: str, signed: Term, unsigned: Term) -> Term:
    """`min`, which is signed, or `max`, which is unsigned, so that the result is always one of the two."""
    if isinstance(signed, Const) and min(constants.lanes(signed.value)) >= I32.lowest:
        signed = b.concretize(signed)
    wide = 64 in (scalar_of(signed.type).bits, scalar_of(unsigned.type).bits)
    scalar = (I64 if wide else I32) if name == "min" else U64 if wide else U32
    wins = b.compare_mixed("<" if name == "min" else ">", signed, unsigned)
    return b.op(arith.Select, wins, b.cast(signed, scalar), b.cast(unsigned, scalar))


def signed(b: Promoting, count: Term) -> Term:
    """An id or a length, which Python expects to be able to subtract from."""
    return count if count.type.abstract else b.mark_natural(b.cast(count, I32))
