"""What the rule for a function is built with: the matching of its arguments, and calls of the library."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from loomc.dialects import arith
from loomc.frontends.kernels import nodes
from loomc.frontends.python import arithmetic
from loomc.frontends.python.arithmetic import Promoting
from loomc.frontends.python.dataflow import Unbounded
from loomc.frontends.typed.terms import Const, Term, list_types
from loomc.ir import I32, I64, Scalar, Type, Value, constants, promoted, scalar_of
from loomc.support.diagnostics import CompileError, Span

#: A function of the library.
Helper = Callable[..., Any]
#: These ask about the float type that they are given.
_OF_THE_TYPE = ("math.ulp", "math.nextafter")


class Caller(Protocol):
    """The lowering of the function that a call is in."""

    b: Promoting

    @property
    def in_library(self) -> bool: ...
    def operate(self, operator: str, left: Term, right: Term, span: Span, sides: Sequence[Span] = ()) -> Term: ...
    def builtin(self, node: nodes.Call, name: str, args: list[Term]) -> Term | None: ...
    def helper(self, function: Helper, args: Sequence[Term], span: Span) -> Term: ...
    def whole(self, rounded: Value, site: Span, convert: Callable[[Scalar], Term]) -> Term: ...
    def unbounded(self, integer: Term, source: Unbounded) -> Term: ...
    def refuse_methods(self, type_: Type, *names: str) -> None: ...
    def tuple_of(self, elements: Sequence[Term]) -> Term: ...


class Call:
    """One use of a function or an operator. `name` is how errors speak of it."""

    def __init__(self, caller: Caller, name: str, span: Span) -> None:
        self.caller, self.b, self.name, self.span = caller, caller.b, name, span

    def error(self, problem: str, advice: str | None = None) -> CompileError:
        return CompileError(f"{self.name} {problem}", self.span, advice)

    def operate(self, operator: str, left: Term, right: Term) -> Term:
        return self.caller.operate(operator, left, right, self.span)

    def builtin(self, name: str, *args: Term) -> Term:
        """One of WGSL's."""
        result = self.caller.builtin(nodes.Call(self.span, nodes.Name(self.span, self.name), []), name, list(args))
        assert result is not None
        return result

    def require(self, condition: Term, error: type[Exception], message: str) -> None:
        """The library's own divisions and conversions cannot fail."""
        if not self.caller.in_library:
            self.b.require(condition, error, message)

    def require_not_negative(self, number: Term, message: str) -> None:
        if number.type.kind == "i":
            self.require(self.b.op(arith.Le, 0, number), ValueError, message)

    # Arguments

    def numbers(self, *terms: Term) -> list[Term]:
        """Scalars, or vectors of one size. A bool counts as 0 or 1."""
        if other := next((each for each in terms if each.type.is_aggregate), None):
            raise self.error(f"takes numbers or vectors, not {other.type}", "call it on one element at a time")
        if len({each.type.count for each in terms} - {0}) > 1:
            raise self.error(f"takes vectors of one size, not {list_types(terms)}")
        return [self.b.cast(each, I32) if each.type.kind == "b" else each for each in terms]

    def integers(self, *terms: Term) -> list[Term]:
        numbers = self.numbers(*terms)
        if other := next((each for each in numbers if each.type.kind == "f"), None):
            raise self.error(f"needs an integer here, not {other.type}", "convert it with int(...)")
        return numbers

    def floats(self, *terms: Term) -> list[Term]:
        """`math` computes in Python's floats, where NumPy keeps a 16-bit one."""
        numbers = [self.b.as_float(each, self.span) for each in self.numbers(*terms)]
        if self.name.startswith("math.") and self.name not in _OF_THE_TYPE and not self.caller.in_library:
            numbers = [self.b.without_halves(each, self.span) for each in numbers]
        return self.alike(*numbers)

    def alike(self, *terms: Term) -> list[Term]:
        """Numbers of the one scalar type that an operator would give them."""
        b, numbers = self.b, self.numbers(*terms)
        if any(each.type.kind == "f" for each in numbers):
            numbers = [b.as_float(each, self.span) for each in numbers]
        elif len(numbers) == 2:
            numbers = [*arithmetic.promote(b, "+", numbers[0], numbers[1], self.span)]
        scalar = b.common_scalar(numbers)
        if scalar is None:
            raise self.error(f"needs arguments of one type, not {list_types(numbers)}", "convert one of them")
        if scalar.abstract and any(map(_exceeds_i32, numbers)):
            scalar = I64
        if scalar.abstract:
            return [b.soften(each, self.span) for each in numbers]
        return [b.made_of(each, scalar) for each in numbers]

    def truth(self, term: Term) -> Term:
        """Lane by lane."""
        return term if term.type.kind == "b" else self.b.op(arith.Ne, *self.numbers(term), 0)

    # Results

    def widened(self, term: Term) -> Term:
        """A number of 8 or 16 bits in 32."""
        wide = promoted(term.type)
        return term if wide is term.type else self.b.cast(term, scalar_of(wide))

    def like(self, result: Term, models: Sequence[Term]) -> Term:
        """A number with the scalar type of the first model. Its type is still open if theirs all is."""
        b, scalar = self.b, scalar_of(models[0].type)
        deciding = [each for each in models if isinstance(each, Value) and each.type.scalar is scalar]
        result = b.cast(result, scalar) if result.type.scalar is not scalar else result
        if not deciding or not all(each in b.weak for each in deciding):
            return result
        return b.weaken(self.settled(result), frozenset().union(*(b.weak[each] for each in deciding)))

    def settled(self, term: Term) -> Value:
        """A copy whose type nothing can change. It is not a constant, which could not become NaN or overflow."""
        return self.b.distinct(self.b.value(term))

    def lanewise(self, build: Callable[..., Term], *args: Term) -> Term:
        """Build something of scalars for each lane. A tuple of scalars becomes a tuple of vectors."""
        b, count = self.b, max(each.type.count for each in args)
        if not count:
            return build(*args)
        lanes = [build(*(b.part(each, lane) if each.type.count else each for each in args)) for lane in range(count)]
        if lanes[0].type.is_aggregate:
            return self.caller.tuple_of([b.vector(each) for each in zip(*map(b.parts, lanes), strict=True)])
        return b.vector(lanes)

    def library(self, helper: Helper, *args: Term, widens: bool = True) -> Term:
        """Call a helper for each lane. Its results of the first argument's kind get that argument's type."""
        values = [self.settled(self.widened(each) if widens else each) for each in args]
        result = self.lanewise(lambda *lanes: self.caller.helper(helper, lanes, self.span), *values)
        parts = self.b.parts(result) if result.type.is_aggregate else [result]
        kinds = "f" if args[0].type.kind == "f" else "iu"
        parts = [self.like(each, args) if each.type.kind in kinds else each for each in parts]
        return self.caller.tuple_of(parts) if result.type.is_aggregate else parts[0]


