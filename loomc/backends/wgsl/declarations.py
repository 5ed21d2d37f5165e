"""Types, constants and globals as WGSL."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from loomc.dialects import loom
from loomc.ir import U32, Atomic, Scalar, Sequential, Struct, Type, Value, Vector, component_types, with_scalar
from loomc.support.diagnostics import CompileError, Span

_SUFFIXES = {"u32": "u", "u64": "lu"}


def unsupported(what: str, span: Span | None) -> CompileError:
    return CompileError(f"the wgpu device cannot run {what}", span)


def stored(type_: Type) -> Type:
    """The type that a value has in a variable or an aggregate, where a bool is a u32.

    naga puts bools one byte apart, and NVIDIA's driver then writes four bytes for each, over its neighbours.
    """
    return with_scalar(type_, U32) if type_.kind == "b" else type_


def to_stored(type_: Type, text: str) -> str:
    return f"{stored(type_)}({text})" if type_.kind == "b" else text


def from_stored(type_: Type, text: str) -> str:
    return f"{type_}({text})" if type_.kind == "b" else text


class Declarations:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.uses_f16 = False
        self._structs: dict[tuple[Type, frozenset[Type]], str] = {}

    def type(self, type_: Type, atomics: frozenset[Type] = frozenset()) -> str:
        """The scalars in `atomics` are declared atomic, which the IR does not need them to be."""
        if isinstance(type_, Scalar):
            self.uses_f16 |= type_.text == "f16"
            return f"atomic<{type_}>" if type_ in atomics else type_.text
        if isinstance(type_, (Vector, Atomic)):
            self.type(type_.element)
            return str(type_)
        if isinstance(type_, Sequential):
            return f"array<{self._part(type_.element, atomics)}{f', {type_.count}' if type_.count else ''}>"
        assert isinstance(type_, Struct)
        key = type_, atomics.intersection(component_types(type_))
        if key not in self._structs:
            ends = [member.offset for member in type_.members[1:]] + [type_.size]
            members = [
                f"{f'@size({end - offset}) ' if held.sized else ''}m{index}: {self._part(held, atomics)}"
                for index, ((_, held, offset), end) in enumerate(zip(type_.members, ends, strict=True))
            ]
            self._structs[key] = f"S{len(self._structs)}"
            self.lines.append(f"struct {self._structs[key]} {{ @align({type_.align}) {', '.join(members)} }}")
        return self._structs[key]

    def _part(self, type_: Type, atomics: frozenset[Type]) -> str:
        return self.type(stored(type_)) if type_.kind == "b" else self.type(type_, atomics)

    def construct(self, type_: Type, parts: Sequence[str]) -> str:
        if type_.is_aggregate:
            parts = [to_stored(type_.part(index), each) for index, each in enumerate(parts)]
        return f"{self.type(type_)}({', '.join(parts)})"

    def constant(self, type_: Type, value: Any, zero: str | None, span: Span | None) -> str:
        """WGSL has no literal for infinity, so that needs `zero`, an f32 that is not a constant."""
        name = self.type(type_)
        if not isinstance(type_, Scalar):
            parts = [self.constant(type_.part(index), each, zero, span) for index, each in enumerate(value)]
            return self.construct(type_, parts)
        if type_.kind == "b":
            return str(value).lower()
        if type_.kind == "f" and math.isinf(value):
            if zero is None:
                raise unsupported("a table or a private variable that starts with an infinity", span)
            return f"{name}({math.copysign(1, value)} / {zero})"
        if type_.kind == "i":
            return f"{name}({value + 1} - 1)" if value < 0 else f"{name}({value})"
        return f"{value}{_SUFFIXES[name]}" if type_.kind == "u" else f"{name}({value!r})"

    def variable(self, name: str, variable: Value, atomics: frozenset[Type]) -> None:
        held, op = loom.pointer_type(variable), loom.global_of(variable)
        slot = f"@group({op.group}) @binding({op.binding}) " if op.slot else ""
        access = ", read_write" if held.space == "storage" and held.writable else ""
        initial = ""
        if op.initial is not None:
            initial = " = " + to_stored(held.pointee, self.constant(held.pointee, op.initial, None, op.span))
        declared = self._part(held.pointee, atomics)
        self.lines.append(f"{slot}var<{held.space}{access}> {name}: {declared}{initial};")
