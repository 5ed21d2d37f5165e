"""Arithmetic on whole arrays. It is written apart from the ops' folds, so that each checks the other."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from loomc.backends.reference.values import Array, dtype_of, from_bf16, from_bytes, to_bf16, to_bytes
from loomc.dialects import arith
from loomc.ir import BF16, Type, constants, scalar_of, types_of

_FAR = 2.0**900


def _safe_divisor(x: Array, y: Array) -> Array:
    overflows = (x == np.iinfo(x.dtype).min) & (y == -1) if x.dtype.kind == "i" else False
    return np.where((y == 0) | overflows, y.dtype.type(1), y)


def _rem(x: Array, y: Array) -> Any:
    return np.fmod(x, y if x.dtype.kind == "f" else _safe_divisor(x, y))


def _div(x: Array, y: Array) -> Any:
    return x / y if x.dtype.kind == "f" else (x - _rem(x, y)) // _safe_divisor(x, y)


def _odd_sum(x: Array, y: Array) -> Array:
    """A sum of doubles, rounded to odd. That keeps a second rounding from mistaking the result for a tie."""
    total, error = x + y, _sum_error(x, y)
    moves = np.isfinite(error) & (error != 0) & (total.view(np.uint64) % 2 == 0)
    return np.where(moves, np.nextafter(total, np.copysign(np.inf, error)), total)


def _halves(value: Array) -> tuple[Array, Array]:
    scaled = value * (2.0**27 + 1)
    high = scaled - (scaled - value)
    return high, value - high


def _rational_fma(x: float, y: float, z: float) -> float:
    exact = Fraction(x) * Fraction(y) + Fraction(z)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def _fma(x: Array, y: Array, z: Array) -> Any:
    if x.dtype != np.float64:
        return _odd_sum(x.astype(np.float64) * y, z.astype(np.float64))
    # Boldo and Melquiond's algorithm, with the product's rounding error by Dekker's split.
    x, y, z = np.broadcast_arrays(x, y, z)
    (xh, xl), (yh, yl), product = _halves(x), _halves(y), x * y
    rest = _odd_sum(((xh * yh - product) + xh * yl + xl * yh) + xl * yl, _sum_error(product, z))
    is_ordinary = np.isfinite(x) & np.isfinite(y) & (x != 0) & (y != 0)
    result = np.where(is_ordinary, np.where(np.isfinite(z), (product + z) + rest, z), product + z)
    # It needs every step to be clear of overflow and underflow.
    sizes = np.abs([x, y, product])
    is_extreme = (sizes.min(0) < 1 / _FAR) | (sizes.max(0) > _FAR) | (abs(z) > _FAR)
    at = is_ordinary & np.isfinite(z) & is_extreme
    result[at] = list(map(_rational_fma, x[at].tolist(), y[at].tolist(), z[at].tolist()))
    return result


def _count(x: Array, count: Array) -> Array:
    return (count % (8 * x.itemsize)).astype(x.dtype)


def _unsigned(x: Array) -> Array:
    return x.astype(f"u{x.itemsize}")


def _msb(x: Array) -> Any:
    for step in range((8 * x.itemsize).bit_length() - 1):
        x = x | x >> (1 << step)
    return np.bitwise_count(x).astype(x.dtype) - 1


def _reverse(x: Array) -> Any:
    bits, x = 8 * x.itemsize, _unsigned(x)
    return sum((x >> bit & 1) << bits - 1 - bit for bit in range(bits))


def _convert(op: arith.ArithOp, x: Array) -> Any:
    source, target = scalar_of(op.args[0].type), scalar_of(op.result.type)
    if source.kind == "f" and target.kind in "iu":
        lowest, highest = map(float, constants.convertible_range(source, target))
        return np.clip(np.where(np.isnan(x), 0, x.astype(np.float64)), lowest, highest)
    return x


def _pack_halves(pair: Array) -> Any:
    low, high = pair.astype(np.float16).view(np.uint16).astype(np.uint32)
    return low | high << 16


def _pack_bf16(pair: Array) -> Any:
    low, high = to_bf16(pair).astype(np.uint32)
    return low | high << 16


def _dot4(byte: type[np.integer[Any]]) -> Callable[[Array, Array], Any]:
    return lambda x, y: sum((x >> at).astype(byte).astype(np.int32) * (y >> at).astype(byte) for at in range(0, 32, 8))


def _sum_error(x: Array, y: Array) -> Any:
    larger, smaller = np.where(abs(x) > abs(y), x, y), np.where(abs(x) > abs(y), y, x)
    return smaller - ((x + y) - larger) + 0


def _product_error(x: Array, y: Array) -> Any:
    (a, m), (b, n) = np.frexp(x), np.frexp(y)
    return np.ldexp(_fma(a, b, -(a * b)), m + n)


def _in_doubles(name: str) -> Callable[..., Any]:
    """NumPy's own f32 functions are a few ULP off."""
    function = getattr(np, name, None) or np.vectorize(getattr(math, name))
    return lambda *args: function(*[each.astype(np.float64) for each in args])


