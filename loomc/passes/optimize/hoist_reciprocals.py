"""Makes a correctly rounded division by a loop invariant three instructions."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from loomc.analysis.induction import InductionAnalysis
from loomc.dialects import arith, loom
from loomc.dialects.arith import EXACT, And, Fma, Le, Neg
from loomc.ir import BOOL, F32, I32, U32, Op, Value
from loomc.ir.cloning import Cloner
from loomc.passes.canonical.build_ssa import BuildSsaPass
from loomc.passes.canonical.dce import DcePass
from loomc.passes.support.base import FunctionPass, remark
from loomc.passes.support.folding import CseBuilder, FoldingCloner
from loomc.passes.support.regions import backward_slice, can_nest

#: Between these magnitudes, the reciprocal, the quotient and any remainder are normal numbers.
_DIVIDENDS, _DIVISORS = (2.0**-78, 2.0**78), (2.0**-46, 2.0**46)


class HoistReciprocalsPass(FunctionPass):
    """In a loop that writes nothing, replaces an accurate f32 division by an invariant with a product by its rounded
    reciprocal and one step of correction, which rounds the same for every pair of significands. The loop only
    notes the least and the greatest dividend. If they turn out to be extreme, a copy with the divisions runs again.

        for k in range(n):          r = 1 / y
            s += x[k] / y     ->    for k in range(n): q = x[k] * r; s += fma(fma(-y, q, x[k]), r, q)
                                    if y or some x[k] was out of range: the loop as it was

    It needs calls inlined, and a target whose `fma` rounds once and keeps the sign of zero. Results do not change.
    """

    name = "hoist-reciprocals"

    def run(self, function: loom.FuncOp) -> None:
        changed = False
        for loop in function.body.find(loom.LoopOp):
            divisions = [op for op in loop.body.find(arith.Div) if op.fp_mode == arith.ACCURATE]
            if not divisions or loop.nounroll or len(loop.blocks) > 1 or not can_nest(loop, 1):
                continue
            induction = InductionAnalysis(loop)
            divisions = [op for op in divisions if op.result.type is F32 and _is_hoistable(op, induction)]
            if not divisions:
                continue
            if any(op.convergent or (op.has_side_effects and not _only_controls(op)) for op in induction.ops):
                remark(loop, "its divisions stay: it has effects, so it could not run again")
            elif _steers(divisions, induction.ops):
                remark(loop, "its divisions stay: a quotient decides an address, a check or an exit")
            else:
                remark(loop, f"{len(divisions)} divisions use a reciprocal that is computed before the loop")
                _Rewriter(CseBuilder(function), induction).run(divisions)
                changed = True
        if changed:
            BuildSsaPass().run(function)
            DcePass().run(function)


def _is_hoistable(division: Op, induction: InductionAnalysis) -> bool:
    dividend, divisor = division.args
    is_fit = divisor.constant is None or _DIVISORS[0] <= abs(divisor.constant) <= _DIVISORS[1]
    return is_fit and dividend in induction.varying and divisor not in induction.varying


def _only_controls(op: Op) -> bool:
    """Whether its only effect is on what runs next. A check that fails twice is reported once."""
    return bool(op.blocks) or isinstance(op, (loom.JumpOp, loom.RequireOp))


def _steers(divisions: Sequence[Op], ops: list[Op]) -> bool:
    """Whether a wrong quotient could do more harm than to make the results of a loop with these ops wrong."""
    inner, values = set(ops), [op.result for op in divisions]
    seen = set(values)
    for value in values:
        for user in filter(inner.__contains__, value.users()):
            if isinstance(user, loom.JumpOp):
                reached = [target for arg, target in zip(user.args, user.targets(), strict=True) if arg is value]
            elif all(map(_only_computes, user.nested_ops() if isinstance(user, loom.BranchOp) else [user])):
                reached = list(user.outputs)
            else:
                return True
            values += [each for each in reached if each not in seen]
            seen.update(reached)
    return False


def _only_computes(op: Op) -> bool:
    return (op.pure and not op.makes_pointer) or isinstance(op, (loom.BranchOp, loom.YieldOp))


def _is_integer(value: Value) -> bool:
    """Whether it was converted from one, and so is in range or is a positive zero."""
    op = value.op.args[0].op if isinstance(value.op, loom.FenceOp) else value.op
    return isinstance(op, arith.Convert) and op.args[0].type.kind != "f"


def _is_square(value: Value) -> bool:
    return isinstance(value.op, arith.Mul) and value.op.args[0] is value.op.args[1]


def _bits(number: float) -> int:
    return int.from_bytes(struct.pack("<f", number), "little")


class _Rewriter:
    def __init__(self, b: CseBuilder, induction: InductionAnalysis) -> None:
        self.b, self.loop, self.ops = b, induction.loop, induction.ops

    def size(self, value: Value) -> Value:
        """Its bits without the sign. They are ordered as magnitudes are, with NaN last, and nothing flushes them."""
        bits = self.b.op(arith.Bitcast, value, to=U32)
        return bits if _is_square(value) else self.b.op(And, bits, I32.highest)

    def run(self, divisions: Sequence[Op]) -> None:
        b, loop = self.b, self.loop
        b.after(loop)
        b.span, users = loop.span, [each.users() for each in loop.outputs]
        again = b.when(b.constant(BOOL, True), loop.outputs)
        with b.inside(again.blocks[0]):
            (copier := Cloner(b)).run([loop])
            b.add(loom.YieldOp, copier.copies(loop.outputs))
        for each in again.blocks[0].find(loom.LoopOp):
            each.keep_rolled()
        for old, new, own in zip(loop.outputs, again.outputs, users, strict=True):
            for user in own:
                user.replace_arg(old, new)

        b.before(loop)
        (hoister := FoldingCloner(b)).run(backward_slice([op.args[1] for op in divisions], self.ops))
        divisors = hoister.copies(op.args[1] for op in divisions)
        least, most = b.var(b.constant(U32, U32.highest)), b.var(b.zero(U32))
        for op, divisor in zip(divisions, divisors, strict=True):
            self.divide(op, divisor, least, most)

        b.before(again)
        b.span = loop.span
        tests = [b.op(Le, _bits(_DIVIDENDS[0]), b.load(least)), b.op(Le, b.load(most), _bits(_DIVIDENDS[1]))]
        low, high = map(_bits, _DIVISORS)
        tests += [b.op(Le, b.op(arith.Sub, self.size(each), low), high - low) for each in dict.fromkeys(divisors)]
        again.set_args([b.op(arith.Not, b.reduce(And, tests))])

    def divide(self, op: Op, y: Value, least: Value, most: Value) -> None:
        """A zero comes out right by the first formula if it is positive, and by the second if the divisor is."""
        b, x = self.b, op.args[0]
        b.before(self.loop)
        b.span = op.span
        reciprocal = b.op(arith.Div, 1, y, fp_mode=arith.ACCURATE)
        is_positive = b.op(arith.Xor, b.op(arith.Shr, b.op(arith.Bitcast, y, to=U32), 31), 1)
        b.before(op)
        guess = b.op(arith.Mul, x, reciprocal, fp_mode=EXACT)
        if _is_integer(x) or _is_square(x):
            remainder, allows_zero = b.op(Fma, b.op(Neg, y), guess, x, fp_mode=EXACT), b.constant(U32, 1)
        else:
            remainder, allows_zero = b.op(Neg, b.op(Fma, y, guess, b.op(Neg, x), fp_mode=EXACT)), is_positive
        if not _is_integer(x):
            # Less one, a zero wraps past every bound.
            b.store(least, b.op(arith.Min, b.load(least), b.op(arith.Sub, self.size(x), allows_zero)))
            b.store(most, b.op(arith.Max, b.load(most), self.size(x)))
        op.replace_with(b.op(Fma, remainder, reciprocal, guess, fp_mode=EXACT))
