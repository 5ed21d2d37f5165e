"""Builds the reverse sweep, after the ops of the kernel, which stay as the forward sweep."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import nullcontext
from functools import cached_property

from loomc.analysis.uniformity import UniformityAnalysis
from loomc.dialects import arith, loom
from loomc.ir import U32, Block, Op, Terminator, Value, promoted
from loomc.passes.lower.differentiate.activity import Activity
from loomc.passes.lower.differentiate.broadcasts import AddOp
from loomc.passes.lower.differentiate.derivatives import nothing, of_extreme, of_factors, plus, pull_back
from loomc.passes.lower.differentiate.gathering import Gathered, from_ids, gather, indices_of
from loomc.passes.lower.differentiate.ownership import Ownership
from loomc.passes.lower.differentiate.primals import Primals
from loomc.passes.lower.differentiate.rules import Rule, RuleOp
from loomc.passes.lower.differentiate.shadows import Shadows
from loomc.passes.lower.differentiate.structure import block_of, differ, exit_of
from loomc.passes.lower.lower_tiles.deferred import ProductOp, Slots
from loomc.passes.support.folding import FoldingBuilder
from loomc.support.diagnostics import CompileError
from loomc.support.stack import recursive

#: The iterations that a loop is taken to have, in weighing a variable's loads against its stores.
_ITERATIONS = 8


class Reverser:
    def __init__(
        self,
        activity: Activity,
        axes: Collection[int],
        subgroups: bool,
        zeroed: Iterable[int],
        discarded: Iterable[int],
    ) -> None:
        self.activity, self.memory, self.kernel = activity, activity.memory, activity.memory.kernel
        self.b = b = FoldingBuilder(self.kernel)
        self.shadows = Shadows(b, self.memory, Ownership(self.memory, axes))
        varying, loads = from_ids(self.memory), filter(self.memory.is_fixed, self.kernel.body.walk())
        #: The loads for which a whole subgroup is likely to have one element.
        self._broadcasts = {op for op in loads if subgroups and op.args[0] not in varying}
        self.gathered = gather(activity, self._broadcasts)
        self.primals = Primals(b, self.memory)
        self.rules: list[Rule] = []
        self._groups = {load: each for each in self.gathered for load in each.loads}
        self._flushed: defaultdict[Op, list[Gathered]] = defaultdict(list)
        for each in self.gathered:
            self._flushed[each.first] += [each] * (not each.is_shared)
        #: A gradient is a sum of what its own block has added, and of a variable for the blocks within that.
        self._sums: dict[Value | Gathered, Value] = {}
        self._variables: dict[Value | Gathered, Value] = {}
        #: For each store that is undone, the old value, and what says whether to store that.
        self._undone: dict[Op, tuple[Value, Value | None]] = {}
        #: The loads whose gradient finds a zero in memory, and the stores whose gradient need not leave one there.
        self._first = {op for at in zeroed for op in self._only_accesses(at, loom.LoadOp)}
        self._last = {op for at in discarded for op in self._only_accesses(at, loom.StoreOp)}
        self._plan_undoing()
        #: The ops of the forward sweep.
        self.forward = {*self.kernel.body.walk()}

    def run(self) -> None:
        b, body = self.b, self.kernel.body
        with self.primals.reversing(body, body):
            b.span = body.terminator.span
            body.terminator.remove()
            if any(loom.space_of(each) == "workgroup" for each in self.primals.restored):
                b.barrier()
            self._ops(body)
            for each in self.gathered:
                if each.is_shared and (d := self._take(each)):
                    b.span = each.loads[0].span
                    self.shadows.add_together(self._place(each.loads[0]), d)
            b.add(loom.ReturnOp)

    def _only_accesses(self, position: int, kind: type[Op]) -> list[Op]:
        """All the accesses to a buffer, if they are of one kind, and no two reach one element's gradient."""
        variable = self.memory.of(self.memory.arguments[position])
        ops = [*self.memory.reads.get(variable, ()), *self.memory.writes.get(variable, ())]
        groups = {self._groups.get(op) or Gathered(op, False, [op]): None for op in ops}
        is_plain = all(isinstance(op, kind) for op in ops) and not any(each.is_shared for each in groups)
        return ops if is_plain and self.shadows.is_once([(each.first, each.loads[0]) for each in groups]) else []

    def _plan_undoing(self) -> None:
        """Where a variable is loaded more often than it is stored, it is less to save what each store overwrites."""
        b, memory = self.b, self.memory

        def weight(ops: Iterable[Op]) -> int:
            return sum(_ITERATIONS ** len(loom.loops_around(op)) for op in ops)

        for variable, stores in memory.writes.items():
            loads, space = memory.reads.get(variable, []), loom.space_of(variable)
            is_plain = all(isinstance(op, (loom.LoadOp, loom.StoreOp)) for op in (*loads, *stores))
            if space == "storage" or not stores or not is_plain or weight(loads) <= weight(stores):
                continue
            # The whole workgroup may store to such an element at once, and to load it first would be a race.
            if space == "workgroup" and any(all(x.constant is not None for x in indices_of(op)) for op in stores):
                continue
            self.primals.restored.add(variable)
            for op in stores:
                b.before(op)
                old = b.load(op.args[0])
                # Of several invocations that store the same value, some may find it there already.
                self._undone[op] = old, None if self.shadows.is_owned(op) else differ(b, [old], op.args[1])

    # Gradients of values

    def _add(self, target: Value | Gathered, d: Value | None) -> None:
        b = self.b
        if d is None or (isinstance(target, Value) and not self.activity.has_gradient(target)):
            return
        block = block_of(target) if isinstance(target, Value) else target.first.block
        d = b.convert(d, promoted(target.type)) if isinstance(target, Value) else d
        if b.block is self.primals.frames[block].reverse:
            self._sums[target] = plus(b, self._sums[target], d) if target in self._sums else d
            return
        if target not in self._variables:
            with self.primals.at_start(block):
                self._variables[target] = b.var(nothing(b, d.type))
        self.shadows.add(self._variables[target], d, True)

    def _add_each(self, values: Iterable[Value], gradients: Iterable[Value | None]) -> None:
        for value, d in zip(values, gradients, strict=True):
            self._add(value, d)

    def _take(self, target: Value | Gathered) -> Value | None:
        """The whole gradient, once all its users have been reversed. It is None if they gave none."""
        parts = [self._sums.pop(target)] if target in self._sums else []
        parts += [self.b.load(self._variables.pop(target))] if target in self._variables else []
        return self.b.reduce(arith.Add, parts) if parts else None

    # Control flow

    @recursive
    def _ops(self, block: Block, skipped: Op | None = None) -> None:
        frame = self.primals.frames[block]
        for op in reversed(frame.positions):
            if op is not skipped and not isinstance(op, Terminator):
                frame.current = op
                self._op(op)

    def _branch(self, op: loom.BranchOp) -> None:
        b, results = self.b, [*map(self._take, op.outputs)]
        reverse = b.add(type(op), [self.primals(op.args[0])], (), op.props, [Block() for _ in op.blocks])
        for block, own in zip(op.blocks, reverse.blocks, strict=True):
            with self.primals.reversing(block, own):
                self._add_each(block.terminator.args, results)
                self._ops(block)
                b.add(loom.YieldOp)

    def _loop(self, loop: loom.LoopOp) -> None:
        b, body, leaving = self.b, loop.body, exit_of(loop)
        assert leaving
        carried = {each: b.var(nothing(b, each.type)) for each in body.params if self.activity.has_gradient(each)}
        for value, d in zip(leaving.args, [*map(self._take, loop.outputs)], strict=True):
            if value in carried and d:
                self.shadows.add(carried[value], d, True)
            else:
                self._add(value, d)
        count = self.primals(self.primals.trip_counts[loop])

        def iterate(done: Value) -> None:
            with self.primals.reversing(body, b.block, b.op(arith.Sub, b.op(arith.Sub, count, 1), done)):
                for param, variable in carried.items():
                    self._add(body.terminator.args[param.index], b.load(variable))
                self._ops(body, leaving.block.parent_op())
                for param, variable in carried.items():
                    b.store(variable, self._take(param) or nothing(b, param.type))

        b.count(b.zero(U32), count, 1, iterate)
        for param, variable in carried.items():
            self._add(loop.args[param.index], b.load(variable))

    # Other ops

    def _op(self, op: Op) -> None:
        b = self.b
        b.span = op.span or b.span
        if isinstance(op, loom.BranchOp):
            self._branch(op)
        elif isinstance(op, loom.LoopOp):
            self._loop(op)
        elif op.accesses_memory:
            self._access(op)
        elif op.ordered_spaces():
            if self._shares_memory:
                b.add(type(op), props=op.props)
        elif isinstance(op, RuleOp):
            self._rule(op)
        elif isinstance(op, ProductOp):
            self._product(op)
        elif isinstance(op, (arith.Min, arith.Max)):
            for operand, share in of_extreme(b, op, d, self.primals) if (d := self._take(op.result)) else ():
                self._add(operand, share)
        elif op.outputs and (d := self._take(op.result)):
            if op.convergent and not self._divergent.keys().isdisjoint(loom.loops_around(op)):
                problem = "cannot differentiate a subgroup operation in a loop that its invocations may leave apart"
                raise CompileError(problem, op.span)
            self._add_each(op.args, pull_back(b, op, d, self.primals))
        for each in self._flushed.get(op, ()):
            if d := self._take(each):
                self._scatter(each.loads[0], d, any(x.block is op.block for x in each.loads))

    @cached_property
    def _divergent(self) -> dict[Op, Op]:
        return UniformityAnalysis(self.kernel, within_subgroup=True).divergent

    @cached_property
    def _shares_memory(self) -> bool:
        """Whether the reverse sweep needs the kernel's barriers."""
        stores = (op for ops in self.memory.writes.values() for op in ops if loom.space_of(op.args[0]) != "function")
        return any(op in self._undone or self.activity.has_shadow(op) for op in stores)

    def _place(self, op: Op) -> Value:
        return self.shadows.place(op, [*map(self.primals, indices_of(op))])

    def _scatter(self, load: Op, d: Value, has_run: bool = True) -> None:
        b, place, is_owned = self.b, self._place(load), self.shadows.is_owned(load)
        if load in self._broadcasts and not is_owned:
            b.add(AddOp, (place, d))
            return
        # Only a load that has run shows that the element exists, and is this invocation's.
        with nullcontext() if has_run else b.only_if(differ(b, [d])):
            if load in self._first:
                b.store(place, b.op(arith.Add, d, 0.0))
            else:
                self.shadows.add(place, d, is_owned)

    def _access(self, op: Op) -> None:
        b, shadows = self.b, self.shadows
        d = self._take(op.result) if op.outputs else None
        if not op.pointers_written():
            if d and op in self._groups:
                self._add(self._groups[op], d)
            elif d:
                self._scatter(op, d)
            return
        operation = op.operation if isinstance(op, loom.AtomicOp) else "store"
        if d:
            raise order_error(op)
        if not self.activity.has_shadow(op):
            pass
        elif op in self._last:
            self._add(op.args[1], b.load(self._place(op)))
        elif operation in ("store", "exchange"):
            self._add(op.args[1], shadows.take(self._place(op), shadows.is_owned(op)))
        elif operation in ("add", "sub"):
            d = b.load(self._place(op))
            self._add(op.args[1], d if operation == "add" else b.op(arith.Neg, d))
        else:
            raise CompileError(f"cannot differentiate an atomic {operation.replace('_', '-')}", op.span)
        if op in self._undone:
            old, changed = self._undone[op]
            place, value = self.primals(op.args[0]), self.primals(old)
            with b.only_if(self.primals(changed)) if changed else nullcontext():
                b.store(place, value)

    def _product(self, op: ProductOp) -> None:
        taken, total = [*map(self._take, op.outputs)], op.matrices()[2]
        self._add_each(total.values, taken)
        if any(taken):
            d = Slots(total.layout, tuple([each or nothing(self.b, total.values[0].type) for each in taken]))
            for factor, share in [*of_factors(self.b, op, d, self.primals, self.activity.has_gradient)]:
                self._add(factor, share)

    def _rule(self, op: RuleOp) -> None:
        b, taken = self.b, [*map(self._take, op.outputs)]
        if not any(taken):
            return
        self.rules.append(op.rule)
        arguments = op.args[len(op.outputs) :]
        given = [*map(self.primals, arguments)]
        gradients = [d or b.zero(each.type) for d, each in zip(taken, op.outputs, strict=True)]
        with b.only_if(differ(b, [*filter(None, taken)])):
            self._add_each(arguments, op.rule.apply(b, given, gradients))


def order_error(op: Op) -> CompileError:
    problem = "cannot differentiate what depends on the result of this atomic"
    return CompileError(problem, op.span, "invocations may reach it in another order when the kernel is repeated")
