"""Unrolls loops whose trip count is known."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from loomc.analysis import pressure
from loomc.analysis.induction import InductionAnalysis
from loomc.dialects import arith, loom
from loomc.ir import Block, Op, Terminator, Value, types_of
from loomc.passes.canonical.split_aggregates import MOST_LEAVES
from loomc.passes.support import regions
from loomc.passes.support.base import TunedPass, remark
from loomc.passes.support.checks import is_check
from loomc.passes.support.folding import CseBuilder, FoldingCloner
from loomc.support import limits
from loomc.support.stack import recursive

_FEWEST_SHARED = 4
_TILE_ITERATIONS = 16
#: Each copy that may break passes on every variable that the loop sets, so the code grows with the square of this.
_MOST_OPEN_ITERATIONS = 64
#: About how many instructions the usual way through an accurate function takes, and through a division or a root.
_FUNCTION, _DIVISION = 30, 8


@dataclass(frozen=True)
class UnrollPass(TunedPass):
    """Replaces a loop that constants bound by copies of its body, innermost first.

    The copies may come to `budget` ops, or to `gainful_budget` if they save memory traffic: they
    give local arrays the constant indices that move them into registers, of which the target has
    enough, or share loads from a buffer that fit the target's `load_registers`. A short loop over a tile in workgroup
    memory may take eight times `budget`, since its reads then overlap its arithmetic. A loop with a hint is unrolled
    if its trip count is at most that. Unrolling stops when it has added `growth` ops to a function.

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

    @recursive
    def block(self, block: Block) -> None:
        for op in block.contents():
            if op.parent is not None:
                for inner in op.blocks:
                    self.block(inner)
                if isinstance(op, loom.LoopOp):
                    self.loop(op)

    def loop(self, loop: loom.LoopOp) -> None:
        if not loom.back_edges(loop) or loop.nounroll:
            return
        induction = InductionAnalysis(loop)
        # A copy that may continue early is wrapped in a loop of its own, which would catch a break.
        for op in induction.uncertain:
            exits = [each for block in op.blocks for each in loom.loop_exits(block)] if op.blocks else [op]
            if not isinstance(op, loom.LoopOp) and any(isinstance(each, loom.BreakOp) for each in exits):
                return remark(loop, "not unrolled: a break follows a continue")
        if induction.uncertain and regions.depth(loop) + regions.height(loop.body) + 2 > limits.REGION_DEPTH:
            return remark(loop, "not unrolled: it is nested too deep")
        ops = loop.nested_ops()
        cost, freed = _estimate(loop, ops)
        affordable = loop.unroll or max(self.options.budget, self.options.gainful_budget) // cost
        # The last iteration usually only finds that the loop is over.
        most = 1 + min(affordable, max(0, self.room) // len(ops))
        trips = induction.trip_count(most, _MOST_OPEN_ITERATIONS)
        if trips is None:
            return remark(loop, f"not unrolled: constants do not end it within {most - 1} iterations")
        if not loop.unroll and (trips - 1) * cost > self.options.budget:
            if freed > self.registers:
                return remark(loop, f"not unrolled: its arrays need {freed} registers")
            tiled = trips <= _TILE_ITERATIONS + 1 and (trips - 1) * cost <= 8 * self.options.budget and _reads_tile(ops)
            if not freed and not tiled:
                shared, room = _shared_loads(loop, ops), self.options.machine.load_registers
                if not shared:
                    return remark(loop, f"not unrolled: {(trips - 1) * cost} ops would save no memory traffic")
                if room is not None and (held := sum(pressure.words(op.result) for op in shared)) > room:
                    return remark(loop, f"not unrolled: the loads that its copies share need {held} registers")
        remark(loop, "unrolled in full")
        copies = self.expand(induction, trips)
        # Copies that fold away still cost compile time.
        self.room -= max(0, len(copies.body.walk()) - len(ops), (trips - 2) * len(ops))
        self.block(copies.body)
        regions.dissolve(copies)

    def expand(self, induction: InductionAnalysis, trips: int) -> loom.LoopOp:
        """Replace a loop by one that runs once, through every copy of the body."""
        b, loop = self.b, induction.loop
        b.before(loop)
        b.made.clear()
        copies = b.loop((), types_of(loop.outputs))
        cloner = FoldingCloner(b)
        cloner.exits = dict.fromkeys(loom.back_edges(loop), loom.BreakOp)
        values: Sequence[Value] | None = loop.args
        with b.inside(copies.body):
            for _ in range(trips):
                values = None if values is None else self.copy_body(induction, cloner, values)
            if values is not None:
                b.add(loom.UnreachableOp)
        regions.remove_unused(copies.body)
        loop.replace_with(*copies.outputs)
        return copies

    def copy_body(
        self, induction: InductionAnalysis, cloner: FoldingCloner, values: Sequence[Value]
    ) -> Sequence[Value] | None:
        """Copy one iteration of a loop. Returns the next one's parameters, or None if this one leaves."""
        b, loop = self.b, induction.loop
        cloner.bind(loop.body.params, values)
        last = cloner.run(induction.certain)
        if last is None:
            once = b.loop((), types_of(loop.blocks[-1].params))
            with b.inside(once.body):
                cloner.finish(cloner.run(induction.uncertain))
            # What every `continue` passes is known here, and may be a constant that the next guard needs.
            agreed = induction.forwarded if len(loop.blocks) == 2 else induction.next_values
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


def size_of(op: Op) -> int:
    """How many plain ops it becomes. An accurate one is a single op until its library is linked."""
    if not isinstance(op, arith.ArithOp) or op.fp_mode != arith.ACCURATE:
        return 1
    return (_FUNCTION if isinstance(op, arith.TRANSCENDENTAL) else _DIVISION) * (op.result.type.count or 1)


def _estimate(loop: loom.LoopOp, ops: list[Op]) -> tuple[int, int]:
    """How many ops one copy of a loop keeps, and the words of the largest local array that unrolling frees."""
    params = {param for op in (loop, *ops) if isinstance(op, loom.LoopOp) for param in op.body.params}
    counted = {value for value in params if value.type.kind in "iu"}
    cost, freed = 1, 0
    for op in ops:
        if pointers := op.args[:1] if isinstance(op, loom.AccessOp) else op.pointers():
            held = loom.pointer_type(pointers[0])
            if held.space == "function":
                if isinstance(op, loom.AccessOp) and op.args[1] in counted and held.pointee.leaves <= MOST_LEAVES:
                    freed = max(freed, -(-held.pointee.size // 4))
                continue
        elif op.pure and not counted.isdisjoint(op.args) and all(a in counted or _is_static(a) for a in op.args):
            counted.add(op.result)
        # Checks mostly fold away in the copies.
        cost += 0 if isinstance(op, Terminator) or is_check(op) else size_of(op)
    return cost, freed


def _reads_tile(ops: list[Op]) -> bool:
    """Whether straight-line code reads workgroup memory, and touches no other that is shared."""
    spaces = {(type(op), loom.space_of(each)) for op in ops for each in op.pointers()}
    straight = sum(bool(op.blocks) or op.convergence_scope() == "workgroup" for op in ops) == 1
    return straight and {each for each in spaces if each[1] in ("storage", "workgroup")} == {(loom.LoadOp, "workgroup")}


def _shared_loads(loop: loom.LoopOp, ops: list[Op]) -> list[Op]:
    """The loads from buffers that are the same in every iteration of a loop, if they are a good part of all. Those of
    a loop within it that this one's induction variable bounds come first.
    """
    changing = {param for block in loop.blocks for param in block.params}
    loads, repeated = 0, list[Op]()
    for op in ops:
        if op.blocks or not changing.isdisjoint(op.args):
            changing.update(op.defined_values())
        if any(loom.space_of(each) == "storage" for each in op.pointers()):
            if not isinstance(op, loom.LoadOp):
                return []
            loads += 1
            repeated += [op] * (op.result not in changing)
    for op in loop.body.contents():
        if isinstance(op, loom.LoopOp):
            inner = InductionAnalysis(op)
            bounds = {*op.args, *inner.inputs(guard.args[0] for guard, _ in inner.guards())}
            outer = InductionAnalysis(loop).inputs(bounds)
            if not outer.isdisjoint(loop.body.params) and (found := _shared_loads(op, op.body.walk())):
                return found
    return repeated if len(repeated) >= max(_FEWEST_SHARED, loads // 8) else []


def _is_static(value: Value, depth: int = 6) -> bool:
    """Whether it is made of constants and loops' parameters alone."""
    if value.op is None or value.constant is not None:
        return True
    op = value.op
    return bool(depth and op.pure and op.args) and all(_is_static(arg, depth - 1) for arg in op.args)
