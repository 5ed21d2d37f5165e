"""Rewrites structured control flow so that an invocation can stop in a loop, and later come back to where it was.

One variable, `at`, is 0 while the invocation runs. Otherwise it is the label of the point that the invocation is on
its way to, and all code before that point is skipped. With `SUSPENDED` added it matches no label, so the invocation
falls through to the end of the kernel.

The loops that can stop, and the branches around them, are *open*. The ops between two open ones make a *segment*,
which runs under `if at == 0`. A value that leaves its segment goes through a variable.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import count

from loomc.analysis.trip_counts import TripCounts
from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import I32, U32, Block, Op, Terminator, Type, Value, types
from loomc.passes.support.interface import add_global
from loomc.support.stack import recursive

SUSPENDED = 1 << 31
#: The label of no point, for an invocation that has nothing left to do.
FINISHED = SUSPENDED - 1
#: A loop nest with at most this many iterations is not open.
_SHORT = 160
_NEVER = U32.highest


class Reentry:
    """`rewrite` leaves the function's body without its `return`, for the caller to end."""

    def __init__(self, b: Builder, trips: TripCounts) -> None:
        self.b, self._trips = b, trips
        ops = b.function.body.walk()
        #: What must be kept while an invocation is suspended.
        self.variables: list[Value] = []
        #: The most iterations that it can take for which no fuel is charged.
        self.uncharged = 0
        self._open: set[Op] = set()
        self._find_open(b.function.body, False)
        self._labels = count(1)
        self._slots: dict[Value, Value] = {}
        #: The values that are made in a segment, and those that the present segment has made or loaded.
        self._segmented: set[Value] = set()
        self._visible: dict[Value, Value] = {}
        with b.at_top():
            self.at, self.fuel, self._phase = b.var(b.zero(U32), "at"), b.var(b.zero(I32), "fuel"), b.var(b.zero(U32))
            #: The number of barriers that lie before the first suspension in the workgroup.
            self._stop = self._shared_word() if self._open and any(op.convergent for op in ops) else None

    def rewrite(self, start: Op) -> None:
        """The ops before `start` run in every dispatch, and their values are visible everywhere."""
        body = self.b.function.body
        ops = [start, *start.rest()]
        if isinstance(ops[-1], (loom.ReturnOp, loom.UnreachableOp)):
            ops.pop().remove()
        for op in ops:
            op.unlink()
        self.b.block, self.b.anchor = body, None
        self.uncharged += self._weight(ops)
        self._sequence(ops, None, 0)

    @recursive
    def _find_open(self, block: Block, continues: bool) -> bool:
        """`continues` says whether the loop around the block is open, which makes its `continue` a jump to a label."""
        found = False
        for op in block.contents():
            if isinstance(op, loom.LoopOp):
                opens = self._trips.total(op) > _SHORT
                for inner in op.blocks if opens else ():
                    self._find_open(inner, True)
            else:
                opens = any([self._find_open(inner, continues) for inner in op.blocks])
            if opens:
                self._open.add(op)
            found |= opens or (continues and isinstance(op, loom.ContinueOp))
        return found

    @recursive
    def _weight(self, ops: Iterable[Op]) -> int:
        """The iterations in one pass over some ops, with one for each open loop, whose others are charged to it."""
        total = 0
        for op in ops:
            if op not in self._open:
                total += math.ceil(self._trips.total(op))
            else:
                total += isinstance(op, loom.LoopOp) + sum(self._weight(each.contents()) for each in op.blocks)
        return total

    def _shared_word(self) -> Value:
        b = self.b
        word = add_global(b.function, types.pointer("workgroup", types.atomic(U32)), symbol="stop")
        b.atomic("store", word, b.number(U32, _NEVER))
        b.barrier()
        return word

    # Values.

    def _variable(self, type_: Type) -> Value:
        with self.b.at_top():
            self.variables.append(self.b.var(self.b.zero(type_)))
        return self.variables[-1]

    def _slots_for(self, values: Sequence[Value]) -> list[Value]:
        for each in values:
            self._slots[each] = self._variable(each.type)
        return [self._slots[each] for each in values]

    def _slot(self, value: Value) -> Value:
        if value not in self._slots:
            assert value.op is not None
            (slot,) = self._slots_for([value])
            with self.b.inside(value.op.block, value.op.following):
                self.b.store(slot, value)
        return self._slots[value]

    @recursive
    def _use(self, value: Value) -> Value:
        """The value as the present segment can see it."""
        if value in self._visible or not (value in self._segmented or value in self._slots):
            return self._visible.get(value, value)
        b, op = self.b, value.op
        if isinstance(op, loom.AccessOp):
            made = b.pure(loom.AccessOp, [*map(self._use, op.args)], value.type, op.props)
        elif isinstance(op, loom.VarOp):
            self._hoist(op)
            return value
        else:
            made = b.load(self._slot(value))
        # It becomes an operand of the segment's accesses, which a later segment may make again.
        self._segmented.add(made)
        self._visible[value] = self._visible[made] = made
        return made

    def _hoist(self, variable: loom.VarOp) -> None:
        b, initial = self.b, variable.args[0]
        if not variable.uninitialized:
            with b.inside(variable.block, variable):
                b.store(variable.result, initial)
        variable.set_args([b.zero(initial.type)])
        variable.uninitialized = True
        with b.at_top():
            b.block.take([variable], b.anchor)
        self._segmented.remove(variable.result)
        self.variables.append(variable.result)

    def _send(self, values: Sequence[Value], targets: Sequence[Value]) -> None:
        for target, value in zip(targets, [*map(self._use, values)], strict=True):
            self.b.store(self._slots[target], value)

    # Control flow.

    def _is_at(self, label: int) -> Value:
        return self.b.op(arith.Eq, self.b.load(self.at), label)

    def _set_at(self, condition: Value, label: int) -> None:
        b = self.b
        b.store(self.at, b.op(arith.Select, condition, label, b.load(self.at)))

    @recursive
    def _sequence(self, ops: Sequence[Op], loop: Op | None, onward: int) -> None:
        """Build unlinked ops again. `onward` is the label that `continue` goes to."""
        segment: list[Op] = []
        for op in ops:
            if op not in self._open:
                segment.append(op)
                continue
            self._segment(segment, loop, onward, op)
            segment = []
            self.b.span = op.span
            self._loop(op) if isinstance(op, loom.LoopOp) else self._branch(op, loop, onward)
        self._segment(segment, loop, onward, None)

    def _contents(self, block: Block) -> list[Op]:
        """Takes its ops out. Its terminator stays linked, for its operands' targets to be found."""
        ops = block.contents()
        for op in ops[:-1]:
            op.unlink()
        return ops

    def _segment(self, ops: Sequence[Op], loop: Op | None, onward: int, before: Op | None) -> None:
        entering = before if isinstance(before, loom.LoopOp) and before.args else None
        if not entering and not any(map(_does_something, ops)):
            for op in ops:
                op.remove()
            return
        b, inner = self.b, [each for op in ops for each in (op, *op.nested_ops())]
        if self._stop and any(op.convergent for op in inner):
            self._point(inner)
        with b.only_if(self._is_at(0)):
            self._visible = {}
            for op in ops:
                b.span = op.span
                self._move(op, loop, onward)
            if entering:
                self._slots_for(entering.body.params)
                self._send(entering.args, entering.body.params)

    def _move(self, op: Op, loop: Op | None, onward: int) -> None:
        b = self.b
        for each in (op, *op.nested_ops()):
            if (args := tuple(map(self._use, each.args))) != each.args:
                each.set_args(args)
        if isinstance(op, Terminator) and not isinstance(op, loom.ReturnOp):
            parent = op.block.parent_op()
            if isinstance(op, loom.YieldOp):
                self._send(op.args, parent.outputs)
            elif loop and isinstance(op, loom.BreakOp):
                self._send(op.args, loop.outputs)
                b.add(loom.BreakOp)
            elif loop and isinstance(op, (loom.ContinueOp, loom.NextOp)):
                self._send(op.args, loop.blocks[-isinstance(op, loom.ContinueOp)].params)
                if parent is not loop:
                    b.store(self.at, b.number(U32, onward))
            op.remove()
            return
        b.block.take([op])
        self._segmented.update(op.outputs)
        self._visible.update({each: each for each in op.outputs})
        if loop and isinstance(op, loom.BranchOp):
            for leaving in [each for block in op.blocks for each in loom.loop_exits(block)]:
                with b.inside(leaving.block, leaving):
                    for target, value in zip(loop.outputs, leaving.args, strict=True):
                        b.store(self._slots[target], value)
                leaving.set_args(())

    def _branch(self, op: Op, loop: Op | None, onward: int) -> None:
        """An invocation that comes back has its selector again, and so takes the same way."""
        b, selector = self.b, op.args[0]
        if selector in self._segmented or selector in self._slots:
            selector = b.load(self._slot(selector))
        self._slots_for(op.outputs)
        made = b.add(type(op), (selector,), (), op.props, [Block() for _ in op.blocks])
        for old, new in zip(op.blocks, made.blocks, strict=True):
            with b.inside(new):
                self._sequence(self._contents(old), loop, onward)
                b.add(loom.YieldOp)
        op.remove()

    def _loop(self, op: loom.LoopOp) -> None:
        b, inner, onward = self.b, op.nested_ops(), next(self._labels)
        weight = 1 + sum(self._weight(each.contents()) for each in op.blocks)
        # One iteration each to find the way back in, to run the fuel out, and to leave.
        self.uncharged += 3 * weight
        self._slots_for([*op.outputs, *(param for block in op.blocks[1:] for param in block.params)])
        jumps = any(each.block is not op.body for each in loom.back_edges(op))
        with b.inside(b.loop(props=op.props).body):
            self._sequence(self._contents(op.body), op, onward)
            if jumps:
                self._set_at(self._is_at(onward), 0)
            for block in op.blocks[1:]:
                self._sequence(self._contents(block), op, onward)
            b.store(self.fuel, left := b.op(arith.Sub, b.load(self.fuel), weight))
            self._point(inner, b.op(arith.Lt, left, 0))
            b.exit_if(b.op(arith.Not, self._is_at(0)), loom.BreakOp)
            b.add(loom.ContinueOp)
        if self._stop:
            self._publish(b.op(arith.Le, SUSPENDED, b.load(self.at)))
        op.remove()

    def _point(self, around: Sequence[Op], exhausted: Value | None = None) -> None:
        """A place to stop at. If the ops around it are collective, all stop there once any has stopped anywhere."""
        b, label = self.b, next(self._labels)
        self._set_at(self._is_at(label), 0)
        if self._stop is None or not any(op.convergent for op in around):
            assert exhausted is not None
            self._set_at(b.op(arith.And, self._is_at(0), exhausted), label | SUSPENDED)
            return
        has_barrier = any(op.convergence_scope() == "workgroup" for op in around)
        with b.only_if(self._is_at(0)):
            if exhausted is not None:
                self._publish(exhausted)
            if has_barrier:
                b.barrier()
            first, phase = b.atomic("or", self._stop, b.zero(U32)).result, b.load(self._phase)
            # An invocation that is quicker past the barrier may have stopped already, but in a later phase.
            stops = b.op(arith.Le, first, phase)
            self._set_at(stops, label | SUSPENDED)
            if has_barrier:
                b.store(self._phase, b.op(arith.Select, stops, phase, b.op(arith.Add, phase, 1)))

    def _publish(self, stopping: Value) -> None:
        assert self._stop is not None
        with self.b.only_if(stopping):
            self.b.atomic("min", self._stop, self.b.load(self._phase))


def _does_something(op: Op) -> bool:
    return not isinstance(op, (loom.YieldOp, loom.NextOp, loom.UnreachableOp)) or bool(op.args)
