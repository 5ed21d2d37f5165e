"""Variables, pointers into them, and the ops that read and write through those."""

from __future__ import annotations

from typing import Any, cast

from loomc.ir import SHARED_SPACES, Allocates, Barrier, Op, Property, Pure, Reads, Value, Writes, constants, traits_def
from loomc.ir.handles import Handle
from loomc.ir.types import BOOL, I32, U32, Array, Atomic, Pointer, Scalar, Struct, Type

#: How many operands each atomic takes after its pointer.
ATOMICS = dict.fromkeys(("store", "exchange", "add", "sub", "min", "max", "and", "or", "xor"), 1)
ATOMICS |= {"load": 0, "compare_exchange": 2}


class GlobalOp(Op):
    """A module's variable, to which the result points. Private and workgroup variables start as zeros by default.

    One with an operand is a view: the same storage buffer as that global, under another type.
    """

    name = "loom.global"
    traits = traits_def(Allocates())
    is_top_level = makes_pointer = True
    symbol: Property[str] = Property(str, key="name")
    #: Where the host binds a buffer, a texture or a sampler. Other variables have -1.
    group: Property[int] = Property(int, -1)
    binding: Property[int] = Property(int, -1)
    #: The constant that a private variable starts as.
    initial: Property[Any] = Property(object, None)
    #: It is a buffer of 32-bit words, which the host may fill with any type.
    untyped: Property[bool] = Property(bool, False)
    #: For a buffer that the runtime binds by itself, the pairs of a key and a value that tell it how.
    supplied: Property[tuple[tuple[str, Any], ...]] = Property(tuple, ())
    #: The number of elements in a buffer's runtime-sized array, if that is known, and else 0.
    length: Property[int] = Property(int, 0)
    #: The texture or the sampler that a buffer has been lowered from.
    handle: Property[Type | None] = Property(Type, None)
    #: It is a workgroup variable that need not be zeroed, since each part is stored before it is used.
    uninitialized: Property[bool] = Property(bool, False)
    #: The bytes that a workgroup variable is aligned to, if that is more than its type asks for, and else 0.
    align: Property[int] = Property(int, 0)

    @property
    def slot(self) -> tuple[int, int] | None:
        """The group and the binding of a buffer."""
        return (self.group, self.binding) if self.binding >= 0 else None

    @property
    def initial_value(self) -> Any:
        return constants.zero(pointee_of(self.result)) if self.initial is None else self.initial

    def check(self) -> None:
        held = pointer_type(self.result)
        self.expect(held.space != "function", "needs an address space other than function")
        is_bound = (self.group >= 0) == (self.binding >= 0) == (held.space in ("uniform", "storage", "handle"))
        self.expect(is_bound, "has a group and a binding if, and only if, it is a buffer or a handle")
        own = held.pointee.pointer if isinstance(held.pointee, Handle) else None
        self.expect(
            held is own if own else held.space != "handle", "has the wrong address space or access for its type"
        )
        fits = self.initial is None or constants.is_of(held.pointee, self.initial)
        self.expect(fits, f"has an initial value that is no {held.pointee}")
        spaces = [space_of(each) for each in (self.result, *self.args)]
        self.expect(not self.args or spaces == ["storage"] * 2, "can only be a view of one storage buffer")


class VarOp(Op):
    """A new variable each time that it runs, which starts as its operand."""

    name = "loom.var"
    traits = traits_def(Allocates())
    makes_pointer = True
    #: The operand gives only its type, since each part is stored before it is used.
    uninitialized: Property[bool] = Property(bool, False)

    def check(self) -> None:
        held = self.args[0].type
        self.expect_types([held], [held.derive(Pointer, "function", True)])


class AccessOp(Op):
    """A pointer to one part of what a pointer points to. A struct's index is a constant.

    An index may be out of bounds. Through such a pointer a load or an atomic gives zeros, and nothing is stored.
    """

    name = "loom.access"
    traits = traits_def(Pure())
    makes_pointer = True
    #: The index is in bounds wherever the pointer is used.
    inbounds: Property[bool] = Property(bool, False)

    def check(self) -> None:
        base, index = pointer_type(self.args[0]), self.args[1].constant
        self.expect(index is not None or not isinstance(base.pointee, Struct), "needs a constant index into a struct")
        self.expect_types([base, U32], [base.to(base.pointee.part(index or 0))])


