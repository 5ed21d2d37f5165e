"""Moves the exits of a divergent loop to the end of its body."""

from __future__ import annotations

from dataclasses import dataclass

from loomc.analysis import pressure
from loomc.analysis.uniformity import UniformityAnalysis
from loomc.dialects import loom
from loomc.ir import BOOL, Op, Value
from loomc.passes.support.base import TunedPass, remark
from loomc.passes.support.folding import FoldingBuilder
from loomc.passes.support.regions import can_nest, loops_in


@dataclass(frozen=True)
class SinkExitsPass(TunedPass):
    """Where invocations leave a loop at different times, NVK keeps the loop's results in registers of their own through
    every iteration. If those exceed the target's budget, or `registers` if that is given, this has a whole subgroup
    leave together. An invocation that is done skips the body until then, with its results in the parameters.

        loop (x):                        loop (x, done = false):
            if c: break x        ->          y, done = (x, true) if done or c else (f(x), false)
            continue f(x)                    if subgroup_all(done): break y
                                             continue y, done

    `sink` runs it for such a target. It needs calls inlined, and the device's `subgroup_vote`. Results do not change.
    """

    name = "sink-exits"
    registers: int = 0

    def run(self, function: loom.FuncOp) -> None:
        live, budget = pressure.RegisterPressure(function), self.registers or pressure.budget(function, self.machine)
        crowded = []
        for loop in loops_in(function.body.walk()):
            held = sum(map(pressure.words, loop.outputs))
            if held and live.within(loop) + held > budget and (breaks := _plain_breaks(loop)):
                crowded.append((loop, breaks, held))
        if not crowded or not function.is_kernel:
            return
        varying = UniformityAnalysis(function, within_subgroup=True).varying
        for loop, breaks, held in crowded:
            diverges = any(each.block.parent_op().args[0] in varying for each in breaks)
            if diverges and can_nest(loop, len(breaks) + 1):
                remark(loop, f"a subgroup leaves it together, which frees {held} registers")
                _rewrite(FoldingBuilder(function), loop, breaks)


def _plain_breaks(loop: loom.LoopOp) -> list[Op]:
    """A loop's breaks, if each ends one side of an `if` in its body whose other side goes on. There are none if it has
    another exit than those and the `continue` at its end, or an op that depends on which invocations run it.
    """
    is_plain = len(loop.blocks) == 1 and isinstance(loop.body.terminator, loom.ContinueOp)
    if not is_plain or any(op.convergent for op in loop.nested_ops()):
        return []
    *breaks, _ = loom.loop_exits(loop.body)
    for each in breaks:
        guard = each.block.parent_op()
        is_guard = isinstance(guard, loom.IfOp) and guard.block is loop.body and len(loom.yields(guard)) == 1
        if not is_guard or not isinstance(each, loom.BreakOp):
            return []
    return breaks


def _rewrite(b: FoldingBuilder, loop: loom.LoopOp, breaks: list[Op]) -> None:
    body, last = loop.body, loop.body.terminator
    b.before(body.contents()[0])

    def add_parameter(first: Value) -> Value:
        loop.set_args([*loop.args, first])
        last.set_args([*last.args, first])
        return body.add_param(first.type)

    # Each result waits in the parameter that the first break gives it, or else in a new one.
    holders: list[Value] = []
    for value in breaks[0].args:
        holders.append(value if value in body.params and value not in holders else add_parameter(b.zero(value.type)))
    done = add_parameter(b.constant(BOOL, False))
    skip, nexts = b.exit_if(done, loom.BreakOp, holders), list(last.args)
    last.remove()
    for leaving in reversed([skip, *breaks]):
        given = dict(zip(holders, leaving.args, strict=True)) | {done: b.constant(BOOL, True)}
        nexts = _nest(leaving, [given.get(param, param) for param in body.params], nexts)
    with b.inside(body):
        together = b.add(loom.SubgroupOp, nexts[-1:], (BOOL,), operation="all", severity="off").result
        b.exit_if(together, loom.BreakOp, [nexts[each.index] for each in holders])
        b.add(loom.ContinueOp, nexts)


def _nest(leaving: Op, left: list[Value], stayed: list[Value]) -> list[Value]:
    """Move what follows a break's `if` into its other side. Returns its new results: `left`, or else `stayed`."""
    guard = leaving.block.parent_op()
    (old,) = loom.yields(guard)
    old.block.take(guard.rest(), old)
    old.block.insert(loom.YieldOp(stayed, span=old.span))
    for result, value in zip(guard.outputs, old.args, strict=True):
        result.replace_with(value)
    guard.keep_results([False] * len(guard.outputs))
    leaving.block.insert(loom.YieldOp(left, span=leaving.span))
    leaving.remove()
    old.remove()
    return [guard.add_result(value.type) for value in left]
