"""Predicated unrolling: starts together the loads of several iterations, of which some may not happen."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from loomc.analysis.aliasing import AliasAnalysis, reads_buffer
from loomc.analysis.induction import InductionAnalysis
from loomc.dialects import arith, loom
from loomc.ir import BOOL, Array, Op, Value, types_of
from loomc.passes.support.folding import CseBuilder, FoldingCloner
from loomc.passes.support.regions import backward_slice, can_nest

#: How many pairs of a load and a store in one iteration may need their indices compared.
_MOST_RIVALS = 4


def batch_of(loop: loom.LoopOp, aliases: AliasAnalysis) -> Batch | None:
    """The loop must have one exit, at its top, which its induction variables decide. Bounds must be checked later."""
    induction = InductionAnalysis(loop)
    if not induction.is_simple or not can_nest(loop, 2) or loop.body.find(loom.ReturnOp):
        return None
    if any(op.convergent or op.ordered_spaces() for op in induction.ops):
        return None
    if len(guards := induction.guards()) != 1 or len(loom.loop_exits(loop.body)) != 2:
        return None
    batch = Batch(induction, *guards[0], aliases)
    return batch if batch.is_possible(induction) else None


class Batch:
    """A loop, and its *early* loads, whose addresses follow from the induction variables and from other early loads."""

    def __init__(self, induction: InductionAnalysis, guard: Op, leaves: bool, aliases: AliasAnalysis) -> None:
        self.loop, self.ops, self.guard, self.leaves = induction.loop, induction.ops, guard, leaves
        self.body = self.loop.body.contents()
        #: The induction variables, with their next values.
        self.nexts = {x: y for x, y in induction.next_values.items() if x in induction.steps and y in induction.linear}
        writes = [(op, each) for op in self.ops for each in op.pointers_written()]
        #: For each early load, the ops that may write what it reads.
        self.loads: dict[Op, list[Op]] = {}
        self.late = {param for param in self.loop.body.params if param not in self.nexts}
        for op in self.ops:
            if reads_buffer(op) and op.block is self.loop.body and op.args[0] not in self.late and _is_checked(op):
                own = aliases.alias_class(op.args[0])
                self.loads[op] = [write for write, pointer in writes if aliases.alias_class(pointer) == own]
            elif not op.pure or not self.late.isdisjoint(op.args):
                self.late.update(op.outputs)

    def is_possible(self, induction: InductionAnalysis) -> bool:
        guard, moving = self.guard, {op for op in self.loads if op.args[0] in induction.varying}
        if not moving or guard.outputs or len(guard.blocks[self.leaves].contents()) > 1:
            return False
        # The bound may be loaded anew for each test.
        if not all(op.pure or (op in self.loads and op not in moving) for op in self.body[: self.body.index(guard)]):
            return False
        pairs = [(load, write) for load, rivals in self.loads.items() for write in rivals]
        if len(pairs) > _MOST_RIVALS or not all(_are_comparable(*each) for each in pairs):
            return False
        return self.late.isdisjoint([guard.args[0], *(_index(write) for _, write in pairs)])

    def unroll(self, b: CseBuilder, factor: int) -> None:
        """Put the unrolled loop before this one. That is left to exit, or to take over where a load came too early."""
        loop = self.loop
        b.before(loop)
        b.span = loop.span
        main = b.loop(loop.args, types_of(loop.args))
        loop.set_args(main.outputs)
        main.keep_rolled()
        loop.keep_rolled()
        values: Sequence[Value] = main.body.params
        with b.inside(main.body):
            copies = [FoldingCloner(b) for _ in range(factor)]
            copies[0].bind(loop.body.params, values)
            for earlier, copy in pairwise(copies):
                copy.bind(self.nexts, [self._ahead(earlier, each) for each in self.nexts.values()])
            masks = self._start_loads(b, copies, values)
            clashes = [b.op(arith.And, self._clashes(b, copies[: at + 1]), masks[at]) for at in range(factor)]
            if (clash := b.reduce(arith.Or, clashes)).constant is not False:
                b.exit_if(clash, loom.BreakOp, values)
            rest = [op for op in self.body if op is not self.guard and op not in self.loads]
            for copy, mask in zip(copies, masks, strict=True):
                if not mask.constant:
                    b.exit_if(b.op(arith.Not, mask), loom.BreakOp, values)
                copy.bind(loop.body.params, values)
                copy.run(rest)
                values = copy.copies(loop.body.terminator.args)
            b.add(loom.ContinueOp, values)

    def _start_loads(self, b: CseBuilder, copies: list[FoldingCloner], params: Sequence[Value]) -> list[Value]:
        """Build the first copy's exit and all the early loads, and return whether each copy's iteration happens."""
        masks = [b.constant(BOOL, True)] * len(copies)
        #: By pointer, the copy that has loaded through it, and the value, which serves the later copies too.
        loaded: dict[Value, tuple[int, Value]] = {}
        for op in self.body:
            if op is self.guard:
                tests = [self._ahead(copy, op.args[0]) for copy in copies]
                tests = [b.op(arith.Not, each) for each in tests] if self.leaves else tests
                b.exit_if(b.op(arith.Not, tests[0]), loom.BreakOp, params)
                for at in range(1, len(copies)):
                    masks[at] = b.op(arith.And, tests[at], masks[at - 1])
            for at, copy in enumerate(copies if op in self.loads else ()):
                if (pointer := self._ahead(copy, op.args[0])) not in loaded or loaded[pointer][0] > at:
                    b.span = op.span
                    loaded[pointer] = at, _load_if(b, masks[at], pointer)
                copy.values[op.result] = loaded[pointer][1]
        return masks

    def _ahead(self, copy: FoldingCloner, value: Value) -> Value:
        """What a value that is not late will be in a copy."""
        copy.run(backward_slice([value], self.ops))
        return copy.values.get(value, value)

    def _clashes(self, b: CseBuilder, copies: list[FoldingCloner]) -> Value:
        """Whether a store that comes before one of the last copy's early loads may be to the same element."""
        found = b.constant(BOOL, False)
        for load, rivals in self.loads.items():
            for write in rivals:
                for copy in copies if self.ops.index(write) < self.ops.index(load) else copies[:-1]:
                    indices = self._ahead(copies[-1], _index(load)), self._ahead(copy, _index(write))
                    found = b.op(arith.Or, b.op(arith.Eq, *indices), found)
        return found


def _load_if(b: CseBuilder, mask: Value, pointer: Value) -> Value:
    if mask.constant:
        return b.load(pointer)
    branch = b.when(mask, [b.zero(loom.pointee_of(pointer))])
    with b.inside(branch.blocks[0]):
        b.add(loom.YieldOp, [b.load(pointer)])
    return branch.result


def _is_checked(load: Op) -> bool:
    return not any(step.inbounds for step in loom.path_of(load.args[0]))


def _index(access: Op) -> Value:
    return loom.path_of(access.args[0])[0].args[1]


def _are_comparable(load: Op, write: Op) -> bool:
    """Whether they are to single elements of arrays with one stride, and so meet only if their indices are equal."""
    if not isinstance(write, (loom.StoreOp, loom.AtomicOp)) or not all(loom.path_of(x.args[0]) for x in (load, write)):
        return False
    one, other = (loom.pointee_of(loom.root_of(each.args[0])) for each in (load, write))
    return isinstance(one, Array) and isinstance(other, Array) and one.stride == other.stride
