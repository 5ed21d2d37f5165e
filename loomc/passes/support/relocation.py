"""Moves a variable to other memory, which may hold its bools and its floats as integers."""

from __future__ import annotations

from collections.abc import Mapping

from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import Op, Value, types
from loomc.ir.types import BOOL, U32, Sequential, Type

#: An array with more scalars and vectors than this is copied by a loop.
_MOST_UNROLLED = 4


def with_words(type_: Type) -> Type:
    """The type with u32 in place of bool. Every size and offset stays as it was."""
    return types.replace_scalars(type_, {BOOL: U32})


def relocate(b: Builder, places: Mapping[Value, Value]) -> None:
    """Make a function use the pointer that each variable maps to, which must be visible wherever that is used."""
    moved, replaced = dict(places), list[Op]()
    for op in b.function.body.walk():
        if moved.keys().isdisjoint(op.args):
            continue
        b.before(op)
        args = [moved.get(each, each) for each in op.args]
        if isinstance(op, loom.AccessOp):
            moved[op.result] = b.access(args[0], args[1], op.inbounds)
            replaced.append(op)
        elif isinstance(op, loom.LoadOp):
            op.replace_with(load(b, args[0], op.result.type))
        elif isinstance(op, loom.StoreOp):
            store(b, *args)
            op.remove()
        else:
            op.set_args(args)
    for op in replaced:
        op.remove()


def recast(b: Builder, value: Value, type_: Type) -> Value:
    """A scalar or a vector as its words, or the reverse."""
    if value.type is type_:
        return value
    if value.type.kind == "b":
        return b.op(arith.Select, value, b.number(type_, 1), b.zero(type_))
    return b.op(arith.Ne, value, 0) if type_.kind == "b" else b.op(arith.Bitcast, value, to=type_)


def _is_whole(place: Value, type_: Type) -> bool:
    held = loom.pointer_type(place)
    return not held.pointee.is_aggregate or (held.pointee is type_ and held.space not in types.HOST_SPACES)


def load(b: Builder, place: Value, type_: Type) -> Value:
    if _is_whole(place, type_):
        return recast(b, b.load(place), type_)
    return b.construct(type_, [load(b, b.access(place, index), type_.part(index)) for index in range(type_.count)])


def store(b: Builder, place: Value, value: Value) -> None:
    if _is_whole(place, value.type):
        b.store(place, recast(b, value, loom.pointee_of(place)))
    else:
        for index in range(value.type.count):
            store(b, b.access(place, index), b.extract(value, index))


def copy(b: Builder, target: Value, source: Value | None) -> None:
    """Copy between two places, or with no source store zeros, in code that does not grow with their arrays."""
    held = loom.pointee_of(target)

    def part(index: Value | int) -> None:
        copy(b, b.access(target, index), source and b.access(source, index))

    if not held.is_aggregate:
        store(b, target, b.load(source) if source else b.zero(held))
    elif isinstance(held, Sequential) and held.leaves > _MOST_UNROLLED:
        b.count(b.zero(U32), held.count, 1, part)
    else:
        for index in range(held.count):
            part(index)
