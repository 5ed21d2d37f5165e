"""Basic blocks, and the liveness of virtual registers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from heapq import heappop, heappush
from itertools import accumulate, pairwise
from typing import NamedTuple

from loomc.dialects.machine import ExitOp, Instruction, JumpOp, Label, LabelOp, Reg

#: Units from here on are of files in lower case.
VIRTUAL = ord("a") << 24


class BasicBlock(NamedTuple):
    #: Its positions in the code.
    start: int
    end: int
    #: The numbers of the blocks that may come next.
    successors: list[int]


def basic_blocks(code: Sequence[Instruction]) -> list[BasicBlock]:
    cuts = {0, len(code)}
    for at, each in enumerate(code):
        if type(each) is LabelOp:
            cuts.add(at)
        elif type(each) in (JumpOp, ExitOp):
            cuts.add(at + 1)
    starts = sorted(cuts)
    blocks = [BasicBlock(start, end, []) for start, end in pairwise(starts)]
    numbers = {code[each.start].label: n for n, each in enumerate(blocks) if type(code[each.start]) is LabelOp}
    for number, block in enumerate(blocks):
        last = code[block.end - 1]
        if type(last) is JumpOp:
            block.successors.append(numbers[last.label])
        if (last.guard or type(last) not in (JumpOp, ExitOp)) and block.end < len(code):
            block.successors.append(number + 1)
    return blocks


def propagate(blocks: Sequence[BasicBlock], visit: Callable[[int], Iterable[int]]) -> None:
    """Solves a forward problem. `visit` takes a block's number, and gives those whose entry states it has changed."""
    heap = list(range(len(blocks)))
    pending = set(heap)
    while heap:
        pending.remove(number := heappop(heap))
        for changed in visit(number):
            if changed not in pending:
                pending.add(changed)
                heappush(heap, changed)


def label_positions(code: Sequence[Instruction]) -> dict[Label, int]:
    return {each.label: at for at, each in enumerate(code) if type(each) is LabelOp}


def loop_depths(code: Sequence[Instruction]) -> list[int]:
    """How many loops hold each instruction. A loop runs from a label to the last jump back to it."""
    starts = label_positions(code)
    ends = {each.label: at for at, each in enumerate(code) if type(each) is JumpOp and starts[each.label] < at}
    steps = [0] * (len(code) + 1)
    for label, end in ends.items():
        steps[starts[label]] += 1
        steps[end + 1] -= 1
    return list(accumulate(steps))


def tuple_widths(code: Iterable[Instruction]) -> dict[int, int]:
    """For each virtual register that must stay beside others, the size of their aligned tuple."""
    found: dict[int, int] = {}
    for each in code:
        for operand in (*each.defs, *each.sources):
            if type(operand) is Reg and (width := operand.width) > 1 and found.get(unit := operand.unit, 1) < width:
                found.update(dict.fromkeys(range(unit, unit + width), width))
    return found


class Liveness:
    """It follows each register of a tuple by itself."""

    def __init__(self, code: Sequence[Instruction]) -> None:
        self.code, self.blocks = code, basic_blocks(code)
        self.live_in: list[set[int]] = []
        self.live_out: list[set[int]] = [set() for _ in self.blocks]
        killed: list[set[int]] = []
        for block in self.blocks:
            exposed, dead = set[int](), set[int]()
            for each in reversed(code[block.start : block.end]):
                if not each.merges:
                    exposed.difference_update(each.writes)
                    dead.update(each.writes)
                exposed.update(each.reads)
            self.live_in.append({unit for unit in exposed if unit >= VIRTUAL})
            killed.append(dead)
        has_loops = any(each <= number for number, block in enumerate(self.blocks) for each in block.successors)
        changed = True
        while changed:
            changed = False
            for number in reversed(range(len(self.blocks))):
                out = self.live_out[number]
                before = len(out)
                out.update(*[self.live_in[each] for each in self.blocks[number].successors])
                if len(out) > before:
                    self.live_in[number] |= out - killed[number]
                    changed = has_loops

    def ranges(self) -> defaultdict[int, int]:
        """For each virtual register, a bit for each instruction that writes it or after which it is live.

        Two registers interfere if they have a bit in common.
        """
        found: defaultdict[int, int] = defaultdict(int)
        #: The position just past the run that each live register is in.
        ends: dict[int, int] = {}
        for block, out in zip(reversed(self.blocks), reversed(self.live_out), strict=True):
            for unit in ends.keys() ^ out:
                if unit in out:
                    ends[unit] = block.end
                else:
                    found[unit] |= (1 << ends.pop(unit)) - (1 << block.end)
            for at in range(block.end - 1, block.start - 1, -1):
                each = self.code[at]
                for unit in each.writes:
                    if unit >= VIRTUAL and not (each.merges and unit in ends):
                        found[unit] |= (1 << ends.pop(unit, at + 1)) - (1 << at)
                for unit in each.reads:
                    if unit not in ends and unit >= VIRTUAL:
                        ends[unit] = at
        for unit, end in ends.items():
            found[unit] |= (1 << end) - 1
        return found