class LengthOp(Op):
    """The number of elements in the runtime-sized array that its operand points to."""

    name = "loom.length"
    traits = traits_def(Pure())

    def check(self) -> None:
        base = pointer_type(self.args[0])
        is_open = isinstance(base.pointee, Array) and not base.pointee.sized
        self.expect(is_open, "needs a pointer to a runtime-sized array")
        self.expect_types([base], [U32])


class WrapIndexOp(Op):
    """The position that a signed index stands for among as many elements as its second operand says.

    A negative index counts from the end. The position is out of bounds if the index is.
    """

    name = "loom.wrap_index"
    traits = traits_def(Pure())

    def check(self) -> None:
        self.expect_types([I32, U32], [U32])


class LoadOp(Op):
    """The value that its operand points to."""

    name = "loom.load"
    traits = traits_def(Reads(0))

    def check(self) -> None:
        base = pointer_type(self.args[0])
        self.expect(base.pointee.constructible, f"cannot load {base.pointee}")
        self.expect_types([base], [base.pointee])


class StoreOp(Op):
    """Writes its second operand where its first points."""

    name = "loom.store"
    traits = traits_def(Writes(0))

    def check(self) -> None:
        base = pointer_type(self.args[0])
        self.expect_types([base, base.pointee], [])


class AtomicOp(Op):
    """One of `ATOMICS` on a scalar in storage or workgroup memory. It gives the old value.

    `compare_exchange` takes the expected value and then the new one, and never fails spuriously.
    """

    name = "loom.atomic"
    traits = traits_def(
        Reads(0, lambda op: op.operation != "store"),
        Writes(0, lambda op: op.operation != "load"),
        # Kernels hand work on through relaxed atomics too, so loomc moves nothing in the same space across one.
        Barrier(lambda op: SHARED_SPACES if op.ordering == "ordered" else (space_of(op.args[0]),)),
    )
    operation: Property[str] = Property(ATOMICS, positional=True)
    #: An ordered atomic acquires what it reads, and releases what it writes.
    ordering: Property[str] = Property(("relaxed", "ordered"), "relaxed", positional=True)

    def check(self) -> None:
        base = pointer_type(self.args[0])
        held = atomic_type(self.args[0])
        is_number = base.space in SHARED_SPACES and isinstance(held, Scalar) and held is not BOOL
        self.expect(is_number, "needs a pointer to a number in storage or workgroup memory")
        self.expect(not held.has_narrow or held.kind == "f", f"cannot work on {held}")
        self.expect_types([base] + [held] * ATOMICS[self.operation], [held] * (self.operation != "store"))


def pointer_type(pointer: Value) -> Pointer:
    return cast(Pointer, pointer.type)


def pointee_of(pointer: Value) -> Type:
    return cast(Pointer, pointer.type).pointee


def space_of(pointer: Value) -> str:
    return cast(Pointer, pointer.type).space


def is_handle(pointer: Value) -> bool:
    """Whether it points to a texture or a sampler."""
    return space_of(pointer) == "handle"


def atomic_type(pointer: Value) -> Type:
    """The scalar that an atomic through a pointer works on."""
    held = pointee_of(pointer)
    return held.element if isinstance(held, Atomic) else held


def global_of(variable: Value) -> GlobalOp:
    """The op that declares a global."""
    assert isinstance(variable.op, GlobalOp)
    return variable.op


def root_of(pointer: Value) -> Value:
    """The variable or parameter that a pointer points into."""
    while isinstance(pointer.op, AccessOp):
        pointer = pointer.op.args[0]
    return pointer


def length_of(array: Value) -> int:
    """The number of elements in what a pointer points to, if that is known, and else 0."""
    root = root_of(array).op
    return pointee_of(array).count or (root.length if isinstance(root, GlobalOp) and not root.args else 0)


def buffer_of(pointer: Value) -> Value:
    """Its root, or if that is a view, what it is a view of."""
    root = root_of(pointer)
    return root.op.args[0] if isinstance(root.op, GlobalOp) and root.op.args else root


def path_of(pointer: Value) -> list[AccessOp]:
    """The `access` ops that lead from a pointer's root to it."""
    path: list[AccessOp] = []
    while isinstance(pointer.op, AccessOp):
        path.append(pointer.op)
        pointer = pointer.op.args[0]
    return path[::-1]