# fmt: off
RULES: dict[str, Callable[..., Any]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": _div, "rem": _rem, "fma": _fma,
    "neg": np.negative, "abs": np.abs, "min": np.fmin, "max": np.fmax,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert,
    "shl": lambda x, n: x << _count(x, n), "shr": lambda x, n: x >> _count(x, n),
    "popcount": lambda x: np.bitwise_count(_unsigned(x)), "reverse_bits": _reverse, "msb": _msb,
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "select": np.where,
    "floor": np.floor, "ceil": np.ceil, "trunc": np.trunc, "round": np.rint,
    "sqrt": np.sqrt, "rsqrt": lambda x: 1 / np.sqrt(x.astype(np.float64)), "ldexp": np.ldexp,
    "mantissa": lambda x: np.frexp(x)[0], "exponent": lambda x: np.frexp(x)[1],
    "pack_halves": _pack_halves,
    "unpack_halves": lambda x: np.stack([x, x >> 16]).astype(np.uint16).view(np.float16),
    "bitwise.dot4_i8": _dot4(np.int8), "bitwise.dot4_u8": _dot4(np.uint8),
    "precision.round_f16": lambda x: x.astype(np.float16), "precision.pack_bf16": _pack_bf16,
    "precision.unpack_bf16": lambda x: np.stack([x << 16, x >> 16 << 16]).view(np.float32),
    "precision.sum_error": _sum_error, "precision.product_error": _product_error,
    **{kind.short: _in_doubles(kind.short) for kind in arith.TRANSCENDENTAL},
}
# fmt: on


def compute(op: arith.ArithOp, args: Sequence[Array]) -> Array:
    type_ = op.result.type
    if isinstance(op, arith.Bitcast):
        return from_bytes(type_, to_bytes(op.args[0].type, args[0]))
    args = [from_bf16(arg) if each.type.scalar is BF16 else arg for each, arg in zip(op.args, args, strict=True)]
    if isinstance(op, arith.Convert):
        result = _convert(op, args[0])
    elif isinstance(op, (arith.Min, arith.Max)) and type_.kind == "f":
        # -0 is below 0. NumPy's own choice between them depends on where they lie in the array.
        x, y = args
        result = np.where(x == y, np.where(np.signbit(x) == isinstance(op, arith.Min), x, y), RULES[op.short](x, y))
    elif op.short in RULES:
        result = RULES[op.short](*args)
    else:
        return _folded(op, args)
    result = np.asarray(result)
    return to_bf16(result) if type_.scalar is BF16 else result.astype(dtype_of(type_), copy=False)


def _folded(op: arith.ArithOp, args: Sequence[Array]) -> Array:
    """An op that passes lower before any device sees it is folded once for each invocation.

    The only aggregates that such ops have are arrays of i32.
    """
    type_, given, width = op.result.type, types_of(op.args), max(arg.shape[-1] for arg in args)

    def column(held: Type, arg: Array) -> Any:
        rows = np.broadcast_to(arg, (*arg.shape[:-1], width)).T
        return (np.ascontiguousarray(rows).view(np.int32) if held.is_aggregate else rows).tolist()

    rows = [arith.evaluate(type(op), type_, given, row) for row in zip(*map(column, given, args), strict=True)]
    if type_.is_aggregate:
        return np.array(rows, np.int32).view(np.uint8).T
    return np.array(rows, dtype_of(type_)).T
