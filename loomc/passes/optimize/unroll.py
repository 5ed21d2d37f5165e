"""Unrolls loops whose number of runs is known."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from loomc.analysis import pressure
from loomc.analysis.code_size import size_of
from loomc.analysis.induction import Induction
from loomc.dialects import loom
from loomc.ir.core import Block, Op, Value, types_of
from loomc.passes.canonical.split_aggregates import MOST_LEAVES
from loomc.passes.support import regions
from loomc.passes.support.base import TunedPass
from loomc.passes.support.checks import is_check
from loomc.passes.support.cloning import Cloner
from loomc.passes.support.folding import CseBuilder
from loomc.passes.support.remarks import remark
from loomc.support import limits

_FEWEST_SHARED = 4
_TILE_RUNS = 16
#: Each copy that may break passes on every variable that the loop sets, so the code grows with the square of this.
_MOST_OPEN_RUNS = 64


@dataclass(frozen=True)
class UnrollPass(TunedPass):
    """Replaces a loop that constants bound by copies of its body, innermost first.

    The copies may come to `budget` ops, or to `gainful_budget` if they save memory traffic: they
    give local arrays the constant indices that move them into registers, of which the target has
    enough, or share loads from a buffer. A short loop over a tile in workgroup memory may take eight times `budget`,
    since its reads then overlap its arithmetic. A loop with a hint is unrolled if it runs no more often than that.
    Unrolling stops when it has added `growth` ops to a function.

    It needs SSA form. Results do not change.
    """

    name = "unroll"
    budget: int = 512
    gainful_budget: int = 8192
    growth: int = 50_000

    def run(self, function: loom.FuncOp) -> None:
        _Unroller(self, function).block(function.body)


class _Unroller:
    def __init__(self, options: UnrollPass, function: loom.FuncOp) -> None:
        self.options = options
        self.b = CseBuilder(function)
        self.room, self.registers = options.growth, pressure.budget(function, options.machine)

    def block(self, block: Block) -> None:
        for op in block.contents():
            if op.parent is not None:
                for inner in op.blocks:
                    self.block(inner)
                if isinstance(op, loom.LoopOp):
                    self.loop(op)

    def loop(self, loop: loom.LoopOp) -> None:
        if not loom.back_edges(loop) or loop.data == 1:
            return
        induction = Induction(loop)
        # A copy that may continue early is wrapped in a loop of its own, which would catch a break.
        for op in induction.uncertain:
            exits = [each for block in op.blocks for each in loom.loop_exits(block)] if op.blocks else [op]
            if not isinstance(op, loom.LoopOp) and any(isinstance(each, loom.BreakOp) for each in exits):
                return remark(loop, "not unrolled: a break follows a continue")
        if induction.uncertain and regions.depth(loop) + regions.height(loop.body) + 2 > limits.REGION_DEPTH:
            return remark(loop, "not unrolled: it is nested too deep")
        ops = loop.nested_ops()
        cost, freed = _estimate(loop, ops)
        affordable = loop.data or max(self.options.budget, self.options.gainful_budget) // cost
        # The last run usually only finds that the loop is over.
        most = 1 + min(affordable, max(0, self.room) // len(ops))
        runs = induction.runs(most, _MOST_OPEN_RUNS)
        if runs is None:
            return remark(loop, f"not unrolled: constants do not end it within {most - 1} runs")
        if not loop.data and (runs - 1) * cost > self.options.budget:
            if freed > self.registers:
                return remark(loop, f"not unrolled: its arrays need {freed} registers")
            tiled = runs <= _TILE_RUNS + 1 and (runs - 1) * cost <= 8 * self.options.budget and _reads_tile(ops)
            if not freed and not tiled and not _shares_loads(loop, ops):
                return remark(loop, f"not unrolled: {(runs - 1) * cost} ops would save no memory traffic")
        remark(loop, "unrolled in full")
        copies = self.expand(induction, runs)
        # Copies that fold away still cost compile time.
        self.room -= max(0, len(copies.body.walk()) - len(ops), (runs - 2) * len(ops))
        self.block(copies.body)
        regions.dissolve(copies)

    def expand(self, induction: Induction, runs: int) -> loom.LoopOp:
        """Replace a loop by one that runs once, through every copy of the body."""
        b, loop = self.b, induction.loop
        b.before(loop)
        b.made.clear()
        copies = b.add(loom.LoopOp, (), types_of(loop.outputs), None, [Block()])
        cloner = Cloner(b)
        cloner.exits = dict.fromkeys(loom.back_edges(loop), loom.BreakOp)
        values: Sequence[Value] | None = loop.args
        with b.inside(copies.body):
            for _ in range(runs):
                values = None if values is None else self.copy_body(induction, cloner, values)
            if values is not None:
                b.add(loom.UnreachableOp)
        regions.remove_unused(copies.body)
        loop.replace_with(*copies.outputs)
        return copies

    def copy_body(self, induction: Induction, cloner: Cloner, values: Sequence[Value]) -> Sequence[Value] | None:
        """Copy one run of a loop. Returns the next run's parameters, or None if this one leaves."""
        b, loop = self.b, induction.loop
        cloner.bind(loop.body.params, values)
        last = cloner.run(induction.certain)
        if last is None:
            once = b.add(loom.LoopOp, (), types_of(loop.blocks[-1].params), None, [Block()])
            with b.inside(once.body):
                cloner.finish(cloner.run(induction.uncertain))
            # What every `continue` passes is known here, and may be a constant that the next guard needs.
            agreed = induction.aliases if len(loop.blocks) == 2 else induction.steps
            early = {*loop.body.params, *(value for op in induction.certain for value in op.outputs)}
            values = [
                cloner.values[agreed[param]] if agreed.get(param) in early else result
                for param, result in zip(loop.blocks[-1].params, once.outputs, strict=True)
            ]
        elif isinstance(last, loom.ContinueOp):
            values = cloner.copies(last.args)
        else:
            cloner.finish(last)
            return None
        if len(loop.blocks) == 1:
            return values
        last = cloner.enter(loop.blocks[1], values)
        if isinstance(last, loom.NextOp):
            return cloner.copies(last.args)
        cloner.finish(last)
        return None


