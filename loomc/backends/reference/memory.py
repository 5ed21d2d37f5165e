"""Memory as bytes, and pointers into it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from loomc.backends.reference import values
from loomc.backends.reference.arithmetic import RULES
from loomc.backends.reference.races import Shadow
from loomc.backends.reference.values import Array
from loomc.ir import BF16, Type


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
        if operation in RULES and counts.max() > starts.size and type_ is not BF16:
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
            elif operation in RULES and type_ is BF16:
                new = values.to_bf16(RULES[operation](values.from_bf16(old), values.from_bf16(new)))
            elif operation in RULES:
                new = RULES[operation](old, new)
            self.write(type_, offsets[turn], new)
        return found


class Subscript(NamedTuple):
    """An access as the source wrote it."""

    array: str
    indices: Sequence[Array]
    shape: Sequence[Array]

    def shown(self, lane: int) -> str:
        indices, shape = ([int(x[lane if x.size > 1 else 0]) for x in each] for each in (self.indices, self.shape))
        return f"{self.array}{indices}, where the shape is {tuple(shape)}"


class OutOfBounds(NamedTuple):
    """An index that is out of bounds in some invocations."""

    where: Array
    indices: Array
    length: int
    written: Subscript | None


class Pointer(NamedTuple):
    memory: Memory
    offsets: Array
    out_of_bounds: tuple[OutOfBounds, ...] = ()
