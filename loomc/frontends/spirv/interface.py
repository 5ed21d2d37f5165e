"""Describes an entry point as its binary declares it, in the format of the reflection."""

from __future__ import annotations

from typing import Any

from loomc.backends.spirv import numbers
from loomc.frontends.spirv import names
from loomc.frontends.spirv.binary import Marks, damaged, expect
from loomc.frontends.spirv.declarations import Declarations, Global
from loomc.frontends.spirv.types import SpirvType
from loomc.frontends.spirv.usage import Usage
from loomc.ir import round_up
from loomc.support import limits
from loomc.support.diagnostics import CompileError

Json = dict[str, Any]
#: A group and a binding, or None for the push constants.
Slot = tuple[int, int] | None


class Interface:
    def __init__(self, declared: Declarations, usage: Usage, name: str) -> None:
        self.name, self._declared, self._binary = name, declared, declared.binary
        self.function = self._binary.entries[name]
        self.used = usage.globals_of(self.function)
        #: The variables that are declared for each slot. The first is the one that `described` shows.
        self.variables: dict[Slot, list[Global]] = {}
        self.described: dict[Slot, Json] = {}
        self._shared = 0
        for key, variable in declared.globals.items():
            # A file's one kernel takes every buffer that it declares, as its author would expect.
            if key in self.used or (len(self._binary.entries) == 1 and variable.space not in ("opaque", "workgroup")):
                with variable.declaration:
                    self._add(key, variable)
        self.workgroup_size = self._workgroup_size()

    def reflection(self) -> Json:
        binary = self._binary
        may_contract = numbers.MAY_CONTRACT in binary.source_extensions
        return {
            "name": self.name,
            "workgroup_size": self.workgroup_size,
            "workgroup_bytes": self._shared,
            "bindings": [self.described[slot] for slot in sorted(filter(None, self.described))],
            "immediates": self.described.get(None),
            "exact": not may_contract and any("NoContraction" in marks for marks in binary.marks.values()),
        }

    def _workgroup_size(self) -> list[int]:
        declared, size = self._declared, None
        for mode in self._binary.modes[self.function]:
            if mode.name in ("LocalSize", "LocalSizeId"):
                with mode:
                    size = list(mode.operands if mode.name == "LocalSize" else map(declared.number, mode.operands))
        for key in declared.constants:
            if names.BUILTINS.get(self._binary.marks[key].get("BuiltIn", 0)) == "workgroup_size":
                with self._binary.definitions[key]:
                    size = list(declared.constant(key).constant)
        if size is None or list(map(type, size)) != [int] * 3:
            raise damaged(f"'{self.name}' has no workgroup size", self._binary.name)
        return size

    def _add(self, key: int, variable: Global) -> None:
        (*_, span), space, held = variable
        if space == "opaque":
            raise CompileError(f"'{self.name}' uses an image or a sampler, which loomc cannot bind in SPIR-V", span)
        if space == "workgroup":
            self._shared += layout_of(held, {})["size"]
        elif space == "immediate" and (key in self.used or self.used.keys().isdisjoint(self._keys(None))):
            expect(self.used.keys().isdisjoint(self._keys(None)))
            self.variables[None], self.described[None] = [variable], self._variable(variable, "scalars")
        elif space in ("uniform", "storage"):
            self._bind(key, variable)

    def _keys(self, slot: Slot) -> list[int]:
        return [each.declaration.id for each in self.variables.get(slot, ())]

    def _bind(self, key: int, variable: Global) -> None:
        marks, written, held = self._binary.marks[key], self.used.get(key, False), variable.held
        slot = marks.get("DescriptorSet", 0), marks["Binding"]
        if held.kind != "struct":
            problem = f"binding {slot[1]} is an array of buffers, which loomc cannot bind"
            raise CompileError(problem, variable.declaration.span)
        space = "storage" if "BufferBlock" in held.marks else variable.space
        self.variables.setdefault(slot, []).append(variable._replace(space=space))
        if known := self.described.get(slot):
            # Two views of one buffer.
            known |= {"untyped": True, "written": written or known["written"]}
            known["access"] = "read_write" if written else known["access"]
            return
        read_only = space == "uniform" or "NonWritable" in marks or "NonWritable" in held.member_marks[0]
        self.described[slot] = {
            "group": slot[0],
            "binding": slot[1],
            "space": space,
            "access": "read" if read_only and not written else "read_write",
            "written": written,
            "untyped": False,
            **self._variable(variable, f"binding{slot[1]}"),
        }

    def _variable(self, variable: Global, fallback: str) -> Json:
        known, held = self._binary.names, variable.held
        layout = layout_of(held, {})
        first, *others = layout["members"]
        block = self._binary.definitions[variable.declaration.type].operands[1]
        member = None if others else known.get((block, 0))
        name = known.get(variable.declaration.id) or member or held.name or fallback
        # A block with one member is mostly a wrapper that a compiler has added.
        is_alone = not others and not first["offset"]
        wraps = is_alone and (member in (None, name) or first["layout"]["type"] in ("array", "struct"))
        return {"name": name, "layout": first["layout"] if wraps else layout}


def layout_of(held: SpirvType, marks: Marks) -> Json:
    """`marks` are the decorations of the member that has this type."""
    if held.kind == "scalar":
        size = 4 if held.name == "bool" else int(held.name[1:]) // 8
        return {"type": held.name, "size": size, "align": size}
    if held.kind == "struct":
        members: list[Json] = []
        end: int | None = 0
        for name, part, own in zip(held.member_names, held.parts, held.member_marks, strict=True):
            layout, offset = layout_of(part, own), own.get("Offset", end or 0)
            members.append({"name": name, "offset": offset, "layout": layout})
            end = None if layout["size"] is None else max(end or 0, offset + layout["size"])
        members.sort(key=lambda member: member["offset"])
        align = max(member["layout"]["align"] for member in members)
        name = held.name or "struct"
        return {"type": "struct", "size": _checked(end, held), "align": align, "name": name, "members": members}
    if held.kind not in ("vector", "matrix", "array"):
        raise CompileError(f"loomc cannot bind {held.name or 'buffer references'}", held.span)
    element, kind, count = layout_of(held.parts[0], marks), held.kind, held.count or None
    if kind == "matrix" and "RowMajor" in marks:
        # The host sees what the memory holds, which is an array of rows.
        row = element | {"count": count, "size": held.count * element["stride"]}
        element, kind, count = row, "array", element["count"]
    given = marks.get("MatrixStride") if held.kind == "matrix" else held.marks.get("ArrayStride")
    stride = given or round_up(element["size"], element["align"])
    expect(stride >= element["size"])
    if element["type"] == "struct":
        element["size"] = stride
    total, align = _checked(count and count * stride, held), element["align"]
    return {"type": kind, "size": total, "align": align, "count": count, "stride": stride, "element": element}


def _checked(size: int | None, held: SpirvType) -> int | None:
    if size and size > limits.TYPE_BYTES:
        raise CompileError(f"this type takes {size:,} bytes, and the limit is 4 GiB", held.span)
    return size
