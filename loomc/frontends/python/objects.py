"""What a kernel's names can hold besides values: functions, types, `None`, and structs with arrays in them.

Such an object exists only at compile time, but it may have run-time values in it. A function that takes one is
translated anew for it, and those values become parameters of that function.
"""

from __future__ import annotations

import collections.abc
import itertools
import types
import typing
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from loomc.frontends.kernels import nodes
from loomc.frontends.python.annotations import evaluate_annotation
from loomc.frontends.python.sources import Definition
from loomc.frontends.python.surface import Array, ArrayOf, Const
from loomc.support import limits
from loomc.support.diagnostics import CompileError, Span


@dataclass(frozen=True)
class Known:
    """One of Python's own objects."""

    value: Any


@dataclass(frozen=True)
class Record:
    """A NamedTuple that no struct of the IR can stand for, with its fields as `parts`."""

    kind: type
    parts: Mapping[str, Operand]


@dataclass(frozen=True)
class Closure:
    """A lambda or a nested function. Its `parts` are its defaults, and the variables that it captures.

    Python reads those when it is called. So while it is in its own scope, they are only named in `free`.
    """

    definition: Definition
    annotations: Mapping[str, Any]
    free: tuple[str, ...]
    parts: Mapping[str, Operand]


Object = Known | Record | Closure
Operand = Object | nodes.Expression


def leaves(operand: Operand, path: str = "") -> Iterator[tuple[str, nodes.Expression]]:
    """The run-time values in an operand, each with the attributes that lead to it."""
    if isinstance(operand, (Record, Closure)):
        for name, part in operand.parts.items():
            yield from leaves(part, f"{path}.{name}")
    elif not isinstance(operand, Known):
        yield path, operand


def with_leaves(operand: Operand, change: Callable[[str, nodes.Expression], Operand], path: str = "") -> Operand:
    if isinstance(operand, (Record, Closure)):
        parts = {name: with_leaves(part, change, f"{path}.{name}") for name, part in operand.parts.items()}
        return replace(operand, parts=parts)
    return operand if isinstance(operand, Known) else change(path, operand)


def key_of(operand: Operand) -> Hashable:
    """It is equal for operands that differ only in their run-time values, as long as both are alive."""
    if isinstance(operand, (Record, Closure)):
        parts = tuple([(name, key_of(part)) for name, part in operand.parts.items()])
        return operand.kind if isinstance(operand, Record) else operand.definition.tree, parts
    return id(operand.value) if isinstance(operand, Known) else None


def is_data(value: Any) -> bool:
    """Whether a host's value becomes a constant, rather than stay an object."""
    while isinstance(value, (tuple, list)) and value:
        if hasattr(value, "_fields"):
            return all(map(is_data, value))
        value = value[0]
    return isinstance(value, (int, float, complex, tuple, list, np.generic, np.ndarray))


def without_none(annotation: Any) -> tuple[Any, bool]:
    """`T` for `T | None`, and whether it was such a union."""
    options = typing.get_args(annotation) if typing.get_origin(annotation) in (typing.Union, types.UnionType) else ()
    others = [each for each in options if each is not type(None)]
    return (others[0], True) if len(others) == 1 else (annotation, False)


def is_constant(annotation: Any) -> bool:
    """Whether an argument with this annotation selects a compilation."""
    return annotation is Const or (typing.get_origin(annotation) or annotation) is collections.abc.Callable


def own_methods(kind: Any, *names: str) -> list[str]:
    """Those of some special methods that a NamedTuple class has from its author."""
    modules = {name: getattr(getattr(kind, name, None), "__module__", None) for name in names}
    return [
        name for name, each in modules.items() if each and each != "collections" and not each.startswith("namedtuple_")
    ]


def refuse_methods(kind: Any, span: Span | None, *names: str) -> None:
    """Python would call these here."""
    if own := own_methods(kind, *names):
        advice = "call an ordinary method or a function instead"
        raise CompileError(f"a kernel does not call a struct's {own[0]}, which {kind.__name__} has", span, advice)


def check_struct(kind: Any, span: Span) -> None:
    """Refuse a class that changes how its fields are read or written."""
    refuse_methods(kind, span, "__iter__", "__getattribute__", "__setattr__", "_make", "_replace")
    bases = itertools.takewhile(lambda each: "_fields" not in vars(each), kind.__mro__)
    if hidden := next((name for each in bases for name in kind._fields if name in vars(each)), None):
        raise CompileError(f"{kind.__name__} redefines its field '{hidden}', which a kernel cannot follow", span)


def record_fields(thing: Any, span: Span, depth: int = 0) -> dict[str, Any] | None:
    """The annotations of a NamedTuple class, if its instances are records."""
    if not isinstance(thing, type) or not hasattr(thing, "_fields") or depth > limits.TYPE_DEPTH:
        return None
    check_struct(thing, span)
    fields = {name: evaluate_annotation(thing, name, span) for name in thing._fields}
    for each in fields.values():
        is_array = each is Array or isinstance(each, ArrayOf)
        if is_array or is_constant(each) or without_none(each)[1] or record_fields(each, span, depth + 1):
            return fields
    return None
