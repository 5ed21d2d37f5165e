"""Estimates how many 32-bit registers are live at each point of a function."""

from __future__ import annotations

import math
from itertools import accumulate

from loomc.dialects import loom
from loomc.ir import Block, Op, Value
from loomc.support.stack import recursive
from loomc.support.targets import Target

_ELSEWHERE = {loom.ConstantOp, loom.LengthOp, loom.AccessOp}


def budget(function: loom.FuncOp, target: Target) -> int:
    """The most that an invocation can hold, given that a whole workgroup must fit one compute unit."""
    invocations = math.prod(function.workgroup_size) if function.is_kernel else 1
    return max(16, min(target.registers, target.register_file // invocations))


def words(value: Value) -> int:
    """Constants, conditions and what the host passes have room elsewhere. So do arrays in memory."""
    type_, op = value.type, value.op
    if type_.kind == "b" or type(op) in _ELSEWHERE or (op and op.accesses_memory and reads_parameter(op)):
        return 0
    return (type_.size + 3) // 4


def reads_parameter(op: Op) -> bool:
    """Whether it loads from a fixed place in a uniform buffer or the push constants."""
    return (
        isinstance(op, loom.LoadOp)
        and loom.space_of(op.args[0]) in ("uniform", "immediate")
        and all(step.args[1].constant is not None for step in loom.path_of(op.args[0]))
    )


def operands(op: Op) -> list[Value]:
    """An address is worked out where it is used, so it is the access that reads the indices."""
    return [*op.args, *(step.args[1] for pointer in op.pointers() for step in loom.path_of(pointer))]


class RegisterPressure:
    """Ops are numbered in program order, and a value is live from its op to its last use."""

    def __init__(self, function: loom.FuncOp) -> None:
        self.starts: dict[Op, int] = {}
        self.ends: dict[Op, int] = {}
        self.born: dict[Value, int] = {}
        #: The op at whose end each value dies. It is a loop if the value is from outside and used within.
        self._last: dict[Value, Op] = {}
        self._clock = 0
        self._block(function.body, [])
        changes = [0] * (self._clock + 2)
        for value, op in self._last.items():
            if size := words(value):
                changes[self.born[value]] += size
                changes[self.ends[op]] -= size
        self._live = list(accumulate(changes))
        self.peak = max(self._live)

    @recursive
    def _block(self, block: Block, loops: list[Op]) -> None:
        born, starts, last = self.born, self.starts, self._last
        for param in block.params:
            born[param] = self._clock
        for op in block.contents():
            self._clock = starts[op] = self._clock + 1
            for value in operands(op) if op.accesses_memory else op.args:
                at = born.get(value)
                if at is not None:
                    outside = loops and at < starts[loops[-1]]
                    last[value] = next(loop for loop in loops if at < starts[loop]) if outside else op
            for inner in op.blocks:
                self._block(inner, [*loops, op] if isinstance(op, loom.LoopOp) else loops)
            self.ends[op] = self._clock
            for value in op.outputs:
                if value.constant is None:
                    born[value] = self._clock

    def within(self, op: Op) -> int:
        """The most that are live in an op."""
        return max(self._live[self.starts[op] : self.ends[op] + 1])

    def profile(self) -> list[int]:
        """How many are live after each op, by its number."""
        return list(self._live)

    def before(self, op: Op) -> int:
        return self._live[self.starts[op] - 1]

    def dies(self, value: Value) -> int:
        """The number of the op where a value is last needed."""
        op = self._last.get(value)
        return self.born.get(value, 0) if op is None else self.ends[op]
