"""Values as NumPy arrays.

The last axis runs over invocations, or has length 1 if they all agree. A scalar has no other axis.
A vector's first axis is its lanes, and an aggregate's is its bytes. NumPy has no bf16, so one is held as its bits.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from loomc.ir import ALL_SCALARS, BF16, Atomic, Type, Vector, scalar_of

Array = np.ndarray[Any, Any]

_DTYPES: dict[Type, np.dtype[Any]] = {
    each: np.dtype(bool if each.kind == "b" else f"{each.kind}{each.size}") for each in ALL_SCALARS.values()
}
_DTYPES[BF16] = np.dtype(np.uint16)


def dtype_of(type_: Type) -> np.dtype[Any]:
    return _DTYPES[type_.element if isinstance(type_, Atomic) else scalar_of(type_)]


def stored_dtype(type_: Type) -> np.dtype[Any]:
    """In memory a bool takes a word."""
    return np.dtype("u4") if type_.kind == "b" else dtype_of(type_)


def from_bf16(bits: Array) -> Array:
    return (bits.astype(np.uint32) << 16).view(np.float32)


def to_bf16(numbers: Array) -> Array:
    """The bits of the nearest bf16. A long double holds every 64-bit integer where the host has one."""
    fraction, exponent = np.frexp(numbers.astype(np.longdouble))
    digits = np.minimum(exponent + 133, 8)
    nearest = np.ldexp(np.rint(np.ldexp(fraction, digits)), exponent - digits).astype(np.float32)
    return np.asarray(nearest.view(np.uint32) >> 16).astype(np.uint16)


def to_bytes(type_: Type, value: Array) -> Array:
    if type_.is_aggregate:
        return value
    return np.ascontiguousarray(np.atleast_2d(value).T, stored_dtype(type_)).view(np.uint8).T


def from_bytes(type_: Type, raw: Array) -> Array:
    if type_.is_aggregate:
        return raw
    lanes = np.ascontiguousarray(raw.T).view(stored_dtype(type_)).T.astype(dtype_of(type_), copy=False)
    return lanes if isinstance(type_, Vector) else lanes[0]


def construct(type_: Type, parts: Sequence[Array]) -> Array:
    width = max(part.shape[-1] for part in parts)
    if isinstance(type_, Vector):
        return np.stack([np.broadcast_to(part, width) for part in parts])
    raw = np.zeros((type_.size, width), np.uint8)
    for index, part in enumerate(parts):
        raw[type_.offset(index) :][: type_.part(index).size] = to_bytes(type_.part(index), part)
    return raw


def extract(type_: Type, value: Array, index: int) -> Array:
    if isinstance(type_, Vector):
        return np.asarray(value[index])
    return from_bytes(type_.part(index), value[type_.offset(index) :][: type_.part(index).size])


def constant(type_: Type, value: Any) -> Array:
    if not type_.is_aggregate:
        lanes = np.array(value, np.float32 if type_.scalar is BF16 else dtype_of(type_))[..., None]
        return to_bf16(lanes) if type_.scalar is BF16 else lanes
    if not value:
        return np.zeros((type_.size, 1), np.uint8)
    return construct(type_, [constant(type_.part(index), each) for index, each in enumerate(value)])


def filled_bytes(type_: Type) -> Array:
    """The offsets within a type that are not padding."""
    if not type_.is_aggregate:
        return np.arange(type_.size)
    return np.concatenate([type_.offset(index) + filled_bytes(type_.part(index)) for index in range(type_.count)])
