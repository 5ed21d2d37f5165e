"""Orders the instructions of each basic block, within a budget of registers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from heapq import heappop, heappush

from loomc.backends.machine.flow import VIRTUAL, Liveness
from loomc.backends.machine.isa import GUARD, BudgetedPass, Isa, isa_of
from loomc.dialects.machine import ExitOp, FuncOp, Instruction, JumpOp, LabelOp, ScopeOp

#: These stay where they are.
_FIXED = (LabelOp, ScopeOp, JumpOp, ExitOp)
#: In a block of more instructions than the first, none goes ahead of more than the second. That bounds compile time.
_LONG, _WINDOW = 1024, 128


class SchedulePass(BudgetedPass):
    """A list scheduler, for code with virtual registers. Of the instructions whose sources are ready, it takes the one
    that leads to the longest wait for memory, and otherwise the first in the given order.

    Its occupancy goal is the least budget that the given order fits, and it leaves that in the function's `registers`.
    An instruction goes ahead of others only if all of those still fit the goal, so scheduling costs no occupancy.
    """

    name = "machine-schedule"

    def run(self, function: FuncOp) -> None:
        code, isa, budgets = function.code, isa_of(function), self.budgets(function)
        liveness = Liveness(code)
        blocks = [
            _Block(isa, code[block.start : block.end], out)
            for block, out in zip(liveness.blocks, liveness.live_out, strict=True)
        ]
        needed = max(max(each.pressure[0]) for each in blocks) + len(isa.reserved(function))
        function.registers = goal = next((each for each in budgets if each > needed), budgets[-1])
        # Aligned tuples leave gaps, so the allocator cannot fill a file.
        limits = goal - 2 - goal // 16, isa.predicate_count - 1
        function.code = [each for block in blocks for each in block.scheduled(limits)]


class _Block:
    def __init__(self, isa: Isa, code: Sequence[Instruction], live_out: set[int]) -> None:
        self.isa, self.code = isa, code
        #: The live data registers and predicates after each instruction, if those not yet placed keep their order.
        self.pressure = [0] * len(code), [0] * len(code)
        #: The registers whose lives each instruction starts, and those whose lives it ends.
        self.born: list[Sequence[int]] = [()] * len(code)
        self.dying: list[Sequence[int]] = [()] * len(code)
        self.flag = flag = ord(isa.predicates)
        live = set(live_out)
        flags = sum(unit >> 24 == flag for unit in live)
        for at in reversed(range(len(code))):
            each = code[at]
            self.pressure[0][at], self.pressure[1][at] = len(live) - flags, flags
            born = self.born[at] = () if each.merges else [unit for unit in each.writes if unit in live]
            live.difference_update(born)
            dying = self.dying[at] = [*{unit for unit in each.reads if unit >= VIRTUAL and unit not in live}]
            live.update(dying)
            for unit in born:
                flags -= unit >> 24 == flag
            for unit in dying:
                flags += unit >> 24 == flag

    def _dependences(self) -> None:
        """For each instruction, the later ones that must follow it, and by how many cycles."""
        isa, code = self.isa, self.code
        self.later: list[list[tuple[int, int]]] = [[] for _ in code]
        self.missing = [0] * len(code)
        #: For each register that an instruction is the last to read, all that read the same value.
        self.sharers: dict[tuple[int, int], list[int]] = {}
        writer: dict[int | str, int] = {}
        readers: defaultdict[int | str, list[int]] = defaultdict(list)
        for at, each in enumerate(code):
            edges: dict[int, int] = {}
            guard = each.guard and each.guard.unit
            for unit in each.reads:
                if (source := writer.get(unit)) is not None:
                    timing = isa.units[code[source].unit]
                    fixed = isa.latency(timing, unit, GUARD if unit == guard else each.unit)
                    edges[source] = max(fixed, timing.estimate)
                readers[unit].append(at)
            for unit in self.dying[at]:
                self.sharers[at, unit] = readers[unit]
            # Collective instructions keep their order, as do the accesses to one kind of memory.
            written: tuple[int | str, ...] = (*each.writes, *each.stores, *["lanes"] * each.is_collective)
            for state in (*each.loads, *written):
                if state in writer:
                    edges.setdefault(writer[state], 1)
            for state in each.loads:
                readers[state].append(at)
            for state in written:
                for source in readers.pop(state, ()):
                    edges.setdefault(source, 1)
                writer[state] = at
            edges.pop(at, None)
            self.missing[at] = len(edges)
            for source, latency in edges.items():
                self.later[source].append((at, latency))

    def _urgencies(self) -> list[int]:
        """The variable latencies on the longest path from each instruction. A last jump's guard counts a little."""
        found = [0] * len(self.code)
        for at in reversed(range(len(self.code))):
            each = self.code[at]
            own = self.isa.units[each.unit].estimate if each.defs else type(each) in _FIXED
            found[at] = own + max([found[other] for other, _ in self.later[at]], default=0)
        return found

    def _obstacle(self, at: int, front: int, placed: list[bool], limits: Sequence[int]) -> int | None:
        """Moves an instruction's effect on the pressure up to the front, or else gives the last place with no room."""
        growth = [0, 0]
        for unit in self.born[at]:
            growth[unit >> 24 == self.flag] += 1
        for unit in self.dying[at]:
            growth[unit >> 24 == self.flag] -= all(placed[other] or other == at for other in self.sharers[at, unit])
        for more, pressure, limit in zip(growth, self.pressure, limits, strict=True):
            if more > 0 and max(pressure[front:at]) + more > limit:
                return next(other for other in reversed(range(front, at)) if pressure[other] + more > limit)
        for more, pressure in zip(growth, self.pressure, strict=True):
            if more:
                pressure[front:at] = [each + more for each in pressure[front:at]]
        return None

    def scheduled(self, limits: Sequence[int]) -> Sequence[Instruction]:
        code, units = self.code, self.isa.units
        if len(code) < 3:
            return code
        self._dependences()
        urgencies, earliest, placed = self._urgencies(), [0] * len(code), [False] * len(code)
        waiting = [(0, at) for at, count in enumerate(self.missing) if not count]
        ready: list[tuple[int, int]] = []
        #: The instructions that are held back until the front has passed each position.
        held: defaultdict[int, list[int]] = defaultdict(list)
        fixed = [at for at in reversed(range(len(code))) if type(code[at]) in _FIXED]
        found: list[Instruction] = []
        cycle, front, window = 0, 0, _WINDOW if len(code) > _LONG else _LONG
        while front < len(code):
            if not ready:
                cycle = max(cycle, waiting[0][0])
            while waiting and waiting[0][0] <= cycle:
                at = heappop(waiting)[1]
                heappush(ready, (-urgencies[at], at))
            at = heappop(ready)[1]
            if at - front > window:
                held[at - window].append(at)
                continue
            if at > front:
                blocked = fixed and fixed[-1] <= at
                obstacle = min(fixed[-1], at - 1) if blocked else self._obstacle(at, front, placed, limits)
                if obstacle is not None:
                    held[obstacle].append(at)
                    continue
            elif fixed and fixed[-1] == at:
                fixed.pop()
            found.append(code[at])
            placed[at] = True
            for other, latency in self.later[at]:
                earliest[other] = max(earliest[other], cycle + latency)
                self.missing[other] -= 1
                if not self.missing[other]:
                    heappush(waiting, (earliest[other], other))
            cycle += units[code[at].unit].interval
            while front < len(code) and placed[front]:
                for other in held.pop(front, ()):
                    heappush(ready, (-urgencies[other], other))
                front += 1
        return found
