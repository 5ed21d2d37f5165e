"""Splits loads and stores of whole aggregates in buffers."""

from __future__ import annotations

from loomc.dialects import loom
from loomc.dialects.builder import Builder
from loomc.ir import HOST_SPACES, U32, Array, Type, Value
from loomc.passes.support.base import FunctionPass

#: An array with more scalars and vectors than this is copied by a loop.
_MOST_UNROLLED = 64


class SplitCopiesPass(FunctionPass):
    """Leaves only scalars and vectors going to and from the host's memory, and workgroup memory of narrow types.

    Padding is then never written, unused members are never read, and no value has a type with a
    layout. Results do not change.
    """

    name = "split-copies"

    def run(self, function: loom.FuncOp) -> None:
        b = Builder(function)
        for op in function.body.find(loom.LoadOp, loom.StoreOp):
            held = loom.pointer_type(op.args[0])
            has_layout = held.space in HOST_SPACES or (held.space == "workgroup" and held.has_narrow)
            if has_layout and held.pointee.is_aggregate:
                b.before(op)
                if isinstance(op, loom.LoadOp):
                    op.replace_with(_load(b, op.args[0]))
                else:
                    _store(b, *op.args)
                    op.remove()


def _is_long(held: Type) -> bool:
    return isinstance(held, Array) and held.leaves > _MOST_UNROLLED


def _load(b: Builder, source: Value) -> Value:
    held = loom.pointee_of(source)
    if not held.is_aggregate:
        return b.load(source)
    if not _is_long(held):
        return b.construct(held, [_load(b, b.access(source, index)) for index in range(held.count)])
    copy = b.var(b.zero(held))
    b.count(b.zero(U32), held.count, 1, lambda i: b.store(b.access(copy, i), _load(b, b.access(source, i))))
    return b.load(copy)


def _store(b: Builder, target: Value, value: Value) -> None:
    held = value.type
    if not held.is_aggregate:
        b.store(target, value)
    elif not _is_long(held):
        for index in range(held.count):
            _store(b, b.access(target, index), b.extract(value, index))
    else:
        copy = b.var(value)
        b.count(b.zero(U32), held.count, 1, lambda i: _store(b, b.access(target, i), b.load(b.access(copy, i))))
