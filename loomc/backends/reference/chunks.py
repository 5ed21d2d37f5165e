"""The `chunk` dialect. A copy writes as it starts and again as it ends, so it races with whatever comes between."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from loomc.backends.reference import values
from loomc.backends.reference.memory import OutOfBounds, Pointer
from loomc.backends.reference.values import Array
from loomc.dialects import chunk, loom
from loomc.ir import U8, U16, Op, Type

#: As an op, loads a value of a type for the invocations of a mask, or with an operand, stores one.
Access = Callable[[Op, Array, Pointer, list[Array], Type], Any]
_NARROW: dict[int, Type] = {1: U8, 2: U16}


class Queue:
    """The asynchronous work that invocations have started, in groups."""

    def __init__(self) -> None:
        #: For each piece of work: who has not ended it, how many groups they have closed since, and what ends it.
        self._work: list[tuple[Array, Array, Callable[[Array], object]]] = []

    def add(self, mask: Array, end: Callable[[Array], object]) -> None:
        self._work.append((mask.copy(), np.zeros(mask.size, np.int64), end))

    def close(self, mask: Array) -> None:
        for _, age, _ in self._work:
            age += mask

    def wait(self, mask: Array, pending: int) -> None:
        for waiting, age, end in self._work:
            if (ending := waiting & mask & (age > pending)).any():
                waiting &= ~ending
                end(ending)
        self._work = [each for each in self._work if each[0].any()]


def pointer_to(array: Pointer, index: Array, size: int) -> Pointer:
    """To the unit of so many bytes at an index."""
    length = array.memory.raw.size // size
    beyond = OutOfBounds(index >= length, index, length, None)
    return Pointer(array.memory, array.offsets + index.astype(np.int64) * size, (beyond,))


def execute(op: chunk.ChunkOp, args: list[Any], mask: Array, access: Access, queue: Queue) -> Array | None:
    if isinstance(op, chunk.WaitOp):
        queue.close(mask)
        queue.wait(mask, op.pending)
        return None
    assert isinstance(op, (chunk.LoadOp, chunk.StoreOp, chunk.CopyOp))
    unit = _NARROW.get(op.size, chunk.words_of(op.size))
    if isinstance(op, chunk.CopyOp):
        reader = chunk.LoadOp(op.args[3:], (unit,), op.props, (), op.span)
        found = access(reader, mask & args[5], pointer_to(args[3], args[4], op.size), [], unit)
        # It is in no block, and so must not remain a user of its operands.
        reader.set_args(())
        target = pointer_to(args[0], args[1], loom.pointee_of(op.args[0]).part(0).size)
        target = target._replace(offsets=target.offsets + args[2])
        # Until it ends, the memory holds something else.
        access(op, mask, target, [~found], unit)
        queue.add(mask, lambda ending: access(op, ending, target, [found], unit))
        return None
    stored = [each.astype(values.dtype_of(unit)) for each in args[3:]]
    found = access(op, mask & args[2], pointer_to(args[0], args[1], op.size), stored, unit)
    return None if stored else np.asarray(found, np.uint32)
