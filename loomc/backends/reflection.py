"""Describes a kernel's interface as JSON data. `docs/reference/binaries.md` documents the format."""

from __future__ import annotations

from typing import Any

from loomc.analysis.aliasing import written_globals
from loomc.dialects import arith, loom
from loomc.ir import BOOL8, Atomic, Sequential, Struct, Type, Value, round_up
from loomc.ir.handles import Handle, Sampler, Texture

Json = dict[str, Any]


def describe_kernel(kernel: loom.FuncOp) -> Json:
    """It needs calls inlined, and the globals as the source declared them."""
    written = written_globals(kernel, kernel.body.walk())
    return {
        "name": kernel.exported,
        "workgroup_size": list(kernel.workgroup_size),
        "workgroup_bytes": workgroup_layout(kernel)[1],
        "bindings": [_binding(buffer, buffer in written) for buffer in buffers_of(kernel)],
        "immediates": _declared_immediates(kernel),
        "exact": is_exact(kernel),
    }


def describe_launch(kernel: loom.FuncOp) -> Json:
    """What a hosted kernel needs beyond the interface of its source, as an entry point's private key "launch".

    `words` has the offset of each push constant that the runtime fills in, and `status` its buffer's slot. Any logs
    that the `checks` need have the next slots, and `own` has the buffers that come after those.
    """
    held = [loom.pointee_of(each) for each in _immediates(kernel)]
    variables = [loom.global_of(each) for each in kernel.args]
    status = next((each for each in variables if each.symbol == loom.STATUS), None)
    own = [each for each in variables if each.supplied]
    fields = ("error", "message", "file", "line", "column", "types")
    return {
        "immediate_bytes": round_up(held[0].size, 4) if held else 0,
        "words": dict(kernel.words),
        "status": status and [status.group, status.binding],
        "checks": [dict(zip(fields, each, strict=False)) for each in loom.checks_of(kernel)],
        "own": [{"name": op.symbol, "group": op.group, "binding": op.binding, **dict(op.supplied)} for op in own],
        "signed_ids": kernel.signed_ids,
        "grid": list(kernel.grid),
    }


def _immediates(kernel: loom.FuncOp) -> list[Value]:
    return [each for each in kernel.args if loom.space_of(each) == "immediate"]


def _declared_immediates(kernel: loom.FuncOp) -> Json | None:
    for each in _immediates(kernel):
        held = loom.pointee_of(each)
        if not isinstance(held, Struct) or held.title != loom.LAUNCH:
            return _variable(each)
        if loom.DECLARED in held.indices:
            return {"name": loom.global_of(each).symbol, "layout": describe_type(held.part(0))}
    return None


def workgroup_layout(kernel: loom.FuncOp) -> tuple[dict[Value, int], int]:
    """The offset of each workgroup variable if they lie end to end, and the bytes of them all."""
    offsets, end = {}, 0
    for variable in loom.globals_used(kernel, "workgroup"):
        held = loom.pointee_of(variable)
        offsets[variable] = round_up(end, max(held.align, loom.global_of(variable).align))
        end = offsets[variable] + held.size
    return offsets, end


def is_exact(kernel: loom.FuncOp) -> bool:
    return any(op.fp_mode == arith.EXACT for op in kernel.body.find(arith.ArithOp))


def buffers_of(kernel: loom.FuncOp) -> list[Value]:
    """A kernel's buffers, textures and samplers, by group and then by binding."""
    buffers = [each for each in kernel.args if loom.space_of(each) != "immediate"]
    return sorted(buffers, key=lambda each: loom.global_of(each).slot or ())


def _variable(variable: Value) -> Json:
    return {"name": loom.global_of(variable).symbol, "layout": describe_type(loom.pointee_of(variable))}


def _binding(buffer: Value, written: bool) -> Json:
    held, op = loom.pointer_type(buffer), loom.global_of(buffer)
    return {
        "group": op.group,
        "binding": op.binding,
        "space": held.space,
        "access": held.pointee.access
        if isinstance(held.pointee, Handle)
        else "read_write"
        if held.writable
        else "read",
        "written": written,
        "untyped": op.untyped,
        **_variable(buffer),
        **({"handle": describe_type(op.handle)} if op.handle else {}),
    }


def describe_type(held: Type) -> Json:
    if isinstance(held, Sampler):
        return {"type": "sampler", "comparison": held.compares}
    if isinstance(held, Texture):
        return {
            "type": "texture",
            "name": str(held),
            "dimension": held.dimension + "-array" * held.is_arrayed,
            "sample_type": "depth" if held.is_depth else str(held.channel),
            "multisampled": held.is_multisampled,
            "format": held.format or None,
        }
    if isinstance(held, Atomic):
        return describe_type(held.element) | {"atomic": True}
    size = held.size if held.sized else None
    if isinstance(held, Struct):
        members = [{"name": name, "offset": at, "layout": describe_type(each)} for name, each, at in held.members]
        return {"type": "struct", "size": size, "align": held.align, "name": held.title, "members": members}
    if isinstance(held, Sequential):
        elements = {"count": held.count or None, "stride": held.stride, "element": describe_type(held.element)}
        return {"type": type(held).__name__.lower(), "size": size, "align": held.align, **elements}
    return {"type": "bool" if held is BOOL8 else str(held), "size": size, "align": held.align}
