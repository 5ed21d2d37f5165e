"""Joins neighbouring loads, and neighbouring stores, into wider ones."""

from __future__ import annotations

import math

from loomc.analysis.affine import offset_by, signed
from loomc.analysis.aliasing import AliasAnalysis, reads_buffer
from loomc.analysis.neighbours import Group, common_scalar, groups_in, held_by, indices_at_anchor, vectors_in
from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import U32, Array, Op, Scalar, Sequential, Value, scalar_of, vector, with_scalar
from loomc.passes.support.base import FunctionPass, remark
from loomc.passes.support.folding import CseBuilder
from loomc.passes.support.regions import all_blocks
from loomc.passes.support.views import Views


class VectorizePass(FunctionPass):
    """Turns accesses to a storage buffer that fill an aligned 8 or 16 bytes into one access, through a view of the
    buffer as an array of vectors. Where a buffer is never written and is known to hold whole vectors, any two loads
    from one vector in a block become one, however far apart they are.

    It needs calls inlined and bounds checked: one wide access is in bounds only if all its parts are. Results do
    not change.
    """

    name = "vectorize"

    def run(self, function: loom.FuncOp) -> None:
        aliases, b, views = AliasAnalysis(function), CseBuilder(function), Views(function)
        if any(loom.global_of(each).length for each in function.args):
            _widen_loads(b, aliases, views)
            aliases = AliasAnalysis(function)
        replaced: list[tuple[Op, list[Value]]] = []
        for block in all_blocks(function):
            for group in groups_in(block, aliases):
                if found := vectors_in(group, aliases):
                    replaced += _join(b, group, found, aliases, views)
                else:
                    remark(group.anchor, f"{len(group.members)} accesses stay apart: no aligned run is provable")
        for old, new in replaced:
            old.replace_with(*new)


def _position(b: Builder, member: Op, indices: list[Value], width: int) -> Value:
    """A member's offset, in units of `width` bytes. It is in bounds, so nothing wraps."""
    scaled, fixed = [], 0
    for step, index in zip(loom.path_of(member.args[0]), indices, strict=True):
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
    b: CseBuilder, group: Group, runs: list[list[Op]], aliases: AliasAnalysis, views: Views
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
            indices = indices_at_anchor(b, group, run[0], aliases)
            firsts[width] = _position(b, run[0], indices, width), address.offset.constant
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


def _widest(load: Op, aliases: AliasAnalysis) -> int:
    """The bytes of the largest aligned vector around a loaded scalar that is in bounds if the scalar is."""
    address, held = aliases.address(load.args[0]), loom.pointee_of(loom.buffer_of(load.args[0]))
    size = loom.length_of(address.root) * held.stride if isinstance(held, Array) else 0
    if not 0 < size < 1 << 31 or not isinstance(load.result.type, Scalar) or address.size < 4:
        return 0
    return math.gcd(16, size, 1 << aliases.affine.zeros(address.offset._replace(constant=0)))


def _widen_loads(b: CseBuilder, aliases: AliasAnalysis, views: Views) -> None:
    changed = aliases.clobbered_by(b.function.body.walk())
    replaced: list[tuple[Op, Value]] = []
    for block in all_blocks(b.function):
        vectors: dict[tuple[object, int, int], list[Op]] = {}
        for op in filter(reads_buffer, block.contents()):
            if aliases.alias_class(op.args[0]) not in changed and (width := _widest(op, aliases)) > op.result.type.size:
                root, offset, terms, _ = aliases.address(op.args[0])
                vectors.setdefault(((root, terms, op.result.type), width, offset.constant // width), []).append(op)
        #: The position of the first vector of each family, and its number. Drivers fold distances from it.
        firsts: dict[object, tuple[Value, int]] = {}
        b.made.clear()
        for (family, width, number), loads in vectors.items():
            if len(loads) < 2:
                continue
            remark(loads[0], "one wide load serves its neighbours too")
            b.before(loads[0])
            pointer, scalar = loads[0].args[0], scalar_of(loads[0].result.type)
            if family not in firsts:
                firsts[family] = _position(b, loads[0], [step.args[1] for step in loom.path_of(pointer)], width), number
            view = views.of(loom.buffer_of(pointer), vector(scalar, width // scalar.size))
            whole = b.load(b.access(view, offset_by(b, firsts[family][0], number - firsts[family][1]), inbounds=True))
            lanes = [aliases.address(each.args[0]).offset.constant % width // scalar.size for each in loads]
            replaced += [(each, b.extract(whole, lane)) for each, lane in zip(loads, lanes, strict=True)]
    for load, value in replaced:
        load.replace_with(value)
