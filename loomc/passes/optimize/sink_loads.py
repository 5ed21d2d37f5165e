"""Delays loads whose values would wait in registers that are short."""

from __future__ import annotations

from dataclasses import dataclass

from loomc.analysis import pressure
from loomc.analysis.aliasing import reads_buffer
from loomc.dialects import loom
from loomc.ir import Block, Op
from loomc.passes.support.base import TunedPass, remark
from loomc.passes.support.regions import all_blocks


@dataclass(frozen=True)
class SinkLoadsPass(TunedPass):
    """A driver cannot move a load out of its bounds check, and so spills what is loaded too early. This moves a load
    from a buffer, with its check, past the last point before its first use that exceeds the target's budget, or
    `registers` if that is given. The loads that are needed last move first, and the others only if they still must.
    A load passes only ops that compute or load.

    `sink` runs it for a target with `load_registers`. Results do not change.
    """

    name = "sink-loads"
    registers: int = 0

    def run(self, function: loom.FuncOp) -> None:
        live, budget = pressure.RegisterPressure(function), self.registers or pressure.budget(function, self.machine)
        profile = live.profile()
        for block in all_blocks(function) if live.peak > budget else ():
            ops, places = block.contents(), dict[Op, Op]()
            for use, first in sorted(_waits(block), reverse=True):
                load, start = ops[first], live.ends[ops[first]]
                crowded = next((at for at in range(live.starts[ops[use]] - 1, start, -1) if profile[at] > budget), None)
                if crowded is not None:
                    remark(load, "a load waits until there are registers for it")
                    places[load] = place = next(op for op in ops[first + 1 : use + 1] if live.starts[op] > crowded)
                    for at in range(start, live.starts[place]):
                        profile[at] -= pressure.words(load.result)
            # In program order, since a load's place may be another load that moves.
            for load in filter(places.__contains__, ops):
                block.take([load], places[load])


def _waits(block: Block) -> list[tuple[int, int]]:
    """For each load, the position of the first op that it may not pass, and its own."""
    found: list[tuple[int, int]] = []
    waiting: dict[Op | None, int] = {}
    for at, op in enumerate(block.contents()):
        inner = op.nested_ops() if isinstance(op, loom.IfOp) else []
        work = [each for each in inner if not isinstance(each, loom.YieldOp)] or [op]
        is_plain = all(each.pure or reads_buffer(each) for each in work)
        needed = [value.op for each in (op, *inner) for value in each.args] if is_plain else list(waiting)
        found += [(at, waiting.pop(load)) for load in needed if load in waiting]
        if is_plain and any(map(reads_buffer, work)) and len(op.outputs) == 1:
            waiting[op] = at
    return found
