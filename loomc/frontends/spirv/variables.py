"""Declares the IR's globals for a binary's variables."""

from __future__ import annotations

from typing import Any

from loomc.frontends.spirv.binary import Instruction, expect, unsupported
from loomc.frontends.spirv.declarations import Declarations, Global
from loomc.frontends.spirv.interface import Interface, Json, Slot, layout_of
from loomc.frontends.spirv.memory import Variable
from loomc.frontends.spirv.types import SpirvType
from loomc.frontends.spirv.usage import Usage
from loomc.frontends.typed.program import Program
from loomc.ir import F16, U32, Pointer, Scalar, Type, Value, array, component_types, pointer, round_up, vector
from loomc.passes.legalize.flatten_uniforms import is_std140
from loomc.support.diagnostics import Span


class Variables:
    def __init__(self, program: Program, declared: Declarations, usage: Usage) -> None:
        self._program, self._declared, self._usage = program, declared, usage
        self._made: dict[object, Value] = {}

    def _global(self, key: object, name: str, held: Pointer, span: Span, **properties: Any) -> Value:
        """Kernels share one that they see alike."""
        if (key, held) not in self._made:
            self._made[key, held] = self._program.variable(name, held, span, **properties)
        return self._made[key, held]

    def table(self, declaration: Instruction, held: SpirvType) -> Variable | None:
        """Read-only memory for a variable that only ever holds one constant, as glslang's copies of arrays do."""
        key, *others = self._usage.stored[declaration.id] or [0]
        if others or key not in self._declared.constants or not held.ir.is_aggregate:
            return None
        if (value := self._declared.constant(key)).constant is None or value.type is not held.ir:
            return None
        root = self._global(key, "table", pointer("private", held.ir, False), declaration.span, initial=value.constant)
        return Variable(root, held, is_table=True)

    def unbound(self, variable: Global) -> Variable:
        """A private or a workgroup variable."""
        declaration, space, held = variable
        if space not in ("private", "workgroup"):
            raise unsupported("a variable of this storage class", declaration.span)
        if "Block" in held.marks and space == "workgroup":
            raise unsupported("workgroup variables that share their memory", declaration.span)
        type_, properties = held.value_type(declaration.span), {}
        self._refuse_volatile(variable)
        if space == "private" and (table := self.table(declaration, held)):
            return table
        if space == "private" and declaration.operands[1:]:
            first = self._declared.constant(declaration.operands[1])
            if first.constant is None:
                raise unsupported("a private variable that starts as NaN", declaration.span)
            properties["initial"] = first.constant
        name = self._declared.binary.identifier(declaration.id) or "variable"
        return Variable(self._global(declaration.id, name, pointer(space, type_), declaration.span, **properties), held)

    def _refuse_volatile(self, variable: Global) -> None:
        if variable.held.is_volatile or "Volatile" in self._declared.binary.marks[variable.declaration.id]:
            raise unsupported("volatile memory", variable.declaration.span)

    def bound(self, interface: Interface, slot: Slot) -> dict[int, Variable]:
        """The variables of one buffer, or of the push constants. They have one root."""
        described, (first, *others) = interface.described[slot], interface.variables[slot]
        views = [first, *(each for each in others if each.declaration.id in interface.used)]
        space, span, writable = first.space, first.declaration.span, described.get("access") == "read_write"
        for each in views:
            self._refuse_volatile(each)
            expect(each.space == space and not each.held.ir.has_bool and (each.held.ir.sized or space == "storage"))
        expect(space == "storage" or not writable)
        is_unwrapped = described["layout"] != layout_of(first.held, {})
        held = first.held.ir.part(0) if is_unwrapped else first.held.ir
        is_flat = not all(each.held.is_regular and each.held.ir is first.held.ir for each in views)
        if is_flat := is_flat or not _suits(space, held, described["layout"]["size"]):
            held = _cells(views, described["layout"])
        properties = {"group": slot[0], "binding": slot[1], "untyped": described["untyped"]} if slot else {}
        root = self._global(first.declaration.id, described["name"], pointer(space, held, writable), span, **properties)
        return {each.declaration.id: Variable(root, each.held, writable, is_flat, is_unwrapped) for each in views}


def _suits(space: str, held: Type, size: int | None) -> bool:
    """Whether every back end can declare a type for a space. wgpu demands the padding at its end of the host."""
    if space == "uniform":
        return is_std140(held)
    return size is None or held.size <= round_up(size, 4) or (space == "storage" and bool(size % 4))


def _cells(views: list[Global], layout: Json) -> Type:
    """The type of a flat buffer. The host provides what `layout` says."""
    space, span = views[0].space, views[0].declaration.span
    if space != "storage":
        if any(layout_of(each.held, {})["size"] > layout["size"] for each in views):
            raise unsupported("uniform variables of different sizes on one binding", span)
        cell = vector(U32, 4) if space == "uniform" else U32
        return array(cell, -(-layout["size"] // cell.size))
    scalars = {part for each in views for part in component_types(each.held.ir) if isinstance(part, Scalar)}
    if len(scalars) == 1:
        return array(scalars.pop())
    tail: Json = layout["members"][-1] if "members" in layout else {"offset": 0, "layout": layout}
    if F16 in scalars and (layout["size"] or tail["offset"] | tail["layout"]["stride"]) % 4:
        raise unsupported("a buffer with this layout that may end in half of a word", span)
    return array(U32)
