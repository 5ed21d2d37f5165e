"""Finds a block's loads, and stores, that lie at constant distances in a buffer and can run together."""

from __future__ import annotations

import math

from loomc.analysis.affine import Terms, offset_by, signed
from loomc.analysis.aliasing import AliasAnalysis, AliasClass
from loomc.dialects import loom
from loomc.dialects.builder import Builder
from loomc.ir import U32, Block, Op, Scalar, Sequential, Type, Value, scalar_of

#: Bringing accesses together keeps their values in registers, so a group holds at most this much, and is closed
#: once this many other ops have gone by.
_MOST_BYTES = 256
_WIDEST_GAP = 48
#: Offsets within a group are far too small to wrap an index that is in bounds.
_FARTHEST = 1 << 28
#: Of vectors, in bytes.
_WIDTHS = (16, 8, 4)


class Group:
    def __init__(self, alias_class: AliasClass) -> None:
        self.alias_class = alias_class
        #: In program order.
        self.members: list[Op] = []
        self.size = self.latest = 0
        #: Of loads: the pointers that may be written through after the first.
        self.passed: list[Value] = []

    @property
    def anchor(self) -> Op:
        """Where they can all run: loads at the first, and stores at the last."""
        return self.members[0 if isinstance(self.members[0], loom.LoadOp) else -1]


def groups_in(block: Block, aliases: AliasAnalysis) -> list[Group]:
    """Those with several members. A group's accesses may move to its anchor whether or not other groups' do."""
    found: list[Group] = []
    active: dict[object, Group] = {}
    for position, op in enumerate(block.contents()):
        if op.pure:
            continue
        active = {key: group for key, group in active.items() if position - group.latest <= _WIDEST_GAP}
        if not isinstance(op, (loom.LoadOp, loom.StoreOp)):
            if active and not _is_inert(op, aliases, {group.alias_class for group in active.values()}):
                active.clear()
            continue
        pointer, writes = op.args[0], isinstance(op, loom.StoreOp)
        held, alias_class = loom.pointer_type(pointer), aliases.alias_class(pointer)
        for key, group in list(active.items()):
            if group.alias_class != alias_class:
                continue
            if isinstance(group.members[0], loom.LoadOp):
                group.passed += [pointer] * writes
            elif any(aliases.may_alias(pointer, each.args[0]) for each in group.members):
                del active[key]
        if held.space != "storage" or held.pointee.is_aggregate:
            continue
        key = type(op), loom.root_of(pointer), _strides(pointer, aliases)
        own = active.get(key)
        if own is None or not _takes(own, pointer, aliases):
            own = Group(alias_class)
            # Stores that came earlier may yet move past a load.
            stores = (each for group in active.values() if group.alias_class == alias_class for each in group.members)
            own.passed = [] if writes else [each.args[0] for each in stores if isinstance(each, loom.StoreOp)]
            active[key] = own
            found.append(own)
        own.members.append(op)
        own.size += held.pointee.size
        own.latest = position
    return [group for group in found if len(group.members) > 1]


def _is_inert(op: Op, aliases: AliasAnalysis, alias_classes: set[AliasClass]) -> bool:
    """Whether it is a small branch that accesses to these alias classes can cross."""

    def is_apart(inner: Op) -> bool:
        is_plain = inner.accesses_memory and not inner.convergent and not inner.ordered_spaces()
        return is_plain and alias_classes.isdisjoint(map(aliases.alias_class, inner.pointers()))

    ops = (each for block in op.blocks for each in block.contents() if not each.pure)
    return isinstance(op, loom.IfOp) and all(isinstance(each, loom.YieldOp) or is_apart(each) for each in ops)


def _strides(pointer: Value, aliases: AliasAnalysis) -> tuple[tuple[int, Terms], ...]:
    """The stride and the terms of each index that is not a constant."""
    steps = [(loom.pointee_of(step.args[0]), aliases.affine.of(step.args[1])) for step in loom.path_of(pointer)]
    return tuple([(whole.stride, at.terms) for whole, at in steps if at.factors and isinstance(whole, Sequential)])


def _takes(group: Group, pointer: Value, aliases: AliasAnalysis) -> bool:
    if group.size >= _MOST_BYTES or any(aliases.may_alias(pointer, each) for each in group.passed):
        return False
    ours, theirs = (_constants(each, aliases) for each in (pointer, group.members[0].args[0]))
    return all(abs(signed(one - other)) < _FARTHEST for one, other in zip(ours, theirs, strict=True))


def _constants(pointer: Value, aliases: AliasAnalysis) -> list[int]:
    totals = [aliases.affine.of(step.args[1]) for step in loom.path_of(pointer)]
    return [total.constant for total in totals if total.factors]


def indices_at_anchor(b: Builder, group: Group, member: Op, aliases: AliasAnalysis) -> list[Value]:
    """A member's indices, made from the anchor's, since its own may come later."""
    affine = aliases.affine
    known = iter([step.args[1] for step in loom.path_of(group.anchor.args[0]) if affine.of(step.args[1]).factors])
    found = []
    for step in loom.path_of(member.args[0]):
        total = affine.of(step.args[1])
        if total.factors:
            near = next(known)
            found.append(offset_by(b, near, total.constant - affine.of(near).constant))
        else:
            found.append(total.build(b))
    return found


def held_by(member: Op) -> Type:
    return loom.pointee_of(member.args[0])


def vectors_in(group: Group, aliases: AliasAnalysis) -> list[list[Op]]:
    """Each run of a group's members that makes one vector, in the order of their addresses."""
    first = aliases.address(group.members[0].args[0])
    aligned = 1 << aliases.affine.zeros(first.offset._replace(constant=0))
    at = {aliases.address(member.args[0]).offset.constant: member for member in group.members}
    found, taken = [], -math.inf
    for start in sorted(at):
        for width in _WIDTHS if start >= taken else ():
            run, end = [], start
            while end < start + width and end in at:
                run.append(at[end])
                end += held_by(at[end]).size
            sizes = {scalar_of(held_by(each)).size for each in run}
            fits = end == start + width and len(run) > 1 and len(sizes) == 1 and width <= 4 * min(sizes)
            if fits and width <= aligned and start % width == 0 and common_scalar(run):
                found.append(run)
                taken = end
                break
    return found


def common_scalar(run: list[Op]) -> Scalar | None:
    """Of the vector. Words of several types travel as u32."""
    scalars = {scalar_of(held_by(each)) for each in run}
    return scalars.pop() if len(scalars) == 1 else U32 if scalars.pop().size == 4 else None