def _estimate(loop: loom.LoopOp, ops: list[Op]) -> tuple[int, int]:
    """How many ops one copy of a loop keeps, and the words of the largest local array that it indexes by counters."""
    counters = {param for op in (loop, *ops) if isinstance(op, loom.LoopOp) for param in op.body.params}
    counted = {value for value in counters if value.type.kind in "iu"}
    cost, freed = 1, 0
    for op in ops:
        if isinstance(op, loom.AccessOp) or loom.accesses_memory(op):
            held = loom.pointer_type(op.args[0])
            if held.space == "function":
                if isinstance(op, loom.AccessOp) and op.args[1] in counted and held.pointee.leaves <= MOST_LEAVES:
                    freed = max(freed, -(-held.pointee.size // 4))
                continue
        elif op.pure and not counted.isdisjoint(op.args) and all(a in counted or _is_static(a) for a in op.args):
            counted.add(op.result)
        # Checks mostly fold away in the copies.
        cost += 0 if isinstance(op, loom.Terminator) or is_check(op) else size_of(op)
    return cost, freed


def _reads_tile(ops: list[Op]) -> bool:
    """Whether straight-line code reads workgroup memory, and touches no other that is shared."""
    spaces = {(type(op), loom.pointer_type(op.args[0]).space) for op in ops if loom.accesses_memory(op)}
    straight = sum(bool(op.blocks) or isinstance(op, loom.BarrierOp) for op in ops) == 1
    return straight and {each for each in spaces if each[1] in ("storage", "workgroup")} == {(loom.LoadOp, "workgroup")}


def _shares_loads(loop: loom.LoopOp, ops: list[Op]) -> bool:
    """Whether a good part of a loop's loads from buffers is the same in every run, or that holds for
    a loop within it that this one's counter bounds.
    """
    changing = {param for block in loop.blocks for param in block.params}
    loads = repeated = 0
    for op in ops:
        if op.blocks or not changing.isdisjoint(op.args):
            changing.update(op.outputs, *(block.params for block in op.blocks))
        if loom.accesses_memory(op) and loom.pointer_type(op.args[0]).space == "storage":
            if not isinstance(op, loom.LoadOp):
                return False
            loads += 1
            repeated += op.result not in changing
    for op in loop.body.contents():
        if isinstance(op, loom.LoopOp):
            inner = Induction(op)
            bounds = {*op.args, *inner.inputs(guard.args[0] for guard, _ in inner.guards())}
            outer = Induction(loop).inputs(bounds)
            if not outer.isdisjoint(loop.body.params) and _shares_loads(op, op.body.walk()):
                return True
    return repeated >= max(_FEWEST_SHARED, loads // 8)


def _is_static(value: Value, depth: int = 6) -> bool:
    """Whether it is made of constants and loop counters alone."""
    if value.op is None or value.constant is not None:
        return True
    op = value.op
    return bool(depth and op.pure and op.args) and all(_is_static(arg, depth - 1) for arg in op.args)
