"""What a hosted kernel takes from its host, beyond what its source declares."""

from __future__ import annotations

from loomc.dialects import loom
from loomc.dialects.builder import Builder
from loomc.ir import types
from loomc.ir.core import Value
from loomc.ir.types import U32, Field, Struct, Type


def add_immediate(b: Builder, name: str) -> Value:
    """Put one more u32 at the end of a kernel's push constants, and load it at the top.

    They become a struct named `loom.LAUNCH`, whose member `loom.DECLARED` is what they were. The kernel lists
    the name and the offset of each such u32 in its `words`, since later passes may retype the struct.
    """
    kernel = b.function
    old = next((each for each in kernel.args if loom.pointer_type(each).space == "immediate"), None)
    held = old and loom.pointer_type(old).pointee
    is_extended = isinstance(held, Struct) and held.title == loom.LAUNCH
    if isinstance(held, Struct) and is_extended:
        fields = [Field(each.name, each.type) for each in held.members]
    else:
        fields = [Field(loom.DECLARED, held)] if held else []
    extended = types.struct(loom.LAUNCH, [*fields, Field(name, U32)])
    kernel.data["words"] = (*kernel.data.get("words", ()), (name, extended.offset(len(fields))))
    pointer = types.pointer("immediate", extended, False)
    new = loom.GlobalOp((), (pointer,), dict(old.op.data) if old and old.op else {"name": "launch"}, (), kernel.span)
    kernel.block.insert(new, kernel)
    kernel.set_args([*(each for each in kernel.args if each is not old), new.result])
    with b.at_top():
        if old:
            declared = new.result if is_extended else b.access(new.result, 0)
            for op in kernel.body.walk():
                if old in op.args:
                    op.set_args([declared if each is old else each for each in op.args])
            if old.op and old.first_use is None:
                old.op.remove()
        return b.load(b.access(new.result, len(fields)))


def scalar_names(immediates: Type) -> list[str]:
    """Those of the members of a kernel's push constants that its source declares."""
    if isinstance(immediates, Struct) and immediates.title == loom.LAUNCH:
        return [name for each in immediates.members if each.name == loom.DECLARED for name in scalar_names(each.type)]
    return [each.name for each in immediates.members] if isinstance(immediates, Struct) else []


def add_status(kernel: loom.FuncOp) -> Value:
    """Give a kernel a last buffer, of one u32."""
    slots = [(each.op.data["group"], each.op.data["binding"]) for each in kernel.args if _is_buffer(each) and each.op]
    group, binding = max(slots, default=(0, -1))
    data = {"name": loom.STATUS, "group": group, "binding": binding + 1}
    status = loom.GlobalOp((), (types.pointer("storage", U32),), data, (), kernel.span)
    kernel.block.insert(status, kernel)
    kernel.set_args([*kernel.args, status.result])
    return status.result


def _is_buffer(variable: Value) -> bool:
    return loom.pointer_type(variable).space != "immediate"
