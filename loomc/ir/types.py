"""The types of the IR and of every front end, with WGSL's memory layout.

Types are interned, so `is` compares them. xDSL's builtin types compare and hash by walking their
parameters, which every rewrite would pay for, and they carry no layout.
"""

from __future__ import annotations

from abc import ABCMeta
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from xdsl.ir import Data, TypeAttribute
from xdsl.parser import AttrParser
from xdsl.printer import Printer

SPACES = ("function", "private", "workgroup", "uniform", "storage", "immediate", "handle")
#: The address spaces that the host fills, where layout is part of the interface.
HOST_SPACES = ("uniform", "storage", "immediate")

_T = TypeVar("_T", bound="Type")


class Concrete(ABCMeta):
    """Gives xDSL subclasses the plain `isinstance`, which is several times faster than an ABC's."""

    __instancecheck__ = type.__instancecheck__
    __subclasscheck__ = type.__subclasscheck__


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def quoted(name: str) -> str:
    """A name as the IR's text has it: bare if it is a plain word, and otherwise a string."""
    if name.isascii() and name.isidentifier() and name not in ("true", "false", "inf"):
        return name
    escaped = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in name.encode())
    return f'"{"".join(escaped)}"'


class Type(TypeAttribute, Data[str], metaclass=Concrete):
    name = "loom.type"

    size = 0
    align = 1
    #: How many parts an index can choose from. 0 for a scalar and for a runtime-sized array.
    count = 0
    #: How many scalars and vectors it holds in all.
    leaves = 1
    depth = 0
    #: How many types its description mentions, written out in full.
    mentions = 1
    #: The scalar that a scalar, vector or matrix is made of.
    scalar: Scalar | None = None
    #: The kind of a scalar's or vector's elements: b, i, u or f. Otherwise "-".
    kind = "-"
    #: Whether it holds a literal's type, which only front ends may see.
    abstract = False
    sized = True
    has_atomic = False
    has_bool = False
    #: Whether it holds, or points to, one of `NARROW_SCALARS`.
    has_narrow = False
    has_reference = False

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self) -> None:
        self._derived: dict[tuple[object, ...], Any] = {}

    def derive(self, make: Callable[..., _T], *parameters: object) -> _T:
        key = (make, *parameters)
        known: _T = self._derived.get(key) or self._derived.setdefault(key, make(self, *parameters))
        return known

    def part(self, index: int) -> Type:
        raise TypeError(f"{self} has no parts")

    def offset(self, index: int) -> int:
        raise TypeError(f"{self} has no parts")

    @property
    def is_aggregate(self) -> bool:
        return isinstance(self, (Array, Matrix, Struct))

    @property
    def constructible(self) -> bool:
        """Whether it can be a value, rather than only live in memory."""
        return self.sized and not self.has_atomic and not isinstance(self, Pointer)

    def __repr__(self) -> str:
        return str(self)

    def spelled(self) -> str:
        """As the IR's text has it, which leaves nothing out."""
        return str(self)

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Any:
        raise NotImplementedError("`syntax.TypeSyntax` parses every type")

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.spelled()}>")


class Scalar(Type):
    scalar: Scalar

    def __init__(self, text: str, kind: str, bits: int, abstract: bool = False) -> None:
        super().__init__()
        self.text = text
        self.kind = kind
        self.bits = bits
        self.abstract = abstract
        self.scalar = self
        self.size = self.align = bits // 8
        self.has_bool = kind == "b"
        self.has_narrow = bits < 32 and text != "f16"
        self.lowest = -(1 << bits - 1) if kind == "i" else 0
        self.highest = (1 << bits - (kind == "i")) - 1

    def __str__(self) -> str:
        return self.text


class Sequential(Type):
    """A sequence of elements of one type."""

    def __init__(self, element: Type, count: int) -> None:
        super().__init__()
        self.element = element
        self.count = count
        self.stride = round_up(element.size, element.align)
        self.size = self.stride * count
        self.align = element.align
        self.leaves = element.leaves * count
        self.depth = element.depth + 1
        self.mentions = element.mentions + 1
        self.sized = count > 0
        self.abstract = element.abstract
        self.has_atomic = element.has_atomic
        self.has_bool = element.has_bool
        self.has_narrow = element.has_narrow
        self.has_reference = element.has_reference

    def part(self, index: int) -> Type:
        return self.element

    def offset(self, index: int) -> int:
        return index * self.stride


