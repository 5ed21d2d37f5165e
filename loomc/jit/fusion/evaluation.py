"""Builds expressions, decides when each is evaluated, and assigns them to views."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from threading import get_ident
from typing import NamedTuple

import numpy as np

from loomc.jit import pending
from loomc.jit.arrays import Device, DeviceArray
from loomc.jit.fusion import kernels
from loomc.jit.fusion.nodes import U32, Compiler, DType, Load, Memory, Node, Operation, type_name, widened
from loomc.jit.views import Shape
from loomc.runtime.device import Buffer
from loomc.runtime.watchers import notify, watchers
from loomc.support.sizes import ceil_div

Operand = DeviceArray | Node

#: A longer expression is cut, which bounds the time to compile it and the memory that it keeps alive.
MOST_NODES = 64
_MOST_INPUTS = 12
#: The buffers that a kernel may need beside its inputs: its output, its scalars, and the compiler's own.
_OTHER_BUFFERS = 4
#: Kernels count in u32, and their last workgroups count a little past the end.
_MOST_ELEMENTS = 1 << 31
#: A workgroup for each row would mostly idle on rows that are shorter.
_SHORTEST_ROW = 257
_FEATURES = {np.dtype(np.float64): "f64", np.dtype(np.int64): "int64", np.dtype(np.uint64): "int64"}


def apply(
    device: Device,
    text: str,
    operands: Sequence[Operand],
    shape: Shape,
    dtype: DType,
    compiler: Compiler | None = None,
) -> DeviceArray:
    """The array of an `Operation`. It is not evaluated until its elements are needed."""
    _check_size(shape)
    array = DeviceArray._unevaluated(device, shape, dtype)
    with pending.lock:
        backend, recorder = device._backend, pending.recorder(device._backend)
        root = _fused(device, text, operands, dtype, recorder)
        root.compiler, inputs = compiler, _inputs(root)
        array._expression, array._recorder, array._author = root, recorder, get_ident()
        # What the device may refuse is evaluated now, so that the error comes from the line that asks for it.
        refused = _refused(backend.features)
        lacks = refused and any(each.dtype in refused for each in (root, *operands))
        if lacks or array._type.nbytes > backend.limits.storage_bytes or pending.any_exposed(inputs):
            force(array)
        else:
            pending.add(array, backend, inputs)
        return array


def force(array: DeviceArray) -> None:
    """Evaluate an array's expression into a new buffer, if it is pending. Nothing else gives such an array memory."""
    with pending.lock:
        if (root := array._expression) is not None:
            array._adopt(_as_when_built(array, root))
            pending.remove(array, _inputs(root))


def assign(target: DeviceArray, source: DeviceArray) -> None:
    """Write an array that has the target's dtype and broadcasts to its shape, as if all of it were read first."""
    target._check_writable()
    if type_name(target.dtype) is None:
        target, source = _as_words(target), _as_words(source)
    _check_size(target.shape)
    with pending.lock:
        buffer = target._buffer
        root = _node_of(source)
        if not target.size or (isinstance(root, Load) and _is_same(root, target)):
            return
        if source._expression is not None and (_clashes(root, target) or source.shape != target.shape):
            source._force()
            root = Load(source)
        if _clashes(root, target):
            root = Load(_evaluated(target.device, root, source.shape))
        if source._expression is None or buffer not in _inputs(root):
            kernels.store(target, root)
            return
        # The source need not be evaluated before its input changes, since it can then be read from the target.
        pending.remove(source, _inputs(root))
        try:
            kernels.store(target, root)
            root = Load(target)
        finally:
            _defer(source, root)


def scatter(target: DeviceArray, positions: DeviceArray, values: Operand, statement: str) -> None:
    """Run a statement that writes `out`, the target's buffer. {1} is each of the positions, and {2} its value."""
    target._check_writable()
    with pending.lock:
        pending.before_write(target._buffer)
        operands: list[Operand] = [
            each.copy() if isinstance(each, DeviceArray) and _reads(each, target) else each
            for each in (positions, values)
        ]
        if positions.size:
            pair = _fused(target.device, "{0}", operands, U32, pending.recorder(target.device._backend))
            kernels.scatter(target, pair, positions.shape, statement)


def reduce(x: DeviceArray, axes: Shape, combine: str, identity: np.generic, dtype: DType) -> DeviceArray:
    """Combine the elements along some axes, which have at least one, in the identity's dtype. The result lacks them.

    The order depends on the shape alone. The first kernel computes `x`, and any later ones combine its results.
    """
    with pending.lock:
        device, root, rounds = x._device, _node_of(x), _rounds(x._shape, axes)
        for each in rounds:
            out = DeviceArray(device, each.result, dtype if each is rounds[-1] else widened(identity.dtype))
            kernels.reduce(out, root, each.shape, each.axes, combine, identity, each.by_rows, each.items)
            root = root if each is rounds[-1] else Load(out)
    return out


class _Round(NamedTuple):
    shape: Shape
    axes: Shape
    by_rows: bool
    items: int
    result: Shape


