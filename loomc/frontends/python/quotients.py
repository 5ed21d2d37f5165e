"""Rounds a quotient of two integers exactly, as in `int(seconds / 60)`, and likewise the square root of one.

Python computes them in doubles, where no such result of 32-bit integers is rounded to a whole number or across one.
In f32 one is.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from loomc.dialects import arith
from loomc.frontends.kernels import nodes
from loomc.frontends.kernels.expressions import Binding
from loomc.frontends.python.catalogue import Marker
from loomc.frontends.python.functions.calls import Call
from loomc.frontends.python.functions.lowering import Lowering
from loomc.frontends.python.functions.rules import to_integer
from loomc.frontends.python.functions.table import FUNCTIONS, GIVING_INTS
from loomc.frontends.typed.terms import ABSTRACT_INT, ONE, ZERO, Const, Ref, Term
from loomc.ir import BOOL, F32, I32, I64, U32, U64, Scalar, Value, scalar_of
from loomc.support.diagnostics import Span

_ROUNDINGS: dict[Any, str] = {
    **{vars(module)[name]: name for module in (math, np) for name in ("floor", "ceil", "trunc")},
    **dict.fromkeys((round, np.round, np.rint), "round"),
}
_CONVERSIONS: dict[Any, Scalar] = {int: I32, np.int32: I32, np.uint32: U32, np.int64: I64, np.uint64: U64}
_CONVERSIONS |= {str(each): each for each in (I32, U32, I64, U64)}
_OTHERS = float, math.sqrt, np.sqrt
_FLOAT_OPS = {"floor": arith.Floor, "ceil": arith.Ceil, "trunc": arith.Trunc, "round": arith.Round}


class Quotients(Lowering):
    @cached_property
    def _ratios(self) -> dict[Term, tuple[Term, Term]]:
        """The integers that each such float is the quotient of."""
        return {}

    @cached_property
    def _roots(self) -> dict[Term, Term]:
        """The integer that each such float is the square root of."""
        return {}

    @cached_property
    def _rounded_roots(self) -> set[Term]:
        return set()

    def with_integers(self, operator: str, left: Term, right: Term, result: Term) -> Term:
        """The result of an operator, which may make such a float or compare one with an integer."""
        if operator == "/":
            dividend, divisor = (self.b.cast(x, I32) if x.type is BOOL else self.b.full_width(x) for x in (left, right))
            integral = all(each.type.kind in "iu" for each in (dividend, divisor))
            narrow = all(each.type in (I32, U32, ABSTRACT_INT) for each in (dividend, divisor))
            if (narrow or (integral and result.type is F32)) and isinstance(result, Value):
                self._ratios[result] = dividend, divisor
        elif operator == "**" and isinstance(right, Const) and right.value == 0.5:
            self._note_root(result, left)
        elif operator in ("==", "!=") and (equal := self._equals(left, right) or self._equals(right, left)):
            return equal if operator == "==" else self.b.op(arith.Not, equal)
        return result

    def _word(self, term: Term) -> Term | None:
        """The integer of 32 bits that a number is, or that it has been made from."""
        integer, divisor = self._ratios.get(term, (term, ONE))
        is_word = integer.type in (I32, U32) or (isinstance(integer, Const) and integer.type is ABSTRACT_INT)
        fits = not isinstance(integer, Const) or (is_word and I32.lowest <= integer.value <= I32.highest)
        return integer if divisor is ONE and is_word and fits else None

    def _note_root(self, root: Term, square: Term) -> None:
        if root.type is F32 and (integer := self._word(square)) and not self.is_unbounded(integer):
            self._roots[root] = integer

    def _excess(self, number: Term, factor: Term, other: Term) -> Term:
        """`number - factor * other`, which must be small, though its parts may wrap."""
        b = self.b
        number, factor, other = (b.value(b.cast(b.concretize(each), U32)) for each in (number, factor, other))
        return b.cast(b.op(arith.Sub, number, b.op(arith.Mul, factor, other)), I32)

    def _equals(self, number: Term, other: Term) -> Term | None:
        """Whether a quotient or a root is an integer. The float shows that it is close, and a product the rest."""
        b = self.b
        whole = b.cast(other, I32) if other in self._rounded_roots else self._word(other)
        if whole is None or number.type is not F32:
            return None
        parts = (self._roots[number], whole) if number in self._roots else self._ratios.get(number)
        if parts is None or not all(map(self._word, parts)):
            return None
        rough = b.cast(whole, F32)
        gap, size = (b.op(arith.Abs, each) for each in (b.op(arith.Sub, number, rough), rough))
        is_close = b.op(arith.Le, gap, b.op(arith.Mul, size, 2.0**-20))
        return b.op(arith.And, is_close, b.op(arith.Eq, self._excess(*parts, whole), 0))

    def _rounded_root(self, how: str, root: Term) -> Term:
        """As a float, which is NaN if the root is."""
        b, near = self.b, self.b.op(arith.Round, root)
        k = b.cast(near, I32)
        excess = self._excess(self._roots[root], k, k)
        # The bounds of the excess for which the result is `k`.
        low, high = {"ceil": (I32.lowest, 0), "round": (b.op(arith.Min, b.op(arith.Sub, 1, k), 0), k)}.get(
            how, (0, I32.highest)
        )
        lower = b.op(arith.Select, b.op(arith.Lt, excess, low), b.op(arith.Sub, near, 1), near)
        return b.op(arith.Select, b.op(arith.Lt, high, excess), b.op(arith.Add, near, 1), lower)

    def call(self, node: nodes.Call, first: Sequence[Term] = ()) -> Term | None:
        b, callee = self.b, FUNCTIONS[node.name][0] if node.name in FUNCTIONS else node.name
        if len(node.args) != 1 or not any(callee in each for each in (_ROUNDINGS, _CONVERSIONS, _OTHERS)):
            return super().call(node, first)
        if isinstance(node.args[0], nodes.Call) and node.args[0].name.startswith((Marker.NONE, Marker.KEYWORD)):
            return super().call(node, first)
        number, span = self.expression(node.args[0]), node.span
        if callee in (float, np.rint) and not isinstance(number, Const) and number.type in (I32, U32):
            number = b.load(number)
            self._ratios[result := b.as_float(number, span)] = number, ONE
            return result
        if not isinstance(number, Value) or number not in self._ratios or callee in _OTHERS:
            return self._plain_call(node, callee, number, first)
        whole = self._whole(_ROUNDINGS.get(callee, "trunc"), number, span)
        if callee in GIVING_INTS:
            return b.as_int(b.settle(whole) if callee is int else whole, span)
        if callee in _CONVERSIONS:
            return b.coerce(b.settle(whole), _CONVERSIONS[callee])
        result = b.as_float(whole, span)
        self._ratios[result] = whole, ONE
        return result

    def _plain_call(self, node: nodes.Call, callee: Any, number: Term | Ref, first: Sequence[Term]) -> Term | None:
        b, argument = self.b, node.args[0]
        if isinstance(number, Ref) and number.type in (I32, U32):
            b.span = argument.span
            number = b.load(number)
        b.span, is_root = node.span, number in self._roots and callee not in _OTHERS
        if is_root and isinstance(number, Value):
            number = self._rounded_root(_ROUNDINGS.get(callee, "trunc"), number)
        elif callee is not int and _CONVERSIONS.get(callee) in (I32, U32) and number.type.kind in "iu":
            number = self.wrapping(number) if isinstance(number, Value) else number
        self.names[".number"] = Binding(number, node.span)
        result = super().call(node._replace(args=[nodes.Name(argument.span, ".number")]), first)
        if result and isinstance(number, Value) and callee in (math.sqrt, np.sqrt):
            self._note_root(result, number)
        elif result and is_root and result.type.kind == "f":
            self._rounded_roots.add(result)
        return result

    def _whole(self, how: str, quotient: Value, span: Span) -> Term:
        """Where an operand such as `10 ** k` has wrapped, the float is the better guide."""
        b, (dividend, divisor) = self.b, self._ratios[quotient]
        sizes = [b.op(arith.Abs, b.cast(each, F32)) for each in (dividend, divisor) if self.is_unbounded(each)]
        if not sizes:
            return self._rounded(how, dividend, divisor, span)
        fits = b.op(arith.Lt, b.op(arith.Max, sizes[0], sizes[-1]), 2.0**31)
        dividend, divisor = map(self.wrapping, (dividend, divisor))
        exact = self._rounded(how, dividend, b.op(arith.Select, fits, b.concretize(divisor), 1), span)
        rough = b.op(arith.Select, b.op(arith.Not, fits), b.op(_FLOAT_OPS[how], quotient), 0)
        return b.op(arith.Select, fits, exact, to_integer(scalar_of(exact.type), Call(self, how, span), rough))

    def _rounded(self, how: str, dividend: Term, divisor: Term, span: Span) -> Term:
        if divisor is ONE:
            return dividend
        b, floor, rest = self.b, *(self.operate(each, dividend, divisor, span) for each in ("//", "%"))
        rises = b.binary("!=", rest, ZERO)
        if how == "floor":
            return floor
        if how == "trunc":
            rises = b.op(arith.And, rises, b.binary("<", floor, ZERO))
        elif how == "round":
            # The remainder has the divisor's sign.
            below, above = rest, b.op(arith.Sub, b.coerce(divisor, rest.type), rest)
            below, above = (b.op(arith.Abs, each) if each.type.kind == "i" else each for each in (below, above))
            is_odd = b.op(arith.Ne, b.op(arith.And, floor, 1), 0)
            rises = b.op(arith.Select, is_odd, b.op(arith.Le, above, below), b.op(arith.Lt, above, below))
        return b.op(arith.Select, rises, b.op(arith.Add, floor, 1), floor)
