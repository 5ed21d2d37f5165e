"""Constant values as plain Python data, and the rounding that each type gives them.

A scalar is a bool, an int or a float, never NaN. A composite is a tuple of its parts, and `ZERO`
stands for an aggregate of zeros of any size.
"""

from __future__ import annotations

import math
from struct import Struct as Packer
from typing import Any

from loomc.ir.types import BF16, F16, F32, Scalar, Type, Vector, scalar_of

ZERO = ()

_CODES = {"f16": "e", "f32": "f", "f64": "d", "i32": "i", "u32": "I", "i64": "q", "u64": "Q"}
_CODES |= {"i8": "b", "u8": "B", "i16": "h", "u16": "H"}
_PACKERS = {name: Packer("<" + code) for name, code in _CODES.items()}


def _packer(scalar: Scalar) -> Packer:
    return _PACKERS[f"{scalar.kind}{scalar.bits}"]


def fit(scalar: Scalar, value: Any) -> Any:
    """The value as the type holds it: integers wrap, and floats round to nearest."""
    kind = scalar.kind
    if kind in "ur":
        return value & scalar.highest
    if kind == "i":
        return (value - scalar.lowest & (1 << scalar.bits) - 1) + scalar.lowest
    if kind == "b":
        return bool(value)
    if scalar is BF16:
        return fit(F32, _to_eight_digits(value)) if math.isfinite(fit(F32, value)) else fit(F32, value)
    packer = _packer(scalar)
    try:
        return packer.unpack(packer.pack(float(value)))[0]
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def _to_eight_digits(value: float) -> float:
    """Python's `round` takes a tie to the even side. A float would already have rounded a long integer."""
    from fractions import Fraction

    step = 2.0 ** (max(math.frexp(value)[1], -125) - 8)
    return math.copysign(round(Fraction(value) / Fraction(step)) * step, value)


def is_of(type_: Type, value: Any) -> bool:
    """Whether a value is a constant of a type."""
    if isinstance(type_, Scalar):
        python_type = {"b": bool, "f": float}.get(type_.kind, int)
        return type(value) is python_type and fit(type_, value) == value
    if not isinstance(value, tuple) or not type_.constructible:
        return False
    if not value:
        return type_.is_aggregate
    return len(value) == type_.count and all(is_of(type_.part(i), each) for i, each in enumerate(value))


def has_infinity(value: Any) -> bool:
    return any(map(has_infinity, value)) if isinstance(value, tuple) else value in (math.inf, -math.inf)


def splat(type_: Type, value: Any) -> Any:
    """A number as a constant of a scalar or vector type."""
    try:
        value = fit(scalar_of(type_), value)
    except (AttributeError, TypeError):
        raise TypeError(f"{value} cannot be a constant of the type {type_}") from None
    return (value,) * type_.count if type_.count else value


def zero(type_: Type) -> Any:
    return ZERO if type_.is_aggregate else splat(type_, 0)


def part(type_: Type, value: Any, index: int) -> Any:
    return value[index] if value else zero(type_.part(index))


def lanes(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def key(value: Any) -> object:
    """Something hashable that tells apart all values of one type, 0.0 and -0.0 too."""
    if isinstance(value, tuple):
        return tuple([key(each) for each in value])
    return value or repr(value)


def to_bytes(type_: Type, value: Any) -> bytes:
    if type_.scalar is BF16:
        return b"".join([to_bytes(F32, lane)[2:] for lane in lanes(value)])
    packer = _packer(scalar_of(type_))
    return b"".join([packer.pack(lane) for lane in lanes(value)])


def from_bytes(type_: Type, raw: bytes) -> Any:
    scalar = scalar_of(type_)
    if scalar is BF16:
        scalar, raw = F32, b"".join([b"\0\0" + raw[at : at + 2] for at in range(0, len(raw), 2)])
    values = tuple([each[0] for each in _packer(scalar).iter_unpack(raw)])
    return values if isinstance(type_, Vector) else values[0]


def convertible_range(source: Scalar, target: Scalar) -> tuple[int, int]:
    """The least and the greatest integer of `target` that the float type `source` holds exactly."""
    lowest, highest = target.lowest, target.highest
    if source is F16:
        lowest, highest = max(lowest, -65504), min(highest, 65504)
    digits = 8 if source is BF16 else {16: 11, 32: 24, 64: 53}[source.bits]
    dropped = max(0, highest.bit_length() - digits)
    return lowest, highest >> dropped << dropped


def convert(source: Scalar, target: Scalar, value: Any) -> Any:
    """WGSL's value conversion. A float that is out of an integer's range saturates."""
    if source.kind == "f" and target.kind in "iu":
        lowest, highest = convertible_range(source, target)
        return int(min(max(value, lowest), highest))
    return fit(target, int(value) if source.kind == "b" else value)
