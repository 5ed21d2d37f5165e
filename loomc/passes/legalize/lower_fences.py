"""Lowers arithmetic fences, for drivers that have none."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import SHARED_SPACES, U32, Value
from loomc.passes.legalize.hide_operands import hidden, hidden_zero
from loomc.passes.optimize.insert_fences import is_approximate
from loomc.passes.support.base import FunctionPass


@dataclass(frozen=True)
class LowerFencesPass(FunctionPass):
    """Removes an `arithmetic_fence` whose operand comes from shared memory, since no driver can fold that, unless it
    is an approximation. Any other becomes an exclusive or with a zero that no driver can know. Results do not change.

    The zero is a choice of two constants, or with `divides` a quotient. The LLVM in lavapipe 26 folds both choices.
    """

    name = "lower-fences"
    divides: bool = False

    def run(self, function: loom.FuncOp) -> None:
        fences = function.body.find(loom.FenceOp)
        if not fences:
            return
        b, unknown = Builder(function), _unknown_values(function)
        zero = cache(lambda: _quotient(b) if self.divides else hidden_zero(b, U32))
        for op, is_safe in [(op, op.args[0] in unknown and not is_approximate(op.args[0].op)) for op in fences]:
            b.before(op)
            op.replace_with(op.args[0] if is_safe else hidden(b, op.args[0], zero()))


def _quotient(b: Builder) -> Value:
    with b.at_top():
        count = b.extract(b.builtin("num_workgroups"), 0)
        return b.op(arith.Div, count, b.op(arith.Add, count, 1))


def _unknown_values(function: loom.FuncOp) -> set[Value]:
    """Those that stay unknown to a driver, even if it unrolls every loop. A variant's tests can give away an id."""
    found: set[Value] = set()
    for op in function.body.walk():
        known = [each not in found for each in op.args]
        if isinstance(op, loom.JumpOp):
            # A loop's first iteration has its operands, whatever the later ones are passed.
            if not isinstance(op, (loom.ContinueOp, loom.NextOp)):
                found.update(target for target, is_known in zip(op.targets(), known, strict=True) if not is_known)
        elif isinstance(op, loom.LoadOp):
            # Mesa compiles a kernel again with the values of some uniforms.
            found.update(op.outputs if loom.space_of(op.args[0]) in SHARED_SPACES else ())
        elif isinstance(op, loom.ConstructOp):
            found.update(() if any(known) else op.outputs)
        elif isinstance(op, arith.Select):
            found.update(() if known[0] and any(known[1:]) else op.outputs)
        elif isinstance(op, (loom.FenceOp, loom.AtomicOp)) or (op.pure and not all(known)):
            found.update(op.outputs)
    return found
