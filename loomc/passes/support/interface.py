"""Gives a kernel globals, buffers and push constants beyond those that its source declares."""

from __future__ import annotations

from typing import Any

from loomc.dialects import loom
from loomc.dialects.builder import Builder
from loomc.ir import U32, Field, Props, Struct, Type, Value, types
from loomc.ir.builder import OpBuilder


def add_immediate(b: Builder, name: str) -> Value:
    """Put one more u32 at the end of a kernel's push constants, and load it at the top.

    They become a struct named `loom.LAUNCH`, whose member `loom.DECLARED` is what they were. The kernel lists
    the name and the offset of each such u32 in its `words`, since later passes may retype the struct.
    """
    kernel = b.function
    old = next((each for each in kernel.args if loom.space_of(each) == "immediate"), None)
    held = old and loom.pointee_of(old)
    is_extended = isinstance(held, Struct) and held.title == loom.LAUNCH
    fields = [Field(loom.DECLARED, held)] if held else []
    if isinstance(held, Struct) and is_extended:
        fields = [Field(each.name, each.type) for each in held.members]
    extended = types.struct(loom.LAUNCH, [*fields, Field(name, U32)])
    kernel.words += ((name, extended.offset(len(fields))),)
    pointer = types.pointer("immediate", extended, False)
    new = add_global(kernel, pointer, loom.global_of(old).props if old else loom.GlobalOp.props_of(symbol="launch"))
    kernel.set_args([*(each for each in kernel.args if each is not old), new])
    with b.at_top():
        if old:
            declared = new if is_extended else b.access(new, 0)
            for op in kernel.body.walk():
                op.replace_arg(old, declared)
            if old.op and old.first_use is None:
                old.op.remove()
        return b.load(b.access(new, len(fields)))


def scalar_names(immediates: Type) -> list[str]:
    """Those of the members of a kernel's push constants that its source declares."""
    if isinstance(immediates, Struct) and immediates.title == loom.LAUNCH:
        return [name for each in immediates.members if each.name == loom.DECLARED for name in scalar_names(each.type)]
    return [each.name for each in immediates.members] if isinstance(immediates, Struct) else []


def add_global(kernel: loom.FuncOp, held: Type, props: Props = (), **named: Any) -> Value:
    """A global for a kernel, with the properties of another or with named ones."""
    b = OpBuilder(kernel.block)
    b.before(kernel)
    return b.add(loom.GlobalOp, (), (held,), props, **named).result


def add_binding(kernel: loom.FuncOp, name: str, held: Type) -> Value:
    """Give a kernel a last buffer."""
    group, binding = max(filter(None, (loom.global_of(each).slot for each in kernel.args)), default=(0, -1))
    kernel.set_args([*kernel.args, add_global(kernel, held, symbol=name, group=group, binding=binding + 1)])
    return kernel.args[-1]


def add_buffer(kernel: loom.FuncOp, name: str, held: Type, writable: bool, **supplied: Any) -> Value:
    """A storage buffer in group 0 that the runtime binds by itself, as `supplied` tells it to."""
    binding = max((each.binding + 1 for each in map(loom.global_of, kernel.args) if each.group == 0), default=0)
    pointer, how = types.pointer("storage", held, writable), tuple(supplied.items())
    kernel.set_args([*kernel.args, add_global(kernel, pointer, symbol=name, group=0, binding=binding, supplied=how)])
    if not writable and kernel.read_only is not None:
        kernel.read_only += ((0, binding),)
    return kernel.args[-1]
