"""How a loop's parameters change from one run of its body to the next."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from loomc.dialects import arith, loom
from loomc.ir import constants
from loomc.ir.core import Op, Value, types_of
from loomc.ir.types import BOOL, U32, scalar_of

_FOLDABLE = (arith.ArithOp, loom.ExtractOp, loom.ConstructOp)
_DECIDING: dict[type[Op], bool] = {arith.And: False, arith.Or: True}


def fold(op: Op, values: list[Any]) -> Any:
    """A pure op's result, given each operand's constant or None. None if that does not decide it."""
    if None in values:
        deciding = _DECIDING.get(type(op))
        return deciding if any(value is deciding for value in values) else None
    if isinstance(op, arith.ArithOp):
        return arith.evaluate(type(op), op.result.type, types_of(op.args), values)
    if isinstance(op, loom.ExtractOp):
        return constants.part(op.args[0].type, values[0], op.data)
    return tuple(values) if isinstance(op, loom.ConstructOp) else None


def fold_all(op: Op, columns: list[list[Any]]) -> list[Any]:
    """`fold` for each row of some columns of constants."""
    type_ = op.result.type
    if isinstance(op, arith.ArithOp) and op.lanewise and op.args[-1].type is U32 and type_ in (U32, BOOL):
        found = map(partial(type(op).fold, scalar_of(op.args[0].type)), *columns)
        return [each & 0xFFFF_FFFF for each in found] if type_ is U32 else list(found)
    return [fold(op, list(row)) for row in zip(*columns, strict=True)]


class Induction:
    def __init__(self, loop: loom.LoopOp) -> None:
        self.loop = loop
        edges = loom.back_edges(loop)
        #: For each parameter of the loop's last block, the value that every `continue` passes, if they agree.
        agreed = {
            param: edges[0].args[index]
            for index, param in enumerate(loop.blocks[-1].params)
            if edges and all(edge.args[index] is edges[0].args[index] for edge in edges)
        }
        #: What each parameter of the second block stands for.
        self.aliases: Mapping[Value, Value] = {}
        #: The next value of each of the body's parameters, where it is one value.
        self.steps: Mapping[Value, Value] = agreed
        if len(loop.blocks) == 2:
            last = loop.blocks[1].terminator
            self.aliases = agreed
            self.steps = dict(zip(loop.body.params, last.args, strict=True)) if isinstance(last, loom.NextOp) else {}
        ops = loop.body.contents()
        early = (i for i, op in enumerate(ops) if isinstance(op, loom.BranchOp) and _continues(op))
        #: The body's first ops, which no `continue` can skip, and the rest.
        cut = next(early, len(ops))
        self.certain, self.uncertain = ops[:cut], ops[cut:]

    def guards(self) -> list[tuple[Op, bool]]:
        """Each `if` that every run of the body reaches, with the condition on which it leaves the loop."""
        return [
            (op, index == 0)
            for op in self.certain
            if isinstance(op, loom.IfOp)
            for index, block in enumerate(op.blocks)
            if isinstance(block.terminator, (loom.BreakOp, loom.ReturnOp))
        ]

    def inputs(self, values: Iterable[Value]) -> set[Value]:
        """Everything in the loop that these values are folded from, over any number of runs."""
        found: set[Value] = set()
        pending = list(values)
        while pending:
            value = pending.pop()
            if value in found or value.constant is not None:
                continue
            found.add(value)
            source = self.steps.get(value) or self.aliases.get(value)
            if source is not None:
                pending.append(source)
            elif isinstance(value.op, _FOLDABLE) and value.op.block in self.loop.blocks:
                pending += value.op.args
        return found

    def runs(self, most: int, most_open: int) -> int | None:
        """The most times that the body starts, if constants decide it and it is at most `most`.

        In at most `most_open` of those runs may a value that is not constant end the loop sooner.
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
            if isinstance(op, _FOLDABLE) and (any(given) if type(op) in _DECIDING else all(given)):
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
                state.update({param: known(value) for param, value in self.aliases.items()})
                advance(slices[1])
            state = {param: known(value) for param, value in self.steps.items() if param in needed}
            if all(value is None for value in state.values()):
                break
        return None


def _continues(branch: Op) -> bool:
    return any(isinstance(each, loom.ContinueOp) for block in branch.blocks for each in loom.loop_exits(block))
