"""Gives the reverse sweep the values that the forward sweep computed, by computing them again or by saving them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from loomc.analysis.affine import is_word, signed
from loomc.analysis.induction import orderings
from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import U32, Block, Op, Value
from loomc.ir.cloning import Cloner
from loomc.passes.lower.differentiate.activity import Memory
from loomc.passes.lower.differentiate.structure import block_of, exit_of, is_outside, steps_of
from loomc.passes.support.regions import height
from loomc.support.stack import recursive

#: A branch of more ops than this has its results saved. Copies would grow with the square of their depth.
_MOST_RECOMPUTED = 48
#: An induction variable with a longer step might pass the end of its type in a loop that still ends soon.
_LONGEST_STEP = 1024


class Slot(NamedTuple):
    """A store at the end of a block, and the load of the same variable at the start of that block's reverse."""

    save: Op
    restore: Op


@dataclass
class Frame:
    """A block that is being reversed."""

    reverse: Block
    #: What its reverse comes after in that block, if anything.
    head: Op | None
    positions: dict[Op, int]
    #: The op that its reverse has got back to.
    current: Op
    #: For a loop's body, the number of the iteration.
    iteration: Value | None
    is_repeated: bool


def _is_costly(op: Op, ops: Sequence[Op]) -> bool:
    """In a shallow branch, such as the masked loads of a tile, only the arithmetic on floats counts."""
    if len(ops) > _MOST_RECOMPUTED and max(map(height, op.blocks)) <= 1:
        ops = [each for each in ops if isinstance(each, arith.ArithOp) and each.result.type.kind == "f"]
    return len(ops) > _MOST_RECOMPUTED


class Primals:
    def __init__(self, b: Builder, memory: Memory) -> None:
        self.b, self.memory = b, memory
        self.frames: dict[Block, Frame] = {}
        #: The variables whose stores the reverse sweep undoes, so that it can load from them again.
        self.restored: set[Value] = set()
        #: The slots in loops, which need a stack.
        self.stacked: list[Slot] = []
        self._known: dict[Value, Value] = {}
        self._steps = {loop: steps_of(loop) for loop in b.function.body.find(loom.LoopOp)}
        self.trip_counts = {loop: self._count(loop) for loop in self._steps}

    @contextmanager
    def reversing(self, block: Block, reverse: Block, iteration: Value | None = None) -> Iterator[None]:
        positions = {op: at for at, op in enumerate(block.contents())}
        is_repeated = bool(loom.loops_around(block.terminator))
        head = reverse.terminator if reverse.first else None
        self.frames[block] = Frame(reverse, head, positions, block.terminator, iteration, is_repeated)
        with self.b.inside(reverse):
            yield
        del self.frames[block]

    def at_start(self, block: Block) -> AbstractContextManager[None]:
        """Build at the start of a block's reverse."""
        frame = self.frames[block]
        if frame.reverse is block:
            return self.b.at_top()
        return self.b.inside(frame.reverse, frame.head.following if frame.head else frame.reverse.first)

    @recursive
    def __call__(self, value: Value) -> Value:
        b, block = self.b, block_of(value)
        if block is b.function.body or block not in self.frames:
            return value
        if value not in self._known:
            frame, span = self.frames[block], b.span
            # If the builder is further in, the op that it is within is the last so far.
            with b.inside(frame.reverse, b.anchor if b.block is frame.reverse else frame.reverse.terminator):
                self._known[value] = self._recomputed(value, frame) or self._saved(value, frame)
            b.span = span
        return self._known[value]

    def _recomputed(self, value: Value, frame: Frame) -> Value | None:
        b, op = self.b, value.op
        if op is None:
            loop = block_of(value).parent_op()
            assert isinstance(loop, loom.LoopOp)
            if not (step := self._steps[loop].get(value)) or not frame.iteration:
                return None
            distance = b.op(arith.Mul, b.convert(frame.iteration, value.type), self(step.args[1]))
            return b.pure(type(step), (self(loop.args[value.index]), distance), value.type)
        ops = [op, *op.nested_ops()] if isinstance(op, loom.BranchOp) else [op]
        if _is_costly(op, ops) or not (all(map(self._is_repeatable, ops)) or self._is_restored(op, frame)):
            return None
        cloner = Cloner(b)
        cloner.values = {arg: self(arg) for each in ops for arg in each.args if is_outside(arg, op)}
        cloner.run([op])
        self._known.update(zip(op.outputs, cloner.copies(op.outputs), strict=True))
        return self._known[value]

    def _is_repeatable(self, op: Op) -> bool:
        return op.pure or isinstance(op, (loom.BranchOp, loom.YieldOp)) or self.memory.is_fixed(op)

    def _is_restored(self, load: Op, frame: Frame) -> bool:
        """Whether memory holds, at this point of the reverse sweep, what it did for a load."""
        if not frame.is_repeated or not isinstance(load, loom.LoadOp):
            return False
        variable = self.memory.of(load.args[0])
        if variable not in self.restored:
            return False
        writes, is_shared = {*self.memory.writes[variable]}, loom.space_of(variable) == "workgroup"
        op: Op = load
        while frame.positions[op] < frame.positions[frame.current] and op.following:
            op = op.following
            if not op.pure and any(x in writes or (is_shared and x.ordered_spaces()) for x in (op, *op.nested_ops())):
                return False
        return True

    def _saved(self, value: Value, frame: Frame) -> Value:
        """Saves go at the end and restores at the start, so that those of all blocks are in the order of a stack."""
        b, block = self.b, block_of(value)
        with b.at_top():
            variable = b.var(b.zero(value.type), value.label)
        with b.inside(block, block.terminator):
            save = b.add(loom.StoreOp, (variable, value))
        with self.at_start(block):
            restore = b.add(loom.LoadOp, (variable,), (value.type,))
        self.stacked += [Slot(save, restore)] * frame.is_repeated
        return restore.result

    def _count(self, loop: loom.LoopOp) -> Value:
        """A loop's whole iterations, by a formula if there is one, so that the loop need not run to find them."""
        b, leaving = self.b, exit_of(loop)
        assert leaving
        guard = leaving.block.parent_op()
        b.before(loop)
        if isinstance(guard.args[0].op, (arith.Lt, arith.Le)):
            for small, large, gap in orderings(guard.args[0], leaving.block is guard.blocks[1]):
                for moving, bound, sign in (small, large, 1), (large, small, -1):
                    step = self._steps[loop].get(moving)
                    if not isinstance(step, arith.Add) or not is_word(moving) or not is_outside(bound, loop):
                        continue
                    if 0 < (stride := sign * signed(step.args[1].constant or 0)) <= _LONGEST_STEP:
                        low, high = (loop.args[moving.index], bound)[::sign]
                        distance = b.op(arith.Sub, b.convert(b.op(arith.Sub, high, low), U32), gap)
                        count = b.op(arith.Add, b.op(arith.Div, distance, stride), 1)
                        return b.op(arith.Select, b.op(arith.Lt if gap else arith.Le, low, high), count, 0)
        loop.set_args([*loop.args, b.zero(U32)])
        counter, edge = loop.body.add_param(U32), loop.body.terminator
        b.before(edge)
        edge.set_args([*edge.args, b.op(arith.Add, counter, 1)])
        leaving.set_args([*leaving.args, counter])
        return loop.add_result(U32)
