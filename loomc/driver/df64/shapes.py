"""What the types and constants that hold f64 become. Every size and offset stays as it was."""

from __future__ import annotations

import math
from typing import Any

from loomc.dialects import constants, types
from loomc.dialects.types import F32, F64, U32, Member, Pointer, Sequential, Struct, Type, Vector

PAIR = types.vector(F32, 2)
#: An IEEE double, low word first.
WORDS = types.vector(U32, 2)


def is_f64_vector(shape: Type) -> bool:
    return isinstance(shape, Vector) and shape.element is F64


def lowered(shape: Type, number: Type = WORDS) -> Type:
    """The type with `number` for each f64. A vector becomes an array, in a struct that keeps its alignment."""
    return shape.derive(_lowered, number)


def _lowered(shape: Type, number: Type) -> Type:
    if shape is F64:
        return number
    if isinstance(shape, Pointer):
        return shape.to(lowered(shape.pointee, number))
    if is_f64_vector(shape):
        lanes = Member("lanes", types.array(number, shape.count), 0)
        return types.placed_struct(f"vec{shape.count}df", (lanes,), shape.size, shape.align)
    if isinstance(shape, Sequential):
        element = lowered(shape.element, number)
        return shape if element is shape.element else types.array(element, shape.count)
    if isinstance(shape, Struct):
        members = tuple([each._replace(type=lowered(each.type, number)) for each in shape.members])
        return types.placed_struct(shape.title, members, shape.size, shape.align)
    return shape


def pair_of(number: float) -> tuple[float, float]:
    high = constants.fit(F32, number)
    return high, constants.fit(F32, number - high) if math.isfinite(high) else 0.0


def lowered_constant(shape: Type, value: Any, number: Type = WORDS) -> Any:
    if shape is F64:
        return pair_of(value) if number is PAIR else constants.from_bytes(WORDS, constants.to_bytes(F64, value))
    if lowered(shape) is shape or not value:
        return value
    parts = tuple([lowered_constant(shape.part(index), each, number) for index, each in enumerate(value)])
    return (parts,) if is_f64_vector(shape) else parts
