"""The `matrix` dialect. Invocation `i` of a subgroup holds the elements `i`, `i + 32`, ... of a fragment, as bytes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loomc.backends.reference import chunks, values
from loomc.backends.reference.memory import OutOfBounds, Pointer
from loomc.backends.reference.subgroups import SUBGROUP_SIZE
from loomc.backends.reference.values import Array
from loomc.dialects import loom, matrix
from loomc.dialects.chunk import CHUNK
from loomc.ir import BF16, F32, U32, Op, Type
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
    if isinstance(op, matrix.PackOp):
        given = args if held.element is F32 else [x for each in args for x in _halves(held, each)]
        return _shared(held, _gathered(given, lanes))
    left, right, total = (_whole(matrix.type_of(each), raw, lanes) for each, raw in zip(op.args, args, strict=True))
    return _shared(held, left.astype(total.dtype) @ right.astype(total.dtype) + total)


def _halves(held: Fragment, word: Array) -> list[Array]:
    return [values.from_bytes(held.element, each) for each in np.split(values.to_bytes(U32, word), 2)]


def _shared(held: Fragment, whole: Array) -> Array:
    """Each invocation's share of its subgroup's matrix."""
    slots = whole.reshape(len(whole), -1, SUBGROUP_SIZE).swapaxes(0, 1)
    return _packed(held, [*slots.reshape(len(slots), -1)])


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


def execute_exposed(op: Op, args: list[Any], mask: Array, access: chunks.Access, queue: chunks.Queue) -> list[Array]:
    """The ops that take plain numbers. A `group_multiply` reads its memory as it starts, and again as it ends."""
    if isinstance(op, matrix.WaitOp):
        queue.wait(mask, op.pending)
        return args
    if isinstance(op, matrix.UnpackOp):
        return _scattered(_whole(matrix.type_of(op.args[0]), args[0], mask.size))
    sums = _gathered(args[-len(op.outputs) :], mask.size)
    if not isinstance(op, matrix.GroupMultiplyOp):
        # These have their depths in another order than sums have their columns, but both have the same.
        left, right = (_gathered([args[at] for at in each], mask.size) for each in ((0, 2, 1, 3), (4, 5, 4, 5)))
        return _scattered(left @ right[:, :8].swapaxes(1, 2) + sums)

    def read(at: int, panels: Sequence[int], first: Array | int, count: int) -> Array:
        """Each subgroup's `count` rows or columns of an operand, with k along the last axis."""
        own = matrix.Panels(*panels)
        rows, columns = (count, op.depth) if own.depth_axis else (op.depth, count)
        pointers = []
        for start in range(0, rows * columns // 8, SUBGROUP_SIZE):
            numbers = (start + np.arange(mask.size) % SUBGROUP_SIZE) % (rows * columns // 8)
            row, column = np.divmod(numbers, columns // 8)
            row, column = (row + first, column) if own.depth_axis else (row, column + first // 8)
            index = args[at + 1] + column // own.width * own.distance + row * own.width + column % own.width
            # As the hardware does, it swizzles by the address.
            pointers.append(chunks.pointer_to(args[at], index ^ index // 8 % own.width, CHUNK.size))
        found = np.stack([values.to_bytes(CHUNK, access(op, mask, each, [], CHUNK)) for each in pointers])
        queue.add(mask, lambda ending: [access(op, ending, each, [], CHUNK) for each in pointers])
        raw = found.reshape(len(found), CHUNK.size, -1, SUBGROUP_SIZE).transpose(2, 0, 3, 1).reshape(len(sums), -1)
        whole = _as_floats(raw[:, : 2 * rows * columns], op.element).reshape(-1, rows, columns)
        return whole if own.depth_axis else whole.swapaxes(1, 2)

    if op.left:
        left = read(2, op.left, np.arange(mask.size) // SUBGROUP_SIZE % 4 * 16, 16)
    else:
        pairs = [_as_floats(values.to_bytes(U32, each).T, op.element).T for each in args[2 : -len(op.outputs)]]
        left = _gathered([each for pair in pairs for each in pair], mask.size)
    right = read(0, op.right, 0, sums.shape[2])
    queue.close(mask)
    return _scattered(left @ right.swapaxes(1, 2) + sums)


def _as_floats(raw: Array, element: str) -> Array:
    bits = np.ascontiguousarray(raw).view(np.uint16)
    return values.from_bf16(bits) if element == "bf16" else bits.view(np.float16).astype(np.float32)


def _gathered(numbers: Sequence[Array], lanes: int) -> Array:
    """Each subgroup's 16 rows, from what its invocations hold."""
    held = np.stack([np.broadcast_to(each, lanes) for each in numbers]).reshape(len(numbers) // 4, 2, 2, -1, 8, 4)
    return held.transpose(3, 1, 4, 0, 5, 2).reshape(-1, 16, 2 * len(numbers))


def _scattered(whole: Array) -> list[Array]:
    held = whole.reshape(len(whole), 2, 8, -1, 4, 2).transpose(3, 1, 5, 0, 2, 4)
    return [*held.reshape(-1, len(whole) * SUBGROUP_SIZE)]
