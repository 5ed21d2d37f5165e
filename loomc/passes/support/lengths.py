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
                # `pure` might find an equal op further down, which is not visible from here.
                if array is not root:
                    array = b.add(loom.AccessOp, (root, b.constant(U32, held.count - 1)), (array.type,)).result
                self._known[root] = b.add(loom.LengthOp, (array,), (U32,)).result
        return self._known[root]