def _exceeds_i32(term: Term) -> bool:
    lanes = constants.lanes(term.value) if isinstance(term, Const) and term.type.kind == "i" else ()
    return any(not I32.lowest <= each <= I32.highest for each in lanes)


#: Lowers a call. Its parameters after the `Call` are those of the host's function, and get terms or None.
Rule = Callable[..., Term]
#: An op, a function of the library, or a rule for arguments that have been matched.
Form = type[arith.ArithOp] | Helper


@dataclass(frozen=True)
class Elementwise:
    """The rule for a function whose arguments are numbers of one type.

    Integers become floats if it has no form for `integers`, and bools become integers if it has none for `bools`.
    """

    arity: int
    floats: Form | None
    integers: Form | None = None
    bools: Form | None = None
    #: Whether the library computes a number of 8 or 16 bits in 32.
    widens: bool = True

    def __call__(self, call: Call, *args: Term) -> Term:
        if self.bools and all(each.type.kind == "b" for each in args):
            call.numbers(*args)
            return self._apply(self.bools, call, args)
        if self.integers and (not self.floats or all(each.type.kind != "f" for each in args)):
            return self._apply(self.integers, call, call.alike(*call.integers(*args)))
        assert self.floats
        first, *others = call.floats(*args)
        return self._apply(self.floats, call, [call.b.value(first), *others])

    def _apply(self, form: Form, call: Call, args: Sequence[Term]) -> Term:
        if isinstance(form, type):
            return call.b.op(form, *args)
        if is_helper(form):
            return call.library(form, *args, widens=self.widens)
        result: Term = form(call, *args)
        return result


def is_helper(thing: object) -> bool:
    return str(getattr(thing, "__module__", "")).startswith(f"{__package__}.library.")
