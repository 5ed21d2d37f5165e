"""Loop-invariant code motion."""

from __future__ import annotations

from dataclasses import dataclass

from loomc.analysis import pressure
from loomc.analysis.affine import AffineAnalysis, AffineExpr
from loomc.analysis.aliasing import AliasAnalysis
from loomc.dialects import arith, loom
from loomc.ir import U32, Op, Terminator, Value
from loomc.passes.support.base import TunedPass, remark
from loomc.passes.support.folding import CseBuilder
from loomc.passes.support.regions import loops_in

_FREE = (loom.AccessOp, loom.ExtractOp, loom.ConstructOp)


@dataclass(frozen=True)
class LicmPass(TunedPass):
    """Moves out of a loop the work that is the same in every iteration: pure ops, loads of memory that the loop
    leaves alone, and the invariant terms of an index. It stops where the registers would run out, and leaves what is
    in a branch.

    A load that follows an exit moves only if `checked`, since it might then be out of bounds. It needs calls inlined,
    and bounds not yet checked. Results do not change.
    """

    name = "licm"
    checked: bool = True

    def run(self, function: loom.FuncOp) -> None:
        ops = function.body.walk()
        loops = loops_in(ops)
        if not loops:
            return
        live, aliases, b = pressure.RegisterPressure(function), AliasAnalysis(function, ops), CseBuilder(function)
        budget = pressure.budget(function, self.machine)
        for loop in reversed(loops):
            self._hoist(b, loop, aliases, budget - live.within(loop))

    def _hoist(self, b: CseBuilder, loop: loom.LoopOp, aliases: AliasAnalysis, room: int) -> None:
        inner = loop.nested_ops()
        changed = aliases.clobbered_by(inner)
        varying = {param for block in loop.blocks for param in block.params}
        varying.update(value for op in inner if op.block not in loop.blocks for value in op.outputs)
        fixed: list[Op] = []
        certain = True
        for op in [op for block in loop.blocks for op in block.contents()]:
            if isinstance(op, loom.LoadOp):
                safe = certain or self.checked or pressure.reads_parameter(op)
                promised = any(step.inbounds for step in loom.path_of(op.args[0]))
                movable = safe and not promised and aliases.alias_class(op.args[0]) not in changed
            else:
                movable = op.pure
                certain = certain and not op.blocks and not isinstance(op, Terminator)
            if movable and varying.isdisjoint(op.args):
                fixed.append(op)
            else:
                varying.update(op.outputs)
        # What costs nothing where it is would only take a register outside, unless something that moves needs it.
        moving: set[Op] = set()
        for op in reversed(fixed):
            if not _is_free(op) or not moving.isdisjoint(op.result.users()):
                moving.add(op)
        held = sum(pressure.words(op.result) for op in moving if not moving.issuperset(op.result.users()))
        if held > room:
            reason = f"they would take {held} registers, and {max(room, 0)} are free"
            return remark(loop, f"{len(moving)} invariant ops stay: {reason}")
        if moving:
            remark(loop, f"moved {len(moving)} ops out of the loop")
            loop.block.take([op for op in fixed if op in moving], loop)
        staying = {op.result for op in inner if op.parent is not loop.block and op.outputs}
        _regroup(b, loop, inner, varying | staying, room - held)


def _is_free(op: Op) -> bool:
    adds_constant = isinstance(op, arith.Add) and op.args[1].constant is not None and op.result.type.kind != "f"
    return adds_constant or isinstance(op, _FREE)


def _regroup(b: CseBuilder, loop: loom.LoopOp, inner: list[Op], within: set[Value], room: int) -> None:
    """Add up the fixed terms of each index before the loop."""
    affine, bases = AffineAnalysis(), dict[object, Value]()
    b.made.clear()
    for op in inner:
        if not isinstance(op, loom.AccessOp) or op.block is not loop.body or op.args[1].type is not U32:
            continue
        total = affine.of(op.args[1])
        fixed = AffineExpr({value: factor for value, factor in total.factors.items() if value not in within}, 0)
        rest = {value: factor for value, factor in total.factors.items() if value in within}
        if not rest or not _is_scattered(op.args[1], within):
            continue
        if fixed.terms not in bases:
            if len(bases) >= room:
                continue
            b.before(loop)
            bases[fixed.terms] = fixed.build(b)
        b.before(op)
        op.set_args([op.args[0], b.op(arith.Add, AffineExpr(rest, total.constant).build(b), bases[fixed.terms])])


def _is_scattered(index: Value, within: set[Value]) -> bool:
    """Whether the loop adds several fixed terms to an index, one at a time."""
    pending, count = [index], 0
    for value in pending:
        if value not in within:
            count += value.constant is None
        elif isinstance(value.op, (arith.Add, arith.Sub)) and len(pending) < 16:
            pending += value.op.args
    return count > 1
