"""Unrolls loops whose number of runs is known only at run time, and takes their bounds checks out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce

from loomc.analysis import pressure
from loomc.analysis.affine import offset_by, signed
from loomc.analysis.code_size import size_of
from loomc.analysis.counters import Counted, Entry, counted, loops_in
from loomc.analysis.induction import Induction
from loomc.analysis.ranges import RangeAnalysis
from loomc.dialects import arith, loom
from loomc.dialects.arith import Add, And, Div, Lt, Min, Select, Sub
from loomc.ir.core import Block, Op, Value, types_of
from loomc.ir.types import U32
from loomc.passes.support.base import TunedPass
from loomc.passes.support.cloning import Cloner
from loomc.passes.support.folding import CseBuilder
from loomc.passes.support.lengths import Lengths, families, near
from loomc.passes.support.regions import can_nest, loops_around
from loomc.passes.support.remarks import remark

#: The loads of one round may fill this many registers.
_LOADED_WORDS = 32
#: A loop that constants end within this many runs is left to `unroll` and the driver.
_SHORT = 17
#: A hint may add this many ops, even when others have used up the function's growth.
_ALWAYS_HINTED = 512


@dataclass(frozen=True)
class PartialUnrollPass(TunedPass):
    """Puts before a counted loop that loads from memory another, which does up to `factor` runs at a time, so that
    their loads are in flight together. It stops short of the end, and of the first run in which an index that moves
    with the counter is out of bounds, so these need no checks if `checked`. The old loop does the rest.

    The copies may come to `budget` ops, and must leave the loaded values registers. A loop that asks for a number
    of copies gets that many, each with its own exits if the loop is not a counted one. `hinted_only` leaves the others.

    It needs calls inlined, and bounds not yet checked. Results do not change.
    """

    name = "partial-unroll"
    factor: int = 8
    budget: int = 256
    growth: int = 20_000
    checked: bool = True
    hinted_only: bool = False

    def run(self, function: loom.FuncOp) -> None:
        every = loops_in(function.body.walk())
        outer = {around for loop in every for around in loops_around(loop)[:1]}
        loops = [loop for loop in every if loop.data or not self.hinted_only]
        if not loops:
            return
        b, live, room = CseBuilder(function), pressure.RegisterPressure(function), self.growth
        lengths, registers = Lengths(b), pressure.budget(function, self.machine)
        unproven = RangeAnalysis(function).survey() if self.checked else {}
        for loop in reversed(loops):
            if loop.data == 1 or (not loop.data and loop in outer):
                continue
            ops = loop.nested_ops()
            if loop.data and (factor := min(loop.data, max(room, _ALWAYS_HINTED) // len(ops))) < loop.data:
                remark(loop, f"the hint asks for {loop.data} copies, and there is room for {max(factor, 1)}")
                if factor < 2:
                    continue
            form = _unrollable(loop, ops)
            if not loop.data:
                if isinstance(form, str):
                    remark(loop, f"not unrolled: {form}")
                    continue
                if (factor := self._factor(loop, ops, registers - live.within(loop), room)) < 2:
                    continue
            room -= factor * len(ops)
            b.before(loop)
            b.made.clear()
            if isinstance(form, str):
                remark(loop, f"unrolled {factor} times, with each copy's exits: {form}")
                _repeat(b, loop, factor)
            else:
                _Rounds(b, form, lengths, unproven).build(factor)
            # The driver should not unroll it again.
            loop.data = 1

    def _factor(self, loop: loom.LoopOp, ops: list[Op], registers: int, room: int) -> int:
        loads = [op for op in ops if isinstance(op, loom.LoadOp) and loom.pointer_type(op.args[0]).space != "function"]
        loaded = sum(pressure.words(op.result) for op in loads)
        if not loaded or Induction(loop).runs(_SHORT, 0):
            remark(loop, f"not unrolled: {'it is short, and drivers see that' if loaded else 'it loads nothing'}")
            return 1
        cost = sum(size_of(op) for op in ops if not isinstance(op, (loom.AccessOp, loom.ExtractOp, loom.Terminator)))
        by_size, by_registers = min(self.budget, room) // cost, min(_LOADED_WORDS, registers) // loaded
        most = min(self.factor, by_size, by_registers)
        if most < 2:
            remark(loop, f"not unrolled: {'its body is too large' if by_size < 2 else 'registers would run out'}")
            return 1
        return 1 << most.bit_length() - 1


def _unrollable(loop: loom.LoopOp, ops: list[Op]) -> Counted | str:
    """Or why it is not."""
    if any(isinstance(op, (loom.BarrierOp, loom.SubgroupOp)) for op in ops):
        return "invocations must go through it together"
    return counted(loop, ops) if can_nest(loop, 3) else "it is nested too deep"


class _Rounds:
    def __init__(self, b: CseBuilder, counted: Counted, lengths: Lengths, unproven: Mapping[Op, list[Op]]) -> None:
        self.b, self.counted, self.lengths, self.loop = b, counted, lengths, counted.counters.loop
        body, counters = self.loop.body, counted.counters
        steps = {step: None for op in body.contents() for step in unproven.get(op, ()) if step.block is body}
        #: The steps whose checks are taken out.
        self.steps = [step for step in steps if counters.is_regular(step.args[1])]
        paths = {op: loom.path_of(op.args[0]) for op in counters.ops if op in unproven}
        unsafe, own = {step for op in paths for step in unproven[op]}, set(counters.ops)
        #: Those, and the steps that the old loop's test and counters prove, of which the rounds have neither.
        self.inside = [step for path in paths.values() for step in path if step in own and step not in unsafe]
        self.inside = [step for step in self.inside if not step.data] + self.steps
        self.entry = Entry(b, counters, [counted.guard.args[0], *(step.args[1] for step in self.steps)])

    def build(self, factor: int) -> None:
        b, loop, entry = self.b, self.loop, self.entry
        b.span = loop.span
        _, guard, small, large, gap = self.counted
        first = entry.first(guard.args[0])
        goes_on = first if isinstance(guard.blocks[0].terminator, loom.YieldOp) else b.op(arith.Not, first)
        distance = b.op(Sub, b.op(Sub, *(b.convert(entry.first(each), U32) for each in (large, small))), gap)
        stride = b.op(Sub, entry.stride(small), entry.stride(large))
        if stride.constant and distance.constant is not None:
            factor = min(factor, distance.constant // stride.constant + 1)
        if factor < 2 or goes_on.constant is False:
            return
        hoisted = f", and took out {len(self.steps)} bounds checks" if self.steps else ""
        remark(loop, f"unrolled {factor} times{hoisted}")
        # A loop that is over within a round need not pay for the divisions that count the rounds.
        enough = b.op(arith.Le, stride, b.op(Div, distance, factor - 1))
        branch = b.when(b.op(And, goes_on, enough), loop.args)
        with b.inside(branch.blocks[0]):
            rounds = b.op(Div, self.safe_runs({stride: distance}), factor)
            b.add(loom.YieldOp, self.unrolled(rounds, factor))
        loop.set_args(branch.outputs)

    def safe_runs(self, limits: dict[Value, Value]) -> Value:
        """How many runs surely happen, with their indices in bounds. `limits` says how far each stride may go."""
        b, entry, affine = self.b, self.entry, self.counted.counters.affine
        indices = ((self.lengths.of(step.args[0]), step.args[1]) for step in self.steps)
        tests = []
        for length, index, *distances in families(indices, affine, near):
            low, high = (offset_by(b, entry.first(index), each) for each in distances)
            tests += [b.op(Lt, high, length), b.op(arith.Le, low, high)]
            stride, room = entry.stride(index), b.op(Sub, b.op(Sub, length, high), 1)
            if stride.constant is not None and signed(stride.constant) < 0:
                stride, room = b.op(Sub, 0, stride), low
            if stride.constant != 0:
                limits[stride] = b.op(Min, limits.get(stride, room), room)
        last = reduce(partial(b.op, Min), [b.op(Div, room, stride) for stride, room in limits.items()])
        runs = b.op(Add, last, 1)
        return b.op(Select, reduce(partial(b.op, And), tests), runs, 0) if tests else runs

    def unrolled(self, rounds: Value, factor: int) -> Sequence[Value]:
        b, loop = self.b, self.loop
        types = types_of(loop.args)
        main = b.add(loom.LoopOp, [*loop.args, rounds], types, 1, [Block([*types, U32])])
        *values, left = main.body.params
        ops = [op for op in loop.body.contents() if op is not self.counted.guard]
        for step in self.inside:
            step.data = loom.INSIDE
        with b.inside(main.body):
            b.exit_if(b.op(arith.Eq, left, 0), loom.BreakOp, values)
            cloner, last = Cloner(b), None
            for _ in range(factor):
                cloner.bind(loop.body.params, values)
                last = cloner.run(ops)
                assert last is not None
                if not isinstance(last, loom.ContinueOp):
                    cloner.finish(last)
                    break
                values = cloner.copies(last.args)
            else:
                b.add(loom.ContinueOp, [*values, b.op(Sub, left, 1)])
        for step in self.inside:
            step.data = None
        return main.outputs


def _repeat(b: CseBuilder, loop: loom.LoopOp, factor: int) -> None:
    """Chain copies of the body. One that continues early starts the first copy again, as any run may."""
    blocks = [Block(types_of(block.params)) for block in loop.blocks]
    loop.block.insert(whole := loom.LoopOp(loop.args, types_of(loop.outputs), 1, blocks, loop.span), loop)
    cloner = Cloner(b)
    with b.inside(whole.body):
        last = cloner.enter(loop.body, whole.body.params)
        for _ in range(factor - 1):
            if isinstance(last, loom.ContinueOp) and len(blocks) == 2:
                last = cloner.enter(loop.blocks[1], cloner.copies(last.args))
            if not isinstance(last, (loom.ContinueOp, loom.NextOp)):
                break
            last = cloner.enter(loop.body, cloner.copies(last.args))
        cloner.finish(last)
    for block in blocks[1:]:
        with b.inside(block):
            cloner.finish(cloner.enter(loop.blocks[1], block.params))
    loop.replace_with(*whole.outputs)
