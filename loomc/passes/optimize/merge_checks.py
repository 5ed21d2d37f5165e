"""Makes one bounds check serve several neighbouring accesses."""

from __future__ import annotations

from loomc.analysis.aliasing import AliasAnalysis
from loomc.analysis.neighbours import Group, groups_in, indices_at_anchor, vectors_in
from loomc.analysis.ranges import RangeAnalysis, Unproven
from loomc.dialects import arith, loom
from loomc.ir import BOOL, Op, Value, types_of
from loomc.passes.support.base import FunctionPass, remark
from loomc.passes.support.folding import CseBuilder
from loomc.passes.support.lengths import Lengths, families
from loomc.passes.support.regions import all_blocks, can_nest


class MergeChecksPass(FunctionPass):
    """Gathers loads, or stores, at constant distances from each other under one test that all are in bounds. The
    other side of that branch repeats them, for `check-bounds` to guard one by one.

    A branch costs more than the predicates that it replaces, so this is done only where `vectorize` will then join
    the accesses. It needs calls inlined. Results do not change.
    """

    name = "merge-checks"

    def run(self, function: loom.FuncOp) -> None:
        aliases = AliasAnalysis(function)
        found = (group for block in all_blocks(function) for group in groups_in(block, aliases))
        groups = [group for group in found if vectors_in(group, aliases) and can_nest(group.anchor, 2)]
        if not groups:
            return
        unproven = RangeAnalysis(function).survey()
        merger = _Merger(function, aliases, unproven)
        for group in groups:
            if any(unproven[member] for member in group.members):
                merger.merge(group)
        # Until now, the affine expressions that have been worked out could name the results of these.
        for old, new in merger.replaced:
            old.replace_with(*new)


class _Merger:
    def __init__(self, function: loom.FuncOp, aliases: AliasAnalysis, unproven: Unproven) -> None:
        self.b = CseBuilder(function)
        self.aliases, self.unproven, self.lengths = aliases, unproven, Lengths(self.b)
        self.replaced: list[tuple[Op, list[Value]]] = []

    def merge(self, group: Group) -> None:
        b = self.b
        b.before(group.anchor)
        b.made.clear()
        indices = {member: indices_at_anchor(b, group, member, self.aliases) for member in group.members}
        inbounds = self.test(indices)
        if inbounds.constant is False:
            return
        remark(group.anchor, f"one check serves {len(indices)} accesses")
        results = [result for member in indices for result in member.outputs]
        branch = b.branch(inbounds, types_of(results))
        for block, proven in zip(branch.blocks, (True, False), strict=True):
            with b.inside(block):
                copies = [self.copy(member, own, proven) for member, own in indices.items()]
                b.add(loom.YieldOp, [result for copy in copies for result in copy.outputs])
        outputs = iter(branch.outputs)
        self.replaced += [(member, [next(outputs) for _ in member.outputs]) for member in indices]

    def test(self, indices: dict[Op, list[Value]]) -> Value:
        b = self.b
        unproven = (
            (self.lengths.of(step.args[0]), index)
            for member, own in indices.items()
            for step, index in zip(loom.path_of(member.args[0]), own, strict=True)
            if step in self.unproven[member]
        )
        found = families(unproven, self.aliases.affine, lambda total: 0 if total.factors else total.constant >> 28)
        inbounds = b.constant(BOOL, True)
        for family in found:
            inbounds = b.op(arith.And, family.has_room(b, family.member), inbounds)
        return inbounds

    def copy(self, member: Op, indices: list[Value], proven: bool) -> Op:
        b = self.b
        b.span = member.span
        pointer = loom.root_of(member.args[0])
        for step, index in zip(loom.path_of(member.args[0]), indices, strict=True):
            pointer = b.access(pointer, index, proven or step.inbounds)
        return b.add(type(member), (pointer, *member.args[1:]), types_of(member.outputs))
