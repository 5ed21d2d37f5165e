"""Results that are integers in Python, of any size, and so have to be either a float or a fixed-width integer here.

`math.floor(x)` and its kin stay floats, which have the range, unless the function that they are in needs an integer.
It needs one for an index, say, or for the remainder of a sum or a product, whose last digits a float would lose.
Then they are integers, as `10 ** n` always is. Where such an integer is converted to a float, it is computed as one,
so `x * 10 ** n` does not wrap, and nor does `x / (2 ** n + 1)`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from loomc.dialects import arith
from loomc.frontends.kernels import nodes
from loomc.frontends.kernels.expressions import Module
from loomc.frontends.kernels.inference import Inferring
from loomc.frontends.python.dataflow import reached
from loomc.frontends.python.rows import Rows
from loomc.frontends.typed.terms import ABSTRACT_FLOAT, Ref, Term
from loomc.ir import F32, F64, I32, I64, Scalar, Value, scalar_of
from loomc.support.diagnostics import CompileError

_GROWING = {"+": arith.Add, "-": arith.Sub, "*": arith.Mul}


class _Unbounded(NamedTuple):
    integer: Value
    as_float: Callable[[Scalar], Term]
    check: Callable[[], None]


class Wholes(Rows):
    def __init__(self, module: Module, b: Inferring) -> None:
        super().__init__(module, b)
        self._unbounded: list[_Unbounded] = []
        #: The results of `math.floor` and its kin, as floats.
        self._floats: list[Value] = []
        #: The floats that `%` or `//` divides by an integer.
        self._dividends: set[Term] = set()
        #: How to compute each power of a literal as a float, and each sum or product with one.
        self._powers: dict[Term, Callable[[Scalar], Term]] = {}

    def function(self, node: nodes.Function, args: Sequence[Term | Ref]) -> None:
        try:
            super().function(node, args)
        except CompileError:
            if self._floats:
                # A new hint has the function built again, and a true error comes back.
                self.b.hints.setdefault(("whole", node.span), I32)
            raise

    def whole_type(self, rounded: Term) -> Scalar | None:
        """The integer type that `math.floor` and its kin give in this function. Without one, they give `rounded`."""
        self._floats.append(self.b.value(rounded))
        return self.b.hints.get(("whole", self.node.span))

    def power(self, integer: Term, as_float: Callable[[Scalar], Term], check: Callable[[], None]) -> Term:
        self._powers[integer] = as_float
        return self.unbounded(integer, as_float, check)

    def note_division(self, dividend: Term, divisor: Term) -> None:
        if dividend.type.kind == "f" and (divisor.type.kind in "iu" or divisor in self._floats):
            self._dividends.add(dividend)

    def note_operation(self, operator: str, left: Term, right: Term, result: Term) -> None:
        b = self.b
        if operator not in _GROWING or result.type is not I32 or self._powers.keys().isdisjoint((left, right)):
            return

        def estimate(scalar: Scalar) -> Term:
            sides = [self._powers.get(each, partial(b.cast, each))(scalar) for each in (left, right)]
            return b.op(_GROWING[operator], *sides)

        def as_float(scalar: Scalar) -> Term:
            """Wrapping spoils no result that fits, and that one is exact."""
            rough = estimate(wide := F64 if scalar is F64 else F32)
            fits = b.op(arith.Lt, b.op(arith.Abs, rough), 2.0**31 - 2.0**16)
            return b.op(arith.Select, fits, b.cast(result, wide), rough)

        self._powers[result] = estimate
        self._unbounded.insert(0, _Unbounded(b.value(result), as_float, lambda: None))

    def unbounded(self, integer: Term, as_float: Callable[[Scalar], Term], check: Callable[[], None]) -> Term:
        """`as_float` builds it anew for each conversion. `check` is built only if it has some other use."""
        assert isinstance(integer, Value)
        self._unbounded.append(_Unbounded(integer, as_float, check))
        return integer

    def is_unbounded(self, integer: Term) -> bool:
        return any(each.integer is integer for each in self._unbounded)

    def finish(self) -> Term | None:
        b, key = self.b, ("whole", self.node.span)
        if self._dividends and key not in b.hints and (needed := self._integer_for_remainders()):
            b.widenings[key] = needed
        result = super().finish()
        if key in b.widenings and key in b.hints:
            # A variable may have become a float only to hold them.
            for each in [each for each, hint in b.hints.items() if hint in (F32, ABSTRACT_FLOAT)]:
                del b.hints[each]
        for integer, as_float, check in self._unbounded:
            if integer.op is None or integer.op.parent is None:
                continue
            b.span = integer.op.span
            for user in integer.users():
                if isinstance(user, arith.Convert) and user.result.type.kind == "f":
                    with b.ir.inside(user.block, user):
                        user.set_args([b.value(as_float(scalar_of(user.result.type)))])
            if integer.users():
                with b.ir.inside(integer.op.block, integer.op):
                    check()
        return result

    def _integer_for_remainders(self) -> Scalar | None:
        """The type that holds each sum or product of whole floats that is divided, if there is one."""
        b = self.b
        computed = set().union(*(reached(b.program, [each], scalar_of(each.type)) for each in self._floats))
        for kind, scalar in ((arith.Mul, I64), ((arith.Add, arith.Sub), I32)):
            grown = [each for each in computed if isinstance(each.op, kind)]
            if any(self._dividends & reached(b.program, [each], scalar_of(each.type)) for each in grown):
                return scalar
        return None
