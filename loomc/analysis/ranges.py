"""The interval that each integer lies in, at each point of a function."""

from __future__ import annotations

import math
from collections.abc import Callable, Container
from typing import Any

from loomc.analysis.induction import InductionAnalysis, orderings
from loomc.dialects import arith, loom
from loomc.ir import I32, Block, Op, Scalar, Sequential, Type, Value, constants, scalar_of
from loomc.support.stack import recursive

#: Both ends are included. Of a vector, it covers every lane.
Interval = tuple[int, int]
#: For each op that accesses memory, the `access` ops on the way to its pointers that may be out of bounds.
Unproven = dict[Op, list[loom.AccessOp]]

#: A value, or for the length of a buffer, a tuple of that buffer.
_Root = Value | tuple[Value]

COMPARISONS = (arith.Lt, arith.Le, arith.Eq, arith.Ne)
#: No device binds a buffer of this many bytes.
_BUFFER_BYTES = 1 << 33
#: A value is traced back through at most this many conversions and additions.
_MOST_ROOTS = 16


class RangeAnalysis:
    """Walks a function. While it visits an op, it knows what the branches on the way there have tested."""

    def __init__(self, function: loom.FuncOp, ignored: Container[Value] = ()) -> None:
        """It learns nothing from a branch on one of the `ignored` conditions."""
        self.function, self._ignored = function, ignored
        #: Values map to intervals, and a pair of `_Root`s to the least that the second exceeds the first by.
        self._facts: dict[Any, Any] = {}
        self._undo: list[tuple[Any, Any]] = []

    def of(self, value: Value) -> Interval:
        held = value.constant
        if held is not None:
            return (min(held), max(held)) if isinstance(held, tuple) else (held, held)
        known: Interval | None = self._facts.get(value)
        return known or _whole(scalar_of(value.type))

    def tight(self, value: Value) -> Interval:
        """Like `of`, with what has been learnt of its operand since it was computed."""
        low, high = self.of(value)
        for root, offset in self._roots(value)[1:]:
            if isinstance(root, Value):
                least, most = self.of(root)
                low, high = max(low, least + offset), min(high, most + offset)
        return low, high

    def proves(self, condition: Value, depth: int = 4) -> bool:
        """Whether a bool is surely true here."""
        op = condition.op
        if isinstance(op, (arith.And, arith.Or)) and depth:
            return (all if isinstance(op, arith.And) else any)(self.proves(each, depth - 1) for each in op.args)
        if not isinstance(op, (arith.Lt, arith.Le, arith.Ne)) or op.args[0].type.kind not in "iu":
            return condition.constant is True
        a, b = op.args
        if isinstance(op, arith.Ne):
            return self._is_ordered(a, b, 1) or self._is_ordered(b, a, 1) or bool(self._facts.get(("ne", a, b)))
        return self._is_ordered(a, b, isinstance(op, arith.Lt))

    def outcome(self, comparison: Op) -> bool | None:
        """That of one of `COMPARISONS` on integers, if their intervals decide it."""
        (x_low, x_high), (y_low, y_high) = map(self.of, comparison.args)
        if isinstance(comparison, (arith.Eq, arith.Ne)):
            differ = True if x_high < y_low or y_high < x_low else False if x_low == x_high == y_low == y_high else None
            return None if differ is None else differ == isinstance(comparison, arith.Ne)
        gap = isinstance(comparison, arith.Lt)
        return True if x_high + gap <= y_low else False if x_low + gap > y_high else None

    def extreme(self, op: Op) -> Value | None:
        """The operand that a `min` or a `max` of integers gives, if their intervals decide it."""
        (x_low, x_high), (y_low, y_high) = map(self.of, op.args)
        order = op.args if x_high <= y_low else op.args[::-1] if y_high <= x_low else None
        return order[isinstance(op, arith.Max)] if order else None

    def _is_ordered(self, small: Value, large: Value, gap: int) -> bool:
        """Whether `small + gap <= large`."""
        if self.tight(small)[1] + gap <= self.tight(large)[0]:
            return True
        return any(self._is_below(small, root, gap - offset) for root, offset in self._roots(large))

    def _is_below(self, small: Value, large: _Root, gap: int) -> bool:
        for root, offset in self._roots(small):
            known = 0 if root == large else self._facts.get((root, large))
            if known is not None and known >= gap + offset:
                return True
        return False

    def _roots(self, value: Value) -> list[tuple[_Root, int]]:
        """The value itself, and each simpler one that it equals after a constant is added, without wrapping."""
        found: list[tuple[_Root, int]] = [(value, 0)]
        offset = 0
        while isinstance(op := value.op, (arith.Convert, arith.Add)) and op.args[0].type.kind in "iu":
            scalar, added = value.type, op.args[1].constant if isinstance(op, arith.Add) else 0
            if not isinstance(scalar, Scalar) or added is None or len(found) > _MOST_ROOTS:
                break
            added, _ = _signed((added, added), scalar)
            low, high = self.of(op.args[0])
            if low + added < scalar.lowest or high + added > scalar.highest:
                break
            value, offset = op.args[0], offset + added
            found.append((value, offset))
        if isinstance(value.op, loom.LengthOp):
            found.append(((loom.root_of(value.op.args[0]),), offset))
        return found

    def inherit(self, new: Value, old: Value) -> None:
        """Note that a value which a visitor has made equals another."""
        (low, high), (least, most) = self.of(old), self.of(new)
        if new.constant is None and max(low, least) <= min(high, most):
            self._learn(new, (max(low, least), min(high, most)))

    def unproven(self, op: Op) -> list[loom.AccessOp]:
        """The `access` ops on the way to an op's pointers whose index is not provably in range."""
        steps = (step for pointer in op.pointers() for step in loom.path_of(pointer))
        return [step for step in steps if not step.inbounds and not self._is_inbounds(*step.args)]

    def survey(self) -> Unproven:
        """Walk the function, and give what is unproven for each op that accesses memory."""
        found: Unproven = {}
        self.walk(lambda op: found.update({op: self.unproven(op)}) if op.accesses_memory else None)
        return found

    def _is_inbounds(self, array: Value, index: Value) -> bool:
        count = loom.length_of(array)
        return self.tight(index)[1] < count if count else self._is_below(index, (loom.root_of(array),), 1)

    def walk(self, visit: Callable[[Op], None]) -> None:
        """Call `visit` on each op but constants and those with blocks. It may replace the op, and add ops before it."""
        self._block(self.function.body, visit)
        # What an early return has shown holds only for the code after it.
        self._forget(0)

    @recursive
    def _block(self, block: Block, visit: Callable[[Op], None]) -> None:
        for op in block.contents():
            if not op.blocks:
                if op.pure and op.result.constant is not None:
                    continue
                if op.pure and op.result.type.kind in "iu" and (found := self._infer(op)):
                    self._facts[op.result] = _wrapped(found, scalar_of(op.result.type))
                visit(op)
            elif isinstance(op, loom.LoopOp):
                self._induct(op)
                for inner in op.blocks:
                    mark = len(self._undo)
                    self._block(inner, visit)
                    self._forget(mark)
            else:
                self._branch(op, visit)

    def _branch(self, op: Op, visit: Callable[[Op], None]) -> None:
        seen: list[list[Interval]] = [[] for _ in op.outputs]
        for index, block in enumerate(op.blocks):
            mark = len(self._undo)
            if isinstance(op, loom.IfOp):
                self._assume(op.args[0], index == 0)
            self._block(block, visit)
            if isinstance(block.terminator, loom.YieldOp):
                for intervals, value in zip(seen, block.terminator.args, strict=True):
                    if value.type.kind in "iu":
                        intervals.append(self.of(value))
            self._forget(mark)
        for result, intervals in zip(op.outputs, seen, strict=True):
            if intervals:
                self._facts[result] = _hull(*intervals)
        going_on = loom.yields(op)
        if isinstance(op, loom.IfOp) and len(going_on) == 1:
            self._assume(op.args[0], going_on[0].block is op.blocks[0])

    def _learn(self, key: Any, fact: Any) -> None:
        self._undo.append((key, self._facts.get(key)))
        self._facts[key] = fact

    def _forget(self, mark: int) -> None:
        while len(self._undo) > mark:
            key, fact = self._undo.pop()
            self._facts[key] = fact

    def _assume(self, condition: Value, truth: bool) -> None:
        if condition in self._ignored:
            return
        for small, large, gap in orderings(condition, truth):
            (low, small_high), (large_low, high) = self.of(small), self.of(large)
            # An empty interval would mean that this code never runs.
            if low + gap <= high:
                self._learn(small, (low, min(small_high, high - gap)))
                self._learn(large, (max(large_low, low + gap), high))
            root, offset = self._roots(small)[-1]
            for bound in (large, *large.op.args) if isinstance(large.op, arith.Min) else (large,):
                other, beyond = self._roots(bound)[-1]
                known, distance = self._facts.get((root, other)), gap + offset - beyond
                if known is None or known < distance:
                    self._learn((root, other), distance)
        if isinstance(condition.op, arith.Ne if truth else arith.Eq):
            self._learn(("ne", *condition.op.args), True)

    def _induct(self, loop: loom.LoopOp) -> None:
        """Bound each parameter that moves one way only, and that a guard stops before it can wrap."""
        induction = InductionAnalysis(loop)
        tests = induction.orderings()
        for param, scalar, first, step in induction.recurrences():
            (low, high), (lowest, highest) = self.of(first), _whole(scalar)
            if isinstance(step, (arith.Shr, arith.Div)) and low >= 0 and self.of(step.args[1])[0] >= 0:
                self._facts[param] = 0, high
            elif isinstance(step, arith.Add):
                least, most = _signed(self.of(step.args[1]), scalar)
                for small, large, gap in tests:
                    if small is param and least >= 0 and self.of(large)[1] - gap + most <= highest:
                        self._facts[param] = low, highest
                    elif large is param and most < 0 and self.of(small)[0] + gap + least >= lowest:
                        self._facts[param] = lowest, high

    def _infer(self, op: Op) -> Interval | None:
        """The interval of an op's result, before any wrapping."""
        if rule := _BINARY.get(type(op)):
            return rule(self.of(op.args[0]), self.of(op.args[1]), scalar_of(op.result.type))
        if isinstance(op, (loom.BuiltinOp, loom.ExtractOp)):
            return self._builtin(op)
        if isinstance(op, loom.ConstructOp):
            return _hull(*map(self.of, op.args))
        if isinstance(op, loom.LengthOp):
            array = loom.pointee_of(op.args[0])
            assert isinstance(array, Sequential)
            return 0, (_BUFFER_BYTES - 1) // array.stride
        if isinstance(op, loom.WrapIndexOp):
            return index if (index := self.tight(op.args[0]))[0] >= 0 else None
        if isinstance(op, arith.Select):
            return _hull(self.of(op.args[1]), self.of(op.args[2]))
        if isinstance(op, arith.Convert):
            source = op.args[0].type.kind
            if source == "f":
                return _truncated(op.args[0], op.result.type)
            return (0, 1) if source == "b" else self.of(op.args[0])
        return (0, scalar_of(op.result.type).bits) if isinstance(op, arith.Popcount) else None

    def _builtin(self, op: Op) -> Interval | None:
        source = op.args[0].op if op.args else op
        if isinstance(source, loom.BuiltinOp) and self.function.is_kernel:
            size = self.function.workgroup_size
            if source.builtin == "local_invocation_index":
                return 0, math.prod(size) - 1
            if source.builtin == "local_invocation_id":
                return 0, (size[op.index] if isinstance(op, loom.ExtractOp) else max(size)) - 1
            if (grid := self.function.grid) and source.builtin in ("global_invocation_id", "workgroup_id"):
                counts = grid if source.builtin == "workgroup_id" else [*map(int.__mul__, grid, size)]
                return 0, (counts[op.index] if isinstance(op, loom.ExtractOp) else max(counts)) - 1
            if self.function.signed_ids and source.builtin == "global_invocation_id":
                return 0, I32.highest
            if self.function.signed_ids and source.builtin == "workgroup_id":
                return 0, (I32.highest + 1) // (size[op.index] if isinstance(op, loom.ExtractOp) else min(size)) - 1
        return self.of(op.args[0]) if op.args and op.args[0].type.kind in "iu" else None


