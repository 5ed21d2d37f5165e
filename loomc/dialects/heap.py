"""The `heap` dialect: objects that live for as long as something refers to them, as Python's lists do.

A pointer cannot be stored or leave a block. A reference, of the type `ref<ptr<...>>`, can go wherever a number can.
The reference 0 is null: a load through it gives zeros, and nothing is stored. A GPU has no heap, so `lower-heap`
gives every object a place among the kernel's variables.
"""

from __future__ import annotations

from typing import cast

from loomc.dialects import loom
from loomc.ir import Allocates, Op, Property, Pure, Value, traits_def
from loomc.ir.types import Pointer, Reference, pointer, reference


def target_of(handle: Value) -> Pointer:
    """The type of the pointer that a reference stands for."""
    return cast(Reference, handle.type).target


class AllocOp(Op):
    """A reference to a new object, which starts as its operand."""

    name = "heap.alloc"
    traits = traits_def(Allocates())
    #: It is an error if a store may reach the object.
    constant: Property[bool] = Property(bool, False)

    def check(self) -> None:
        held = self.args[0].type
        self.expect_types([held], [reference(pointer("function", held))])


class ReferOp(Op):
    """A reference to the whole of a global."""

    name = "heap.refer"
    traits = traits_def(Pure())

    def check(self) -> None:
        self.expect(isinstance(self.args[0].op, loom.GlobalOp), "needs a global")
        held = loom.pointer_type(self.args[0])
        self.expect_types([held], [reference(held)])


class DerefOp(Op):
    """A pointer to what a reference refers to."""

    name = "heap.deref"
    traits = traits_def(Pure())
    makes_pointer = True

    def check(self) -> None:
        self.expect_types([self.args[0].type], [target_of(self.args[0])])
