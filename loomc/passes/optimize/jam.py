"""Unroll-and-jam: interleaves the iterations of a parallel loop."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from loomc.analysis.affine import is_word
from loomc.analysis.induction import InductionAnalysis, conjuncts
from loomc.analysis.ranges import RangeAnalysis
from loomc.analysis.variance import VarianceAnalysis
from loomc.dialects import arith, loom
from loomc.ir import BOOL, U32, Block, Op, Terminator, Type, Value, types_of
from loomc.ir.cloning import Cloner
from loomc.passes.support.base import FunctionPass, remark
from loomc.passes.support.folding import CseBuilder
from loomc.passes.support.interface import add_global
from loomc.passes.support.regions import remove_unused
from loomc.support.stack import recursive

#: A divergent block with more ops than this is skipped when no copy needs it.
_MOST_SPECULATED = 32
#: For each copy, whether it runs.
_Mask = Sequence[Value]


@dataclass(frozen=True)
class JamPass(FunctionPass):
    """Replaces each `parallel` loop by copies of its body that run in lockstep. What is the same in all copies is done
    once, and so they share their inner loops, their barriers and many of their loads.

        for c in parallel range(2):          s0 = s1 = 0
            s = 0                      ->    for k in range(n):
            for k in range(n):                   t = a[k]; s0 += t * b[k, 0]; s1 += t * b[k, 1]
                s += a[k] * b[k, c]

    Where copies branch differently, both sides run and their stores are predicated. Their loads are too, unless
    `checked`. A loop that they leave at different times runs for one copy after the other. A copy gets workgroup
    variables of its own, except for those that all copies would fill alike.

    The innermost loops that remain get the hint `unroll`, if it is given. It needs calls inlined, and bounds not yet
    checked. Results do not change.
    """

    name = "jam"
    checked: bool = True
    unroll: int = 0

    def run(self, function: loom.FuncOp) -> None:
        b = CseBuilder(function)
        # The versions of a kernel can share their instances of a variable, since a workgroup runs only one of them.
        instances: dict[tuple[Value, int, int], Value] = {}
        for loop in reversed(function.body.find(loom.LoopOp)):
            if loop.parallel and (ops := _work_in(loop)):
                _Jammer(b, loop, VarianceAnalysis(loop, ops, self.checked), instances).run(ops)
        remove_unused(function.body)
        for loop in function.body.find(loom.LoopOp) if self.unroll > 1 else ():
            if not (loop.nounroll or loop.unroll or loop.body.find(loom.LoopOp, loom.BarrierOp)):
                loop.unroll = self.unroll


def _work_in(loop: loom.LoopOp) -> list[Op]:
    """Its body without its test and its `continue`, or nothing if it has other exits or results."""
    induction = InductionAnalysis(loop)
    guard, _ = (induction.is_simple and induction.only_guard()) or (None, False)
    is_plain = guard and len(loop.args) == 1 and not loop.outputs and len(guard.nested_ops()) == 2
    return [op for op in loop.body.contents()[:-1] if op is not guard] if is_plain else []


class _Jammer:
    def __init__(
        self,
        b: CseBuilder,
        loop: loom.LoopOp,
        variance: VarianceAnalysis,
        instances: dict[tuple[Value, int, int], Value],
    ) -> None:
        self.b, self.loop, self.variance = b, loop, variance
        self.copies = [Cloner(b) for _ in range(loop.parallel)]
        # Idle copies do not obey divergent conditions, but they do obey the loop's own test.
        divergent = variance.varying - {guard.args[0] for guard, _ in InductionAnalysis(loop).guards()}
        self.unproven = RangeAnalysis(b.function, divergent).survey() if loop.body.find(loom.LoopOp) else {}
        level = len(loom.loops_around(loop))
        shared = [each for each in loom.globals_used(b.function, "workgroup") if each in variance.varying]
        for number, copy in enumerate(self.copies):
            copy.bind(loop.body.params, [b.constant(U32, number)])
            for variable in shared if number else ():
                if (variable, level, number) not in instances:
                    old = loom.global_of(variable)
                    instances[variable, level, number] = add_global(b.function, variable.type, old.props)
                copy.values[variable] = instances[variable, level, number]

    def run(self, ops: list[Op]) -> None:
        b = self.b
        b.before(self.loop)
        b.made.clear()
        self.block(ops, [b.constant(BOOL, True)] * len(self.copies))
        self.loop.remove()

    def each(self, value: Value) -> list[Value]:
        return [copy.values.get(value, value) for copy in self.copies]

    def spread(self, values: Iterable[Value], targets: Iterable[Value]) -> list[Value]:
        """What to pass on to some parameters or results: a value for each copy if they vary, and else one."""
        pairs = zip(values, targets, strict=True)
        return [
            x for value, target in pairs for x in self.each(value)[: None if target in self.variance.varying else 1]
        ]

    def gather(self, originals: Iterable[Value], made: Iterable[Value]) -> None:
        """The reverse of `spread`."""
        rest = iter(made)
        for old in originals:
            varies = old in self.variance.varying
            values = [next(rest) for _ in self.copies] if varies else [next(rest)] * len(self.copies)
            for copy, new in zip(self.copies, values, strict=True):
                copy.values[old] = new
                new.suggest_label(old.label)

    @recursive
    def block(self, ops: list[Op], mask: _Mask) -> None:
        """Copy ops for all copies, but for a terminator."""
        b, variance = self.b, self.variance
        for op in ops:
            b.span = op.span
            if isinstance(op, Terminator):
                return
            if op in variance.serial:
                remark(op, "runs for one invocation after another, since they may leave it at different times")
            if op in variance.serial or (not op.blocks and variance.is_repeated(op)):
                for copy, runs in zip(self.copies, mask, strict=True):
                    copy.bind(op.outputs, self.single(copy, op, runs if op in variance.guarded else None))
            elif not op.blocks:
                made = self.single(self.copies[0], op, None)
                for copy in self.copies:
                    copy.bind(op.outputs, made)
            elif variance.is_divergent(op):
                self.predicate(op, mask)
            else:
                self.together(op, mask)

    def single(self, copy: Cloner, op: Op, runs: Value | None) -> Sequence[Value]:
        """Copy an op for one copy, under a predicate if it has one."""
        b, args = self.b, copy.copies(op.args)
        if op.pure:
            return [b.pure(type(op), args, op.result.type, op.props)]
        if runs is None or runs.constant:
            copy.clone(op, args)
        elif isinstance(op, loom.RequireOp):
            copy.clone(op, [b.op(arith.Or, b.op(arith.Not, runs), *args)])
        else:
            guard = b.when(runs, [b.zero(each.type) for each in op.outputs])
            with b.inside(guard.blocks[0]):
                copy.clone(op, args)
                b.add(loom.YieldOp, copy.copies(op.outputs))
            return guard.outputs
        return copy.copies(op.outputs)

    def together(self, op: Op, mask: _Mask) -> None:
        """Copy a branch or a loop that all copies take the same way through."""
        b = self.b
        args = self.spread(op.args, op.targets() if isinstance(op, loom.JumpOp) else op.args)
        args = [b.reduce(arith.And, args)] if isinstance(op, loom.IfOp) else args
        blocks = [Block(self.spread_types(block.params)) for block in op.blocks]
        made = b.add(type(op), args, self.spread_types(op.outputs), op.props, blocks)
        for old, new in zip(op.blocks, blocks, strict=True):
            self.gather(old.params, new.params)
            with b.inside(new):
                self.block(old.contents(), mask)
                last = old.terminator
                b.add(type(last), self.spread(last.args, last.targets()) if isinstance(last, loom.JumpOp) else ())
        self.gather(op.outputs, made.outputs)

    def spread_types(self, values: Sequence[Value]) -> list[Type]:
        return types_of(self.spread(values, values))

    def predicate(self, branch: Op, mask: _Mask) -> None:
        b = self.b
        sides = [
            self.side(block, branch.args[0], truth, mask)
            for block, truth in zip(branch.blocks, (True, False), strict=True)
        ]
        conditions = self.each(branch.args[0]) * len(branch.outputs)
        self.gather(branch.outputs, list(map(b.select, conditions, *sides)))

    def side(self, block: Block, condition: Value, truth: bool, outer: _Mask) -> Sequence[Value]:
        """Copy one block of a divergent branch, and return what it yields."""
        b, ops, last = self.b, block.walk(), block.terminator
        common, own = b.constant(BOOL, True), [b.constant(BOOL, True)] * len(self.copies)
        for term, wanted in conjuncts(condition, truth):
            holds = [each if wanted else b.op(arith.Not, each) for each in self.each(term)]
            if term in self.variance.varying:
                own = [b.op(arith.And, *pair) for pair in zip(holds, own, strict=True)]
            else:
                common = b.op(arith.And, holds[0], common)
        active = [b.op(arith.And, *pair) for pair in zip(own, outer, strict=True)]
        targets, repeats = block.parent_op().outputs, any(isinstance(op, loom.LoopOp) for op in ops)
        if len(ops) <= _MOST_SPECULATED and not repeats and not any(op.convergent for op in ops):
            self.block(block.contents(), [b.op(arith.And, each, common) for each in active])
            return self.spread(last.args, targets)
        zeros = [b.zero(each.type) for each in self.spread(targets, targets)]
        any_active = b.when(b.op(arith.And, b.reduce(arith.Or, active), common), zeros)
        with b.inside(any_active.blocks[0]):
            saved = self.mirror(ops, own) if repeats and self.may_stray(ops) else {}
            self.block(block.contents(), active)
            b.add(loom.YieldOp, self.spread(last.args, targets))
        self.gather(saved, [each for values in saved.values() for each in values])
        return any_active.outputs

    def may_stray(self, ops: list[Op]) -> bool:
        """Whether an idle copy may load out of bounds in a loop among some ops."""
        loops = [op for op in ops if isinstance(op, loom.LoopOp)]
        return any(self.unproven.get(op) for loop in loops for op in loop.body.find(loom.LoadOp))

    def mirror(self, ops: list[Op], active: _Mask) -> dict[Value, list[Value]]:
        """Give the idle copies the integers of an active one, so that the loops among some ops stay in bounds, where
        they are fast. Returns the values that these replace.
        """
        b, inner = self.b, {value for op in ops for value in op.defined_values()}
        used = {value: None for op in ops for value in op.args if is_word(value) and value not in inner}
        saved = {value: self.each(value) for value in used if value in self.variance.varying}
        for value, own in saved.items():
            chosen = own[-1]
            for runs, each in zip(active[-2::-1], own[-2::-1], strict=True):
                chosen = b.select(runs, each, chosen)
            self.gather([value], [chosen, *(b.select(x, y, chosen) for x, y in zip(active[1:], own[1:], strict=True))])
        return saved
