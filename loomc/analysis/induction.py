"""Induction variables: how a loop's values change from one iteration to the next, and when the loop ends."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from loomc.analysis.affine import AffineAnalysis, AffineExpr, combine, is_word
from loomc.analysis.evaluation import DECIDING, FOLDABLE, fold
from loomc.dialects import arith, loom
from loomc.ir import Op, Scalar, Value, scalar_of

#: How far into a condition made of `and`, `or` and `not` facts are sought.
_DEPTH = 16


class Recurrence(NamedTuple):
    """An integer parameter whose next value is one op on itself, such as `i + 1` or `i >> 1`."""

    variable: Value
    scalar: Scalar
    first: Value
    step: Op


class ExitTest(NamedTuple):
    """The test at the top of a counted loop, which goes on while `small + gap <= large`."""

    guard: Op
    small: Value
    large: Value
    gap: int
    #: The one of `small` and `large` that is linear. The other is invariant.
    moving: Value


class InductionAnalysis:
    """Of one loop. Each fact is worked out when it is first asked for, so ask before changing the loop."""

    def __init__(self, loop: loom.LoopOp) -> None:
        self.loop, self.affine = loop, AffineAnalysis()
        edges = loom.back_edges(loop)
        #: Whether it has one block, and starts its next iteration only from the end of that.
        self.is_simple = len(loop.blocks) == 1 and edges == [loop.body.terminator]
        # For each parameter of the loop's last block, the value that every `continue` passes, if they agree.
        agreed = {
            param: edges[0].args[index]
            for index, param in enumerate(loop.blocks[-1].params)
            if edges and all(edge.args[index] is edges[0].args[index] for edge in edges)
        }
        #: What each parameter of the second block stands for.
        self.forwarded: Mapping[Value, Value] = {}
        #: The next value of each of the body's parameters, where it is one value.
        self.next_values: Mapping[Value, Value] = agreed
        if len(loop.blocks) == 2:
            last = loop.blocks[1].terminator
            self.forwarded = agreed
            nexts = zip(loop.body.params, last.args, strict=True)
            self.next_values = dict(nexts) if isinstance(last, loom.NextOp) else {}
        ops = loop.body.contents()
        early = (i for i, op in enumerate(ops) if isinstance(op, loom.BranchOp) and _continues(op))
        #: The body's first ops, which no `continue` can skip, and the rest.
        cut = next(early, len(ops))
        self.certain, self.uncertain = ops[:cut], ops[cut:]

    def guards(self) -> list[tuple[Op, bool]]:
        """Each `if` that every iteration reaches, with the condition on which it leaves the loop."""
        return [
            (op, index == 0)
            for op in self.certain
            if isinstance(op, loom.IfOp)
            for index, block in enumerate(op.blocks)
            if isinstance(block.terminator, (loom.BreakOp, loom.ReturnOp))
        ]

    def inputs(self, values: Iterable[Value]) -> set[Value]:
        """Everything in the loop that these values are folded from, over any number of iterations."""
        found: set[Value] = set()
        pending = list(values)
        while pending:
            value = pending.pop()
            if value in found or value.constant is not None:
                continue
            found.add(value)
            source = self.next_values.get(value) or self.forwarded.get(value)
            if source is not None:
                pending.append(source)
            elif isinstance(value.op, FOLDABLE) and value.op.block in self.loop.blocks:
                pending += value.op.args
        return found

    def trip_count(self, most: int, most_open: int) -> int | None:
        """The most times that the body starts, if constants decide it and it is at most `most`.

        In at most `most_open` of those iterations may a value that is not constant end the loop sooner.
        """
        loop, guards = self.loop, self.guards()
        tests = {guard: guard.args[0] for guard, _ in guards}
        breaks = [each.block.parent_op() for each in loom.loop_exits(loop.body) if isinstance(each, loom.BreakOp)]
        needed = self.inputs(guard.args[0] for guard, _ in guards)
        pairs = zip(loop.body.params, loop.args, strict=True)
        state = {param: first.constant for param, first in pairs if param in needed}
        slices = [[op for op in block.contents() if op.pure and op.result in needed] for block in loop.blocks]

        # A parameter is given the benefit of the doubt, and what is neither that nor foldable from such is not.
        possible = {param for block in loop.blocks for param in block.params}
        for op in (op for ops in slices for op in ops):
            given = [arg in possible or arg.constant is not None for arg in op.args]
            if isinstance(op, FOLDABLE) and (any(given) if type(op) in DECIDING else all(given)):
                possible.add(op.result)
        if not any(test in possible or test.constant is not None for test in tests.values()):
            return None

        def known(value: Value) -> Any:
            return state.get(value, value.constant)

        def advance(ops: list[Op]) -> None:
            for op in ops:
                state[op.result] = fold(op, [known(arg) for arg in op.args])

        for count in range(1, most + 1):
            advance(slices[0])
            if any(known(guard.args[0]) is leaves for guard, leaves in guards):
                return count
            most_open -= any(parent not in tests or known(tests[parent]) is None for parent in breaks)
            if most_open < 0:
                break
            if len(slices) == 2:
                state.update({param: known(value) for param, value in self.forwarded.items()})
                advance(slices[1])
            state = {param: known(value) for param, value in self.next_values.items() if param in needed}
            if all(value is None for value in state.values()):
                break
        return None

    def orderings(self) -> list[tuple[Value, Value, int]]:
        """Each (a, b, gap) for which the guards let an iteration go on only if `a + gap <= b`."""
        return [each for guard, leaves in self.guards() for each in orderings(guard.args[0], not leaves)]

    def recurrences(self) -> Iterator[Recurrence]:
        for param, first in zip(self.loop.body.params, self.loop.args, strict=True):
            step = self.next_values[param].op if param in self.next_values else None
            is_integer = param.type.kind in "iu" and isinstance(param.type, Scalar)
            if is_integer and step and step.args and self.forwarded.get(step.args[0], step.args[0]) is param:
                yield Recurrence(param, scalar_of(param.type), first, step)

    # The rest is for a simple loop.

    @cached_property
    def ops(self) -> list[Op]:
        return self.loop.body.walk()

    @cached_property
    def varying(self) -> set[Value]:
        """The values that may differ from one iteration to the next."""
        found = set(self.loop.body.params)
        for op in self.ops:
            if not op.pure or not found.isdisjoint(op.args):
                found.update(op.outputs, *(block.params for block in op.blocks))
        return found

    @cached_property
    def steps(self) -> dict[Value, AffineExpr]:
        """The basic induction variables, each with the invariant amount that it adds to itself."""
        pairs = ((param, following) for param, following in self.next_values.items() if is_word(param))
        gains = {param: combine([(self.affine.of(new), 1), (AffineExpr({param: 1}, 0), -1)]) for param, new in pairs}
        return {param: step for param, step in gains.items() if self.varying.isdisjoint(step.factors)}

    @cached_property
    def linear(self) -> set[Value]:
        """The basic induction variables and the derived ones, which are their sums and multiples."""
        found = set(self.steps)
        for op in self.ops:
            if op.pure and op.result in self.varying and is_word(op.result):
                moving = [arg for arg in op.args if arg in self.varying]
                if found.issuperset(moving) and _is_linear(op, moving):
                    found.add(op.result)
        return found

    def is_regular(self, value: Value) -> bool:
        """Whether it is linear or invariant."""
        return value in self.linear or value not in self.varying

    def only_guard(self) -> tuple[Op, bool] | None:
        """The `if` that starts the loop and is its one way out, with the condition on which it leaves."""
        guard = next(op for op in self.loop.body.contents() if not op.pure)
        exits = [op for op in self.ops if isinstance(op, loom.ReturnOp)] + loom.loop_exits(self.loop.body)[:-1]
        if not isinstance(guard, loom.IfOp) or len(exits) != 1 or exits[0].block not in guard.blocks:
            return None
        return guard, exits[0].block is guard.blocks[0]

    def exit_test(self) -> ExitTest | str:
        """The test of a counted loop, or why this is not one."""
        if not self.is_simple:
            return "it continues early"
        if not (found := self.only_guard()):
            return "it has an exit other than a test at its top"
        guard, leaves = found
        onward, test = guard.blocks[leaves], guard.args[0].op
        if guard.outputs or len(onward.contents()) > 1 or not isinstance(test, (arith.Lt, arith.Le)):
            return "its test is not one comparison"
        moving = [arg for arg in test.args if arg in self.varying]
        if not is_word(test.args[0]) or len(moving) != 1 or moving[0] not in self.linear:
            return "its test does not compare an induction variable with an invariant bound"
        return ExitTest(guard, *orderings(test.result, not leaves)[0], moving[0])


def _is_linear(op: Op, moving: list[Value]) -> bool:
    if isinstance(op, arith.Shl):
        return op.args[1] not in moving
    return isinstance(op, (arith.Add, arith.Sub, arith.Convert)) or (isinstance(op, arith.Mul) and len(moving) == 1)


def _continues(branch: Op) -> bool:
    return any(isinstance(each, loom.ContinueOp) for block in branch.blocks for each in loom.loop_exits(block))


def orderings(condition: Value, truth: bool, depth: int = _DEPTH) -> list[tuple[Value, Value, int]]:
    """Each (a, b, gap) for which `a + gap <= b` follows from a condition being true or false."""
    op = condition.op
    if op is None or not depth:
        return []
    if isinstance(op, arith.Not):
        return orderings(op.args[0], not truth, depth - 1)
    if isinstance(op, arith.And if truth else arith.Or):
        # Chains lean left, so this follows them far and still does bounded work on shared operands.
        return orderings(op.args[0], truth, depth - 1) + orderings(op.args[1], truth, depth // 2)
    if not isinstance(op, (arith.Lt, arith.Le, arith.Eq, arith.Ne)) or op.args[0].type.kind not in "iu":
        return []
    a, b = op.args
    if isinstance(op, (arith.Lt, arith.Le)):
        strict = isinstance(op, arith.Lt)
        return [(a, b, int(strict))] if truth else [(b, a, int(not strict))]
    if isinstance(op, arith.Eq) == truth:
        return [(a, b, 0), (b, a, 0)]
    return [(b, a, 1)] if a.type.kind == "u" and b.constant == 0 else []


def conjuncts(condition: Value, truth: bool, most: int = 32) -> Iterator[tuple[Value, bool]]:
    """The conditions that must all have some value for this one to have `truth`."""
    op = condition.op
    if isinstance(op, arith.Not):
        yield from conjuncts(op.args[0], not truth, most)
    elif isinstance(op, arith.And if truth else arith.Or) and most > 1:
        for each in op.args:
            yield from conjuncts(each, truth, most // 2)
    else:
        yield condition, truth
