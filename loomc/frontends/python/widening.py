"""Keeps an integer in the 32 bits that it came in, for as long as that gives Python's answer.

`int(u)` of a u32 is a signed number, and so is each value of `range(u)`. As a u32 it holds its value and costs
nothing, until something subtracts from it. So the function is first built with a signed integer in its place, and the
IR shows whether anything does. A hint then gives the integer its type.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from loomc.dialects import arith, loom
from loomc.frontends.kernels.inference import Hints
from loomc.frontends.python.dataflow import PythonProgram, reached
from loomc.frontends.python.references import Referring
from loomc.frontends.python.signs import Signs
from loomc.frontends.typed.terms import ABSTRACT_INT, Const, Term
from loomc.ir import I32, I64, U32, Op, Scalar, Value, scalar_of
from loomc.support.diagnostics import Span


class Widening(Referring):
    program: PythonProgram

    def __init__(self, *args: Any, **named: Any) -> None:
        super().__init__(*args, **named)
        self.signs = Signs(self.hints, self.settled)
        self.is_natural, self.mark_natural = self.signs.is_natural, self.signs.mark
        self._given = dict(self.hints)
        #: The stand-in for each `int(u)` that has no type yet, its place, and the type of `u`.
        self._trials: list[tuple[Value, Span, Scalar]] = []
        #: The hints to leave once the others are settled, and where a 64-bit integer has been made a float.
        self.widenings: Hints = {}
        self._doubles: set[Span] = set()

    def as_int(self, term: Term, site: Span) -> Term:
        """An integer as Python's `int`."""
        if term.type.kind != "u":
            return term
        if isinstance(term, Const):
            return term if max(term.value if term.type.count else [term.value]) >> 63 else self.cast(term, ABSTRACT_INT)
        if hint := self.hints.get(("int", site), I64 if self.settled else None):
            return self.mark_natural(self.made_of(term, hint))
        trial = self.value(self.cast(term, I32 if term.type.scalar is U32 else I64))
        self._trials.append((trial, site, scalar_of(term.type)))
        return self.mark_natural(trial)

    def widened(self, term: Term, site: Span, scalar: Scalar) -> Term:
        """An integer in 64 bits."""
        if term.type.size < 8:
            if self.settled or ("wide", site) in self.hints:
                return self.cast(term, scalar)
            self.widenings["wide", site] = scalar
        return self.cast(term, scalar_of(term.type))

    def needs_double(self, site: Span) -> bool:
        """Whether a 64-bit integer becomes an f64 here. One that was widened does not, since a GPU may have none."""
        self._doubles.add(site)
        return ("widened", self.ir.function.span or site) not in self.hints or ("double", site) in self.hints

    def call(self, callee: loom.FuncOp, args: Sequence[Value]) -> Op:
        op = super().call(callee, args)
        self.program.callees[op] = callee
        return op

    def finish(self) -> None:
        self.signs.settle()
        super().finish()
        turned: dict[Span, list[Value]] = {}
        for value, declarations in self.weak.items():
            for each in declarations - self._assigned:
                if isinstance(value, Value) and self.hints.get(each, I32).kind == "u":
                    turned.setdefault(each, []).append(value)
        for declaration, values in turned.items():
            if self._may_fall(values, I32):
                self.sign(declaration)
        if self.hints == self._given:
            self._widen()

    def _widen(self) -> None:
        for trial, site, unsigned in self._trials:
            falls = self._may_fall([trial], scalar_of(trial.type))
            self.widenings["int", site] = I64 if falls or self.widenings.get(("int", site)) is I64 else unsigned
        span = self.ir.function.span
        if span and ("widened", span) not in self.hints and any(each.bits == 64 for each in self.widenings.values()):
            self.hints |= dict.fromkeys([("widened", span), *(("double", each) for each in self._doubles)], I64)
        self.hints |= self.widenings

    def _may_fall(self, sources: Iterable[Value], scalar: Scalar) -> bool:
        """Whether they may go below zero. A caller finds that out for a returned number, but not for one in a list."""
        function = self.ir.function
        results = {each for op in function.body.walk() if isinstance(op, loom.ReturnOp) for each in op.args}
        for value in reached(self.program, sources, scalar):
            if isinstance(value.op, (arith.Sub, arith.Neg, arith.Not)):
                return True
            if value.type.scalar is not scalar and (value in results or value in function.body.params):
                return True
            if value in results:
                self.program.returning_ints.add(function)
        return False