class Vector(Sequential):
    element: Scalar
    scalar: Scalar

    def __init__(self, element: Scalar, count: int) -> None:
        super().__init__(element, count)
        self.scalar = element
        self.kind = element.kind
        self.align = element.size * (2 if count == 2 else 4)
        self.leaves = 1

    def __str__(self) -> str:
        return f"vec{self.count}<{self.element}>"


class Matrix(Sequential):
    """Column vectors. Only front ends do arithmetic on it: in the IR it is one more aggregate."""

    element: Vector
    scalar: Scalar

    def __init__(self, element: Vector, count: int) -> None:
        super().__init__(element, count)
        self.scalar = element.scalar

    def __str__(self) -> str:
        return f"mat{self.count}x{self.element.count}<{self.scalar}>"


class Array(Sequential):
    def __str__(self) -> str:
        return f"array<{self.element}, {self.count}>" if self.count else f"array<{self.element}>"

    def spelled(self) -> str:
        return f"array<{self.element.spelled()}{f', {self.count}' if self.count else ''}>"


class Atomic(Type):
    has_atomic = True

    def __init__(self, element: Scalar) -> None:
        super().__init__()
        self.element = element
        self.size = self.align = element.size

    def __str__(self) -> str:
        return f"atomic<{self.element}>"


class Member(NamedTuple):
    name: str
    type: Type
    offset: int


class Struct(Type):
    def __init__(self, title: str, members: tuple[Member, ...], size: int, align: int) -> None:
        super().__init__()
        types = [member.type for member in members]
        self.title = title
        self.members = members
        self.indices = {member.name: index for index, member in enumerate(members)}
        self.size = size
        self.align = align
        self.count = len(members)
        self.leaves = sum(each.leaves for each in types)
        self.depth = 1 + max(each.depth for each in types)
        self.mentions = 1 + sum(each.mentions for each in types)
        self.sized = types[-1].sized
        self.abstract = any(each.abstract for each in types)
        self.has_atomic = any(each.has_atomic for each in types)
        self.has_bool = any(each.has_bool for each in types)
        self.has_narrow = any(each.has_narrow for each in types)
        self.has_reference = any(each.has_reference for each in types)

    def part(self, index: int) -> Type:
        return self.members[index].type

    def offset(self, index: int) -> int:
        return self.members[index].offset

    def __str__(self) -> str:
        return self.title

    def spelled(self) -> str:
        members = (f"{quoted(name)}: {each.spelled()} at {offset}" for name, each, offset in self.members)
        return f"struct<{quoted(self.title)}, {self.size}, {self.align}, {{{', '.join(members)}}}>"


class Pointer(Type):
    def __init__(self, pointee: Type, space: str, writable: bool) -> None:
        super().__init__()
        self.pointee = pointee
        self.space = space
        self.writable = writable
        self.has_narrow = pointee.has_narrow

    def to(self, pointee: Type) -> Pointer:
        return pointee.derive(Pointer, self.space, self.writable)

    def __str__(self) -> str:
        # To a user, a pointer to a texture is the texture.
        if self.space == "handle":
            return str(self.pointee)
        return f"ptr<{self.space}, {self.pointee}{'' if self.writable else ', read'}>"

    def spelled(self) -> str:
        return f"ptr<{self.space}, {self.pointee.spelled()}{'' if self.writable else ', read'}>"


class Reference(Scalar):
    """A word that stands for a pointer, and unlike one can be stored. The `heap` dialect makes and follows it."""

    has_reference = True

    def __init__(self, target: Pointer) -> None:
        super().__init__(str(target.pointee), "r", 32)
        self.target = target
        self.depth = target.pointee.depth + 1

    def spelled(self) -> str:
        return f"ref<{self.target.spelled()}>"


BOOL = Scalar("bool", "b", 32)
I32 = Scalar("i32", "i", 32)
U32 = Scalar("u32", "u", 32)
I64 = Scalar("i64", "i", 64)
U64 = Scalar("u64", "u", 64)
F16 = Scalar("f16", "f", 16)
F32 = Scalar("f32", "f", 32)
F64 = Scalar("f64", "f", 64)
#: The scalars that back ends compute in.
SCALARS = {each.text: each for each in (BOOL, I32, U32, I64, U64, F16, F32, F64)}

