"""The lengths of arrays, as values."""

from __future__ import annotations

from loomc.dialects import loom
from loomc.dialects.builder import Builder
from loomc.dialects.core import Value
from loomc.dialects.types import U32


class Lengths:
    def __init__(self, b: Builder) -> None:
        self._b = b
        self._known: dict[Value, Value] = {}

    def of(self, array: Value) -> Value:
        """The length of the array that a pointer points to. A buffer's is read once, at the top."""
        b, count = self._b, loom.pointer_type(array).pointee.count
        if count:
            return b.constant(U32, count)
        root = loom.root_of(array)
        if root not in self._known:
            with b.at_top():
                held = loom.pointer_type(root).pointee
                array = root if array is root else b.access(root, held.count - 1)
                self._known[root] = b.pure(loom.LengthOp, (array,), U32)
        return self._known[root]
