"""What an expression stands for, and the abstract types of literals."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from loomc.dialects import loom
from loomc.ir import BOOL, BOOL8, Value, replace_scalars
from loomc.ir.types import F32, I32, SCALARS, Field, Scalar, Sequential, Struct, Type, matrix, scalar_of, struct, vector
from loomc.support.diagnostics import CompileError

ABSTRACT_INT = Scalar("abstract-int", "i", 64, abstract=True)
ABSTRACT_FLOAT = Scalar("abstract-float", "f", 64, abstract=True)
#: Each makes a vector or a matrix type of a scalar.
TYPE_GENERATORS: dict[str, Callable[[Scalar], Type]] = {
    **{f"vec{n}": partial(vector, count=n) for n in (2, 3, 4)},
    **{f"mat{c}x{r}": partial(matrix, columns=c, rows=r) for c in (2, 3, 4) for r in (2, 3, 4)},
}


class Const:
    """A value that the language says is computed at compile time. Only these have abstract types."""

    __slots__ = ("converted", "table", "type", "value")

    def __init__(self, type: Type, value: Any) -> None:
        self.type = type
        self.value = value
        #: A read-only global that holds it, once something has indexed it at run time.
        self.table: Value | None = None
        #: Its last conversion, which for a large one is worth keeping.
        self.converted: Const | None = None


class Ref:
    """A place in memory. With `lanes`, those lanes of the vector there.

    A `temporary` place only holds a value so that it can be indexed: the program cannot name it. Its `type` is that
    of its value, so it has bool where the host's memory has a byte.
    """

    __slots__ = ("lanes", "pointer", "temporary", "type")

    def __init__(self, pointer: Value, temporary: bool = False, lanes: tuple[int, ...] = ()) -> None:
        self.pointer = pointer
        self.temporary = temporary
        self.lanes = lanes
        held = loom.pointee_of(pointer)
        held = replace_scalars(held, {BOOL8: BOOL}) if held.has_narrow else held
        self.type = vector(scalar_of(held), len(lanes)) if lanes else held


Term = Const | Value
ZERO, ONE = Const(ABSTRACT_INT, 0), Const(ABSTRACT_INT, 1)


class ConstantError(CompileError):
    """An error that depends on the values of constants, and not only on their types."""


class Unsupported(CompileError):
    """Valid source that is not compute code. It is an error only if a kernel needs it."""


def named_types(**suffixes: Scalar) -> dict[str, Type]:
    """The scalars, and short names such as vec3f. Only floats have matrices."""
    types: dict[str, Type] = dict(SCALARS)
    for name, generate in TYPE_GENERATORS.items():
        types |= {name + key: generate(each) for key, each in suffixes.items() if name[0] == "v" or each.kind == "f"}
    return types


def concrete(type_: Type, real: Scalar = F32) -> Type:
    """The type that a value takes when nothing asks for another."""
    if not type_.abstract:
        return type_
    if isinstance(type_, Sequential):
        return concrete(type_.element, real).derive(type(type_), type_.count)
    if isinstance(type_, Struct):
        return struct(type_.title, [Field(member.name, concrete(member.type, real)) for member in type_.members])
    return I32 if type_ is ABSTRACT_INT else real


def converts(source: Type, target: Type) -> bool:
    """Whether WGSL converts one type to the other without being asked."""
    if source is target or not source.abstract:
        return source is target
    if isinstance(source, Scalar):
        return isinstance(target, Scalar) and target.kind in ("f" if source is ABSTRACT_FLOAT else "iuf")
    if type(source) is not type(target) or source.count != target.count:
        return False
    if isinstance(source, Struct):
        parts = range(source.count)
        return str(source) == str(target) and all(converts(source.part(i), target.part(i)) for i in parts)
    return converts(source.part(0), target.part(0))


def list_types(terms: Iterable[Term]) -> str:
    return " and ".join(dict.fromkeys(str(term.type) for term in terms))


def conversion_hint(source: Type, target: Type) -> str | None:
    if source.kind == "-" or target.kind == "-" or source.count != target.count or target.abstract:
        return None
    return f"convert it with {target}(...)"
