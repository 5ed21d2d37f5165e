"""Shortens the lives of values, where registers are short."""

from __future__ import annotations

from dataclasses import dataclass

from loomc.analysis import pressure
from loomc.dialects import arith, loom
from loomc.ir import Block, Op
from loomc.passes.optimize.sink_exits import SinkExitsPass
from loomc.passes.optimize.sink_loads import SinkLoadsPass
from loomc.passes.support.base import TunedPass, remark

_CHEAP = (arith.Add, arith.Sub, arith.Mul, arith.Shl, arith.Shr, arith.And, arith.Or, arith.Xor, arith.Convert)
#: A value is worth making again only for a use this many ops after the last.
_FAR = 32


@dataclass(frozen=True)
class SinkPass(TunedPass):
    """In a function that needs more registers than the target's budget, or than `registers` if that is given, moves
    each pure op down to its first use, into branches but not loops. If that is not enough, it computes cheap
    integer ops again at their distant uses. Both apply only where the operands need no more room than the result.
    Where the target asks for them, it runs `sink-loads` first and `sink-exits` last.

    `cse` would undo it. Results do not change.
    """

    name = "sink"
    registers: int = 0

    def run(self, function: loom.FuncOp) -> None:
        ops, budget = function.body.walk(), self.registers or pressure.budget(function, self.machine)
        if sum(pressure.words(value) for op in ops for value in op.outputs) <= budget:
            return
        if self.machine.load_registers:
            SinkLoadsPass(self.target, budget).run(function)
        live = pressure.RegisterPressure(function)
        before = live.peak
        for relieve in (_sink, _rematerialize):
            if live.peak > budget:
                relieve(function.body, live)
                live = pressure.RegisterPressure(function)
        if before > budget:
            remark(function, f"{before} live registers became {live.peak}, for a budget of {budget}")
        if self.machine.holds_loop_results:
            SinkExitsPass(self.target, budget).run(function)


def _extra(op: Op, position: int, live: pressure.RegisterPressure) -> int:
    """The registers that an op's operands would newly hold, if it ran at a later position."""
    return sum(pressure.words(value) for value in set(op.args) if live.dies(value) < position)


def _chain(op: Op, top: Block) -> list[Op]:
    """The ops that hold an op, from the one in a block down to itself."""
    found = [op]
    while found[-1].block is not top:
        found.append(found[-1].block.parent_op())
    return found[::-1]


def _sink(body: Block, live: pressure.RegisterPressure) -> None:
    # An op goes before all that have been moved to the same place, so that it sorts before them too.
    places = {op: (start, 0) for op, start in live.starts.items()}
    fronts: dict[int, Op] = {}
    for op in reversed(body.walk()):
        if not op.pure or op.result.constant is not None or op.result.first_use is None:
            continue
        chains = [_chain(user, op.block) for user in op.result.users()]
        level = 0
        while isinstance(parent := chains[0][level], loom.BranchOp) and all(
            len(chain) > level + 1 and chain[level] is parent and chain[level + 1].block is chains[0][level + 1].block
            for chain in chains
        ):
            level += 1
        target = min((chain[level] for chain in chains), key=places.__getitem__)
        start = places[target][0]
        if isinstance(op, loom.AccessOp) or _extra(op, start, live) <= pressure.words(op.result):
            front = fronts.get(start, target)
            front.block.take([op], front)
            fronts[start], places[op] = op, (start, places[front][1] - 1)


def _rematerialize(body: Block, live: pressure.RegisterPressure) -> None:
    for op in reversed(body.find(*_CHEAP)):
        if op.result.type.kind not in "iu":
            continue
        users = sorted({user for user in op.result.users() if user in live.starts}, key=live.starts.__getitem__)
        value, latest = op.result, live.starts[op]
        for user in users:
            at = live.starts[user]
            if at - latest > _FAR and not _extra(op, at, live):
                copy = type(op)(op.args, [op.result.type], op.props, (), op.span)
                user.block.insert(copy, user)
                value = copy.result
            latest = at
            if value is not op.result and value.op is not None and _sees(user, value.op):
                user.replace_arg(op.result, value)
        if op.result.first_use is None:
            op.remove()


def _sees(user: Op, earlier: Op) -> bool:
    while user.block is not earlier.block and not isinstance(user, loom.FuncOp):
        user = user.block.parent_op()
    return user.block is earlier.block