def clamped(value: Value, depth: int = 4) -> tuple[float, float] | None:
    """The bounds that `min` and `max` with constants put on a float, if they leave it no way to be NaN."""
    op = value.op
    if isinstance(op, (arith.Floor, arith.Ceil, arith.Trunc, arith.Round)) and depth:
        inner = clamped(op.args[0], depth - 1)
        return inner and (inner[0] - bool(inner[0] % 1), inner[1] + bool(inner[1] % 1))
    if not isinstance(op, (arith.Min, arith.Max)) or op.args[1].constant is None or not depth:
        return None
    low, high = clamped(op.args[0], depth - 1) or (-math.inf, math.inf)
    lanes, pick = constants.lanes(op.args[1].constant), min if isinstance(op, arith.Min) else max
    return pick(low, min(lanes)), pick(high, max(lanes))


def _truncated(value: Value, type_: Type) -> Interval | None:
    bounds = clamped(value)
    if bounds is None:
        return None
    low, high = (constants.convert(scalar_of(value.type), scalar_of(type_), each) for each in bounds)
    return low, high


def _whole(scalar: Scalar) -> Interval:
    return scalar.lowest, scalar.highest


def _hull(*intervals: Interval) -> Interval:
    return min(low for low, _ in intervals), max(high for _, high in intervals)


