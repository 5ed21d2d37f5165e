"""Gives variables that start as plain numbers the type that they are used with.

In `let mut total = 0.0` followed by `total = total + x[i]`, `total` takes the type of `x[i]`. Such a
variable is weak: it is f32 or i32 until it meets another float or integer type. That leaves a hint,
and the function is built again with the hints until no new one appears.

A use beside an unsigned integer does not make one unsigned if it may go below zero, as `k` does in
`k - 1`. It stays signed, and that use converts it. Nor does any use make one narrower than 32 bits: the other
side is widened instead.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence

from loomc.dialects import arith, loom
from loomc.frontends.typed.complexes import Complexes
from loomc.frontends.typed.program import Program
from loomc.frontends.typed.terms import ABSTRACT_FLOAT, ABSTRACT_INT, Const, Ref, Term
from loomc.ir import F32, F64, HALVES, I32, I64, U32, U64, Array, Op, Scalar, Type, Value, scalar_of, with_scalar
from loomc.support.diagnostics import Span

#: The hint ABSTRACT_FLOAT says only that it is some float.
#: Other findings have a word before their place, as a declaration that must stay signed has ("signed", span).
Hints = dict[Span | tuple[str, Span], Scalar]


def _numbers(value: object) -> Iterator[int]:
    if isinstance(value, tuple):
        for each in value:
            yield from _numbers(each)
    elif isinstance(value, int):
        yield value


def is_narrow_integer(type_: Type) -> bool:
    return type_.has_narrow and type_.kind in "iu"


def _widens(given: Type, target: Type) -> bool:
    """Whether a number of under 32 bits becomes a wider one that holds every value, without being asked to."""
    if is_narrow_integer(given):
        is_wide = target.kind in "iu" and not target.abstract and not target.has_narrow
        return is_wide and target.count == given.count and given.kind + target.kind != "iu"
    return given.scalar in HALVES and given.kind == "f" and target is with_scalar(given, F32)


class Inferring(Complexes):
    lenient = True

    def __init__(
        self, program: Program, function: loom.FuncOp | None = None, hints: Hints | None = None, settled: bool = True
    ) -> None:
        """Once the hints are `settled`, nothing is weak."""
        super().__init__(program, function)
        self.hints = {} if hints is None else hints
        self.settled = settled
        #: The declarations that decide the type of each weak value or variable.
        self.weak: dict[object, frozenset[Span]] = {}
        self._tables: dict[tuple[Const, Scalar], Const] = {}
        #: The declarations that start below zero, that may get there, and whose hints came from a stored value.
        self._negative: set[Span] = set()
        self._signed: set[Span] = set()
        self._assigned: set[Span] = set()

    def _hinted(self, term: Const, declaration: Span) -> Scalar | None:
        """The type for a declaration's plain numbers, if that is decided. Those that i32 cannot hold decide it."""
        if declaration in self.hints or not (numbers := [*_numbers(term.value)]):
            return self.hints.get(declaration)
        low, high = min(numbers), max(numbers)
        if low < 0:
            self._negative.add(declaration)
            self._signed.add(declaration)
        scalar = next((each for each in (I32, U32, I64) if each.lowest <= low and high <= each.highest), I32)
        return None if scalar is I32 else scalar

    def stays_signed(self, key: object) -> bool:
        return any(each in self._signed or ("signed", each) in self.hints for each in self.weak.get(key, ()))

    def keep_signed(self, key: object) -> None:
        for declaration in self.weak.get(key, frozenset()) - self._assigned:
            self.sign(declaration)

    def sign(self, declaration: Span) -> None:
        self._signed.add(declaration)
        if self.hints.get(declaration, I32).kind == "u":
            del self.hints[declaration]
            self.hints["signed", declaration] = I32

    def call(self, callee: loom.FuncOp, args: Sequence[Value]) -> Op:
        return self.ir.add(loom.CallOp, args, callee.returns, callee=callee.symbol)

    def facts(self, terms: Sequence[Term]) -> Hashable:
        """What a language knows of all these values beyond their types. It goes into a call, and out of it."""
        return None

    def assume(self, value: Value, facts: Hashable) -> None:
        """Take it that some `facts` hold of a parameter, or of a call's result."""

    def compare_mixed(self, operator: str, left: Term, right: Term) -> Term:
        """Compare a signed and an unsigned integer by their values."""
        left, right = self.concretize(left), self.concretize(right)
        signed, unsigned = (left, right) if left.type.kind == "i" else (right, left)
        scalar = U64 if 64 in (scalar_of(signed.type).bits, scalar_of(unsigned.type).bits) else U32
        below, above = Const(I32, -1), Const(I32, 0)
        if_negative = self.binary(operator, *((below, above) if signed is left else (above, below)))
        otherwise = self.binary(operator, self.cast(left, scalar), self.cast(right, scalar))
        return self.op(arith.Select, self.binary("<", signed, Const(ABSTRACT_INT, 0)), if_negative, otherwise)

    def first_binding(self, term: Term, declaration: Span) -> Term:
        """The value that decides the type of a name that is bound several times."""
        return self.soften(term, declaration)

    def rebind(self, home: Ref, declaration: Span, term: Term) -> None:
        if not self.fits(term, home.type) and home.pointer not in self.weak:
            advice = "a function has one scope, and this name outlives its block: give one of the two another name"
            raise self.error(f"'{declaration.text}' is {home.type}, so it cannot be bound to {term.type} here", advice)
        self.store(home, term)

    def soften(self, term: Term, declaration: Span) -> Term:
        """An abstract number as a run-time value, of its hinted type or else weak. Other terms stay as they are."""
        if not isinstance(term, Const) or not term.type.abstract or term.type.is_aggregate:
            return term
        hint = self._hinted(term, declaration)
        value = self.value(self.made_of(term, hint) if hint else term)
        if hint and not hint.abstract:
            return value
        # Constants are shared, so weakness needs a value of its own.
        return self.weaken(self.distinct(value), [declaration])

    def distinct(self, value: Value) -> Value:
        """A copy of a number, to be weak or not apart from the number's other uses."""
        return self.ir.pure(arith.Convert, (value,), value.type) if value.type.kind in "iufb" else value

    def settle(self, term: Term) -> Term:
        """A weak value as one that keeps its type, whatever it meets."""
        return self.distinct(term) if isinstance(term, Value) and term in self.weak else term

    def soften_array(self, term: Const, declaration: Span) -> Const:
        """`soften`, for an array of plain numbers."""
        hint = self._hinted(term, declaration)
        hinted = self.retype(term, with_scalar(term.type, hint)) if hint else term
        fixed = self.retype(hinted, self.program.concrete(hinted.type))
        made = Const(fixed.type, fixed.value)
        if not (hint and not hint.abstract) and not self.settled:
            self.weak[made] = frozenset([declaration])
        return made

    def declare(self, initial: Term, declaration: Span, name: str) -> Ref:
        """A variable, which is weak if it starts as plain numbers, or an array of them."""
        if isinstance(initial, Const) and isinstance(initial.type, Array) and initial.type.abstract:
            return self.variable(self.soften_array(initial, declaration), name)
        return self.variable(self.soften(initial, declaration), name)

    def weaken(self, value: Value, declarations: Sequence[Span] | frozenset[Span]) -> Value:
        if declarations and not self.settled:
            self.weak[value] = frozenset(declarations)
        return value

    def _can_become(self, key: object, type_: Type, target: Type) -> bool:
        same_family = {type_.kind, target.kind} in ({"f"}, {"i"}, {"u"}, {"i", "u"})
        if key not in self.weak or (target.kind == "u" and self.weak[key] & self._negative):
            return False
        return same_family and target.count == type_.count and not target.abstract and not is_narrow_integer(target)

    def hint(self, key: object, target: Type) -> None:
        """A plain float is at least f32: in f16, a sum of ones would stop at 2048."""
        for declaration in self.weak[key]:
            if self.hints.get(declaration, ABSTRACT_FLOAT) is ABSTRACT_FLOAT:
                self.hints[declaration] = ABSTRACT_FLOAT if target.scalar in HALVES else scalar_of(target)

    def fits(self, term: Term, target: Type) -> bool:
        return super().fits(term, target) or self._can_become(term, term.type, target) or _widens(term.type, target)

    def candidates(self, terms: Sequence[Term]) -> Sequence[Term]:
        return sorted(terms, key=lambda term: (term.type.scalar in HALVES, term in self.weak))

    def common_scalar(self, terms: Sequence[Term]) -> Scalar | None:
        """An f16 and a bf16 meet in f32."""
        found = super().common_scalar(terms)
        if found is None and {term.type.scalar for term in terms if not term.type.abstract} == {*HALVES}:
            return F32
        return found

    def full_width(self, term: Term) -> Term:
        """An integer of 8 or 16 bits as an i32. Other terms stay as they are."""
        return self.cast(term, I32) if is_narrow_integer(term.type) else term

    def coerce(self, term: Term, target: Type, role: str = "this") -> Term:
        if term.type is not target and self._can_become(term, term.type, target):
            if target.kind != "u" or not self.stays_signed(term):
                self.hint(term, target)
            elif target.scalar is U64:
                self.hint(term, I64)
            return self.cast(term, scalar_of(target))
        if _widens(term.type, target):
            converted = self.cast(term, scalar_of(target))
            if target.kind != "f":
                return converted
            # Beside a weak float it gives a weak one, which a store can round again.
            return self.weaken(converted, [self.span]) if isinstance(converted, Value) and self.span else converted
        if term.type.kind == "b" and target.kind in "iuf" and target.count == term.type.count:
            return self.cast(term, scalar_of(target))
        return super().coerce(term, target, role)

    def cast(self, term: Term, scalar: Scalar) -> Term:
        if isinstance(term, Value) and term in self.weak:
            # In f64(t), a `t` that came from literals should never have been rounded to f32.
            if scalar is F64 and term.type.kind == "f":
                self.hint(term, scalar)
            if term.type.scalar is scalar:
                return self.distinct(term)
        return super().cast(term, scalar)

    def op(self, kind: type[arith.ArithOp], *operands: Term | float, to: Type | None = None) -> Term:
        result = super().op(kind, *operands, to=to)
        typed = operands[:1] if kind in (arith.Shl, arith.Shr) else operands[kind is arith.Select :]
        deciding = [each for each in typed if isinstance(each, Value)]
        if result.type.kind == "i" and kind not in (arith.Shl, arith.Shr):
            negative = any(min(_numbers(getattr(each, "value", each)), default=0) < 0 for each in typed)
            if negative or kind in (arith.Sub, arith.Neg) or not all(each in self.weak for each in deciding):
                for each in deciding:
                    self.keep_signed(each)
        all_weak = all(each in self.weak and each.type is result.type for each in deciding)
        if all_weak and isinstance(result, Value) and to is None:
            self.weaken(result, frozenset().union(*(self.weak[each] for each in deciding)))
        return result

    def index(self, base: Term | Ref, index: Term) -> Term | Ref:
        """An element of a table of plain numbers is weak too."""
        if not isinstance(base, Const) or not base.type.abstract or isinstance(index, Const) or self.span is None:
            return super().index(base, index)
        if hint := self._hinted(base, self.span):
            if (base, hint) not in self._tables:
                self._tables[base, hint] = self.retype(base, with_scalar(base.type, hint))
            return super().index(self._tables[base, hint], index)
        found = super().index(base, index)
        self.weaken(loom.root_of(found.pointer) if isinstance(found, Ref) else self.value(found), [self.span])
        return found

    def variable(self, initial: Term, name: str | None = None) -> Ref:
        made = super().variable(initial, name)
        self.weaken(made.pointer, self.weak.get(initial, ()))
        return made

    def load(self, source: Term | Ref) -> Term:
        value = super().load(source)
        if isinstance(source, Ref) and isinstance(value, Value):
            self.weaken(value, self.weak.get(loom.root_of(source.pointer), ()))
        return value

    def store(self, target: Ref, term: Term) -> None:
        root = loom.root_of(target.pointer)
        decides = not term.type.abstract and term not in self.weak and term.type is not target.type
        if term.type.has_narrow and term.type.kind == "i":
            self.keep_signed(root)
        if decides and self._can_become(root, target.type, term.type):
            self.hint(root, term.type)
            self._assigned |= self.weak[root]
            term = self.cast(term, scalar_of(target.type))
        super().store(target, term)
