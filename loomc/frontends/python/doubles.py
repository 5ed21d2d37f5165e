"""Literals and tables of doubles take the type of the float that they meet, unless f32 lacks the range for them.

Then they are wide: f64 that is rounded only after it has met that float. A product, a quotient or a power of doubles is
wide too if the tables that it comes from could take it out of range.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

from loomc.dialects import loom
from loomc.frontends.python.tables import Tables
from loomc.frontends.typed.terms import ABSTRACT_FLOAT, Const, Ref, Term
from loomc.ir import F32, F64, Array, Value, constants, scalar_of, with_scalar
from loomc.support.diagnostics import Source, Span

#: The least and the greatest base-2 logarithm of a number's size, unless it is 0, infinite or NaN.
Exponents = tuple[float, float]
#: A wide number is weak, with this among its declarations. No hint for it is ever taken.
_WIDE = Span(Source("", ""), 0, 0)
_SCALING = "*", "/", "//", "%", "**"
#: Doubles within 2 to this power and its reciprocal are ordinary floats to a helper.
_ORDINARY = 16


def _is_normal(exponents: Exponents) -> bool:
    return exponents[0] >= -126 and exponents[1] < 128


def _numbers(value: Any) -> Iterator[float]:
    if isinstance(value, tuple):
        for each in value:
            yield from _numbers(each)
    elif value and math.isfinite(value):
        yield value


class Doubles(Tables):
    @cached_property
    def _exponents(self) -> dict[Term, Exponents | None]:
        """Those of constants, and of what has been computed from tables and literals alone."""
        return {}

    def exponents(self, term: Term) -> Exponents | None:
        if term not in self._exponents:
            if isinstance(term, Value):
                op = term.op
                return self.program.exponents.get(loom.root_of(op.args[0])) if isinstance(op, loom.LoadOp) else None
            is_plain = term.type.abstract and (term.type.scalar or isinstance(term.type, Array))
            logs = [math.log2(abs(each)) for each in _numbers(term.value)] if is_plain else []
            self._exponents[term] = (min(logs), max(logs)) if logs else None
        return self._exponents[term]

    def _exceeds_f32(self, term: Term) -> bool:
        if not isinstance(term, Const) or _is_normal(self.exponents(term) or (0, 0)):
            return False
        return any(
            (abs(x) < 2.0**-126 and constants.fit(F32, x) != x) or abs(x) >= 2.0**128 for x in _numbers(term.value)
        )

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
        if term.type is ABSTRACT_FLOAT and self._would_be_f32(declaration) and self._exceeds_f32(term):
            return self._widened(term)
        return super().soften(term, declaration)

    def soften_array(self, term: Const, declaration: Span) -> Const:
        if not self._would_be_f32(declaration) or not self._exceeds_f32(term):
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
        is_wide = self._would_be_f32(self.span) and self._exceeds_f32(base)
        found = super().index(self.retype(base, with_scalar(base.type, F64)) if is_wide else base, index)
        if isinstance(found, Ref):
            table = loom.root_of(found.pointer)
            self.program.exponents[self.weaken(table, [_WIDE]) if is_wide else table] = self.exponents(base)
        return found

    def _widened(self, term: Term) -> Value:
        return self.weaken(self.distinct(self.value(self.cast(self.settle(term), F64))), [_WIDE])

    def in_range(self, operator: str, left: Term, right: Term, operate: Callable[[Term, Term], Term]) -> Term:
        """Apply an operator, in f64 if it needs that range."""
        sides = left, right
        exponents = self._result_exponents(operator, left, right)
        exceeds = operator in _SCALING and any(map(self._exceeds_f32, sides))
        needs_range = exceeds or any(map(self.is_wide, sides)) or not _is_normal(exponents or (0, 0))
        numbers = all(each.type.kind in "iuf" for each in sides) and any(isinstance(each, Value) for each in sides)
        if not needs_range or not numbers or any(x.type.scalar is F64 and not self.is_wide(x) for x in sides):
            result = operate(left, right)
        else:
            is_count = operator == "**" and (right.type.kind != "f" or isinstance(right, Const))
            result = operate(self._widened(left), right if is_count else self._widened(right))
            met = [x for x in sides if x.type.kind == "f" and not x.type.abstract and x not in self.weak]
            if result.type.kind == "f" and met:
                return self.cast(self.settle(result), scalar_of(met[0].type))
            result = self.weaken(self.value(result), [_WIDE]) if result.type.kind == "f" else result
        if exponents and result.type.kind == "f":
            self._exponents[result] = exponents
        return result

    def _result_exponents(self, operator: str, left: Term, right: Term) -> Exponents | None:
        a, b = self.exponents(left), self.exponents(right)
        if not a or not b or not any(isinstance(x, Value) and x.type.kind == "f" for x in (left, right)):
            return None
        if operator == "**" and isinstance(right, Const) and not right.type.count:
            low, high = sorted(each * right.value for each in a)
            return low, high
        hull = min(a[0], b[0]), max(a[1], b[1])
        return {"*": (a[0] + b[0], a[1] + b[1]), "/": (a[0] - b[1], a[1] - b[0]), "+": hull, "-": hull}.get(operator)
