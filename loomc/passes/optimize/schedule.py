"""Orders each block's ops so that slow ones start early."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from dataclasses import dataclass

from loomc.analysis import pressure
from loomc.analysis.aliasing import AliasAnalysis, AliasClass, reads_buffer
from loomc.dialects import arith, loom
from loomc.ir import F64, Block, Op, Value
from loomc.passes.support.base import TunedPass, remark
from loomc.passes.support.regions import is_movable
from loomc.support.stack import recursive
from loomc.support.targets import Latencies

_SPECIAL = {arith.Div, arith.Rem, arith.Sqrt, arith.Rsqrt, *arith.TRANSCENDENTAL}
_FREE = {loom.ExtractOp, loom.ConstructOp, loom.AccessOp, loom.UniformOp, arith.Bitcast}
#: More registers mean fewer invocations at a time, in these steps. A driver needs a few beside the kernel's own.
_STEPS, _RESERVED = (32, 64, 128, 256), 8


@dataclass(frozen=True)
class SchedulePass(TunedPass):
    """A list scheduler. Between one barrier, loop or exit and the next, it issues first the op with the longest chain
    of latencies behind it, and falls back on the source's order while registers are short. Short means past the
    step of occupancy that the kernel is on already, or between `schedule_marker` ops, past the target's budget.

    Drivers order arithmetic well, so outside markers the order changes only to overlap loads from buffers, and with
    `marked_only`, not at all. It needs calls inlined. Results do not change.
    """

    name = "schedule"
    marked_only: bool = False

    def run(self, function: loom.FuncOp) -> None:
        ops = function.body.walk()
        regions, within = [], 0
        for region, marker in _regions(function.body):
            if len(region) > 2 and (within or (not self.marked_only and _loads(region) > 1)):
                regions.append((region, within))
            if isinstance(marker, loom.ScheduleMarkerOp):
                within += 1 if marker.bound == "begin" else -1
        if regions:
            live, aliases = pressure.RegisterPressure(function), AliasAnalysis(function, ops)
            most = pressure.budget(function, self.machine) - _RESERVED
            step = next((each - _RESERVED for each in _STEPS if each - _RESERVED >= live.peak), most)
            for region, asked in regions:
                graph = _Graph(region, aliases, live, latencies := self.machine.latencies)
                graph.reorder(*((most, 1) if asked else (min(step, most), latencies.memory // 2)))
        for op in function.body.find(loom.ScheduleMarkerOp):
            op.remove()


def _contents(op: Op) -> list[Op]:
    return [op, *op.nested_ops()] if op.blocks else [op]


def _loads(region: list[Op]) -> int:
    return sum(any(map(reads_buffer, _contents(op))) for op in region if not op.pure)


def _moves_whole(op: Op, depth: int = 3) -> bool:
    """A shallow branch that only computes and accesses memory moves as a whole."""
    if isinstance(op, loom.IfOp):
        inner = (each for block in op.blocks for each in block.contents())
        return depth > 0 and all(isinstance(each, loom.YieldOp) or _moves_whole(each, depth - 1) for each in inner)
    return is_movable(op)


@recursive
def _regions(block: Block) -> list[tuple[list[Op], Op]]:
    """The scheduling regions, which are runs of movable ops, in program order, each with the op that ends it."""
    found, run = [], []
    for op in block.contents():
        if _moves_whole(op):
            run.append(op)
        else:
            found.append((run, op))
            run = []
        # The other side of a merged check runs only at the end of a buffer.
        taken = op.blocks[0].contents() if isinstance(op, loom.IfOp) else []
        merged = any(isinstance(each, loom.AccessOp) and each.inbounds for each in taken)
        for inner in op.blocks[: 1 if merged else None]:
            found += _regions(inner)
    return found


def _latency(op: Op, latencies: Latencies) -> int:
    if op.blocks:
        return max(_latency(each, latencies) for each in op.nested_ops() if not each.blocks)
    if pointers := op.pointers():
        by_space = {"storage": latencies.memory, "workgroup": latencies.workgroup}
        return by_space.get(loom.space_of(pointers[0]), latencies.arithmetic) if op.outputs else 1
    if type(op) in _FREE or not op.outputs:
        return 0
    if type(op) in _SPECIAL:
        return latencies.special
    return latencies.f64 if op.result.type.scalar is F64 else latencies.arithmetic


class _Graph:
    """The ops of a scheduling region, by their place in it, and what each must follow."""

    def __init__(
        self, ops: list[Op], aliases: AliasAnalysis, live: pressure.RegisterPressure, latencies: Latencies
    ) -> None:
        self.ops, self.start = ops, live.before(ops[0])
        self.latency = [_latency(op, latencies) for op in ops]
        #: For each op, the later ones that wait for it, and for how long.
        self.waiting: list[dict[int, int]] = [{} for _ in ops]
        #: For each op, its operands that die within the region.
        self.reads: list[list[Value]] = []
        makers = {value: index for index, op in enumerate(ops) for value in op.outputs}
        first, end = live.starts[ops[0]], live.ends[ops[-1]]
        writers: dict[AliasClass, int] = {}
        readers: defaultdict[AliasClass, list[int]] = defaultdict(list)
        for index, op in enumerate(ops):
            inner = _contents(op)
            used = {value: None for each in inner for value in pressure.operands(each)}
            outer = [value for value in used if value in makers or live.born.get(value, first) < first]
            self.reads.append([value for value in outer if live.dies(value) <= end])
            for value in outer:
                if value in makers:
                    self.waiting[makers[value]][index] = self.latency[makers[value]]
            for each in () if op.pure else inner:
                for alias_class in map(aliases.alias_class, each.pointers_read()):
                    self._order([writers[alias_class]] if alias_class in writers else [], index)
                    readers[alias_class].append(index)
                for alias_class in aliases.clobbers(each):
                    self._order([*readers.pop(alias_class, ()), writers.get(alias_class, index)], index)
                    writers[alias_class] = index

    def _order(self, earlier: list[int], later: int) -> None:
        for each in earlier:
            if each != later:
                self.waiting[each].setdefault(later, 0)

    def reorder(self, registers: int, least_gain: int) -> None:
        """The source's order stays, unless another saves this many cycles."""
        old, was = self._cost(list(range(len(self.ops))))
        if old < 3 * least_gain:
            return
        new, peak = self._cost(order := self._listed(registers))
        if old - new < least_gain:
            return
        if peak > max(was, registers + _RESERVED // 2):
            remark(self.ops[0], f"kept the order: a faster one needs {peak} registers")
            return
        remark(self.ops[0], f"reordered {len(order)} ops: from {old} cycles to {new}, and {was} registers to {peak}")
        self.ops[0].block.take([self.ops[index] for index in order], self.ops[-1].following)

    def _issue(self, index: int, uses: Counter[Value]) -> int:
        """How many more registers are live after an op than before."""
        change = sum(pressure.words(value) for value in self.ops[index].outputs if value.first_use)
        for value in self.reads[index]:
            uses[value] -= 1
            change -= 0 if uses[value] else pressure.words(value)
        return change

    def _uses(self) -> Counter[Value]:
        return Counter(value for reads in self.reads for value in reads)

    def _cost(self, order: list[int]) -> tuple[int, int]:
        """The cycles that one subgroup takes to issue the ops, and the most registers that are live."""
        ready, uses, now, live, peak = [0] * len(order), self._uses(), 0, self.start, self.start
        for index in order:
            now = max(now, ready[index]) + bool(self.latency[index])
            live += self._issue(index, uses)
            peak = max(peak, live)
            for later, delay in self.waiting[index].items():
                ready[later] = max(ready[later], now + delay)
        return now, peak

    def _listed(self, registers: int) -> list[int]:
        count = len(self.ops)
        chain, blockers, ready = [0] * count, [0] * count, [0] * count
        for index in reversed(range(count)):
            chain[index] = max([self.latency[index], *(wait + chain[k] for k, wait in self.waiting[index].items())])
            for later in self.waiting[index]:
                blockers[later] += 1
        #: The ops whose operands are on their way, by when they arrive; and those that can run, by their chains.
        pending = [(0, index) for index in range(count) if not blockers[index]]
        runnable: list[tuple[int, int]] = []
        order: dict[int, None] = {}
        uses, now, live, oldest = self._uses(), 0, self.start, 0
        while len(order) < count:
            while pending and (pending[0][0] <= now or not runnable):
                index = heapq.heappop(pending)[1]
                heapq.heappush(runnable, (-chain[index], index))
            while oldest in order:
                oldest += 1
            index = oldest if live >= registers else heapq.heappop(runnable)[1]
            if index in order:
                continue
            order[index] = None
            now = max(now, ready[index]) + bool(self.latency[index])
            live += self._issue(index, uses)
            for later, delay in self.waiting[index].items():
                ready[later] = max(ready[later], now + delay)
                blockers[later] -= 1
                if not blockers[later]:
                    heapq.heappush(pending, (ready[later], later))
        return list(order)
