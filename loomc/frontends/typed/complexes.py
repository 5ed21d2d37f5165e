"""The typed builder's complex numbers. Each is a struct of two floats, so the IR needs no type or op for them.

A real number converts to a complex one, and an operator gives the wider of its operands' types, as in NumPy.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from loomc.dialects import arith, loom
from loomc.dialects.arith import Abs, Add, Div, Mul, Select, Sub
from loomc.frontends.typed.body import Body
from loomc.frontends.typed.terms import ABSTRACT_FLOAT, ZERO, Const, Ref, Term, list_types
from loomc.ir import BOOL, F32, F64, Array, Field, Scalar, Type, scalar_of, types
from loomc.support.diagnostics import Span

#: The complex type of each float, from the narrowest.
COMPLEX: dict[Scalar, Type] = {
    each: types.struct("complex", [Field("real", each), Field("imag", each)]) for each in (ABSTRACT_FLOAT, F32, F64)
}
COMPLEX_TYPES = {"complex64": COMPLEX[F32], "complex128": COMPLEX[F64]}
_WIDTHS = {each: width for width, each in enumerate(COMPLEX.values())}
_NAMES = {each: name for name, each in COMPLEX_TYPES.items()}


def is_complex(type_: Type) -> bool:
    return type_ in _WIDTHS


def _is_number(type_: Type) -> bool:
    return type_ in _WIDTHS or (type_.kind in "iufb" and not type_.count)


class Complexes(Body):
    def complex_scalar(self, terms: Sequence[Term]) -> Scalar:
        """The float that real and complex numbers meet in."""
        if not all(_is_number(each.type) for each in terms):
            raise self.error(f"this needs real or complex numbers, not {list_types(terms)}")
        scalars = {each.type.part(0) if is_complex(each.type) else each.type for each in terms}
        if floats := {each for each in scalars if each.kind == "f" and not each.abstract}:
            return F64 if F64 in floats else F32
        return ABSTRACT_FLOAT if all(isinstance(each, Const) for each in terms) else self.program.real

    def components(self, term: Term, scalar: Scalar) -> list[Term]:
        """The real and the imaginary part of any number."""
        parts = self.parts(term) if is_complex(term.type) else [term, Const(scalar, 0.0)]
        return [self.cast(each, scalar) for each in parts]

    def complex(self, real: Term, imag: Term) -> Term:
        if is_complex(real.type) or is_complex(imag.type):
            raise self.error("the parts of a complex number must be real")
        return self.construct(COMPLEX[self.complex_scalar([real, imag])], [real, imag])

    def construct(self, type_: Type, args: Sequence[Term]) -> Term:
        if type_ is BOOL and len(args) == 1 and is_complex(args[0].type):
            return self.binary("!=", args[0], ZERO)
        if not is_complex(type_) or not args:
            return super().construct(type_, args)
        scalar = scalar_of(type_.part(0))
        if len(args) == 1 and _is_number(args[0].type):
            return self.compose(type_, self.components(args[0], scalar))
        if len(args) != 2 or not all(_is_number(each.type) and not each.type.count for each in args):
            raise self.error(f"a complex number is made of one number or of two real ones, not {list_types(args)}")
        return self.compose(type_, [self.cast(each, scalar) for each in args])

    def compose(self, type_: Type, parts: Sequence[Term]) -> Term:
        """Only an array of real literals takes its type from its uses."""
        made = super().compose(type_, parts)
        return self.concretize(made) if isinstance(type_, Array) and is_complex(type_.element) else made

    def fits(self, term: Term, target: Type) -> bool:
        if not is_complex(target) or not _is_number(term.type):
            return super().fits(term, target)
        if not term.type.abstract and not target.abstract and term.type.kind in "iub":
            return True
        return _WIDTHS[COMPLEX[self.complex_scalar([term])]] <= _WIDTHS[target]

    def coerce(self, term: Term, target: Type, role: str = "this") -> Term:
        if term.type is target or not is_complex(target) or not _is_number(term.type):
            return super().coerce(term, target, role)
        if not self.fits(term, target):
            wanted, given = _NAMES.get(target, target), _NAMES.get(term.type, term.type)
            raise self.error(f"{role} must be {wanted}, not {given}", f"convert it with {wanted}(...)")
        return self.construct(target, [term])

    def common_type(self, terms: Sequence[Term]) -> Type | None:
        if any(is_complex(each.type) for each in terms) and all(_is_number(each.type) for each in terms):
            return COMPLEX[self.complex_scalar(terms)]
        return super().common_type(terms)

    def store(self, target: Ref, term: Term) -> None:
        """An array rounds what is stored in it."""
        rounds = is_complex(target.type) and _is_number(term.type) and loom.space_of(target.pointer) != "function"
        super().store(target, self.construct(target.type, [term]) if rounds else term)

    def unary(self, operator: str, operand: Term) -> Term:
        if operator != "-" or not is_complex(operand.type):
            return super().unary(operator, operand)
        return self.compose(operand.type, [self.op(arith.Neg, each) for each in self.parts(operand)])

    def binary(self, operator: str, left: Term, right: Term, sides: Sequence[Span] = ()) -> Term:
        if not is_complex(left.type) and not is_complex(right.type):
            return super().binary(operator, left, right, sides)
        if operator not in ("+", "-", "*", "/", "==", "!="):
            raise self.error(f"cannot apply {operator} to a complex number")
        scalar, op = self.complex_scalar([left, right]), self.op
        (a, b), (c, d) = self.components(left, scalar), self.components(right, scalar)
        if operator in ("==", "!="):
            equal = op(arith.And, op(arith.Eq, a, c), op(arith.Eq, b, d))
            return equal if operator == "==" else op(arith.Not, equal)
        if operator in "+-":
            kind = Add if operator == "+" else Sub
            return self.complex(op(kind, a, c), op(kind, b, d))
        if not is_complex(right.type):
            kind = Mul if operator == "*" else Div
            return self.complex(op(kind, a, c), op(kind, b, c))
        if operator == "/":
            return self._quotient(a, b, c, d)
        if not is_complex(left.type):
            return self.complex(op(Mul, a, c), op(Mul, a, d))
        return self.complex(op(Sub, op(Mul, a, c), op(Mul, b, d)), op(Add, op(Mul, a, d), op(Mul, b, c)))

    def rescaling(self, x: Term, y: Term) -> Callable[[float], Term]:
        """What gives any power of a factor that takes two parts away from overflow and underflow. It is mostly 1."""
        op, scalar = self.op, scalar_of(x.type)
        digits, highest = (24, 127) if scalar is F32 else (53, 1023)
        size = op(arith.Max, op(Abs, x), op(Abs, y))
        is_huge, is_tiny = op(arith.Lt, 2.0 ** (highest - 1), size), op(arith.Lt, size, 2.0 ** (digits - highest))
        return lambda n: op(Select, is_huge, 4.0**-n, op(Select, is_tiny, Const(scalar, 4.0 ** (digits * n)), 1))

    def _quotient(self, a: Term, b: Term, c: Term, d: Term) -> Term:
        """Smith's method, which squares nothing and so keeps the range. Both sides may first be multiplied by -i."""
        op, top, bottom = self.op, self.rescaling(a, b), self.rescaling(c, d)
        above, below = top(1), bottom(1)
        a, b, c, d = op(Mul, a, above), op(Mul, b, above), op(Mul, c, below), op(Mul, d, below)
        turns = op(arith.Lt, op(Abs, c), op(Abs, d))
        a, b = op(Select, turns, b, a), op(Select, turns, op(arith.Neg, a), b)
        c, d = op(Select, turns, d, c), op(Select, turns, op(arith.Neg, c), d)
        ratio = op(Div, d, op(Select, op(arith.Eq, c, 0), 1, c))
        size, factor = op(Add, c, op(Mul, d, ratio)), op(Mul, top(-1), below)
        parts = op(Add, a, op(Mul, b, ratio)), op(Sub, b, op(Mul, a, ratio))
        return self.complex(*[op(Mul, op(Div, each, size), factor) for each in parts])
