"""Removes instructions whose results nothing needs."""

from __future__ import annotations

from collections import defaultdict

from loomc.backends.machine.isa import MachinePass
from loomc.dialects.machine import FuncOp, Instruction


class DcePass(MachinePass):
    """Keeps what has an effect or no result, and every instruction that writes a register which a kept one reads."""

    name = "machine-dce"

    def run(self, function: FuncOp) -> None:
        code, writers = function.code, defaultdict[int, list[Instruction]](list)
        for each in code:
            for unit in each.writes:
                writers[unit].append(each)
        pending = [each for each in code if each.stores or not each.defs]
        kept = set(pending)
        while pending:
            for unit in pending.pop().reads:
                found = writers.pop(unit, ())
                kept.update(found)
                pending += found
        function.code = [each for each in code if each in kept]
