"""What the types and constants that hold f64 become. Every size and offset stays as it was."""

from __future__ import annotations

import math
from typing import Any

from loomc.ir import constants, types
from loomc.ir.types import F32, F64, U32, Member, Pointer, Sequential, Struct, Type, Vector

PAIR = types.vector(F32, 2)
#: An IEEE double, low word first.
WORDS = types.vector(U32, 2)


def is_f64_vector(type_: Type) -> bool:
    return isinstance(type_, Vector) and type_.element is F64


def lowered(type_: Type, number: Type = WORDS) -> Type:
    """The type with `number` for each f64. A vector becomes an array, in a struct that keeps its alignment."""
    return type_.derive(_lowered, number)


def _lowered(type_: Type, number: Type) -> Type:
    if type_ is F64:
        return number
    if isinstance(type_, Pointer):
        return type_.to(lowered(type_.pointee, number))
    if is_f64_vector(type_):
        lanes = Member("lanes", types.array(number, type_.count), 0)
        return types.placed_struct(f"vec{type_.count}df", (lanes,), type_.size, type_.align)
    if isinstance(type_, Sequential):
        element = lowered(type_.element, number)
        return type_ if element is type_.element else types.array(element, type_.count)
    if isinstance(type_, Struct):
        members = tuple([each._replace(type=lowered(each.type, number)) for each in type_.members])
        return types.placed_struct(type_.title, members, type_.size, type_.align)
    return type_


def pair_of(number: float) -> tuple[float, float]:
    high = constants.fit(F32, number)
    return high, constants.fit(F32, number - high) if math.isfinite(high) else 0.0


def lowered_constant(type_: Type, value: Any, number: Type = WORDS) -> Any:
    if type_ is F64:
        return pair_of(value) if number is PAIR else constants.from_bytes(WORDS, constants.to_bytes(F64, value))
    if lowered(type_) is type_ or not value:
        return value
    parts = tuple([lowered_constant(type_.part(index), each, number) for index, each in enumerate(value)])
    return (parts,) if is_f64_vector(type_) else parts
