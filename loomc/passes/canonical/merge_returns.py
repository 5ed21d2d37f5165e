"""Gives each function one exit."""

from __future__ import annotations

from loomc.dialects import loom
from loomc.dialects.builder import Builder
from loomc.ir import BOOL, Block, Op, Value
from loomc.passes.support.base import FunctionPass
from loomc.support.stack import recursive


class MergeReturnsPass(FunctionPass):
    """Wraps a function that returns early in a loop that runs once, and breaks from that instead.

    A `break` leaves only the innermost loop, so a return from within a loop sets a flag that is
    tested after it. Kernels keep their returns. Results do not change.
    """

    name = "merge-returns"

    def run(self, function: loom.FuncOp) -> None:
        returns = function.body.find(loom.ReturnOp)
        if not function.is_kernel and returns != [function.body.terminator]:
            merge_returns(function)


def merge_returns(function: loom.FuncOp) -> None:
    _Merger(function).run()


class _Merger:
    def __init__(self, function: loom.FuncOp) -> None:
        self.function = function
        self.b = Builder(function)
        self.flag: Value | None = None
        self.slots: list[Value] = []

    def run(self) -> None:
        b, function = self.b, self.function
        ops = [op for op in function.body.contents() if not isinstance(op, loom.ConstantOp)]
        self.wrapper = b.loop((), function.returns)
        b.add(loom.ReturnOp, self.wrapper.outputs)
        self.wrapper.body.take(ops)
        self._block(self.wrapper.body, self.wrapper)

    @recursive
    def _block(self, block: Block, loop: Op) -> bool:
        """Rewrite the returns in a block of a loop, and say whether there were any."""
        b, found = self.b, False
        for op in block.contents():
            if isinstance(op, loom.BranchOp):
                found |= any([self._block(inner, loop) for inner in op.blocks])
            elif isinstance(op, loom.LoopOp) and self._block(op.body, op):
                assert self.flag is not None
                b.after(op)
                values = map(b.load, self.slots) if loop is self.wrapper else self._padding(loop)
                b.exit_if(b.load(self.flag), loom.BreakOp, list(values))
                found = True
            elif isinstance(op, loom.ReturnOp):
                if loop is not self.wrapper:
                    self._record(op)
                b.before(op)
                b.add(loom.BreakOp, op.args if loop is self.wrapper else self._padding(loop))
                op.remove()
                found = True
        return found

    def _padding(self, loop: Op) -> list[Value]:
        return [self.b.zero(result.type) for result in loop.outputs]

    def _record(self, exit: Op) -> None:
        b = self.b
        if self.flag is None:
            b.before(self.wrapper)
            self.flag = b.var(b.zero(BOOL), "returned")
            self.slots = [b.var(b.zero(each), "result") for each in self.function.returns]
        b.before(exit)
        b.store(self.flag, b.constant(BOOL, True))
        for slot, value in zip(self.slots, exit.args, strict=True):
            b.store(slot, value)
