"""Joins neighbouring loads, and neighbouring stores, into wider ones."""

from __future__ import annotations

import math

from loomc.analysis.affine import offset_by, signed
from loomc.analysis.aliasing import AliasAnalysis
from loomc.analysis.neighbours import Group, common_scalar, groups_in, held_by, indices_at_anchor, vectors_in
from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import U32, Op, Sequential, Type, Value, array, scalar_of, vector, with_scalar
from loomc.passes.support.base import FunctionPass, remark
from loomc.passes.support.folding import CseBuilder
from loomc.passes.support.regions import all_blocks


class VectorizePass(FunctionPass):
    """Turns accesses to a storage buffer that fill an aligned 8 or 16 bytes into one access, through a view of the
    buffer as an array of vectors.

    It needs calls inlined and bounds checked: one wide access is in bounds only if all its parts are. Results do
    not change.
    """

    name = "vectorize"

    def run(self, function: loom.FuncOp) -> None:
        aliases, b, views = AliasAnalysis(function), CseBuilder(function), _Views(function)
        replaced: list[tuple[Op, list[Value]]] = []
        for block in all_blocks(function):
            for group in groups_in(block, aliases):
                if found := vectors_in(group, aliases):
                    replaced += _join(b, group, found, aliases, views)
                else:
                    remark(group.anchor, f"{len(group.members)} accesses stay apart: no aligned run is provable")
        for old, new in replaced:
            old.replace_with(*new)


class _Views:
    def __init__(self, function: loom.FuncOp) -> None:
        made = [op for op in function.block.contents() if isinstance(op, loom.GlobalOp) and op.args]
        self._known: dict[tuple[Value, Type], Value] = {(op.args[0], op.result.type): op.result for op in made}

    def of(self, buffer: Value, element: Type) -> Value:
        held = loom.pointer_type(buffer).to(array(element))
        if (buffer, held) not in self._known:
            assert buffer.op is not None
            view = loom.GlobalOp((buffer,), (held,), buffer.op.props, (), buffer.op.span)
            buffer.op.block.insert(view, buffer.op.following)
            self._known[buffer, held] = view.result
        return self._known[buffer, held]


def _position(b: Builder, group: Group, member: Op, width: int, aliases: AliasAnalysis) -> Value:
    """A member's offset, in units of `width` bytes. It is in bounds, so nothing wraps."""
    scaled, fixed = [], 0
    for step, index in zip(loom.path_of(member.args[0]), indices_at_anchor(b, group, member, aliases), strict=True):
        whole = loom.pointee_of(step.args[0])
        if index.constant is None and isinstance(whole, Sequential):
            scaled.append((index, whole.stride))
        else:
            fixed += whole.offset(index.constant)
    unit = math.gcd(width, fixed, *(stride for _, stride in scaled))
    total = b.number(U32, fixed // unit)
    for index, stride in scaled:
        total = b.op(arith.Add, total, b.op(arith.Mul, index, stride // unit))
    return b.op(arith.Div, total, width // unit)


def _join(
    b: CseBuilder, group: Group, runs: list[list[Op]], aliases: AliasAnalysis, views: _Views
) -> list[tuple[Op, list[Value]]]:
    """Returns what replaces each member."""
    b.before(group.anchor)
    b.made.clear()
    remark(group.anchor, f"joined {sum(map(len, runs))} accesses into {len(runs)}")
    replaced: list[tuple[Op, list[Value]]] = []
    loaded: list[tuple[list[Op], Value]] = []
    #: The first position and byte offset of each width. Drivers fold constant distances from it into the address.
    firsts: dict[int, tuple[Value, int]] = {}
    for run in runs:
        scalar, width = common_scalar(run), sum(held_by(each).size for each in run)
        assert scalar is not None
        type_, address = vector(scalar, width // scalar.size), aliases.address(run[0].args[0])
        if width not in firsts:
            firsts[width] = _position(b, group, run[0], width, aliases), address.offset.constant
        position, offset = firsts[width]
        index = offset_by(b, position, signed(address.offset.constant - offset) // width)
        pointer = b.access(views.of(address.root, type_), index, inbounds=True)
        if isinstance(run[0], loom.StoreOp):
            values = [b.op(arith.Bitcast, each.args[1], to=with_scalar(held_by(each), scalar)) for each in run]
            b.store(pointer, b.construct(type_, [x for v in values for x in b.parts(v) or [v]]))
            replaced += [(each, []) for each in run]
        else:
            loaded.append((run, b.load(pointer)))
    for run, whole in loaded:
        lanes, scalar = iter(b.parts(whole)), scalar_of(whole.type)
        for each in run:
            held = held_by(each)
            parts = [next(lanes) for _ in range(held.count or 1)]
            value = b.construct(with_scalar(held, scalar), parts) if held.count else parts[0]
            replaced.append((each, [b.op(arith.Bitcast, value, to=held)]))
    return replaced
