"""`range` in Python kernels: a type for its induction variable that holds every value, and a check of its step."""

from __future__ import annotations

from loomc.dialects import arith
from loomc.frontends.kernels.induction import Induction
from loomc.frontends.kernels.statements import Statements
from loomc.frontends.python.arithmetic import Promoting
from loomc.frontends.typed.terms import ABSTRACT_INT, Const, Ref, Term
from loomc.ir import I32, I64, U32, Value, scalar_of


class Ranges(Statements):
    b: Promoting

    def range_bounds(self, start: Term, end: Term, step: Term) -> tuple[Term, Term, Term]:
        b = self.b
        if not isinstance(step, Const):
            b.require(b.op(arith.Ne, step, 0), ValueError, "this range's step is 0")
        if "f" in (start.type.kind, end.type.kind, step.type.kind):
            return super().range_bounds(start, end, step)
        if _is_negative(end) and start.type is U32 and isinstance(start, Value) and isinstance(start.op, arith.Sub):
            # In `range(n - 1, -1, -1)`, an unsigned `n` may be 0.
            start = b.cast(start, I32)
        start, end, step = (self._typed(each) for each in (start, end, step))
        # A u32 end leaves the induction variable weak, so that it is signed if the loop subtracts from it.
        if any(self._decides(each) for each in (start, step)) or (self._decides(end) and end.type is not U32):
            scalars = {scalar_of(each.type) for each in (start, end, step) if self._decides(each)}
            scalar = max(scalars, key=lambda each: (each.bits, each.kind))
            if scalar is U32 and (I32 in scalars or not all(map(b.is_natural, (start, end)))):
                # An i32 induction variable is checked against a u32 end, but it cannot start from a u32.
                scalar = I64 if start.type is U32 or (isinstance(end, Const) and end.type is U32) else I32
            start = self._unsigned_start(start) if scalar is U32 else b.made_of(start, scalar)
        return start, end, step

    def _unsigned_start(self, start: Term) -> Term:
        """Python's `range` gives ints whatever its bounds are, so they are u32 only if nothing subtracts from them."""
        b, span = self.b, self.b.span
        assert span is not None
        if ("signed", span) in b.hints or b.settled:
            return b.made_of(b.settle(start), I64)
        if b.hints.get(span) is U32:
            return b.made_of(start, U32)
        # This round of inference only finds out whether anything does.
        b.hints[span] = U32
        return b.weaken(b.distinct(b.value(b.cast(b.made_of(start, U32), I32))), [span])

    def _decides(self, bound: Term) -> bool:
        return not bound.type.abstract and bound not in self.b.weak

    def _typed(self, bound: Term) -> Term:
        if isinstance(bound, Const) and bound.type is ABSTRACT_INT and not I32.lowest <= bound.value <= I32.highest:
            return self.b.cast(bound, I64)
        return bound

    def induction(self, variable: Ref, end: Term, step: Term) -> Induction:
        b, first = self.b, self.b.load(variable)
        if first.type.kind == "f":
            return super().induction(variable, end, step)
        if not b.is_natural(step) or _is_negative(end):
            b.keep_signed(first)
        if end.type is U32 and first in b.weak and not b.stays_signed(first):
            b.hint(first, U32)
        end, step = (each if each.type.abstract else b.coerce(each, first.type) for each in (end, step))
        return _Induction(b, variable, end, step)


class _Induction(Induction):
    b: Promoting

    def enter(self) -> Term:
        b, position, end = self.b, super().enter(), self.end
        start = self.variable.pointer.op
        assert start is not None
        stays_above = b.is_natural(end) or (isinstance(end, Const) and end.value == -1)
        natural = b.is_natural(start.args[0]) and (b.is_natural(self.step) or stays_above)
        return b.mark_natural(position) if natural or (_is_negative(self.step) and stays_above) else position


def _is_negative(bound: Term) -> bool:
    return isinstance(bound, Const) and bound.value < 0
