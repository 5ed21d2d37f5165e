"""Gives control flow a form that can be run backwards: no early exits, and loops that are tested at their top."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from loomc.analysis.induction import InductionAnalysis
from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import BOOL, Block, Op, Value
from loomc.passes.canonical.merge_returns import merge_returns
from loomc.support.stack import recursive

_Filter = Callable[[Value], bool]


def block_of(value: Value) -> Block:
    found = value.op.block if value.op else value.owner
    assert isinstance(found, Block)
    return found


def is_outside(value: Value, op: Op) -> bool:
    """Whether a value is defined before an op that it is used in."""
    parent = block_of(value).parent_op()
    while isinstance(parent, Op) and parent is not op and not parent.is_top_level:
        parent = parent.block.parent_op()
    return parent is not op


def exit_of(loop: loom.LoopOp) -> Op | None:
    """The `break` of a loop in that form. Only pure ops come before it, and it passes on none of their results."""
    body, exits = loop.body, loom.loop_exits(loop.body)
    if len(loop.blocks) > 1 or [type(each) for each in exits] != [loom.BreakOp, loom.ContinueOp]:
        return None
    guard = next(op for op in body.contents() if not op.pure)
    is_guard = isinstance(guard, loom.IfOp) and not guard.outputs and exits[0].block in guard.blocks
    if not is_guard or exits[1] is not body.terminator or len(guard.nested_ops()) > 2:
        return None
    return exits[0] if all(arg.op is None or arg.op.block is not body for arg in exits[0].args) else None


def differ(b: Builder, values: Sequence[Value], other: Value | float = 0) -> Value:
    """Whether any lane of some values is not that of another."""
    tests = [b.op(arith.Ne, each, other) for each in values]
    return b.reduce(arith.Or, [lane for each in tests for lane in b.parts(each) or [each]])


def steps_of(loop: loom.LoopOp) -> dict[Value, Op]:
    """Each integer parameter that changes by an invariant amount, with the op that changes it."""
    found = (each for each in InductionAnalysis(loop).recurrences() if isinstance(each.step, (arith.Add, arith.Sub)))
    return {each.variable: each.step for each in found if is_outside(each.step.args[1], loop)}


def restructure(kernel: loom.FuncOp) -> None:
    """It leaves variables for `build-ssa`."""
    if kernel.body.find(loom.ReturnOp) != [kernel.body.terminator]:
        merge_returns(kernel)
    b = Builder(kernel)
    for loop in reversed(kernel.body.find(loom.LoopOp)):
        if loop.parent and not exit_of(loop):
            _Flattener(b, loop).run()
    for op in kernel.body.find(loom.UnreachableOp):
        b.before(op)
        b.add(loom.YieldOp, [b.zero(each.type) for each in op.block.parent_op().outputs])
        op.remove()


def demote_results(b: Builder, op: Op, wanted: _Filter = lambda _: True) -> None:
    """Pass some of the results of a branch or a loop through variables."""
    is_loop = isinstance(op, loom.LoopOp)
    jumps = [x for x in loom.loop_exits(op.blocks[0]) if isinstance(x, loom.BreakOp)] if is_loop else loom.yields(op)
    keep = [not wanted(each) for each in op.outputs]
    for result in filter(wanted, op.outputs):
        variable = _variable_for(b, op, result, jumps)
        b.after(op)
        result.replace_with(b.load(variable))
    op.keep_results(keep)
    for jump in jumps:
        jump.keep_args(keep)


def demote_params(b: Builder, loop: loom.LoopOp, block: Block, wanted: _Filter) -> None:
    """The same for the parameters of one of a loop's blocks."""
    edges = [loop, *loom.back_edges(loop), loop.blocks[-1].terminator]
    jumps = [*{x: None for x in edges if isinstance(x, loom.JumpOp) and x.goes_to() is block}]
    keep = [not wanted(each) for each in block.params]
    for param in filter(wanted, block.params):
        variable = _variable_for(b, loop, param, jumps)
        with b.inside(block, block.first):
            param.replace_with(b.load(variable))
    block.keep_params(keep)
    for jump in jumps:
        jump.keep_args(keep)


def _variable_for(b: Builder, op: Op, target: Value, jumps: Sequence[Op]) -> Value:
    b.before(op)
    variable = b.var(b.zero(target.type), target.label)
    for jump in jumps:
        b.before(jump)
        b.store(variable, jump.args[target.index])
    return variable


class _Flattener:
    """Turns the exits of one loop into flags. An induction variable steps on regardless, so it stays one."""

    def __init__(self, b: Builder, loop: loom.LoopOp) -> None:
        self.b, self.loop = b, loop
        b.before(loop)
        self.done = b.var(b.zero(BOOL), "done")
        with b.inside(loop.body, loop.body.first):
            self.left = b.var(b.zero(BOOL), "left")

    def run(self) -> None:
        b, loop, body = self.b, self.loop, self.loop.body
        repeats = bool(loom.back_edges(loop))
        steps = {param: (type(op), op.args[1]) for param, op in steps_of(loop).items() if repeats}
        demote_results(b, loop)
        for block in loop.blocks:
            demote_params(b, loop, block, lambda param: param not in steps)
        self._nest(body)
        body.terminator.remove()
        b.before(loop)
        if not repeats:
            loop.block.take(body.contents(), loop)
            loop.remove()
            return
        with b.inside(body):
            for second in loop.blocks[1:]:
                second.terminator.remove()
                with b.only_if(b.op(arith.Not, b.load(self.done))):
                    b.block.take(second.contents())
            loop.set_blocks([body])
            b.add(loom.ContinueOp, [b.pure(steps[x][0], (x, steps[x][1]), x.type) for x in body.params])
        with b.inside(body, body.first):
            b.exit_if(b.load(self.done), loom.BreakOp)

    @recursive
    def _nest(self, block: Block) -> None:
        """Put whatever follows an exit under a branch. Afterwards the block ends in a bare `yield`."""
        b = self.b
        branches = (op for op in block.contents() if isinstance(op, loom.BranchOp))
        branch = next((op for op in branches if any(map(loom.loop_exits, op.blocks))), None)
        if branch is None:
            b.before(last := block.terminator)
            if not isinstance(last, loom.YieldOp):
                for flag in [self.left, self.done][: 1 + isinstance(last, loom.BreakOp)]:
                    b.store(flag, b.constant(BOOL, True))
                b.add(loom.YieldOp)
                last.remove()
            return
        demote_results(b, branch)
        ends, rest, arms = loom.yields(branch), branch.rest(), [*branch.blocks]
        b.after(branch)
        if len(ends) == 1 and not loom.loop_exits(ends[0].block):
            ends[0].block.take(rest)
            ends[0].remove()
        else:
            arms.append(b.when(b.op(arith.Not, b.load(self.left))).blocks[0])
            arms[-1].take(rest)
        block.insert(loom.YieldOp(span=branch.span))
        for arm in arms:
            self._nest(arm)
