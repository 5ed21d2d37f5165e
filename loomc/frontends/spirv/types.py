"""A binary's types, each with the IR's type for its values if there is one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from loomc.frontends.spirv.binary import Marks, expect, unsupported
from loomc.frontends.typed.program import check_variable
from loomc.ir import SCALARS, Field, Matrix, Scalar, Struct, Type, Vector, round_up, types
from loomc.support import limits
from loomc.support.diagnostics import CompileError, Span


@dataclass(eq=False)
class SpirvType:
    #: "void", "scalar", "vector", "matrix", "array", "struct", "pointer", or "opaque" for any other.
    kind: str
    span: Span | None
    #: A scalar's is the IR's, such as "u32". That of an opaque type says what it is.
    name: str = ""
    #: The members of a struct, or the one element or pointee of another type.
    parts: Sequence[SpirvType] = ()
    #: It is 0 for a runtime-sized array.
    count: int = 0
    marks: Marks = field(default_factory=dict)
    member_names: Sequence[str] = ()
    member_marks: Sequence[Marks] = ()
    #: The address space of a pointer.
    space: str = ""
    #: The stride of some array of it, which may tell how much padding a struct ends in.
    room: int = 0

    def __post_init__(self) -> None:
        inner = () if self.kind == "pointer" else self.parts
        self.depth: int = 1 + max((each.depth for each in inner), default=-1)
        self.mentions: int = 1 + sum(each.mentions for each in inner)
        if self.depth > limits.TYPE_DEPTH or self.mentions > limits.TYPE_MENTIONS:
            raise CompileError("this type is nested too deeply, or has too many members", self.span)
        self.is_volatile: bool = any("Volatile" in each for each in self.member_marks)
        self.is_volatile |= any(each.is_volatile for each in inner)
        #: Whether its decorations lay it out as the IR's type is.
        self.is_regular: bool = all(each.is_regular for each in inner)
        self._ir: Type | None = None
        #: The type within it that the IR lacks.
        self._lacking: SpirvType | None = next((each._lacking for each in inner if each._lacking), None)
        if not self._lacking:
            self._ir = self._lower()
            self._lacking = None if self._ir else self

    @property
    def ir(self) -> Type:
        if self._ir is None:
            lacking = self._lacking or self
            what = {"scalar": f"the type {lacking.name}", "pointer": "variable pointers", "struct": "an empty struct"}
            raise unsupported(what.get(lacking.kind, lacking.name), lacking.span)
        return self._ir

    def value_type(self, span: Span | None) -> Type:
        expect(self.ir.constructible)
        check_variable(self.ir, span)
        return self.ir

    def part(self, index: int) -> SpirvType:
        return self.parts[index if self.kind == "struct" else 0]

    def _lower(self) -> Type | None:
        if self.kind == "scalar":
            return SCALARS.get(self.name)
        if self.kind == "pointer" or not self.parts:
            return None
        if self.kind == "struct":
            return self._struct()
        element = self.parts[0].ir
        expect(element.sized)
        if self.kind == "array":
            made = types.array(element, self.count)
            self.is_regular &= self.marks.get("ArrayStride") == made.stride
            return made
        expect(2 <= self.count <= 4)
        if self.kind == "vector":
            assert isinstance(element, Scalar)
            return types.vector(element, self.count)
        assert isinstance(element, Vector) and element.kind == "f"
        return element.derive(Matrix, self.count)

    def _struct(self) -> Struct:
        """It has the declared offsets if WGSL could have them too."""
        title, held = self.name if self.name.isidentifier() else "Block", [each.ir for each in self.parts]
        assert all(each.sized for each in held[:-1]) and (held[-1].sized or not isinstance(held[-1], Struct))
        members, end = list[types.Member](), 0
        for name, each, marks in zip(self.member_names, held, self.member_marks, strict=True):
            offset, inner = marks.get("Offset", -1), each
            while isinstance(inner, types.Array):
                inner = inner.element
            self.is_regular &= offset >= end and not offset % each.align and bool(members or not offset)
            if isinstance(inner, Matrix):
                self.is_regular &= "RowMajor" not in marks and marks.get("MatrixStride") == inner.stride
            members.append(types.Member(name, each, offset))
            end = offset + each.size
        if not self.is_regular:
            return types.struct(title, [Field(each.name, each.type) for each in members])
        align = max(each.align for each in held)
        return types.placed_struct(title, tuple(members), round_up(max(end, self.room), align), align)
