"""Shadows: the variables that hold the gradient of each variable, element by element."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import (
    BF16,
    F16,
    F32,
    F64,
    HALVES,
    U32,
    Op,
    Struct,
    Type,
    Value,
    array,
    component_types,
    pointer,
    replace_scalars,
)
from loomc.ir.types import Scalar, atomic
from loomc.passes.lower.differentiate.activity import Memory
from loomc.passes.lower.differentiate.derivatives import nothing
from loomc.passes.lower.differentiate.ownership import Ownership
from loomc.passes.support.interface import add_binding, add_global
from loomc.support.diagnostics import CompileError
from loomc.support.differentiation import GRADIENT

#: A gradient has at least 32 bits, and needs no atomic type to be updated atomically.
_SCALARS: dict[Type, Scalar] = {F16: F32, BF16: F32, atomic(F16): F32, atomic(F32): F32, atomic(F64): F64}


class Shadows:
    def __init__(self, b: Builder, memory: Memory, ownership: Ownership) -> None:
        self._b, self._memory, self._ownership = b, memory, ownership
        self._shadows: dict[tuple[Value, Type], Value] = {}
        self._owned: dict[tuple[Value, bool], bool] = {}
        self._scratch: dict[Type, Value] = {}

    def is_owned(self, op: Op) -> bool:
        """Whether only one invocation may load what a load does, or store what a store does."""
        key = variable, writes = self._memory.of(op.args[0]), bool(op.pointers_written())
        if key not in self._owned:
            accesses = (self._memory.writes if writes else self._memory.reads)[variable]
            self._owned[key] = self._ownership.is_owned([x for x in accesses if bool(x.pointers_written()) == writes])
        return self._owned[key]

    def is_once(self, sites: Sequence[tuple[Op, Op]]) -> bool:
        """Whether a launch reaches no element twice by some accesses, each of which is made where another op is."""
        is_owned = all(self.is_owned(access) for _, access in sites)
        return is_owned and self._ownership.is_once([(op, access.args[0]) for op, access in sites])

    def place(self, op: Op, indices: Sequence[Value]) -> Value:
        """The pointer to the gradient of what an op accesses."""
        root = loom.root_of(op.args[0])
        key = self._memory.of(root), loom.pointee_of(root)
        if key not in self._shadows:
            self._shadows[key] = self._declare(root, op)
        found = self._shadows[key]
        for index, step in zip(indices, loom.path_of(op.args[0]), strict=True):
            found = self._b.access(found, index, step.inbounds)
        return found

    def _declare(self, root: Value, op: Op) -> Value:
        b, given = self._b, loom.pointee_of(root)
        held = replace_scalars(given, _SCALARS)
        if loom.space_of(root) == "function":
            with b.at_top():
                return b.var(b.zero(held))
        if loom.space_of(root) == "workgroup":
            return add_global(b.function, pointer("workgroup", held), symbol=f"{loom.global_of(root).symbol}_gradient")
        parts = {*component_types(given)}
        if not parts.isdisjoint(HALVES) and any(isinstance(each, Struct) for each in parts):
            raise CompileError("cannot differentiate by a struct that has 16-bit floats", op.span)
        position = self._memory.arguments.index(loom.buffer_of(root))
        return add_binding(b.function, f"{GRADIENT}{position}", pointer("storage", held))

    def add(self, place: Value, d: Value, is_owned: bool) -> None:
        b = self._b
        if is_owned:
            b.store(place, b.op(arith.Add, b.load(place), d))
            return
        for lane, value in zip(self._lanes(place), b.parts(d) or [d], strict=True):
            b.atomic("add", lane, value)

    def take(self, place: Value, is_owned: bool) -> Value:
        """Leave zero there. Invocations may all store the same value, and then only one of them gets its gradient."""
        b, held = self._b, loom.pointee_of(place)
        if is_owned:
            found = b.load(place)
            b.store(place, b.zero(held))
            return found
        lanes = [b.atomic("exchange", each, b.zero(loom.pointee_of(each))).result for each in self._lanes(place)]
        return b.construct(held, lanes) if held.count else lanes[0]

    def add_together(self, place: Value, d: Value) -> None:
        """Add what a whole workgroup has for one place, with one atomic."""
        b, size = self._b, math.prod(self._b.function.workgroup_size)
        own, width = b.builtin("local_invocation_index"), math.isqrt(size - 1) + 1
        for lane, value in zip(self._lanes(place), b.parts(d) or [d], strict=True):
            if value.type not in self._scratch:
                held = pointer("workgroup", array(value.type, size + width))
                self._scratch[value.type] = add_global(b.function, held, symbol="gradients", uninitialized=True)
            scratch = self._scratch[value.type]
            b.store(b.access(scratch, own), value)
            b.barrier()
            with b.only_if(b.op(arith.Lt, own, width)):
                b.store(b.access(scratch, b.op(arith.Add, own, size)), self._sum(scratch, own, size, width))
            b.barrier()
            with b.only_if(b.op(arith.Eq, own, 0)):
                total = self._sum(scratch, b.constant(U32, size), size + width, 1)
                with b.only_if(b.op(arith.Ne, total, 0)):
                    b.atomic("add", lane, total)

    def _sum(self, scratch: Value, start: Value, end: int, step: int) -> Value:
        b = self._b
        total = b.var(nothing(b, loom.pointee_of(scratch).part(0)))
        b.count(start, end, step, lambda at: self.add(total, b.load(b.access(scratch, at)), True))
        return b.load(total)

    def _lanes(self, place: Value) -> list[Value]:
        return [*map(partial(self._b.access, place), range(loom.pointee_of(place).count))] or [place]
