"""Builds expressions, decides when each is evaluated, and assigns them to views."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from threading import get_ident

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
    with pending.lock:
        root = Operation(text, _nodes_of(device, operands), dtype, compiler)
        array = DeviceArray._unevaluated(device, shape, dtype)
        array._expression, array._recorder, array._author = root, pending.recorder(device._backend), get_ident()
        # What the device may refuse is evaluated now, so that the error comes from the line that asks for it.
        lacks = any(_FEATURES[x.dtype] not in device.features for x in (root, *operands) if x.dtype in _FEATURES)
        if lacks or array.nbytes > device.max_binding_bytes or pending.any_exposed(_inputs(root)):
            force(array)
        else:
            _defer(array, root)
        return array


def force(array: DeviceArray) -> None:
    """Evaluate an array's expression into a new buffer, if it is pending. Nothing else gives such an array memory."""
    with pending.lock:
        if (root := array._expression) is not None:
            with _as_when_built(array):
                result = _evaluated(array.device, root, array.shape)
                if array._is_fused and watchers:
                    notify("bypass", result._buffer)
            array._adopt(result)
            pending.remove(array, _inputs(root))


def assign(target: DeviceArray, source: DeviceArray) -> None:
    """Write an array that has the target's dtype and broadcasts to its shape, as if all of it were read first."""
    target._check_writable()
    if type_name(target.dtype) is None:
        target, source = _as_words(target), _as_words(source)
    _check_size(target.shape)
    with pending.lock:
        buffer = target._buffer
        (root,) = _nodes_of(target.device, [source])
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
            pair = Operation("{0}", _nodes_of(target.device, operands), U32)
            kernels.scatter(target, pair, positions.shape, statement)


def reduce(x: DeviceArray, axes: Sequence[int], combine: str, identity: np.generic, dtype: DType) -> DeviceArray:
    """Combine the elements along some axes, which have at least one, in the identity's dtype. The result lacks them.

    The order depends on the shape alone. The first kernel computes `x`, and any later ones combine its results.
    """
    _check_size(shape := x.shape)
    kept = tuple([extent for axis, extent in enumerate(shape) if axis not in axes])
    outer, length = math.prod(kept), math.prod([shape[axis] for axis in axes])
    is_last = max([axis for axis, extent in enumerate(shape) if extent > 1], default=-1) in axes
    by_rows = outer == 1 or (is_last and length >= _SHORTEST_ROW)
    pieces = ceil_div(length, kernels.REDUCED * kernels.THREADS if by_rows else kernels.REDUCED)
    if pieces == 1:
        out = x.device.empty(kept, dtype)
    else:
        out = x.device.empty((*kept, pieces) if by_rows else (pieces, *kept), widened(identity.dtype))
    with pending.lock:
        kernels.reduce(out, _nodes_of(x.device, [x])[0], shape, axes, combine, identity, by_rows)
    return out if pieces == 1 else reduce(out, [len(kept) if by_rows else 0], combine, identity, dtype)


def _nodes_of(device: Device, operands: Sequence[Operand]) -> list[Node]:
    """The expression of each operand that is worth fusing, and a load of each other one."""
    recorder, fused = pending.recorder(device._backend), []
    for each in operands:
        if isinstance(each, DeviceArray) and each._expression is not None:
            if each._expression.is_computed or each._recorder != recorder or each._author != get_ident():
                force(each)
            else:
                fused.append(each)
    most_inputs = min(device._backend.limits.storage_bindings - _OTHER_BUFFERS, _MOST_INPUTS)
    while True:
        nodes = [each if isinstance(each, Node) else each._expression or Load(each) for each in operands]
        if not fused:
            return nodes
        whole = Operation("", nodes, U32)
        if len(whole.below) < MOST_NODES and len(whole.inputs) <= most_inputs:
            for each in fused:
                each._is_fused = True
            return nodes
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


@contextmanager
def _as_when_built(array: DeviceArray) -> Iterator[None]:
    """An expression from before a recording is evaluated at once, and is no part of it. Tapes see its author."""
    recorders, thread = array.device._backend._recorders, get_ident()
    commands = recorders.pop(thread, None) if array._recorder != thread else None
    outer, pending.authors[thread] = pending.authors.get(thread), array._author
    try:
        yield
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
