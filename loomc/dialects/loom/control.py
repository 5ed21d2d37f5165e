"""Structured control flow: branches, loops and their exits."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.traits import IsTerminator, NoMemoryEffect, RecursiveMemoryEffect

from loomc.ir import Block, Op, Property, Terminator, Value, VerifyException, constants, types_of
from loomc.ir.effects import Observable, traits_def
from loomc.ir.types import BOOL, Type


class BranchOp(Op):
    """Runs one of its blocks, whose `yield` gives the results."""

    traits = traits_def(RecursiveMemoryEffect())
    has_regions = True

    def chosen(self, selector: int) -> Block:
        """The block that runs for this value of its operand."""
        raise NotImplementedError


class IfOp(BranchOp):
    """Runs its first block if its operand is true, and else its second. That block's `yield` gives the results."""

    name = "loom.if"
    #: Its second block is right whatever the condition, and its first is a faster version for when that holds.
    fallback: Property[bool] = Property(bool, False)

    def chosen(self, selector: int) -> Block:
        return self.blocks[0 if selector else 1]

    def check(self) -> None:
        self.expect([block.params for block in self.blocks] == [(), ()], "needs two regions without parameters")
        self.expect_types([BOOL], types_of(self.outputs))


class SwitchOp(BranchOp):
    """Like `if`, on an integer."""

    name = "loom.switch"
    #: The values of each block but the last, which is the default.
    cases: Property[tuple[tuple[int, ...], ...]] = Property(tuple, positional=True)

    def chosen(self, selector: int) -> Block:
        return self.blocks[next((index for index, values in enumerate(self.cases) if selector in values), -1)]

    def check(self) -> None:
        selector, values = self.args[0].type, [value for case in self.cases for value in case]
        has_blocks = [block.params for block in self.blocks] == [()] * (len(self.cases) + 1)
        self.expect(has_blocks, "needs a region for each case and one for the default")
        is_unambiguous = selector.kind in "iu" and len(set(values)) == len(values)
        self.expect(is_unambiguous, "needs an integer selector and distinct cases")
        self.expect(all(constants.is_of(selector, value) for value in values), f"has a case that is no {selector}")
        self.expect_types([selector], types_of(self.outputs))


class JumpOp(Op):
    """Passes control, and its operands, to a block of a loop or to what follows an op."""

    def goes_to(self) -> Block | Op:
        """The block that it enters, or the op that it leaves."""
        raise NotImplementedError

    def targets(self) -> Sequence[Value]:
        """The parameters or the results that its operands become."""
        place = self.goes_to()
        return place.outputs if isinstance(place, Op) else place.params


class LoopOp(JumpOp):
    """Runs its body, with its operands as the first parameters, until a `break` gives the results.

    `continue` starts the next iteration with new parameters. If there is a second block, `continue` goes there
    instead, and that block's `next` starts the next iteration; it has no other exit.
    """

    name = "loom.loop"
    traits = traits_def(RecursiveMemoryEffect())
    has_regions = True
    #: How many iterations the source asks to have unrolled, or 0.
    unroll: Property[int] = Property(int, 0)
    #: Neither loomc nor the driver is to unroll it.
    nounroll: Property[bool] = Property(bool, False)
    #: It is the checked version of a loop, which runs only if a test before it has failed.
    fallback: Property[bool] = Property(bool, False)
    #: If not 0, its one parameter counts from 0 up to this, and each iteration is an invocation of the source. So they
    #: may run in any interleaving, and none needs what another has left in workgroup memory.
    parallel: Property[int] = Property(int, 0)

    @property
    def body(self) -> Block:
        return self.blocks[0]

    def goes_to(self) -> Block:
        return self.body

    def keep_rolled(self) -> None:
        self.unroll, self.nounroll = 0, True

    def check(self) -> None:
        self.expect(len(self.blocks) in (1, 2), "needs a body, and at most one more region")
        self.expect(not self.unroll or self.unroll > 1, "can only unroll 2 or more iterations")
        self.expect(not (self.unroll and self.nounroll), "cannot have both unroll and nounroll")
        self.expect_types(types_of(self.body.params), types_of(self.outputs))


class _Exit(JumpOp, Terminator):
    def destination(self) -> Sequence[Type]:
        return types_of(self.targets())


class YieldOp(_Exit):
    """Leaves the `if` or `switch` whose block it ends."""

    name = "loom.yield"
    traits = traits_def(IsTerminator(), NoMemoryEffect())

    def goes_to(self) -> Op:
        branch = self.block.parent_op()
        self.expect(isinstance(branch, BranchOp), "must end a region of an if or a switch")
        return branch


class BreakOp(_Exit):
    """Leaves the innermost loop."""

    name = "loom.break"

    def goes_to(self) -> Op:
        return _innermost_loop(self)


class ContinueOp(_Exit):
    """Ends this iteration of the innermost loop's body."""

    name = "loom.continue"

    def goes_to(self) -> Block:
        return _innermost_loop(self).blocks[-1]


class NextOp(_Exit):
    """Ends a loop's second block."""

    name = "loom.next"

    def goes_to(self) -> Block:
        loop = self.block.parent_op()
        self.expect(isinstance(loop, LoopOp) and self.block is not loop.body, "must end the second region of a loop")
        return loop.blocks[0]


class UnreachableOp(Terminator):
    """Stands after an op that control never leaves."""

    name = "loom.unreachable"


class ScheduleMarkerOp(Op):
    """A bound of the ops that the source asks to have scheduled for latency. The scheduler removes it."""

    name = "loom.schedule_marker"
    traits = traits_def(Observable())
    bound: Property[str] = Property(("begin", "end"), positional=True)

    def check(self) -> None:
        self.expect_types([], [])


def _innermost_loop(exit: Op) -> LoopOp:
    block = exit.block
    while isinstance(parent := block.parent_op(), BranchOp):
        block = parent.block
    if not isinstance(parent, LoopOp) or block is not parent.body:
        raise VerifyException("must be in the body of a loop")
    return parent


def loop_exits(block: Block) -> list[Op]:
    """The `break` and `continue` ops in a block that belong to no loop within it."""
    found: list[Op] = []
    op = block.first
    while op is not None:
        if op.blocks and isinstance(op, BranchOp):
            for inner in op.blocks:
                found += loop_exits(inner)
        op = op.following
    if isinstance(block.terminator, (BreakOp, ContinueOp)):
        found.append(block.terminator)
    return found


def loops_around(op: Op) -> list[Op]:
    """The loops that hold an op, from the innermost."""
    found: list[Op] = []
    while not (op := op.block.parent_op()).is_top_level:
        found += [op] * isinstance(op, LoopOp)
    return found


def back_edges(loop: LoopOp) -> list[Op]:
    return [op for op in loop_exits(loop.body) if isinstance(op, ContinueOp)]


def yields(branch: Op) -> list[Op]:
    return [block.terminator for block in branch.blocks if isinstance(block.terminator, YieldOp)]
