"""Values as NumPy arrays.

The last axis runs over invocations, or has length 1 if they all agree. A scalar has no other axis.
A vector's first axis is its lanes, and an aggregate's is its bytes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from loomc.dialects.types import SCALARS, Atomic, Type, Vector, scalar_of

Array = np.ndarray[Any, Any]

_DTYPES: dict[Type, np.dtype[Any]] = {
    each: np.dtype(bool if each.kind == "b" else f"{each.kind}{each.size}") for each in SCALARS.values()
}


def dtype_of(shape: Type) -> np.dtype[Any]:
    return _DTYPES[shape.element if isinstance(shape, Atomic) else scalar_of(shape)]


def stored_dtype(shape: Type) -> np.dtype[Any]:
    """In memory a bool takes a word."""
    return np.dtype("u4") if shape.kind == "b" else dtype_of(shape)


def to_bytes(shape: Type, value: Array) -> Array:
    if shape.is_aggregate:
        return value
    return np.ascontiguousarray(np.atleast_2d(value).T, stored_dtype(shape)).view(np.uint8).T


def from_bytes(shape: Type, raw: Array) -> Array:
    if shape.is_aggregate:
        return raw
    lanes = np.ascontiguousarray(raw.T).view(stored_dtype(shape)).T.astype(dtype_of(shape), copy=False)
    return lanes if isinstance(shape, Vector) else lanes[0]


def construct(shape: Type, parts: Sequence[Array]) -> Array:
    width = max(part.shape[-1] for part in parts)
    if isinstance(shape, Vector):
        return np.stack([np.broadcast_to(part, width) for part in parts])
    raw = np.zeros((shape.size, width), np.uint8)
    for index, part in enumerate(parts):
        raw[shape.offset(index) :][: shape.part(index).size] = to_bytes(shape.part(index), part)
    return raw


def extract(shape: Type, value: Array, index: int) -> Array:
    if isinstance(shape, Vector):
        return np.asarray(value[index])
    return from_bytes(shape.part(index), value[shape.offset(index) :][: shape.part(index).size])


def constant(shape: Type, value: Any) -> Array:
    if not shape.is_aggregate:
        return np.array(value, dtype_of(shape))[..., None]
    if not value:
        return np.zeros((shape.size, 1), np.uint8)
    return construct(shape, [constant(shape.part(index), each) for index, each in enumerate(value)])


def filled_bytes(shape: Type) -> Array:
    """The offsets within a type that are not padding."""
    if not shape.is_aggregate:
        return np.arange(shape.size)
    return np.concatenate([shape.offset(index) + filled_bytes(shape.part(index)) for index in range(shape.count)])
