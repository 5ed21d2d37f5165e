"""Steps a loop's induction variable through a range, however near that comes to the limits of its type."""

from __future__ import annotations

from loomc.dialects import arith
from loomc.frontends.kernels.inference import Inferring
from loomc.frontends.typed.terms import ZERO, Const, Ref, Term
from loomc.ir import BOOL, U32, U64, Scalar, scalar_of


class Induction:
    """Where the step past the end could wrap, the loop counts its iterations instead. A step of 0 gives none."""

    def __init__(self, b: Inferring, variable: Ref, end: Term, step: Term) -> None:
        self.b, self.variable, self.end, self.step = b, variable, end, step
        self.downwards = b.binary("<", step, ZERO) if step.type.kind != "u" else Const(BOOL, False)
        self.trips = self._trip_count() if self._may_wrap(scalar_of(variable.type)) else None
        self.trip = self.trips and b.variable(Const(self.trips.type, 0), "trip")

    def _may_wrap(self, scalar: Scalar) -> bool:
        end, step = self.end, self.step
        if scalar.kind == "f" or "f" in (end.type.kind, step.type.kind):
            return False
        if not isinstance(step, Const):
            return True
        past = step.value - (1 if step.value > 0 else -1)
        return bool(past) and not (isinstance(end, Const) and scalar.lowest <= end.value + past <= scalar.highest)

    def _before_end(self, position: Term) -> Term:
        b, step = self.b, self.step
        if isinstance(step, Const):
            return b.binary(">" if step.value < 0 else "<", position, self.end)
        rising = b.op(arith.And, b.binary(">", step, ZERO), b.binary("<", position, self.end))
        return b.op(arith.Select, self.downwards, b.binary(">", position, self.end), rising)

    def _trip_count(self) -> Term:
        b, first = self.b, self.b.load(self.variable)
        entered, scalar = self._before_end(first), U64 if scalar_of(first.type).bits == 64 else U32

        def word(term: Term) -> Term:
            return Const(scalar, term.value % (scalar.highest + 1)) if isinstance(term, Const) else b.cast(term, scalar)

        def magnitude(term: Term) -> Term:
            if isinstance(self.downwards, Const):
                return b.op(arith.Sub, 0, term) if self.downwards.value else term
            return b.op(arith.Select, self.downwards, b.op(arith.Sub, 0, term), term)

        distance = magnitude(b.op(arith.Sub, word(self.end), word(first)))
        steps = b.op(arith.Div, b.op(arith.Sub, distance, 1), magnitude(word(self.step)))
        return b.op(arith.Select, entered, b.op(arith.Add, steps, 1), 0)

    def enter(self) -> Term:
        """Leave the loop if the range is over. Returns the induction variable's value."""
        b, position = self.b, self.b.load(self.variable)
        counted = self.trip and self.trips and b.op(arith.Lt, b.load(self.trip), self.trips)
        b.break_unless(counted or self._before_end(position))
        return position

    def advance(self) -> None:
        b, position, step = self.b, self.b.load(self.variable), self.step
        if isinstance(step, Const) and step.value < 0 and position.type.kind == "u":
            b.store(self.variable, b.binary("-", position, b.unary("-", step)))
        else:
            b.store(self.variable, b.binary("+", position, step))
        if self.trip:
            b.store(self.trip, b.op(arith.Add, b.load(self.trip), 1))
