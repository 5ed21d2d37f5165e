"""Literals and tables of doubles take the type of the float that they meet, unless f32 lacks the range for them.

Then they are wide: f64 that is rounded only after it has met that float. A product, a quotient or a power of doubles is
wide too if the tables that it comes from could take it out of range.

Many devices lack f64, so what is merely negligible stays f32: the tails of a table of weights, and an epsilon that a
sum starts as. A literal that is too small scales an f32 in steps.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

from loomc.dialects import arith, loom
from loomc.frontends.python.tables import Tables
from loomc.frontends.typed.terms import ABSTRACT_FLOAT, Const, Ref, Term
from loomc.ir import F32, F64, Array, Value, constants, scalar_of, with_scalar
from loomc.support.diagnostics import Source, Span

#: The least and the greatest base-2 logarithm of a number's size, unless it is 0, infinite or NaN.
Exponents = tuple[float, float]
#: A wide number is weak, with this among its declarations. No hint for it is ever taken.
_WIDE = Span(Source("", ""), 0, 0)
_SCALING = "*", "/", "//", "%", "**"
_SCALING_OPS = {"*": arith.Mul, "/": arith.Div}
#: Doubles within 2 to this power and its reciprocal are ordinary floats to a helper.
_ORDINARY = 16
_LEAST = 2.0**-126


def _is_normal(exponents: Exponents) -> bool:
    return exponents[0] >= -126 and exponents[1] < 128


def _is_weight(exponents: Exponents) -> bool:
    """Whether its greatest size is ordinary, so that whatever underflows is negligible beside that."""
    return abs(exponents[1]) <= _ORDINARY


def _numbers(value: Any) -> Iterator[float]:
    if isinstance(value, tuple):
        for each in value:
            yield from _numbers(each)
    elif value and math.isfinite(value):
        yield value


def _source(term: Term) -> Value | None:
    """The variable or the table that a number has been loaded from."""
    return loom.root_of(term.op.args[0]) if isinstance(term, Value) and isinstance(term.op, loom.LoadOp) else None


class Doubles(Tables):
    @cached_property
    def _exponents(self) -> dict[Term, Exponents | None]:
        """Those of constants, and of what has been computed from tables and literals alone."""
        return {}

    @cached_property
    def _underflowing(self) -> dict[Term, Callable[[], Term]]:
        """How to compute each weight that may have underflowed in f64, should it be scaled up again."""
        return {}

    @cached_property
    def _epsilons(self) -> dict[Term | None, Span]:
        """The small wide literals, and the variables that hold them and have not been scaled, by declaration."""
        return {}

    def exponents(self, term: Term) -> Exponents | None:
        if term not in self._exponents:
            if isinstance(term, Value):
                table = self.program.literals.get(_source(term))
                return self.exponents(table) if table else None
            is_plain = term.type.abstract and (term.type.scalar or isinstance(term.type, Array))
            logs = [math.log2(abs(each)) for each in _numbers(term.value)] if is_plain else []
            self._exponents[term] = (min(logs), max(logs)) if logs else None
        return self._exponents[term]

    def _exceeds_f32(self, term: Term) -> bool:
        if not isinstance(term, Const) or _is_normal(self.exponents(term) or (0, 0)):
            return False
        return any((abs(x) < _LEAST and constants.fit(F32, x) != x) or abs(x) >= 2.0**128 for x in _numbers(term.value))

    def _is_wide_table(self, table: Const, site: Span) -> bool:
        """One of weights is not, if they fade out before they leave the range of f32."""
        if not self._would_be_f32(site) or not self._exceeds_f32(table):
            return False
        fades = any(_LEAST <= abs(x) < 2.0**-_ORDINARY for x in _numbers(table.value))
        return not (fades and _is_weight(self.exponents(table) or (0, 0)))

    def _is_decided(self, term: Term) -> bool:
        return term.type.kind == "f" and not term.type.abstract and term not in self.weak

    def is_wide(self, term: Term) -> bool:
        return term.type.scalar is F64 and _WIDE in self.weak.get(term, ())

    def weaken(self, value: Value, declarations: Sequence[Span] | frozenset[Span]) -> Value:
        return super().weaken(value, [*declarations, _WIDE] if self.is_wide(value) else declarations)

    def range_of(self, terms: Sequence[Term]) -> tuple[bool, Exponents | None]:
        """What a helper must know of an argument, and its caller of a result."""
        found = self.exponents(terms[0]) if len(terms) == 1 and isinstance(terms[0], Value) else None
        return any(map(self.is_wide, terms)), found if found and max(map(abs, found)) > _ORDINARY else None

    def assume_range(self, value: Value, is_wide: bool, exponents: Exponents | None) -> None:
        self._exponents[self.weaken(value, [_WIDE]) if is_wide else value] = exponents

    def _would_be_f32(self, site: Span) -> bool:
        return self.program.concrete(self.hints.get(site, ABSTRACT_FLOAT)) is F32

    def soften(self, term: Term, declaration: Span) -> Term:
        is_wide = term.type is ABSTRACT_FLOAT and self._would_be_f32(declaration) and self._exceeds_f32(term)
        if not is_wide or ("epsilon", declaration) in self.hints:
            return super().soften(term, declaration)
        wide = self._widened(term)
        if isinstance(term, Const) and abs(term.value) < 1:
            self._epsilons[wide] = declaration
        return wide

    def variable(self, initial: Term, name: str | None = None) -> Ref:
        made = super().variable(initial, name)
        if initial in self._epsilons:
            self._epsilons[made.pointer] = self._epsilons[initial]
        return made

    def store(self, target: Ref, term: Term) -> None:
        if term in self._epsilons:
            self._epsilons[target.pointer] = self._epsilons[term]
        elif target.pointer in self._epsilons and self._is_decided(term):
            self.hints["epsilon", self._epsilons[target.pointer]] = F32
        super().store(target, term)

    def soften_array(self, term: Const, declaration: Span) -> Const:
        if not self._is_wide_table(term, declaration):
            return super().soften_array(term, declaration)
        made = Const(with_scalar(term.type, F64), term.value)
        self.weak[made] = frozenset([_WIDE])
        return made

    def as_alternative(self, term: Term, conditional: Span) -> Term:
        """One value of a conditional, whose own is wide if either is."""
        term = self.soften(term, conditional) if self._exceeds_f32(term) else term
        if self.is_wide(term):
            self.hints["double arm", conditional] = F64
        return term

    def as_choice(self, term: Term, conditional: Span) -> Term:
        is_wide = ("double arm", conditional) in self.hints and term.type.scalar is F64
        return self._widened(term) if is_wide else term

    def index(self, base: Term | Ref, index: Term) -> Term | Ref:
        if not isinstance(base, Const) or isinstance(index, Const) or not self.span or not self.exponents(base):
            return super().index(base, index)
        is_wide = self._is_wide_table(base, self.span)
        found = super().index(self.retype(base, with_scalar(base.type, F64)) if is_wide else base, index)
        if isinstance(found, Ref):
            table = loom.root_of(found.pointer)
            self.program.literals[self.weaken(table, [_WIDE]) if is_wide else table] = base
        return found

    def _widened(self, term: Term) -> Value:
        table = self.program.literals.get(_source(term))
        if term in self._underflowing:
            term = self._underflowing[term]()
        elif table and isinstance(term, Value) and term.type is F32 and self._exceeds_f32(table):
            term = self.same_element(self.retype(table, with_scalar(table.type, F64)), term)
        return self.weaken(self.distinct(self.value(self.cast(self.settle(term), F64))), [_WIDE])

    def in_range(self, operator: str, left: Term, right: Term, operate: Callable[[Term, Term], Term]) -> Term:
        """Apply an operator, in f64 if it needs that range."""
        sides = left, right
        exponents = self._result_exponents(operator, left, right)
        ranges = [exponents, *map(self.exponents, sides)] if exponents else []
        leaves_range = not all(_is_normal(each) for each in ranges if each)
        exceeds = any(map(self._exceeds_f32, sides)) or (leaves_range and not _is_weight(exponents or (0, 0)))
        needs_range = (exceeds and operator in _SCALING) or any(map(self.is_wide, sides))
        numbers = all(each.type.kind in "iuf" for each in sides) and any(isinstance(each, Value) for each in sides)
        met, in_f64 = [*filter(self._is_decided, sides)], partial(self._in_f64, operator, left, right, operate)
        for each in sides if operator in _SCALING else ():
            self._epsilons.pop(_source(each), None)
        if not needs_range or not numbers or any(x.type.scalar is F64 and not self.is_wide(x) for x in sides):
            result = operate(left, right)
            if leaves_range and result.type is F32:
                self._underflowing[result] = in_f64
        elif met and (scaled := self._in_steps(operator, left, right)):
            return scaled
        else:
            result = in_f64()
            if result.type.kind == "f" and met:
                return self.cast(self.settle(result), scalar_of(met[0].type))
            result = self.weaken(self.value(result), [_WIDE]) if result.type.kind == "f" else result
        if exponents and result.type.kind == "f":
            self._exponents[result] = exponents
        return result

    def _in_f64(self, operator: str, left: Term, right: Term, operate: Callable[[Term, Term], Term]) -> Term:
        is_count = operator == "**" and (right.type.kind != "f" or isinstance(right, Const))
        return operate(self._widened(left), right if is_count else self._widened(right))

    def _in_steps(self, operator: str, left: Term, right: Term) -> Term | None:
        """A float times or over a literal that is too small. A step leaves the range only if the result does."""
        x, small = (right, left) if operator == "*" and isinstance(left, Const) else (left, right)
        if operator not in _SCALING_OPS or not isinstance(small, Const) or small.type is not ABSTRACT_FLOAT:
            return None
        if abs(small.value) >= _LEAST:
            return None
        # Three steps take any finite f32 out of range.
        rest, kind = math.copysign(max(abs(small.value), _LEAST**3), small.value), _SCALING_OPS[operator]
        result = self.cast(x, F32)
        while abs(rest) < _LEAST:
            result, rest = self.op(kind, result, _LEAST), rest / _LEAST
        return self.cast(self.op(kind, result, rest), scalar_of(x.type))

    def _result_exponents(self, operator: str, left: Term, right: Term) -> Exponents | None:
        a, b = self.exponents(left), self.exponents(right)
        if not a or not b or not any(isinstance(x, Value) and x.type.kind == "f" for x in (left, right)):
            return None
        if operator == "**" and isinstance(right, Const) and not right.type.count:
            low, high = sorted(each * right.value for each in a)
            return low, high
        hull = min(a[0], b[0]), max(a[1], b[1])
        return {"*": (a[0] + b[0], a[1] + b[1]), "/": (a[0] - b[1], a[1] - b[0]), "+": hull, "-": hull}.get(operator)
