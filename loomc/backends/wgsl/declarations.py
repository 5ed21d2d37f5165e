"""Types, constants and globals as WGSL."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from loomc.backends.wgsl.arithmetic import PRIMARY, UNARY, Expression, call
from loomc.backends.wgsl.names import Names
from loomc.dialects import loom
from loomc.ir import F16, U32, Array, Atomic, Scalar, Struct, Type, Value, component_types, round_up, with_scalar
from loomc.ir.constants import has_infinity
from loomc.ir.types import HOST_SPACES
from loomc.support.diagnostics import CompileError, Span
from loomc.support.wgsl_words import KEYWORDS, RESERVED

_SUFFIXES = {"i32": "i", "u32": "u", "i64": "li", "u64": "lu", "f16": "h", "f32": "f", "f64": "lf"}
#: The bits of an infinity, which each function that needs them declares. WGSL has no constant that is not finite.
INFINITY_BITS = "infinity_bits"


def unsupported(what: str, span: Span | None) -> CompileError:
    return CompileError(f"WGSL cannot express {what}", span)


def stored(type_: Type) -> Type:
    """The type that a value has in a variable or an aggregate, where a bool is a u32.

    naga puts bools one byte apart, and NVIDIA's driver then writes four bytes for each, over its neighbours.
    """
    return with_scalar(type_, U32) if type_.kind == "b" else type_


def to_stored(type_: Type, value: Expression) -> Expression:
    return call(str(stored(type_)), value) if type_.kind == "b" else value


def from_stored(type_: Type, value: Expression) -> Expression:
    return call(str(type_), value) if type_.kind == "b" else value


class Declarations:
    def __init__(self, kernels: Sequence[loom.FuncOp], names: Names) -> None:
        self.names = names
        self.structs: list[str] = []
        self.variables: list[str] = []
        self.features: set[str] = set()
        self._structs: dict[tuple[Type, frozenset[Type]], str] = {}
        self._members: dict[Type, list[str]] = {}
        self._globals: dict[Value, str] = {}
        ops = [op for kernel in kernels for op in kernel.body.walk()]
        self._cooperates = any(op.convergent for op in ops)
        #: For each global, the plain scalar types that atomics work on in it.
        self.atomics: defaultdict[Value, frozenset[Type]] = defaultdict(frozenset)
        for op in ops:
            if isinstance(op, loom.AtomicOp) and not isinstance(held := loom.pointee_of(op.args[0]), Atomic):
                self.atomics[loom.root_of(op.args[0])] |= {held}

    def type(self, type_: Type, atomics: frozenset[Type] = frozenset()) -> str:
        """The scalars in `atomics` are declared atomic, which the IR does not need them to be."""
        if isinstance(type_, Array):
            return f"array<{self.part(type_.element, atomics)}{f', {type_.count}' if type_.count else ''}>"
        if isinstance(type_, Struct):
            key = type_, atomics.intersection(component_types(type_))
            if key not in self._structs:
                members = [f"    {each},\n" for each in self._member_lines(type_, atomics)]
                self._structs[key] = self.names.fresh(type_.title, is_shared=True)
                self.structs.append(f"struct {self._structs[key]} {{\n{''.join(members)}}}")
            return self._structs[key]
        scalar = type_.element if isinstance(type_, Atomic) else type_.scalar
        if scalar and scalar.bits != 32:
            self.features.add(scalar.text if scalar.kind == "f" else "int64")
        return f"atomic<{type_}>" if type_ in atomics else str(type_)

    def part(self, type_: Type, atomics: frozenset[Type] = frozenset()) -> str:
        return self.type(stored(type_)) if type_.kind == "b" else self.type(type_, atomics)

    def member(self, whole: Struct, index: int) -> str:
        if whole not in self._members:
            names = Names(RESERVED | KEYWORDS)
            self._members[whole] = [names.fresh(each.name) for each in whole.members]
        return self._members[whole][index]

    def _member_lines(self, whole: Struct, atomics: frozenset[Type]) -> Iterator[str]:
        """`@size` gives each its place. `@align` would not do, since naga ignores it in an inner struct."""
        aligns = [_plain_align(each.type) for each in whole.members]
        ends = [*zip([each.offset for each in whole.members[1:]], aligns[1:], strict=True), (whole.size, max(aligns))]
        for index, ((_, held, offset), (end, multiple)) in enumerate(zip(whole.members, ends, strict=True)):
            if end % multiple or offset + held.size > end or (offset and not index):
                raise unsupported(f"the layout of {whole}", None)
            is_padded = held.sized and round_up(offset + held.size, multiple) != end
            yield f"{f'@size({end - offset}) ' * is_padded}{self.member(whole, index)}: {self.part(held, atomics)}"

    def construct(self, type_: Type, parts: Sequence[Expression]) -> Expression:
        if type_.is_aggregate:
            parts = [to_stored(type_.part(index), each) for index, each in enumerate(parts)]
        elif len(set(parts)) == 1:
            parts = parts[:1]
        return call(self.type(type_), *parts)

    def constant(self, type_: Type, value: Any) -> Expression:
        name = self.type(type_)
        if not isinstance(type_, Scalar):
            return self.construct(type_, [self.constant(type_.part(index), each) for index, each in enumerate(value)])
        if type_.kind == "b":
            return Expression(str(value).lower())
        if type_.kind == "i" and value == type_.lowest:
            return Expression(f"{name}({value + 1} - 1)")
        if math.isinf(value):
            infinity = Expression(f"bitcast<f32>({INFINITY_BITS}{' | 0x80000000u' * (value < 0)})")
            return infinity if type_.bits == 32 else call(name, infinity)
        text = _digits(type_, value) if type_.kind == "f" else hex(value) if value > 1 << 24 else str(value)
        return Expression(text + _SUFFIXES[name], UNARY if text.startswith("-") else PRIMARY)

    def variable(self, variable: Value) -> str:
        """The name of a global. One that starts with an infinity is left for the kernel to set."""
        if variable in self._globals:
            return self._globals[variable]
        held, op = loom.pointer_type(variable), loom.global_of(variable)
        name = self._globals[variable] = self.names.fresh(op.symbol, is_shared=True)
        declared, initial = self.part(held.pointee, self.atomics[variable]), ""
        keyword = f"var<{held.space}{', read_write' * (held.space == 'storage' and held.writable)}>"
        keyword = "var" if held.space == "handle" else keyword
        if op.initial is not None and not has_infinity(op.initial):
            initial = f" = {to_stored(held.pointee, self.constant(held.pointee, op.initial)).text}"
            # A table may decide who reaches a barrier, and WGSL takes no private variable to be uniform.
            counts = all(each.kind != "f" for each in component_types(held.pointee))
            keyword = "const" if self._cooperates and counts and not held.writable else keyword
        if held.space in HOST_SPACES and F16 in component_types(held.pointee):
            self.features.add(f"{held.space}16")
        slot = f"@group({op.group}) @binding({op.binding}) " if op.slot else ""
        self.variables.append(f"{slot}{keyword} {name}: {declared}{initial};")
        return name


def _plain_align(type_: Type) -> int:
    """Its alignment without any `@align`."""
    return max(each.align for each in component_types(type_) if not each.is_aggregate)


def _digits(type_: Scalar, value: float) -> str:
    """The fewest that give the float back when they are read as a double and then rounded, as compilers do."""
    narrow = np.dtype(f"f{type_.size}").type
    short = float(str(narrow(value)))
    return repr(short if abs(short) <= float(np.finfo(narrow).max) and narrow(short) == value else float(value))
