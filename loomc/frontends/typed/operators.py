"""The typed builder's operators and constructors, with WGSL's rules."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial, reduce

from loomc.dialects import arith
from loomc.frontends.typed.program import check_type
from loomc.frontends.typed.terms import ABSTRACT_FLOAT, ABSTRACT_INT, TYPE_GENERATORS, Const, ConstantError, Term
from loomc.frontends.typed.values import Values
from loomc.ir import U32, Matrix, Scalar, Struct, Type, Vector, array, constants, scalar_of, with_scalar
from loomc.support import limits
from loomc.support.diagnostics import CompileError, Span, plural

#: Each operator's op, and how an error speaks of it.
_BINARY = {
    "+": (arith.Add, "add {} and {}"),
    "-": (arith.Sub, "subtract {1} from {0}"),
    "*": (arith.Mul, "multiply {} by {}"),
    "/": (arith.Div, "divide {} by {}"),
    "%": (arith.Rem, "divide {} by {}"),
    "<<": (arith.Shl, "shift {} by {}"),
    ">>": (arith.Shr, "shift {} by {}"),
    "&": (arith.And, "apply & to {} and {}"),
    "|": (arith.Or, "apply | to {} and {}"),
    "^": (arith.Xor, "apply ^ to {} and {}"),
    "==": (arith.Eq, "compare {} with {}"),
    "!=": (arith.Ne, "compare {} with {}"),
    **dict.fromkeys(("<", ">"), (arith.Lt, "compare {} with {}")),
    **dict.fromkeys(("<=", ">="), (arith.Le, "compare {} with {}")),
}
_UNARY = {"-": (arith.Neg, "if"), "!": (arith.Not, "b"), "~": (arith.Not, "iu")}


class Operators(Values):
    def unary(self, operator: str, operand: Term) -> Term:
        kind, kinds = _UNARY[operator]
        if operand.type.kind not in kinds:
            note = "subtract it from 0 instead" if (operator, operand.type.kind) == ("-", "u") else None
            raise self.error(f"cannot apply {operator} to {operand.type}", note)
        return self.op(kind, operand)

    def binary(self, operator: str, left: Term, right: Term, sides: Sequence[Span] = ()) -> Term:
        """`sides` are the operands' places, for an error to quote."""
        kind = _BINARY[operator][0]
        result: Term | None = None
        if kind in (arith.Shl, arith.Shr):
            result = self._shift(kind, left, right)
        elif scalar := self.common_scalar([left, right]):
            if left.type.is_aggregate or right.type.is_aggregate:
                result = self._matrices(operator, self.made_of(left, scalar), self.made_of(right, scalar))
            elif scalar.kind in kind.kinds and self._lanes_agree(operator in "+-*/%", left.type, right.type):
                a, b = self.made_of(left, scalar), self.made_of(right, scalar)
                if kind in (arith.Div, arith.Rem) and scalar.kind != "f":
                    self._check_division(a, b)
                if kind is arith.Xor and scalar.kind == "b" and not self.lenient:
                    self.report.violation("^ takes integers", self.span, "for bool, use !=")
                result = self.op(kind, b, a) if operator[0] == ">" else self.op(kind, a, b)
        if result is None:
            raise self._mismatch(operator, left.type, right.type, sides)
        return result

    def _lanes_agree(self, spreads: bool, a: Type, b: Type) -> bool:
        return a.count == b.count or ((spreads or self.lenient) and not (a.count and b.count))

    def _mismatch(self, operator: str, a: Type, b: Type, sides: Sequence[Span]) -> CompileError:
        note = None
        if "-" not in (a.kind, b.kind) and a.scalar is not b.scalar and self._lanes_agree(True, a, b):
            if operator in ("<<", ">>"):
                index, scalar = int(a.kind in "iu"), U32
            else:
                # Convert towards a number that the operator takes, then towards the float or the wider side.
                kinds = _BINARY[operator][0].kinds.replace("b", "")
                rank = [(t.kind in kinds, t.kind == "f", not t.abstract, scalar_of(t).bits) for t in (a, b)]
                index = int(rank[0] >= rank[1])
                scalar = scalar_of((b, a)[index])
            quoted = sides[index].text if sides and len(sides[index].text) <= 40 else "..."
            target = str(with_scalar((a, b)[index], scalar)).replace(ABSTRACT_FLOAT.text, "f32")
            note = f"convert one side, for example {target}({quoted})"
        return self.error("cannot " + _BINARY[operator][1].format(a, b), note)

    def forbid(self, problem: str, *operands: Term) -> None:
        """Refuse constants that the language forbids. With a run-time operand the result is still defined."""
        if self.unevaluated:
            return
        if all(isinstance(each, Const) for each in operands):
            raise ConstantError(problem, self.span)
        self.report.violation(problem, self.span)

    def _check_division(self, a: Term, b: Term) -> None:
        if isinstance(b, Const) and 0 in constants.lanes(b.value):
            self.forbid("integer division by zero", a)
        elif isinstance(a, Const) and isinstance(b, Const) and not (self.lenient or self.unevaluated):
            lanes = max(a.type.count, b.type.count, 1)
            xs, ys = (each.value if each.type.count else (each.value,) * lanes for each in (a, b))
            if (scalar_of(a.type).lowest, -1) in zip(xs, ys, strict=True):
                self.report.violation(f"this constant division overflows {a.type.scalar}", self.span)

    def _shift(self, kind: type[arith.ArithOp], value: Term, count: Term) -> Term | None:
        if self.lenient and count.type.kind in "iu":
            count = self.cast(count, U32)
        counts = with_scalar(count.type, U32)
        if value.type.kind not in "iu" or count.type.kind == "-" or not self.fits(count, counts):
            return None
        if not self._lanes_agree(False, value.type, count.type):
            return None
        count, scalar = self.coerce(count, counts), scalar_of(value.type)
        if not isinstance(count, Const):
            return self.op(kind, value, count)
        cannot_grow = isinstance(value, Const) and (kind is arith.Shr or not any(constants.lanes(value.value)))
        if scalar is ABSTRACT_INT and cannot_grow:
            count = self.op(arith.Min, count, 63)
        elif max(constants.lanes(count.value)) >= scalar.bits:
            self.forbid(f"the shift count must be less than {scalar.bits}", value)
        result = self.op(kind, value, count)
        if kind is arith.Shl and isinstance(value, Const) and not self.unevaluated:
            kept = self.op(arith.Eq, self.op(arith.Shr, result, count), value)
            if isinstance(kept, Const) and not all(constants.lanes(kept.value)):
                if scalar.abstract:
                    raise ConstantError("this constant expression overflows 64 bits", self.span)
                if not self.lenient:
                    self.report.violation(f"this constant shift overflows {scalar}", self.span)
        return result

    def total(self, terms: Iterable[Term]) -> Term:
        return reduce(partial(self.op, arith.Add), terms)

    def dot(self, a: Term, b: Term) -> Term:
        return self.total([self.op(arith.Mul, x, y) for x, y in zip(self.parts(a), self.parts(b), strict=True)])

    def columns(self, columns: Sequence[Term]) -> Term:
        return self.compose(columns[0].type.derive(Matrix, len(columns)), columns)

    def _matrices(self, operator: str, a: Term, b: Term) -> Term | None:
        left, right = a.type, b.type
        if operator in "+-" and left is right:
            pairs = zip(self.parts(a), self.parts(b), strict=True)
            return self.columns([self.op(_BINARY[operator][0], x, y) for x, y in pairs])
        if operator != "*":
            return None
        if isinstance(left, Scalar) or isinstance(right, Scalar):
            factor, scaled = (a, b) if isinstance(left, Scalar) else (b, a)
            return self.columns([self.op(arith.Mul, column, factor) for column in self.parts(scaled)])
        if left.count != (right.part(0).count or right.count):
            return None
        if isinstance(left, Vector):
            return self.vector([self.dot(a, column) for column in self.parts(b)])
        columns = self.parts(a)

        def transform(weights: Term) -> Term:
            return self.total([self.op(arith.Mul, *pair) for pair in zip(columns, self.parts(weights), strict=True)])

        return transform(b) if isinstance(right, Vector) else self.columns([transform(each) for each in self.parts(b)])

    def construct(self, type_: Type, args: Sequence[Term]) -> Term:
        """`T(args)`: a zero, a conversion, or a composite from its parts."""
        if not type_.constructible:
            raise self.error(f"a value cannot have the type {type_}")
        if not args:
            return Const(type_, constants.zero(type_))
        first = args[0].type
        if len(args) == 1 and type_.scalar and first.scalar and with_scalar(first, type_.scalar) is type_:
            return self.cast(args[0], type_.scalar)
        if isinstance(type_, Scalar):
            raise self.error(f"cannot convert {', '.join(str(each.type) for each in args)} to {type_}")
        if isinstance(type_, Vector):
            lanes = [lane for each in args for lane in (self.parts(each) if isinstance(each.type, Vector) else [each])]
            args = lanes * type_.count if len(lanes) == 1 else lanes
        elif isinstance(type_, Matrix) and isinstance(first, Scalar):
            rows = type_.element.count
            if len(args) != rows * type_.count:
                raise self.error(f"{type_} needs {rows * type_.count} numbers, not {len(args)}")
            args = [self.construct(type_.element, args[at : at + rows]) for at in range(0, len(args), rows)]
        if len(args) != type_.count:
            noun = "member" if isinstance(type_, Struct) else "column" if isinstance(type_, Matrix) else "element"
            raise self.error(f"{type_} needs {plural(type_.count, noun)}, not {len(args)}")
        if type_.leaves > limits.CONSTANT_ELEMENTS:
            raise self.error(f"a constructed value can have at most {limits.CONSTANT_ELEMENTS:,} elements")

        def role(index: int) -> str:
            return f"member '{type_.members[index].name}'" if isinstance(type_, Struct) else f"each element of {type_}"

        return self.compose(type_, [self.coerce(each, type_.part(i), role(i)) for i, each in enumerate(args)])

    def infer(self, generator: str, args: Sequence[Term]) -> Term:
        """`array(args)`, `vecN(args)` or `matCxR(args)`, with the element type that the arguments have."""
        listed = ", ".join(dict.fromkeys(str(each.type) for each in args))
        if generator == "array":
            element = self.common_type(args)
            if element is None:
                raise self.error(f"an array's elements need one type, not {listed}" if args else "this array is empty")
            return self.construct(check_type(array(element, len(args)), self.span), args)
        scalar = self.common_scalar(args) if args else ABSTRACT_INT
        if generator.startswith("mat") and scalar is ABSTRACT_INT and args:
            scalar = ABSTRACT_FLOAT
        if scalar is None or (generator.startswith("mat") and scalar.kind != "f"):
            raise self.error(f"cannot make a {generator} from {listed or 'nothing'}")
        return self.construct(TYPE_GENERATORS[generator](scalar), args)
