"""Keeps drivers from folding float arithmetic in ways that change its results."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import permutations
from operator import or_
from typing import cast

from loomc.analysis.cancellation import cancels
from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import (
    F32,
    F64,
    HALVES,
    SHARED_SPACES,
    U32,
    U64,
    Op,
    Type,
    Value,
    constants,
    scalar_of,
    vector,
    with_scalar,
)
from loomc.passes.support.base import FunctionPass

_ROUNDING = (arith.Add, arith.Sub, arith.Mul, arith.Div, arith.Fma)


@dataclass(frozen=True)
class HideOperandsPass(FunctionPass):
    """Passes some float operands through an exclusive or with a zero that no driver can know. Results do not change.

    - `bounds` hides the constant in a comparison that would always hold but for NaN, as `abs(x) >= 0` would.
      NVIDIA's driver folds those whatever it is told.
    - `zeros` hides the zero in the likes of `x * 0` and `x + 0`, and one operand of `x - x`, which lavapipe folds.
    - `latent` hides whatever lavapipe may find to be such a zero, as it does `f32(n)` under `if n == 0`.
    - `specials` is for a driver that is not told to keep NaN and infinities. It hides an operand of the comparison in
      the likes of `x > y ? y : x`, which NVIDIA's driver takes for a `min`, and each infinite constant.
    - `exact` hides the operands of exact ops, and their results from other ops, for a translator that drops
      `NoContraction`.
    - `cancelling` does the same for the ops that algebra would simplify, such as those of a compensated sum.
    """

    name = "hide-operands"
    bounds: bool = True
    zeros: bool = True
    specials: bool = True
    exact: bool = True
    cancelling: bool = True
    latent: bool = False

    def run(self, function: loom.FuncOp) -> None:
        b = Builder(function)
        zero = cache(lambda: hidden_zero(b, U32))
        ops = [op for op in function.body.find(arith.ArithOp) if op.args[0].type.kind == "f"]
        guarded: set[Op | None] = {op for op in ops if isinstance(op, _ROUNDING) and self._is_guarded(op)}
        if self.latent:
            _hide_latent_zeros(b, [op for op in ops if op not in guarded], zero)
        for op in ops:
            if any(hides := self._choose(op, guarded)):
                b.before(op)
                pairs = zip(op.args, hides, strict=True)
                op.set_args([hidden(b, x, zero(), self.exact) if hide else x for x, hide in pairs])

    def _is_guarded(self, op: arith.ArithOp) -> bool:
        return (self.exact and op.fp_mode == arith.EXACT) or (self.cancelling and cancels(op))

    def _choose(self, op: arith.ArithOp, guarded: set[Op | None]) -> list[bool]:
        if isinstance(op, (arith.Lt, arith.Le)):
            hides = self._in_comparison(op)
        elif isinstance(op, _ROUNDING):
            hides = self._in_arithmetic(op, guarded)
        else:
            return []
        infinite = [self.specials and any(map(math.isinf, _lanes(x))) for x in op.args]
        return list(map(or_, hides, infinite))

    def _in_comparison(self, op: arith.ArithOp) -> list[bool]:
        small, large = op.args
        # A magnitude has no upper bound, and nothing is known of what was loaded.
        floor = any(lane <= 0 for lane in _lanes(small)) and not isinstance(large.op, loom.LoadOp)
        ceiling = any(lane >= 0 for lane in _lanes(large)) and not isinstance(small.op, (loom.LoadOp, arith.Abs))
        hides = [self.bounds and floor, self.bounds and ceiling]
        if self.specials and _is_extremum(op):
            hides[small.constant is not None] = True
        return hides

    def _in_arithmetic(self, op: arith.ArithOp, guarded: set[Op | None]) -> list[bool]:
        twice = isinstance(op, (arith.Sub, arith.Div)) and op.args[0] is op.args[1]
        folds = [0 in _lanes(x) or (twice and at == 1) for at, x in enumerate(op.args)]
        if op in guarded:
            return [fold or (x.constant is None and not twice) for x, fold in zip(op.args, folds, strict=True)]
        return [(self.zeros and fold) or x.op in guarded for x, fold in zip(op.args, folds, strict=True)]


def _hide_latent_zeros(b: Builder, ops: Sequence[Op], zero: Callable[[], Value]) -> None:
    """Only what was loaded from shared memory, or comes from other such arithmetic, is sure to stay unknown."""

    @cache
    def at_top(constant: Value) -> Value:
        word = zero()
        b.after(cast(Op, word.op))
        return hidden(b, constant, word)

    @cache
    def is_unknown(x: Value) -> bool:
        exits = loom.yields(x.op) if isinstance(x.op, loom.IfOp) else []
        if len(exits) == 2 and _is_shared(exits[0].args[x.index]) and exits[1].args[x.index].constant is not None:
            # For a checked load, it is cheaper to hide the one zero that all those out of bounds give.
            exits[1].set_args([at_top(y) if at == x.index else y for at, y in enumerate(exits[1].args)])
            return True
        return _is_shared(x) or isinstance(x.op, _ROUNDING)

    for op in (op for op in ops if isinstance(op, _ROUNDING)):
        hides = [x.constant is None and not is_unknown(x) for x in op.args]
        b.before(op)
        op.set_args([hidden(b, x, zero()) if hide else x for x, hide in zip(op.args, hides, strict=True)])


def _is_shared(x: Value) -> bool:
    return isinstance(x.op, loom.LoadOp) and loom.space_of(x.op.args[0]) in SHARED_SPACES


def _is_extremum(comparison: Op) -> bool:
    """Whether it chooses between its own operands, of which one may have been loaded or computed again."""
    pairs = (pair for each in _choices(comparison.result) for pair in permutations(each, 2))
    return any(x is a and _may_equal(y, b) for x, y in pairs for a, b in permutations(comparison.args))


def _may_equal(x: Value, y: Value) -> bool:
    """A constant that was behind a fence is by now the result of a bitcast."""
    if y.constant is not None:
        return x is y or isinstance(x.op, arith.Bitcast)
    return x is y or (x.op is not None and type(x.op) is type(y.op))


def _choices(condition: Value) -> Iterator[Sequence[Value]]:
    """The pairs of values that a condition chooses between."""
    for user in condition.users():
        if isinstance(user, arith.Not):
            yield from _choices(user.result)
        elif isinstance(user, arith.Select):
            yield user.args[1:]
        elif isinstance(user, loom.IfOp):
            yield from zip(*[each.args for each in loom.yields(user)], strict=True)


def _lanes(value: Value) -> tuple[float, ...]:
    return () if value.constant is None else constants.lanes(value.constant)


def hidden(b: Builder, x: Value, zero: Value, has_u64: bool = False) -> Value:
    """A float with the same bits, given a u32 from `hidden_zero`."""
    if x.type.scalar in HALVES:
        return b.convert(hidden(b, b.convert(x, with_scalar(x.type, F32)), zero), x.type)
    if x.type.count and x.type.scalar is F64:
        return b.construct(x.type, [hidden(b, each, zero, has_u64) for each in b.parts(x)])
    if x.type is F64 and has_u64:
        return b.op(arith.Bitcast, b.op(arith.Xor, b.op(arith.Bitcast, x, to=U64), b.convert(zero, U64)), to=F64)
    words = vector(U32, 2) if x.type is F64 else with_scalar(x.type, U32)
    mask = b.construct(words, [zero] * words.count) if words.count else zero
    return b.op(arith.Bitcast, b.op(arith.Xor, b.op(arith.Bitcast, x, to=words), mask), to=x.type)


def hidden_zero(b: Builder, type_: Type) -> Value:
    """A zero that a driver cannot fold: it is whether the running grid has no workgroups."""
    with b.at_top():
        empty = b.op(arith.Eq, b.extract(b.builtin("num_workgroups"), 0), 0)
        zero = b.op(arith.Select, empty, b.number(scalar_of(type_), 1), b.zero(scalar_of(type_)))
        zero.suggest_label("unknown_zero")
        return b.construct(type_, [zero] * type_.count) if type_.count else zero