I8 = Scalar("i8", "i", 8)
U8 = Scalar("u8", "u", 8)
I16 = Scalar("i16", "i", 16)
U16 = Scalar("u16", "u", 16)
#: The upper half of an f32.
BF16 = Scalar("bf16", "f", 16)
#: A bool as the host's memory holds it. To every op it is one more u8.
BOOL8 = Scalar("bool8", "u", 8)
#: The scalars that are computed in 32 bits, and that back ends only load and store.
NARROW_SCALARS = {each.text: each for each in (I8, U8, I16, U16, BF16, BOOL8)}
ALL_SCALARS = SCALARS | NARROW_SCALARS
#: The floats of 16 bits.
HALVES = (F16, BF16)

_structs: WeakValueDictionary[tuple[object, ...], Struct] = WeakValueDictionary()


def vector(element: Scalar, count: int) -> Vector:
    return element.derive(Vector, count)


def matrix(element: Scalar, columns: int, rows: int) -> Matrix:
    return vector(element, rows).derive(Matrix, columns)


def array(element: Type, count: int = 0) -> Array:
    """An array of `count` elements, or with 0 a runtime-sized one."""
    return element.derive(Array, count)


def atomic(element: Scalar) -> Atomic:
    return element.derive(Atomic)


def pointer(space: str, pointee: Type, writable: bool = True) -> Pointer:
    return pointee.derive(Pointer, space, writable)


def reference(target: Pointer) -> Reference:
    return target.derive(Reference)


def placed_struct(title: str, members: tuple[Member, ...], size: int, align: int) -> Struct:
    key = (title, members, size, align)
    return _structs.get(key) or _structs.setdefault(key, Struct(*key))


class Field(NamedTuple):
    """A member that is still to be placed. An `align` or `size` of 0 means its type's own."""

    name: str
    type: Type
    align: int = 0
    size: int = 0


def struct(title: str, fields: Sequence[Field]) -> Struct:
    members = []
    end, widest = 0, 1
    for field in fields:
        align = field.align or field.type.align
        members.append(Member(field.name, field.type, round_up(end, align)))
        end = members[-1].offset + (field.size or field.type.size)
        widest = max(widest, align)
    return placed_struct(title, tuple(members), round_up(end, widest), widest)


def with_scalar(type_: Type, scalar: Scalar) -> Type:
    """The same vector, matrix or array, made of another scalar."""
    if isinstance(type_, Sequential):
        return with_scalar(type_.element, scalar).derive(type(type_), type_.count)
    if isinstance(type_, Reference):
        return reference(type_.target.to(with_scalar(type_.target.pointee, scalar)))
    return scalar


def promoted(type_: Type) -> Type:
    """A scalar or a vector of fewer than 32 bits a lane, with 32 bits a lane. Any other type stays as it is."""
    is_small = type_.kind in "iuf" and scalar_of(type_).bits < 32
    return with_scalar(type_, SCALARS[f"{type_.kind}32"]) if is_small else type_


def replace_scalars(type_: Type, scalars: Mapping[Type, Scalar]) -> Type:
    """A type with other scalars in place of some. A struct is laid out anew if a member's size changes."""
    if scalars.keys().isdisjoint(component_types(type_)):
        return type_
    if isinstance(type_, Struct):
        members = tuple([each._replace(type=replace_scalars(each.type, scalars)) for each in type_.members])
        pairs = ((old.type, new.type) for old, new in zip(type_.members, members, strict=True))
        if all((old.size, old.align) == (new.size, new.align) for old, new in pairs):
            return placed_struct(type_.title, members, type_.size, type_.align)
        return struct(type_.title, [Field(each.name, each.type) for each in members])
    if isinstance(type_, Sequential):
        return replace_scalars(type_.element, scalars).derive(type(type_), type_.count)
    return scalars.get(type_, type_)


def scalar_of(numeric: Type) -> Scalar:
    assert numeric.scalar is not None, numeric
    return numeric.scalar


def component_types(root: Type) -> Iterator[Type]:
    """Each distinct type within a type, itself included."""
    seen = {root}
    pending = [root]
    while pending:
        current = pending.pop()
        yield current
        if isinstance(current, Struct):
            inner = [member.type for member in current.members]
        else:
            inner = [current.element] if isinstance(current, (Sequential, Atomic)) else []
        for each in inner:
            if each not in seen:
                seen.add(each)
                pending.append(each)
