"""The `heap` dialect: objects that live for as long as something refers to them, as Python's lists do.

A pointer cannot be stored or leave a block. A reference, of the type `ref<ptr<...>>`, can go wherever a number can.
The reference 0 is null: a load through it gives zeros, and nothing is stored. A GPU has no heap, so `lower-heap`
gives every object a place among the kernel's variables.
"""

from __future__ import annotations

from typing import cast

from xdsl.ir import Dialect

from loomc.dialects import loom
from loomc.ir.core import Op, Value
from loomc.ir.types import Pointer, Reference, pointer, reference

CONSTANT = "constant"


def target_of(handle: Value) -> Pointer:
    """The type of the pointer that a reference stands for."""
    return cast(Reference, handle.type).target


class AllocOp(Op):
    """A reference to a new object, which starts as its operand.

    With the `data` "constant", it is an error if a store may reach the object.
    """

    name = "heap.alloc"

    def problem(self) -> str | None:
        if self.data not in (None, CONSTANT):
            return "can only be marked <constant>"
        held = self.args[0].type
        return loom.signature_problem(self, [held], [reference(pointer("function", held))])


class ReferOp(Op):
    """A reference to the whole of a global."""

    name = "heap.refer"
    pure = True

    def problem(self) -> str | None:
        if not isinstance(self.args[0].op, loom.GlobalOp):
            return "needs a global"
        held = loom.pointer_type(self.args[0])
        return loom.signature_problem(self, [held], [reference(held)])


class DerefOp(Op):
    """A pointer to what a reference refers to."""

    name = "heap.deref"
    pure = True

    def problem(self) -> str | None:
        return loom.signature_problem(self, [self.args[0].type], [target_of(self.args[0])])


Heap = Dialect("heap", [AllocOp, ReferOp, DerefOp])
