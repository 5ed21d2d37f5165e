"""Unrolls loops whose trip count is known only at run time, and takes their bounds checks out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

from loomc.analysis import pressure
from loomc.analysis.affine import offset_by, signed
from loomc.analysis.aliasing import AliasAnalysis, reads_buffer
from loomc.analysis.induction import ExitTest, InductionAnalysis
from loomc.analysis.ranges import RangeAnalysis, Unproven
from loomc.analysis.uniformity import UniformityAnalysis
from loomc.dialects import arith, loom
from loomc.dialects.arith import Add, And, Div, Lt, Min, Select, Sub
from loomc.ir import U32, Block, Op, Terminator, Value, types_of
from loomc.ir.cloning import Cloner
from loomc.passes.optimize.unroll import size_of
from loomc.passes.support.base import TunedPass, remark
from loomc.passes.support.batches import batch_of
from loomc.passes.support.folding import CseBuilder, FoldingCloner
from loomc.passes.support.lengths import Lengths, families, near
from loomc.passes.support.preheader import Preheader
from loomc.passes.support.regions import can_nest
from loomc.support.reachability import reachable

#: The loads of one unrolled iteration may fill this many registers.
_LOADED_WORDS = 32
#: A loop that constants end within this many iterations is left to `unroll` and the driver.
_SHORT = 17
#: How many iterations of a ragged loop start together. A list, which a buffer bounds, has more if it is only read.
_BATCH, _LIST_BATCH = 4, 7
#: A hint may add this many ops, even when others have used up the function's growth.
_ALWAYS_HINTED = 512


@dataclass(frozen=True)
class PartialUnrollPass(TunedPass):
    """Puts before a counted loop that loads from memory another, which does up to `factor` iterations at a time, so
    that their loads overlap. It stops short of the end, and of the first iteration in which a linear index is out of
    bounds, so those indices need no checks if `checked`. The old loop does the remainder, unless that is known.

        for i in range(n):             for k in range(min(n, len(x)) // 2):
            total += x[i]        ->        total += x[2 * k]; total += x[2 * k + 1]
                                       the loop as it was, from where that one stopped

    A *ragged* loop, whose bounds come from an invocation's id or from a buffer, is often too short for that. If
    `checked`, what is left of it is unrolled too, with its loads under predicates. They start before the earlier
    iterations' stores, once a comparison of their indices has shown that this is safe.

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
        every = function.body.find(loom.LoopOp)
        outer = {around for loop in every for around in loom.loops_around(loop)[:1]}
        loops = [loop for loop in every if loop.unroll or not self.hinted_only]
        if not loops:
            return
        b, live, room = CseBuilder(function), pressure.RegisterPressure(function), self.growth
        lengths, registers = Lengths(b), pressure.budget(function, self.machine)
        unproven = RangeAnalysis(function).survey() if self.checked else {}
        uniform = _uniform_results(function, loops) if self.machine.loses_exactness else set()
        aliases = cache(partial(AliasAnalysis, function))
        for loop in reversed(loops):
            if loop.nounroll or (not loop.unroll and loop in outer):
                continue
            if not uniform.isdisjoint(loop.outputs):
                remark(loop, "not unrolled: WGSL's analysis would no longer find its results uniform")
                continue
            ops = loop.nested_ops()
            if loop.unroll and (factor := min(loop.unroll, max(room, _ALWAYS_HINTED) // len(ops))) < loop.unroll:
                remark(loop, f"the hint asks for {loop.unroll} copies, and there is room for {max(factor, 1)}")
                if factor < 2:
                    continue
            induction = InductionAnalysis(loop)
            test = _unrollable(induction)
            is_repeated = loop.unroll and isinstance(test, str)
            batched = _batch_size(induction, aliases) if self.checked and not (is_repeated or self.hinted_only) else 0
            if not loop.unroll:
                if isinstance(test, str) and not batched:
                    remark(loop, f"not unrolled: {test}")
                    continue
                if (factor := self._factor(induction, ops, registers - live.within(loop), room)) < 2:
                    continue
            room -= factor * len(ops)
            b.before(loop)
            b.made.clear()
            if not isinstance(test, str):
                _MainLoop(b, induction, test, lengths, unproven).build(factor)
            elif not batched:
                remark(loop, f"unrolled {factor} times, with each copy's exits: {test}")
                _repeat(b, loop, factor)
            if batched and loop.parent is not None and (batch := batch_of(loop, aliases())):
                remark(loop, f"the loads of up to {min(batched, factor)} iterations start together, under predicates")
                room -= batched * len(ops)
                batch.unroll(b, min(batched, factor))
            # The driver should not unroll it again.
            loop.keep_rolled()

    def _factor(self, induction: InductionAnalysis, ops: list[Op], registers: int, room: int) -> int:
        loop = induction.loop
        loads = [op for op in ops if isinstance(op, loom.LoadOp) and loom.space_of(op.args[0]) != "function"]
        loaded = sum(pressure.words(op.result) for op in loads)
        if not loaded or induction.trip_count(_SHORT, 0):
            remark(loop, f"not unrolled: {'it is short, and drivers see that' if loaded else 'it loads nothing'}")
            return 1
        cost = sum(size_of(op) for op in ops if not isinstance(op, (loom.AccessOp, loom.ExtractOp, Terminator)))
        by_size, by_registers = min(self.budget, room) // cost, min(_LOADED_WORDS, registers) // loaded
        most = min(self.factor, by_size, by_registers)
        if most < 2:
            remark(loop, f"not unrolled: {'its body is too large' if by_size < 2 else 'registers would run out'}")
            return 1
        return 1 << most.bit_length() - 1


def _uniform_results(function: loom.FuncOp, loops: list[loom.LoopOp]) -> set[Value]:
    """Those on which a convergent op could depend."""
    if not any(op.convergent for op in function.body.walk()):
        return set()
    return {each for loop in loops for each in loop.outputs if each.first_use} - UniformityAnalysis(
        function
    ).varying.keys()


def _batch_size(induction: InductionAnalysis, aliases: Callable[[], AliasAnalysis]) -> int:
    """It is 0 unless the loop is ragged, and can be unrolled under predicates."""
    loop = induction.loop
    firsts = dict(zip(loop.body.params, loop.args, strict=True))

    def sources(value: Value) -> Sequence[Value]:
        return value.op.args if value.op and value.op.pure else [firsts[value]] if value in firsts else []

    ops = [each.op for each in reachable((guard.args[0] for guard, _ in induction.guards()), sources) if each.op]
    is_list = any(map(reads_buffer, ops))
    is_ragged = is_list or any(isinstance(op, loom.BuiltinOp) and "invocation" in op.builtin for op in ops)
    # A hint leaves a list without predicates, so that a variant's plans time both forms.
    if not is_ragged or (is_list and loop.unroll) or not batch_of(loop, aliases()):
        return 0
    return _LIST_BATCH if is_list and not any(op.pointers_written() for op in induction.ops) else _BATCH


def _unrollable(induction: InductionAnalysis) -> ExitTest | str:
    """Or why it is not."""
    if any(op.convergent for op in induction.ops):
        return "invocations may have to go through it together"
    return induction.exit_test() if can_nest(induction.loop, 3) else "it is nested too deep"


class _MainLoop:
    """The unrolled loop that goes before a counted one, which is left to do the remainder."""

    def __init__(
        self, b: CseBuilder, induction: InductionAnalysis, test: ExitTest, lengths: Lengths, unproven: Unproven
    ) -> None:
        self.b, self.induction, self.test, self.lengths, self.loop = b, induction, test, lengths, induction.loop
        body = self.loop.body
        steps = {step: None for op in body.contents() for step in unproven.get(op, ()) if step.block is body}
        #: The steps whose checks are taken out.
        self.steps = [step for step in steps if induction.is_regular(step.args[1])]
        accesses = [op for op in induction.ops if op in unproven]
        own = set(induction.ops).difference(*map(unproven.__getitem__, accesses))
        paths = (loom.path_of(pointer) for op in accesses for pointer in op.pointers())
        #: Those, and the steps that the old loop's test and induction variables prove, which the copies lack.
        self.inbounds = [step for path in paths for step in path if step in own and not step.inbounds] + self.steps
        self.preheader = Preheader(b, induction, [test.guard.args[0], *(step.args[1] for step in self.steps)])

    def build(self, factor: int) -> None:
        b, loop, preheader = self.b, self.loop, self.preheader
        b.span = loop.span
        guard, small, large, gap, _ = self.test
        first = preheader.first(guard.args[0])
        goes_on = first if isinstance(guard.blocks[0].terminator, loom.YieldOp) else b.op(arith.Not, first)
        distance = b.op(Sub, b.op(Sub, *(b.convert(preheader.first(each), U32) for each in (large, small))), gap)
        stride = b.op(Sub, preheader.stride(small), preheader.stride(large))
        if stride.constant and distance.constant is not None:
            factor = min(factor, distance.constant // stride.constant + 1)
        if factor < 2 or goes_on.constant is False:
            return
        hoisted = f", and took out {len(self.steps)} bounds checks" if self.steps else ""
        remark(loop, f"unrolled {factor} times{hoisted}")
        if not self.steps and (count := self.exact_count(distance, stride)):
            return self.without_remainder(count, factor)
        # A short loop does not repay the divisions that count its safe iterations, which are one for each stride.
        unknown = {each for step in self.steps if (each := preheader.stride(step.args[1])).constant is None} - {stride}
        enough = b.op(arith.Le, stride, b.op(Div, distance, factor * (1 + len(unknown)) - 1))
        branch = b.when(b.op(And, goes_on, enough), loop.args)
        with b.inside(branch.blocks[0]):
            trips = b.op(Div, self.safe_iterations({stride: distance}), factor)
            b.add(loom.YieldOp, self.unrolled(trips, factor))
        loop.set_args(branch.outputs)

    def exact_count(self, distance: Value, stride: Value) -> int | None:
        """The number of iterations, if constants far from the ends of their type decide it, and its exit is plain."""
        guard, small, large, *_ = self.test
        numbers = [each.constant for each in (*map(self.preheader.first, (small, large)), distance, stride)]
        is_plain = len(guard.nested_ops()) == 2 and not self.loop.body.find(loom.ReturnOp)
        if not is_plain or None in numbers or not numbers[-1] or max(map(abs, numbers)) >= 1 << 30:
            return None
        # An unsigned variable that counts down may step past zero.
        return None if self.test.moving is large and small.type is U32 else int(numbers[2] // numbers[3] + 1)

    def without_remainder(self, count: int, factor: int) -> None:
        """Replace the loop by the unrolled one, and copies of the iterations that are left."""
        b, body, guard = self.b, self.loop.body, self.test.guard
        values = self.unrolled(b.constant(U32, count // factor), factor, count % factor)
        cloner = FoldingCloner(b)
        cloner.bind(body.params, values)
        cloner.run(body.contents()[: body.contents().index(guard)])
        (exit,) = (op for op in guard.nested_ops() if isinstance(op, loom.BreakOp))
        self.loop.replace_with(*cloner.copies(exit.args))

    def safe_iterations(self, limits: dict[Value, Value]) -> Value:
        """How many iterations surely happen, with their indices in bounds. `limits` says how far each stride may go."""
        b, preheader, affine = self.b, self.preheader, self.induction.affine
        indices = ((self.lengths.of(step.args[0]), step.args[1]) for step in self.steps)
        tests = []
        for length, index, *distances in families(indices, affine, near):
            low, high = (offset_by(b, preheader.first(index), each) for each in distances)
            tests += [b.op(Lt, high, length), b.op(arith.Le, low, high)]
            stride, room = preheader.stride(index), b.op(Sub, b.op(Sub, length, high), 1)
            if stride.constant is not None and signed(stride.constant) < 0:
                stride, room = b.op(Sub, 0, stride), low
            if stride.constant != 0:
                limits[stride] = b.op(Min, limits.get(stride, room), room)
        last = b.reduce(Min, [b.op(Div, room, stride) for stride, room in limits.items()])
        count = b.op(Add, last, 1)
        return b.op(Select, b.reduce(And, tests), count, 0) if tests else count

    def unrolled(self, trips: Value, factor: int, more: int = 0) -> Sequence[Value]:
        """The parameters after so many trips, and then `more` single iterations."""
        b, loop = self.b, self.loop
        main = b.loop([*loop.args, trips], types_of(loop.args))
        main.keep_rolled()
        *values, left = main.body.params
        for step in self.inbounds:
            step.inbounds = True
        with b.inside(main.body):
            b.exit_if(b.op(arith.Eq, left, 0), loom.BreakOp, values)
            b.add(loom.ContinueOp, [*self.iterate(values, factor), b.op(Sub, left, 1)])
        found = self.iterate(main.outputs, more)
        for step in self.inbounds:
            step.inbounds = False
        return found

    def iterate(self, values: Sequence[Value], count: int) -> Sequence[Value]:
        body, cloner = self.loop.body, _KeepingExits(self.b)
        ops = [op for op in body.contents() if op is not self.test.guard]
        for _ in range(count):
            cloner.bind(body.params, values)
            cloner.run(ops)
            values = cloner.copies(body.terminator.args)
        return values


class _KeepingExits(FoldingCloner):
    """Keeps a branch on a constant whose block never ends, so that more code may follow the copy."""

    def clone(self, op: Op, args: list[Value]) -> Op | None:
        if isinstance(op, loom.BranchOp) and any(isinstance(each, loom.UnreachableOp) for each in op.nested_ops()):
            return Cloner.clone(self, op, args)
        return super().clone(op, args)


def _repeat(b: CseBuilder, loop: loom.LoopOp, factor: int) -> None:
    """Chain copies of the body. One that continues early starts the first copy again, as any iteration may."""
    blocks = [Block(types_of(block.params)) for block in loop.blocks]
    whole = b.add(loom.LoopOp, loop.args, types_of(loop.outputs), blocks=blocks, nounroll=True)
    cloner = FoldingCloner(b)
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
