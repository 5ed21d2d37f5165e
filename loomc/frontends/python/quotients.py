"""Rounds a quotient of two integers exactly, as in `int(seconds / 60)`.

Python divides them in doubles, where no quotient of 32-bit integers is rounded across a whole number. In f32 one is.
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
from loomc.frontends.python.functions.lowering import Lowering
from loomc.frontends.python.functions.table import FUNCTIONS, GIVING_INTS
from loomc.frontends.typed.terms import ABSTRACT_INT, ONE, ZERO, Const, Term
from loomc.ir import F32, I32, I64, U32, U64, Scalar, Value, scalar_of
from loomc.support.diagnostics import Span

_ROUNDINGS: dict[Any, str] = {
    **{vars(module)[name]: name for module in (math, np) for name in ("floor", "ceil", "trunc")},
    **dict.fromkeys((round, np.round, np.rint), "round"),
}
_CONVERSIONS: dict[Any, Scalar] = {int: I32, np.int32: I32, np.uint32: U32, np.int64: I64, np.uint64: U64}
_CONVERSIONS |= {str(each): each for each in (I32, U32, I64, U64)}
_FLOAT_OPS = {"floor": arith.Floor, "ceil": arith.Ceil, "trunc": arith.Trunc, "round": arith.Round}


class Quotients(Lowering):
    @cached_property
    def _ratios(self) -> dict[Term, tuple[Term, Term]]:
        """The integers that each such float is the quotient of."""
        return {}

    def note_quotient(self, quotient: Term, dividend: Term, divisor: Term) -> None:
        dividend, divisor = self.b.full_width(dividend), self.b.full_width(divisor)
        integral = all(each.type.kind in "iu" for each in (dividend, divisor))
        narrow = all(each.type in (I32, U32, ABSTRACT_INT) for each in (dividend, divisor))
        if (narrow or (integral and quotient.type is F32)) and isinstance(quotient, Value):
            self._ratios[quotient] = dividend, divisor

    def call(self, node: nodes.Call, first: Sequence[Term] = ()) -> Term | None:
        b, callee = self.b, FUNCTIONS[node.name][0] if node.name in FUNCTIONS else node.name
        if len(node.args) != 1 or not (callee in _ROUNDINGS or callee in _CONVERSIONS or callee is float):
            return super().call(node, first)
        number, span = self.expression(node.args[0]), node.span
        if callee in (float, np.rint) and not isinstance(number, Const) and number.type in (I32, U32):
            number = b.load(number)
            self._ratios[result := b.as_float(number, span)] = number, ONE
            return result
        if not isinstance(number, Value) or number not in self._ratios or callee is float:
            self.names[".number"] = Binding(number, span)
            return super().call(node._replace(args=[nodes.Name(node.args[0].span, ".number")]), first)
        whole = self._whole(_ROUNDINGS.get(callee, "trunc"), number, span)
        if callee in GIVING_INTS:
            return b.as_int(b.settle(whole) if callee is int else whole, span)
        if callee in _CONVERSIONS:
            return b.coerce(b.settle(whole), _CONVERSIONS[callee])
        result = b.as_float(whole, span)
        self._ratios[result] = whole, ONE
        return result

    def _whole(self, how: str, quotient: Value, span: Span) -> Term:
        """Where an operand such as `10 ** k` has wrapped, the float is the better guide."""
        b, (dividend, divisor) = self.b, self._ratios[quotient]
        sizes = [b.op(arith.Abs, b.cast(each, F32)) for each in (dividend, divisor) if self.is_unbounded(each)]
        if not sizes:
            return self._rounded(how, dividend, divisor, span)
        fits = b.op(arith.Lt, b.op(arith.Max, sizes[0], sizes[-1]), 2.0**31)
        exact = self._rounded(how, dividend, b.op(arith.Select, fits, b.concretize(divisor), 1), span)
        return b.op(arith.Select, fits, exact, b.cast(b.op(_FLOAT_OPS[how], quotient), scalar_of(exact.type)))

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
