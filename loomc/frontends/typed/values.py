"""The first layer of the typed builder: conversions, and arithmetic that folds when it is constant."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.frontends.typed.program import Program, check_variable
from loomc.frontends.typed.terms import ABSTRACT_INT, Const, ConstantError, Term, conversion_hint, converts
from loomc.ir import F64, Scalar, Type, Value, constants, scalar_of, vector, with_scalar
from loomc.support.diagnostics import CompileError, Note, Span

_MAY_OVERFLOW = (arith.Add, arith.Sub, arith.Mul, arith.Div, arith.Neg)


class Values:
    """Without a function to build in, it takes constants only. Errors and ops get the location `span`."""

    #: Whether a scalar may stand for a vector in any operation, and a shift count have any integer type.
    lenient = False

    def __init__(self, program: Program, function: loom.FuncOp | None = None) -> None:
        self.program = program
        self.report = program.report
        self.span: Span | None = function.span if function else None
        self._builder = Builder(function) if function else None
        #: Set while building an operand that is never evaluated, whose constants may be anything.
        self.unevaluated = False
        self._aggregates: dict[Const, Value] = {}

    @property
    def ir(self) -> Builder:
        if self._builder is None:
            raise self.error("this must be a constant expression")
        self._builder.span = self.span
        return self._builder

    def error(self, message: str, *notes: Note | str | None) -> CompileError:
        return CompileError(message, self.span, *notes)

    def value(self, term: Term) -> Value:
        """A term as an IR value, of its concrete type."""
        if not isinstance(term, Const):
            return term
        term = self.retype(term, self.program.concrete(term.type))
        check_variable(term.type, self.span)
        if not term.type.is_aggregate:
            return self.ir.constant(term.type, term.value)
        if term not in self._aggregates:
            self._aggregates[term] = self.ir.constant(term.type, term.value)
        return self._aggregates[term]

    def concretize(self, term: Term) -> Term:
        return self.retype(term, self.program.concrete(term.type)) if isinstance(term, Const) else term

    def fits(self, term: Term, target: Type) -> bool:
        """Whether `coerce` would take it."""
        return converts(term.type, target)

    def coerce(self, term: Term, target: Type, role: str = "this") -> Term:
        if term.type is target:
            return term
        if not isinstance(term, Const) or not self.fits(term, target):
            raise self.error(f"{role} must be {target}, not {term.type}", conversion_hint(term.type, target))
        return self.retype(term, target)

    def retype(self, term: Const, target: Type) -> Const:
        if term.type is target:
            return term
        if term.converted is not None and term.converted.type is target:
            return term.converted
        result = Const(target, self._converted(term.type, target, term.value))
        if target.is_aggregate and not self.unevaluated:
            term.converted = result
        return result

    def _converted(self, source: Type, target: Type, value: Any) -> Any:
        if not isinstance(source, Scalar):
            return tuple([self._converted(source.part(i), target.part(i), each) for i, each in enumerate(value)])
        result = constants.convert(source, scalar_of(target), value)
        overflows = target.kind == "f" and math.isinf(result) > math.isinf(value)
        wraps = target.kind in "iu" and source is ABSTRACT_INT and result != value
        if (overflows or wraps) and not self.unevaluated:
            raise ConstantError(f"{value} does not fit in {target}", self.span)
        return result

    def candidates(self, terms: Sequence[Term]) -> Sequence[Term]:
        """The terms whose types the others may be coerced to, best first."""
        return terms

    def common_scalar(self, terms: Sequence[Term]) -> Scalar | None:
        """The scalar that all these scalars, vectors and matrices can be made of."""
        first = terms[0].type.scalar
        if all(term.type.scalar is first for term in terms):
            return first
        if all(term.type.scalar for term in terms):
            for scalar in dict.fromkeys(scalar_of(each.type) for each in self.candidates(terms)):
                if all(self.fits(term, with_scalar(term.type, scalar)) for term in terms):
                    return scalar
        return None

    def common_type(self, terms: Sequence[Term]) -> Type | None:
        value_types = dict.fromkeys(each.type for each in self.candidates(terms))
        return next((type_ for type_ in value_types if all(self.fits(term, type_) for term in terms)), None)

    def made_of(self, term: Term, scalar: Scalar) -> Term:
        return term if term.type.scalar is scalar else self.coerce(term, with_scalar(term.type, scalar))

    def compose(self, type_: Type, parts: Sequence[Term]) -> Term:
        """A vector or an aggregate, from parts of the right types."""
        known = [part.value for part in parts if isinstance(part, Const)]
        if len(known) == len(parts):
            return Const(type_, tuple(known))
        check_variable(type_, self.span)
        return self.ir.construct(type_, [self.value(part) for part in parts])

    def part(self, whole: Term, index: int) -> Term:
        if isinstance(whole, Const):
            return Const(whole.type.part(index), constants.part(whole.type, whole.value, index))
        return self.ir.extract(whole, index)

    def parts(self, whole: Term) -> list[Term]:
        return [self.part(whole, index) for index in range(whole.type.count)]

    def vector(self, lanes: Sequence[Term]) -> Term:
        return self.compose(vector(scalar_of(lanes[0].type), len(lanes)), lanes)

    def op(self, kind: type[arith.ArithOp], *operands: Term | float, to: Type | None = None) -> Term:
        """An op on terms of the right scalar types. Numbers and scalars are spread over any vector's lanes."""
        terms = [each for each in operands if isinstance(each, (Const, Value))]
        if len(terms) < len(operands):
            scalar = scalar_of(terms[kind is arith.Select].type)
            terms = [
                each if isinstance(each, (Const, Value)) else Const(scalar, constants.fit(scalar, each))
                for each in operands
            ]
        lanes = max([term.type.count for term in terms])
        if lanes:
            terms = [term if term.type.count else self.vector([term] * lanes) for term in terms]
        known = [term for term in terms if isinstance(term, Const)]
        if len(known) == len(terms):
            try:
                return self._evaluate(kind, known, to)
            except ConstantError as error:
                # naga leaves f64 arithmetic to the device, and its users write 0.0lf / 0.0lf for NaN.
                if self._builder is None or to is not None or terms[0].type.scalar is not F64:
                    raise
                self.report.violation(error.diagnostic.message, self.span)
        return self.ir.op(kind, *[self.value(term) for term in terms], to=to)

    def _evaluate(self, kind: type[arith.ArithOp], terms: list[Const], to: Type | None) -> Const:
        given, values = [term.type for term in terms], [term.value for term in terms]
        type_ = kind.typing(given, to)
        assert type_ is not None, f"{kind.name} cannot take {given}"
        result, problem = arith.evaluate(kind, type_, given, values), ""
        if result is None or (type_.kind == "f" and any(map(math.isinf, constants.lanes(result)))):
            problem = f"is not a finite {type_.scalar}"
        elif type_.scalar is ABSTRACT_INT and kind in _MAY_OVERFLOW:
            rows = zip(*map(constants.lanes, values), strict=True)
            exact = tuple([kind.fold(ABSTRACT_INT, *row) for row in rows])
            problem = "" if exact == constants.lanes(result) else "overflows 64 bits"
        if problem and not self.unevaluated:
            raise ConstantError(f"this constant expression {problem}", self.span)
        return Const(type_, constants.zero(type_) if problem else result)

    def cast(self, term: Term, scalar: Scalar) -> Term:
        """The explicit conversion of a scalar, a vector or a matrix."""
        target = with_scalar(term.type, scalar)
        if isinstance(term, Const):
            return self.retype(term, target)
        if target.is_aggregate and target is not term.type:
            return self.compose(target, [self.cast(column, scalar) for column in self.parts(term)])
        return self.ir.convert(term, target)
