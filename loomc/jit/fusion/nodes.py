"""The nodes of an expression. They never change, so several expressions may share one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from loomc.jit.arrays import DeviceArray
from loomc.jit.kernel import Kernel
from loomc.jit.layouts import kind_of
from loomc.jit.scalars import TapeScalar
from loomc.jit.views import View
from loomc.runtime.device import Buffer

DType = np.dtype[Any]
#: Makes a kernel from its .flow text.
Compiler = Callable[[str], Kernel]

U32 = np.dtype(np.uint32)


@cache
def type_name(dtype: DType) -> str | None:
    """The scalar type of kernels that has this dtype, if there is one."""
    if kind_of(dtype) not in "biuf" or dtype.itemsize > 8:
        return None
    return {"bool": "bool", "bfloat16": "bf16"}.get(dtype.name, f"{dtype.kind}{8 * dtype.itemsize}")


@cache
def widened(dtype: DType) -> DType:
    """The dtype in which arithmetic on this one is done. As in NumPy, that of a 16-bit float is float32."""
    return dtype if dtype.itemsize >= 4 else np.dtype(f"{kind_of(dtype).replace('b', 'u')}4")


def cast(text: str, source: DType, target: DType) -> str:
    """The .flow text that converts a value."""
    if source == target:
        return text
    return f"({text} != 0)" if target.kind == "b" else f"{type_name(target)}({text})"


def whole_of(array: DeviceArray) -> DeviceArray:
    """What a kernel takes for an array: all of its buffer."""
    return DeviceArray._whole(array._device, array._buffer, array._dtype) if array._view else array


class Node:
    """A value for each index of a shape. Operands are broadcast to the shape that the whole expression has."""

    #: The nodes that it is computed from, each after its own operands.
    below: dict[Node, None] = {}
    #: The buffers that it reads, by itself or through those nodes.
    inputs: dict[tuple[Buffer, DType], None] = {}
    #: All that a kernel's text and its other arguments depend on, but for which nodes and buffers are the same.
    form: object
    #: Whether a kernel has computed it. If it is wanted again, it is worth storing.
    is_computed = False
    dtype: DType


class Scalar(Node):
    """A number, which the kernel takes as an argument."""

    def __init__(self, value: np.generic, stand_in: TapeScalar | None = None) -> None:
        self.value, self.dtype = stand_in or value.item(), value.dtype
        self.form = self.dtype


class Position(Node):
    """Where each element of a view lies, as a u32."""

    def __init__(self, view: View) -> None:
        self.view = self.form = view
        self.dtype = U32


class Load(Node):
    """The elements of an array that has been evaluated."""

    def __init__(self, array: DeviceArray) -> None:
        self.buffer, self.view, self.dtype, self.whole = array._buffer, array._placement, array._dtype, whole_of(array)
        self.inputs, self.form = {(self.buffer, self.dtype): None}, (self.view, self.dtype)


class Memory(Node):
    """The whole buffer of an array, for an operation to index."""

    def __init__(self, array: DeviceArray) -> None:
        self.buffer, self.dtype, self.whole = array._buffer, array.dtype, whole_of(array)
        self.inputs, self.form = {(self.buffer, self.dtype): None}, (None, self.dtype)


class Operation(Node):
    """.flow text in which `{0}`, `{1}` and so on stand for the operands. It may call those of functions.flow.

    Text that calls anything else needs a `compiler` of its own.
    """

    compiler: Compiler | None = None

    def __init__(self, text: str, operands: Sequence[Node], dtype: DType) -> None:
        self.text, self.operands, self.dtype = text, operands, dtype
        self.below, self.inputs, self.form = {}, {}, (text, dtype)
        for each in operands:
            self.below |= each.below
            self.below[each] = None
            self.inputs |= each.inputs
