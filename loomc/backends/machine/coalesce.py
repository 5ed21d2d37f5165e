"""Gives both sides of a copy one register."""

from __future__ import annotations

from loomc.backends.machine.flow import VIRTUAL, Liveness, loop_depths, tuple_widths
from loomc.backends.machine.isa import MachinePass
from loomc.dialects.machine import CopyOp, FuncOp, Instruction, Reg


class CoalescePass(MachinePass):
    """Merges the two virtual registers of a copy if they do not interfere, and removes the copy. Those in the deepest
    loops go first. A register of a tuple brings the others with it, so the narrower tuple must fit into the wider one
    at an aligned place.
    """

    name = "machine-coalesce"

    def run(self, function: FuncOp) -> None:
        code = function.code
        copies = [at for at, each in enumerate(code) if _is_plain_copy(each)]
        if not copies:
            return
        ranges, widths, depths = Liveness(code).ranges(), tuple_widths(code), loop_depths(code)
        merged: dict[int, int] = {}

        def leader(unit: int) -> int:
            while unit in merged:
                # Halving the path keeps a long chain of copies from taking quadratic time.
                parent = merged[unit]
                merged[unit] = merged.get(parent, parent)
                unit = merged[unit]
            return unit

        for at in sorted(copies, key=lambda at: -depths[at]):
            kept, other = leader(code[at].writes[0]), leader(code[at].reads[0])
            if widths.get(kept, 1) < widths.get(other, 1):
                kept, other = other, kept
            width = widths.get(other, 1)
            if kept == other or kept % width != other % width:
                continue
            pairs = [(kept - kept % width + k, other - other % width + k) for k in range(width)]
            if not any(ranges[one] & ranges[two] for one, two in pairs):
                for one, two in pairs:
                    merged[two] = one
                    ranges[one] |= ranges.pop(two)
        names = {unit: leader(unit) for unit in merged}
        for each in code:
            if not (names.keys().isdisjoint(each.reads) and names.keys().isdisjoint(each.writes)):
                each.rename(names)
        function.code = [each for each in code if type(each) is not CopyOp or each.defs != each.sources]


def _is_plain_copy(op: Instruction) -> bool:
    if type(op) is not CopyOp or op.guard or not isinstance(source := op.sources[0], Reg):
        return False
    return source.file == op.defs[0].file and source.unit >= VIRTUAL and not source.modifier
