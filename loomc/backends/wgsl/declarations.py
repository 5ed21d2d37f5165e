"""Types, constants and globals as WGSL."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from loomc.diagnostics import CompileError, Span
from loomc.dialects import loom
from loomc.dialects.core import Value
from loomc.dialects.types import (
    U32,
    Atomic,
    Scalar,
    Sequential,
    Struct,
    Type,
    Vector,
    component_types,
    with_scalar,
)

_SUFFIXES = {"u32": "u", "u64": "lu"}


def unsupported(what: str, span: Span | None) -> CompileError:
    return CompileError(f"the wgpu device cannot run {what}", span)


def stored(shape: Type) -> Type:
    """The type that a value has in a variable or an aggregate, where a bool is a u32.

    naga puts bools one byte apart, and NVIDIA's driver then writes four bytes for each, over its neighbours.
    """
    return with_scalar(shape, U32) if shape.kind == "b" else shape


def to_stored(shape: Type, text: str) -> str:
    return f"{stored(shape)}({text})" if shape.kind == "b" else text


def from_stored(shape: Type, text: str) -> str:
    return f"{shape}({text})" if shape.kind == "b" else text


class Declarations:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.uses_f16 = False
        self._structs: dict[tuple[Type, frozenset[Type]], str] = {}

    def type(self, shape: Type, atomics: frozenset[Type] = frozenset()) -> str:
        """The scalars in `atomics` are declared atomic, which the IR does not need them to be."""
        if isinstance(shape, Scalar):
            self.uses_f16 |= shape.text == "f16"
            return f"atomic<{shape}>" if shape in atomics else shape.text
        if isinstance(shape, (Vector, Atomic)):
            self.type(shape.element)
            return str(shape)
        if isinstance(shape, Sequential):
            return f"array<{self._part(shape.element, atomics)}{f', {shape.count}' if shape.count else ''}>"
        assert isinstance(shape, Struct)
        key = shape, atomics.intersection(component_types(shape))
        if key not in self._structs:
            ends = [member.offset for member in shape.members[1:]] + [shape.size]
            members = [
                f"{f'@size({end - offset}) ' if held.sized else ''}m{index}: {self._part(held, atomics)}"
                for index, ((_, held, offset), end) in enumerate(zip(shape.members, ends, strict=True))
            ]
            self._structs[key] = f"S{len(self._structs)}"
            self.lines.append(f"struct {self._structs[key]} {{ @align({shape.align}) {', '.join(members)} }}")
        return self._structs[key]

    def _part(self, shape: Type, atomics: frozenset[Type]) -> str:
        return self.type(stored(shape)) if shape.kind == "b" else self.type(shape, atomics)

    def construct(self, shape: Type, parts: Sequence[str]) -> str:
        if shape.is_aggregate:
            parts = [to_stored(shape.part(index), each) for index, each in enumerate(parts)]
        return f"{self.type(shape)}({', '.join(parts)})"

    def constant(self, shape: Type, value: Any, zero: str | None, span: Span | None) -> str:
        """WGSL has no literal for infinity, so that needs `zero`, an f32 that is not a constant."""
        name = self.type(shape)
        if not isinstance(shape, Scalar):
            parts = [self.constant(shape.part(index), each, zero, span) for index, each in enumerate(value)]
            return self.construct(shape, parts)
        if shape.kind == "b":
            return str(value).lower()
        if shape.kind == "f" and math.isinf(value):
            if zero is None:
                raise unsupported("a table or a private variable that starts with an infinity", span)
            return f"{name}({math.copysign(1, value)} / {zero})"
        if shape.kind == "i":
            return f"{name}({value + 1} - 1)" if value < 0 else f"{name}({value})"
        return f"{value}{_SUFFIXES[name]}" if shape.kind == "u" else f"{name}({value!r})"

    def variable(self, name: str, variable: Value, atomics: frozenset[Type]) -> None:
        assert variable.op is not None
        held, data = loom.pointer_type(variable), variable.op.data
        slot = f"@group({data['group']}) @binding({data['binding']}) " if "binding" in data else ""
        access = ", read_write" if held.space == "storage" and held.writable else ""
        initial = ""
        if "initial" in data:
            initial = " = " + to_stored(
                held.pointee, self.constant(held.pointee, data["initial"], None, variable.op.span)
            )
        declared = self._part(held.pointee, atomics)
        self.lines.append(f"{slot}var<{held.space}{access}> {name}: {declared}{initial};")
