"""Starts the loads of a loop's next iteration during this one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from loomc.analysis import pressure
from loomc.analysis.aliasing import AliasAnalysis, AliasClass, reads_buffer
from loomc.analysis.induction import InductionAnalysis
from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import BOOL, Block, Op, Value
from loomc.passes.support.base import TunedPass, remark
from loomc.passes.support.folding import FoldingBuilder, FoldingCloner
from loomc.passes.support.regions import backward_slice, can_nest, loops_in

#: The analysis gives up on longer chains of parameters, and of conditions.
_MOST_SWEEPS, _MOST_CONDITIONS = 4, 8

#: The conditions under which a load runs, each with the value that it must have.
_Path = tuple[tuple[Value, bool], ...]


@dataclass(frozen=True)
class PrefetchPass(TunedPass):
    """In a loop with at least `work` ops to hide their latency behind, makes each load from a storage buffer one
    iteration early and passes its value on as a parameter. The induction variables alone must decide where it reads,
    and whether it does.

    If `checked`, the last iteration loads too, for nothing, which costs less than a branch. The loop must leave the
    buffer alone, and have registers to spare. It needs calls inlined, and bounds not yet checked.
    Results do not change.
    """

    name = "prefetch"
    work: int = 64
    checked: bool = True

    def run(self, function: loom.FuncOp) -> None:
        ops = function.body.walk()
        loops = [loop for loop in loops_in(ops) if not loop.nounroll and can_nest(loop, 4)]
        live, aliases, b = None, None, FoldingBuilder(function)
        for loop in reversed(loops):
            induction = InductionAnalysis(loop)
            if not induction.is_simple:
                continue
            inner = induction.ops
            # A loop within it may run for any time.
            if len(inner) < self.work and not loops_in(inner):
                continue
            live, aliases = live or pressure.RegisterPressure(function), aliases or AliasAnalysis(function, ops)
            ahead = _Ahead(induction, aliases, aliases.clobbered_by(inner), self.checked)
            held = sum(pressure.words(op.result) for loads in ahead.loads.values() for op in loads)
            room = pressure.budget(function, self.machine) - live.within(loop)
            if held and held > min(room, pressure.budget(function, self.machine) // 4):
                remark(loop, f"no prefetch: its loads would hold {held} registers")
            elif held:
                remark(loop, f"{sum(map(len, ahead.loads.values()))} loads start an iteration early")
                ahead.rewrite(b)
            elif ahead.obstacle:
                remark(loop, f"no prefetch: {ahead.obstacle}")


class _Ahead:
    def __init__(
        self, induction: InductionAnalysis, aliases: AliasAnalysis, changed: set[AliasClass], checked: bool
    ) -> None:
        loop, ops, nexts = induction.loop, induction.ops, induction.next_values
        self.loop, self.ops, self.aliases, self.changed = loop, ops, aliases, changed
        #: The values that cannot be worked out an iteration early.
        self.late: set[Value] = set()
        for sweep in count():
            for op in ops:
                if not op.pure or not self.late.isdisjoint(op.args):
                    self.late.update(op.outputs, *(block.params for block in op.blocks))
            more = [param for param, value in nexts.items() if value in self.late and param not in self.late]
            if not more:
                break
            self.late.update(more if sweep < _MOST_SWEEPS else nexts)
        self.nexts = {param: value for param, value in nexts.items() if param not in self.late}
        self.loads: defaultdict[_Path, list[Op]] = defaultdict(list)
        self.obstacle = ""
        path = () if checked else self._only_exit(induction)
        if path is None:
            self.obstacle = "without bounds checks, it needs one exit, at its top"
        else:
            self._survey(loop.body, path)

    def _only_exit(self, induction: InductionAnalysis) -> _Path | None:
        """The condition on which an iteration goes past the loop's first branch, if nothing else can end the loop."""
        guard, leaves = induction.only_guard() or (None, False)
        return ((guard.args[0], not leaves),) if guard and guard.args[0] not in self.late else None

    def _survey(self, block: Block, path: _Path) -> None:
        for op in block.contents():
            if reads_buffer(op):
                if self.aliases.alias_class(op.args[0]) in self.changed:
                    self.obstacle = "the loop may write what it loads"
                elif op.args[0] in self.late:
                    self.obstacle = "an address depends on more than the induction variables"
                else:
                    self.loads[path].append(op)
            elif isinstance(op, loom.IfOp) and op.args[0] not in self.late and len(path) < _MOST_CONDITIONS:
                for inner, truth in zip(op.blocks, (True, False), strict=True):
                    if isinstance(inner.terminator, loom.YieldOp):
                        self._survey(inner, (*path, (op.args[0], truth)))

    def rewrite(self, b: Builder) -> None:
        loop, edge = self.loop, self.loop.body.terminator
        old = [op for loads in self.loads.values() for op in loads]
        b.before(loop)
        firsts = self._fetch(b, dict(zip(loop.body.params, loop.args, strict=True)))
        b.before(self._place(old))
        stepper = FoldingCloner(b)
        stepper.run(backward_slice(self.nexts.values(), self.ops))
        following = self._fetch(b, dict(zip(self.nexts, stepper.copies(self.nexts.values()), strict=True)))
        loop.set_args([*loop.args, *firsts])
        edge.set_args([*edge.args, *following])
        for op in old:
            op.replace_with(loop.body.add_param(op.result.type))

    def _place(self, loads: list[Op]) -> Op:
        """Where the next loads go: after the last use of these if that is early, so that they share registers."""
        body, order = self.loop.body, {op: position for position, op in enumerate(self.ops)}
        last = max((user for op in loads for user in op.result.users()), key=order.__getitem__, default=loads[0])
        late = order[last] > len(order) // 2 and not loops_in(self.ops[order[last] :])
        op = max(loads, key=order.__getitem__) if late else last
        while op.block is not body:
            op = op.block.parent_op()
        return op.following or op

    def _fetch(self, b: Builder, params: dict[Value, Value]) -> Sequence[Value]:
        """The loads of the iteration that has these parameters."""
        cloner = FoldingCloner(b)
        found: list[Value] = []
        cloner.bind(params, params.values())
        needed = [value for path in self.loads for value, _ in path]
        needed += [op.args[0] for loads in self.loads.values() for op in loads]
        cloner.run(backward_slice(needed, self.ops))
        for path, loads in self.loads.items():
            runs = b.constant(BOOL, True)
            for value, truth in path:
                (copy,) = cloner.copies([value])
                runs = b.op(arith.And, copy if truth else b.op(arith.Not, copy), runs)
            branch = None if runs.constant else b.when(runs, [b.zero(op.result.type) for op in loads])
            with b.inside(*((branch.blocks[0], None) if branch else (b.block, b.anchor))):
                cloner.run(loads)
                values = cloner.copies(op.result for op in loads)
                if branch:
                    b.add(loom.YieldOp, values)
            found += branch.outputs if branch else values
        return found
