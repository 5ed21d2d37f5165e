"""Moves a loop's test to its end."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from loomc.backends.machine.flow import label_positions
from loomc.backends.machine.isa import MachinePass
from loomc.dialects.machine import FuncOp, Instruction, JumpOp, Label, LabelOp

#: The most instructions that are copied for one loop.
_LONGEST = 8


class RotatePass(MachinePass):
    """Where a loop starts with a short test, the jump back becomes a copy of that test. An iteration then has one
    jump and not two, and the test can be scheduled with the body. It needs the scopes to be lowered.
    """

    name = "machine-rotate"

    def run(self, function: FuncOp) -> None:
        code = function.code
        positions = label_positions(code)
        spare = max((each.number for each in positions), default=0) + 1
        replaced: dict[Instruction, list[Instruction]] = {}
        for at, (back, after) in enumerate(pairwise(code)):
            if type(back) is not JumpOp or back.guard or type(after) is not LabelOp or positions[back.label] > at:
                continue
            *test, leave = _header(code, positions[back.label] + 1)
            if type(leave) is JumpOp and leave.guard and leave.label == after.label:
                body = Label(spare + at)
                again = JumpOp.of((), [body], leave.modifiers, leave.guard.inverted())
                replaced[leave] = [leave, LabelOp.of((), [body])]
                replaced[back] = [*(each.clone() for each in test), again]
        if replaced:
            code = [new for each in code for new in replaced.get(each, [each])]
            named = {source for each in code if type(each) is not LabelOp for source in each.sources[-1:]}
            function.code = [each for each in code if type(each) is not LabelOp or each.label in named]


def _header(code: Sequence[Instruction], start: int) -> Sequence[Instruction]:
    """The instructions that can be copied, and the one after those."""
    end = start
    while end < start + _LONGEST and code[end].defs and not code[end].is_collective:
        end += 1
    return code[start : end + 1]
