"""Dead code elimination."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from loomc.dialects import loom, tile
from loomc.ir import Block, Op, Terminator, Value
from loomc.passes.support.base import FunctionPass
from loomc.support.stack import recursive


class DcePass(FunctionPass):
    """Removes the ops, results and loop parameters that no effect depends on, and the stores to
    variables that nothing reads.

    A loop without effects is assumed to end. Results do not change.
    """

    name = "dce"

    def run(self, function: loom.FuncOp) -> None:
        remove_dead(function, {})


def remove_dead(function: loom.FuncOp, readers: Mapping[Op, Sequence[Op]]) -> None:
    """The effect of an op that has `readers` counts only if one of those stays."""
    _Liveness(function, readers).sweep(function.body)


class _Liveness:
    def __init__(self, function: loom.FuncOp, readers: Mapping[Op, Sequence[Op]]) -> None:
        self.live: set[Op | Value] = {function}
        self.pending: list[Op | Value] = []
        #: What must stay if an op or a value stays, beside operands and parents.
        self.needs: defaultdict[Op | Value, list[Op | Value]] = defaultdict(list)
        #: The values that a loop or a terminator passes its operands to.
        self.targets: dict[Op, Sequence[Value]] = {}
        for op in function.body.walk():
            if not op.pure and op not in readers:
                self._survey(op)
        for op, own in readers.items():
            for reader in own:
                self.needs[reader].append(op)
        self._mark()

    def _survey(self, op: Op) -> None:
        if isinstance(op, loom.StoreOp) and isinstance((root := loom.root_of(op.args[0])).op, loom.VarOp):
            self.needs[root].append(op)
        elif isinstance(op, loom.JumpOp):
            self.targets[op] = op.targets()
            for value, target in zip(op.args, self.targets[op], strict=True):
                self.needs[target].append(value)
            if isinstance(op, (loom.BreakOp, loom.ContinueOp)):
                self.needs[loom.loops_around(op)[0]].append(op)
        elif isinstance(op, tile.MapOp):
            self.needs[op] += [op.result, op.blocks[0].terminator, *op.blocks[0].params]
        elif op.has_side_effects and not isinstance(op, loom.UnreachableOp):
            self.pending.append(op)

    def _mark(self) -> None:
        live, pending, needs = self.live, self.pending, self.needs
        blocks: set[Block] = set()
        while pending:
            item = pending.pop()
            if item in live:
                continue
            live.add(item)
            if item in needs:
                pending += needs[item]
            if isinstance(item, Value):
                if item.op is not None and not isinstance(item.op, loom.GlobalOp):
                    pending.append(item.op)
                continue
            if item not in self.targets:
                pending += item.args
            if item.block not in blocks:
                blocks.add(item.block)
                pending.append(item.block.parent_op())

    @recursive
    def sweep(self, block: Block) -> None:
        live = self.live
        for op in block.contents():
            if op not in live and not isinstance(op, Terminator):
                op.remove()
                continue
            if op in self.targets and not live.issuperset(self.targets[op]):
                op.keep_args([target in live for target in self.targets[op]])
            if op.blocks:
                op.keep_results([result in live for result in op.outputs])
                for inner in op.blocks:
                    inner.keep_params([param in live for param in inner.params])
                    self.sweep(inner)