def _wrapped(interval: Interval, scalar: Scalar) -> Interval:
    low, high = interval
    start = constants.fit(scalar, low)
    return (start, start + high - low) if start + high - low <= scalar.highest else _whole(scalar)


def _signed(interval: Interval, scalar: Scalar) -> Interval:
    """Unsigned addends with the top bit set, as the negative numbers that they act as."""
    shift = 1 << scalar.bits if interval[0] >> scalar.bits - 1 == 1 else 0
    return interval[0] - shift, interval[1] - shift


def _corners(function: Callable[[int, int], int], a: Interval, b: Interval) -> Interval:
    values = [function(x, y) for x in a for y in b]
    return min(values), max(values)


def _shift(function: Callable[[int, int], int], a: Interval, b: Interval, scalar: Scalar) -> Interval:
    return _corners(function, a, b if b[1] < scalar.bits else (0, scalar.bits - 1))


def _div(a: Interval, b: Interval, scalar: Scalar) -> Interval | None:
    return (a[0] // max(b[1], 1), a[1] // max(b[0], 1)) if a[0] >= 0 and b[0] >= 0 else None


def _rem(a: Interval, b: Interval, scalar: Scalar) -> Interval:
    most = max(abs(b[0]), abs(b[1]), 1) - 1
    return max(min(a[0], 0), -most), min(max(a[1], 0), most)


def _and(a: Interval, b: Interval, scalar: Scalar) -> Interval | None:
    ceilings = [high for low, high in (a, b) if low >= 0]
    return (0, min(ceilings)) if ceilings else None


def _or(a: Interval, b: Interval, scalar: Scalar) -> Interval | None:
    if a[0] < 0 or b[0] < 0:
        return None
    return 0, min(a[1] + b[1], (1 << max(a[1], b[1]).bit_length()) - 1)


_BINARY: dict[type[Op], Callable[[Interval, Interval, Scalar], Interval | None]] = {
    arith.Add: lambda a, b, _: (a[0] + b[0], a[1] + b[1]),
    arith.Sub: lambda a, b, _: (a[0] - b[1], a[1] - b[0]),
    arith.Mul: lambda a, b, _: _corners(int.__mul__, a, b),
    arith.Div: _div,
    arith.Rem: _rem,
    arith.Min: lambda a, b, _: (min(a[0], b[0]), min(a[1], b[1])),
    arith.Max: lambda a, b, _: (max(a[0], b[0]), max(a[1], b[1])),
    arith.And: _and,
    arith.Or: _or,
    arith.Xor: _or,
    arith.Shl: lambda a, b, scalar: _shift(int.__lshift__, a, b, scalar),
    arith.Shr: lambda a, b, scalar: _shift(int.__rshift__, a, b, scalar),
}
