"""Memory as bytes, pointers into it, and the record of accesses that finds races."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from loomc.backends.reference import values
from loomc.backends.reference.arithmetic import RULES
from loomc.backends.reference.subgroups import SUBGROUP_SIZE
from loomc.backends.reference.values import Array
from loomc.ir import Op, Scalar, Type, component_types

_NOBODY, _SEVERAL = -1, -2
#: Which earlier accesses by another invocation each kind of access races with.
_CONFLICTS = {
    "read": ("write", "update"),
    "write": ("write", "update", "read"),
    "update": ("write", "read"),
    "atomic read": ("write",),
}


def _ordered_in(lanes: Array) -> Array:
    """The mark for an access that a barrier has ordered within these invocations' subgroups."""
    return np.asarray(_SEVERAL - 1 - lanes // SUBGROUP_SIZE)


def _is_other(earlier: Array, lanes: Array) -> Array:
    return np.asarray((earlier != _NOBODY) & (earlier != lanes) & (earlier != _ordered_in(lanes)))


class Shadow:
    """For each scalar of a workgroup variable, who has touched it since the last barrier, and where."""

    def __init__(self, held: Type, stride: int, groups: int) -> None:
        self.cell = min((each.size for each in component_types(held) if isinstance(each, Scalar)), default=4)
        self.who = {kind: np.full((groups, stride // self.cell), _NOBODY, np.int32) for kind in _CONFLICTS}
        self.where = {kind: np.empty(groups * stride // self.cell, object) for kind in _CONFLICTS}

    def forget(self, groups: Array) -> None:
        for who in self.who.values():
            who[groups] = _NOBODY

    def forget_within(self, subgroups: Array) -> None:
        """After a subgroup's barrier, what its invocations did can race only with other subgroups."""
        for who in self.who.values():
            ordered = (who >= 0) & subgroups[np.maximum(who, 0) // SUBGROUP_SIZE]
            who[ordered] = _ordered_in(who[ordered])
            # Who these were is not kept, and a false report would be worse than a missed one.
            who[(who == _SEVERAL) & subgroups.reshape(len(who), -1).any(1, keepdims=True)] = _NOBODY

    def touch(self, kind: str, op: Op, offsets: Array, size: int, lanes: Array) -> tuple[int, str, Op] | None:
        """Record an access. If it races, returns an invocation that did, and the other access."""
        cells = offsets // self.cell + np.arange(size // self.cell)[:, None]
        race = None
        for other in _CONFLICTS[kind]:
            earlier = self.who[other].reshape(-1)[cells]
            clash = _is_other(earlier, lanes)
            if race is None and clash.any():
                race = int(lanes[clash.any(0).argmax()]), other, self.where[other][cells[clash][0]]
        who = self.who[kind].reshape(-1)
        earlier = who[cells]
        who[cells] = lanes
        who[cells[(who[cells] != lanes) | _is_other(earlier, lanes)]] = _SEVERAL
        self.where[kind][cells] = op
        return race


class Memory(NamedTuple):
    name: str
    raw: Array
    shadow: Shadow | None = None

    def _cells(self, type_: Type, offsets: Array) -> tuple[Array, Array]:
        """A view of the memory, and the indices in it of the values at these offsets."""
        if type_.is_aggregate:
            return self.raw, offsets + np.arange(type_.size)[:, None]
        dtype = values.stored_dtype(type_)
        view = self.raw[: self.raw.size // dtype.itemsize * dtype.itemsize].view(dtype)
        indices = offsets // dtype.itemsize
        return view, indices + np.arange(type_.count)[:, None] if type_.count else indices

    def read(self, type_: Type, offsets: Array) -> Array:
        view, indices = self._cells(type_, offsets)
        return np.asarray(view[indices] != 0 if type_.kind == "b" else view[indices])

    def write(self, type_: Type, offsets: Array, value: Array) -> None:
        view, indices = self._cells(type_, offsets)
        if type_.is_aggregate:
            filled = values.filled_bytes(type_)
            indices, value = indices[filled], value[filled]
        view[indices] = value

    def update(self, operation: str, type_: Type, offsets: Array, operands: Sequence[Array]) -> Array:
        """Apply an atomic for each invocation in turn, and return the values that they found."""
        found = np.empty(offsets.size, values.dtype_of(type_))
        order = np.argsort(offsets, kind="stable")
        starts = np.flatnonzero(np.diff(offsets[order], prepend=-1))
        counts = np.diff(starts, append=offsets.size)
        if operation in RULES and counts.max() > starts.size:
            # Few addresses with many updates each: accumulate along each address.
            for turn in np.split(order, starts[1:]):
                at = offsets[turn[:1]]
                terms = np.append(self.read(type_, at), operands[0][turn])
                totals = cast(np.ufunc, RULES[operation]).accumulate(terms, dtype=found.dtype)
                found[turn] = totals[:-1]
                self.write(type_, at, totals[-1:])
            return found
        for rank in range(counts.max()):
            starts, counts = starts[counts > rank], counts[counts > rank]
            turn = order[starts + rank]
            old = found[turn] = self.read(type_, offsets[turn])
            new = operands[-1][turn]
            if operation == "compare_exchange":
                new = np.where(old == operands[0][turn], new, old)
            self.write(type_, offsets[turn], RULES[operation](old, new) if operation in RULES else new)
        return found


class OutOfBounds(NamedTuple):
    """An index that is out of bounds in some invocations."""

    where: Array
    indices: Array
    length: int


class Pointer(NamedTuple):
    memory: Memory
    offsets: Array
    out_of_bounds: tuple[OutOfBounds, ...] = ()
