"""The `matrix` dialect. Invocation `i` of a subgroup holds the elements `i`, `i + 32`, ... of a matrix, as bytes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from loomc.backends.reference import values
from loomc.backends.reference.memory import OutOfBounds, Pointer
from loomc.backends.reference.subgroups import SUBGROUP_SIZE
from loomc.backends.reference.values import Array
from loomc.dialects import loom, matrix
from loomc.ir import BF16, Type
from loomc.ir.tiles import Fragment

#: Loads a scalar of a type for each invocation, or with an operand, stores one.
Access = Callable[[Pointer, list[Array], Type], Any]


def execute(op: matrix.MatrixOp, args: list[Any], lanes: int, access: Access) -> Array | None:
    held = matrix.type_of(op.args[2] if isinstance(op, matrix.StoreOp) else op.result)
    if isinstance(op, matrix.TransferOp):
        places = _places(op, held, args[0], args[1], lanes)
        if isinstance(op, matrix.LoadOp):
            return _packed(held, [access(place, [], held.element) for place in places])
        for place, numbers in zip(places, _slots(held, args[2]), strict=True):
            access(place, [numbers], held.element)
        return None
    if isinstance(op, matrix.SplatOp):
        return _packed(held, args * (held.size // held.element.size))
    left, right, total = (_whole(matrix.type_of(each), raw, lanes) for each, raw in zip(op.args, args, strict=True))
    result = (left.astype(total.dtype) @ right.astype(total.dtype) + total).reshape(len(total), -1, SUBGROUP_SIZE)
    return _packed(held, [*result.swapaxes(0, 1).reshape(-1, lanes)])


def _places(op: matrix.TransferOp, held: Fragment, array: Pointer, start: Array, lanes: int) -> list[Pointer]:
    length, places = loom.pointee_of(op.args[0]).count, []
    for first in range(0, held.shape[0] * held.shape[1], SUBGROUP_SIZE):
        row, column = np.divmod(first + np.arange(lanes) % SUBGROUP_SIZE, held.shape[1])
        line, along = (column, row) if held.column_major else (row, column)
        offsets = (start + line * op.stride) * op.unit.size + along * held.element.size
        beyond = OutOfBounds(offsets // op.unit.size >= length, offsets // op.unit.size, length, None)
        places.append(Pointer(array.memory, array.offsets + offsets, (beyond,)))
    return places


def _packed(held: Fragment, slots: list[Array]) -> Array:
    return np.concatenate([values.to_bytes(held.element, each) for each in slots])


def _slots(held: Fragment, raw: Array) -> list[Array]:
    return [values.from_bytes(held.element, each) for each in np.split(raw, held.size // held.element.size)]


def _whole(held: Fragment, raw: Array, lanes: int) -> Array:
    """Each subgroup's matrix."""
    slots = np.stack([np.broadcast_to(each, lanes) for each in _slots(held, raw)])
    found = slots.reshape(len(slots), -1, SUBGROUP_SIZE).swapaxes(0, 1).reshape(-1, *held.shape)
    return values.from_bf16(found) if held.element is BF16 else found
