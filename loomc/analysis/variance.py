"""Which values differ between the iterations of a parallel loop, and how each op can run for all of them at once."""

from __future__ import annotations

from loomc.dialects import loom
from loomc.ir import Block, Op, Terminator, Value
from loomc.support.stack import recursive


class VarianceAnalysis:
    """The iterations are called copies here. A variable that is `varying` needs one instance for each copy.

    A *divergent* branch is one whose operand varies. Its blocks run for all copies, each under a predicate.
    """

    def __init__(self, loop: loom.LoopOp, ops: list[Op], speculates: bool) -> None:
        """`ops` is the work in the loop's body. `speculates` says that a load out of bounds does no harm."""
        self.varying: set[Value] = set(loop.body.params)
        #: The branches and loops that copies leave at different times, and so must go through one after the other.
        self.serial: set[Op] = set()
        #: The ops that must not run for a copy whose predicate is false.
        self.guarded: set[Op] = set()
        self._loop, self._speculates = loop, speculates
        self._owners = _owners(loop)
        settled = -1
        while settled < (settled := len(self.varying) + len(self.serial) + len(self.guarded)):
            self._ops(ops, None)

    def is_repeated(self, op: Op) -> bool:
        """Whether an op without blocks runs once for each copy, rather than once for all."""
        is_idempotent = not op.has_side_effects or isinstance(op, (loom.StoreOp, loom.BarrierOp, loom.RequireOp))
        return not is_idempotent or op in self.guarded or not self.varying.isdisjoint((*op.args, *op.outputs))

    def is_divergent(self, op: Op) -> bool:
        """A fallback is right for any copy, so all of them take it if one must."""
        is_shared = isinstance(op, loom.IfOp) and op.fallback
        return isinstance(op, loom.BranchOp) and op.args[0] in self.varying and not is_shared

    @recursive
    def _ops(self, ops: list[Op], divergent: Op | None) -> None:
        """`divergent` is the innermost such branch around the ops."""
        for op in ops:
            if op in self.serial:
                self._serial(op, divergent)
            elif op.blocks:
                self._structure(op, divergent)
            elif isinstance(op, Terminator):
                self._pass(op)
            else:
                if divergent and self._needs_guard(op, divergent):
                    self.guarded.add(op)
                if self.is_repeated(op):
                    self.varying.update(op.outputs, self._private_writes(op))

    def _structure(self, op: Op, divergent: Op | None) -> None:
        self._pass(op)
        if self.is_divergent(op):
            self.varying.update(op.outputs)
            divergent = op
            if any(map(loom.loop_exits, op.blocks)):
                self.serial.add(loom.loops_around(op)[0])
            elif not _can_predicate(op):
                self.serial.add(op)
        for block in op.blocks:
            self._ops(block.contents(), divergent)

    def _pass(self, op: Op) -> None:
        if isinstance(op, loom.JumpOp):
            self.varying.update(target for x, target in zip(op.args, op.targets(), strict=True) if x in self.varying)

    def _serial(self, op: Op, divergent: Op | None) -> None:
        self.varying.update(op.outputs, *map(self._private_writes, op.nested_ops()))
        if divergent:
            self.guarded.add(op)

    def _private_writes(self, op: Op) -> list[Value]:
        return [root for root in map(loom.root_of, op.pointers_written()) if root in self._owners]

    def _needs_guard(self, op: Op, divergent: Op) -> bool:
        if op.pure or isinstance(op, (loom.VarOp, loom.BarrierOp, loom.ScheduleMarkerOp)):
            return False
        if not op.accesses_memory:
            return True
        steps = [step for pointer in op.pointers() for step in loom.path_of(pointer)]
        if not self._speculates or any(step.inbounds for step in steps):
            return True
        # What a copy writes to a variable that lives only under its predicate is seen by nothing else.
        owners = [self._owners.get(loom.root_of(pointer)) for pointer in op.pointers_written()]
        is_inside = all(owner and divergent in _ops_around(owner, self._loop) for owner in owners)
        # Other invocations see workgroup memory, but around a barrier they all have the same predicate.
        is_shared = any(loom.space_of(pointer) == "workgroup" for pointer in op.pointers_written())
        return not is_inside or (is_shared and not any(each.convergent for each in divergent.nested_ops()))


def _can_predicate(branch: Op) -> bool:
    is_plain = isinstance(branch, loom.IfOp) and len(loom.yields(branch)) == 2
    return is_plain and not any(each.type.is_aggregate for each in branch.outputs)


def _ops_around(block: Block, loop: Op) -> list[Op]:
    """From the outermost within a loop."""
    found = []
    while (op := block.parent_op()) is not loop:
        found.append(op)
        block = op.block
    return found[::-1]


def _owners(loop: loom.LoopOp) -> dict[Value, Block]:
    """The variables that each copy has for itself, each with the block outside which it holds nothing."""
    found: dict[Value, Block] = {}
    chains: dict[Value, list[Block]] = {}
    for op in loop.body.walk():
        if isinstance(op, loom.VarOp):
            found[op.result] = op.block
        for root in (loom.root_of(each) for each in op.pointers() if loom.space_of(each) == "workgroup"):
            own = [*(each.block for each in _ops_around(op.block, loop)), op.block]
            chains[root] = [each for each, other in zip(chains.get(root, own), own, strict=False) if each is other]
    for root, chain in chains.items():
        # It keeps its contents from one iteration of an inner loop to the next.
        repeats = (at for at, each in enumerate(chain) if at and isinstance(each.parent_op(), loom.LoopOp))
        found[root] = chain[next(repeats, len(chain)) - 1]
    return found