@lru_cache(1024)
def _rounds(shape: Shape, axes: Shape) -> list[_Round]:
    _check_size(shape)
    kept = tuple([extent for axis, extent in enumerate(shape) if axis not in axes])
    outer, length = math.prod(kept), math.prod([shape[axis] for axis in axes])
    is_last = max([axis for axis, extent in enumerate(shape) if extent > 1], default=-1) in axes
    by_rows = outer == 1 or (is_last and length >= _SHORTEST_ROW)
    items = kernels.REDUCED * (2 if by_rows and length > kernels.REDUCED * kernels.THREADS else 1)
    pieces = ceil_div(length, items * kernels.THREADS if by_rows else items)
    result = kept if pieces == 1 else (*kept, pieces) if by_rows else (pieces, *kept)
    return [
        _Round(shape, axes, by_rows, items, result),
        *(_rounds(result, (len(kept) * by_rows,)) if pieces > 1 else ()),
    ]


@cache
def _refused(features: frozenset[str]) -> set[DType]:
    return {dtype for dtype, needed in _FEATURES.items() if needed not in features}


def _most_inputs(device: Device) -> int:
    return min(device._backend.limits.storage_bindings - _OTHER_BUFFERS, _MOST_INPUTS)


def _is_fusible(x: DeviceArray, recorder: int | None) -> bool:
    """Whether a pending array is worth computing within another kernel. If not, it is evaluated."""
    if x._expression.is_computed or x._recorder != recorder or x._author != get_ident():
        force(x)
    return x._expression is not None


def _node_of(x: DeviceArray) -> Node:
    if x._expression is not None and _is_fusible(x, pending.recorder(x._device._backend)):
        x._is_fused = True
    return x._expression or Load(x)


def _fused(device: Device, text: str, operands: Sequence[Operand], dtype: DType, recorder: int | None) -> Operation:
    """An operation on the expression of each operand that is worth fusing, and on a load of each other one."""
    fused = [x for x in operands if isinstance(x, DeviceArray) and x._expression and _is_fusible(x, recorder)]
    while True:
        whole = Operation(text, [x if isinstance(x, Node) else x._expression or Load(x) for x in operands], dtype)
        if not fused or (len(whole.below) < MOST_NODES and len(whole.inputs) <= _most_inputs(device)):
            for each in fused:
                each._is_fused = True
            return whole
        force(max(fused, key=lambda each: len(each._expression.below)))
        fused = [each for each in fused if each._expression is not None]


def _defer(array: DeviceArray, root: Node) -> None:
    array._expression, array._recorder = root, pending.recorder(array.device._backend)
    pending.add(array, array.device._backend, _inputs(root))


def _inputs(root: Node) -> list[Buffer]:
    return [buffer for buffer, _ in root.inputs]


def _evaluated(device: Device, root: Node, shape: Shape) -> DeviceArray:
    result = DeviceArray(device, shape, root.dtype)
    if result.size:
        kernels.store(result, root)
    return result


def _as_when_built(array: DeviceArray, root: Node) -> DeviceArray:
    """An expression from before a recording is evaluated at once, and is no part of it. Tapes see its author."""
    recorders, thread = array.device._backend._recorders, get_ident()
    commands = recorders.pop(thread, None) if array._recorder != thread else None
    outer, pending.authors[thread] = pending.authors.get(thread), array._author
    try:
        result = _evaluated(array._device, root, array._shape)
        if array._is_fused and watchers:
            notify("bypass", result._buffer)
        return result
    finally:
        del pending.authors[thread]
        if outer is not None:
            pending.authors[thread] = outer
        if commands is not None:
            recorders[thread] = commands


def _is_same(load: Load, target: DeviceArray) -> bool:
    """Whether each element is loaded from where the target has it."""
    view, own = load.view.broadcast(target.shape), target._placement
    steps = zip(own.shape, own.strides, view.strides, strict=True)
    is_aligned = view.offset == own.offset and all(extent == 1 or ours == theirs for extent, ours, theirs in steps)
    return load.buffer is target._buffer and load.dtype == target.dtype and is_aligned


def _clashes(root: Node, target: DeviceArray) -> bool:
    """Whether an invocation may read what another has written, or the launch would bind overlapping buffers."""
    for node in (*root.below, root):
        if isinstance(node, (Load, Memory)) and _overlap(node.buffer, target._buffer):
            if isinstance(node, Memory) or node.buffer is not target._buffer or node.dtype != target.dtype:
                return True
            if not _is_same(node, target) and target.shares_memory(target._viewed(node.view)):
                return True
    return False


def _reads(array: DeviceArray, target: DeviceArray) -> bool:
    return array._expression is None and _overlap(array._buffer, target._buffer)


def _overlap(one: Buffer, other: Buffer) -> bool:
    return one is other or bool(one.address and -one.nbytes < one.address - other.address < other.nbytes)


def _as_words(array: DeviceArray) -> DeviceArray:
    """With the words or bytes of each struct as a last axis, or the two floats of each complex number."""
    size = array.dtype.itemsize
    word = np.dtype(f"f{size // 2}" if array.dtype.kind == "c" and size <= 16 else f"u{math.gcd(size, 4)}")
    return array._viewed(array._placement.split(size // word.itemsize), word)


def _check_size(shape: Shape) -> None:
    if math.prod(shape) > _MOST_ELEMENTS:
        raise ValueError(f"an operation takes arrays of up to 2**31 elements, not of the shape {shape}")
