"""What each arithmetic instruction computes, on NumPy arrays with an element for each lane.

A source is a bool, a u32 or a u64, whose modifier has been applied. A sum's sources are wider, to keep their carries.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loomc.backends.reference.arithmetic import RULES
from loomc.backends.reference.values import Array
from loomc.backends.sass.encodings import Kind
from loomc.dialects import sass

_TYPES = {
    "U32": "u4",
    "S32": "i4",
    "U64": "u8",
    "S64": "i8",
    "F16": "f2",
    "F32": "f4",
    "F64": "f8",
    "U8": "u1",
    "S8": "i1",
}
_TESTS: dict[str, Callable[[Array, Array], Any]] = {
    "LT": operator.lt,
    "LE": operator.le,
    "EQ": operator.eq,
    "NE": operator.ne,
    "GE": operator.ge,
    "GT": operator.gt,
}
_TESTS |= {"NEU": operator.ne, "NAN": lambda x, y: np.isnan(x) | np.isnan(y)}
_ROUNDINGS = {"ROUND": np.rint, "FLOOR": np.floor, "CEIL": np.ceil, "TRUNC": np.trunc}
_FUNCTIONS: dict[str, Callable[[Array], Any]] = {"EX2": np.exp2, "LG2": np.log2, "SQRT": np.sqrt, "RCP": np.reciprocal}
_FUNCTIONS |= {
    "RSQ": lambda x: 1 / np.sqrt(x),
    "SIN": lambda x: np.sin(2 * np.pi * x),
    "COS": lambda x: np.cos(2 * np.pi * x),
}


def typed(name: str, bits: Array) -> Array:
    return (bits.astype("u2") if name == "F16" else bits).view(_TYPES[name])


def bits_of(number: Array) -> Array:
    return number.view("u2").astype("u4") if number.itemsize == 2 else number.view(f"u{number.itemsize}")


def _float(name: str, rule: Callable[..., Any]) -> Callable[..., Array]:
    def compute(modifiers: Sequence[str], *sources: Array) -> Array:
        return bits_of(rule(*[typed(name, each) for each in sources]).astype(_TYPES[name]))

    return compute


def _half(rule: Callable[..., Any]) -> Callable[..., Array]:
    return lambda modifiers, *sources: rule(*[each.view("f2") for each in sources]).astype("f2").view("u4")


def _fmul(modifiers: Sequence[str], a: Array, b: Array) -> Any:
    exact = a.view("f4").astype("f8") * b.view("f4")
    nearest = exact.astype("f4")
    return bits_of(nearest) - ((abs(nearest) > abs(exact)) & (modifiers[0] == "RZ")).astype("u4")


def _combined(name: str, x: Array, y: Array) -> Any:
    return x & y if name == "AND" else x | y


def _float_test(name: str) -> Callable[..., Array]:
    return lambda m, a, b, p: _combined(m[1], _TESTS[m[0]](typed(name, a), typed(name, b)), p)


def _upper_test(m: Sequence[str], a: Array, b: Array, p: Array, lower: Array) -> Any:
    return _combined(m[2], np.where(a == b, lower, _TESTS[m[0]](typed(m[1], a), typed(m[1], b))), p)


def _by_table(m: Sequence[str], a: Array, b: Array, c: Array, table: Array) -> Array:
    found, rows = np.zeros_like(a), int(table[0])
    for row in (row for row in range(8) if rows >> row & 1):
        found |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    return found


def _predicates_by_table(m: Sequence[str], a: Array, b: Array, c: Array, table: Array) -> Array:
    return _by_table(m, a.astype(bool), b.astype(bool), c.astype(bool), table)


def _shift(m: Sequence[str], low: Array, distance: Array, high: Array) -> Any:
    whole = (high.astype("u8") << np.uint64(32) | low).view("i8" if m[1][0] == "S" else "u8")
    count = np.minimum(distance, 63 if "64" in m[1] else 32).astype(whole.dtype)
    moved = (whole << count if m[0] == "L" else whole >> count).view("u8")
    return (moved >> np.uint64(32 * (m[2] == "HI"))).astype("u4")


def _permute(m: Sequence[str], low: Array, selector: Array, high: Array) -> Array:
    whole, found = high.astype("u8") << np.uint64(32) | low, np.zeros_like(low)
    for k in range(4):
        nibble = selector >> 4 * k
        byte = (whole >> (nibble & 7) * 8).astype("u4") & 255
        found |= np.where(nibble & 8, (byte >> 7) * 255, byte) << 8 * k
    return found


def _dot(m: Sequence[str], a: Array, b: Array, c: Array) -> Any:
    products = typed(m[0], a).astype("i4") * typed(m[1], b)
    return products.reshape(-1, 4).sum(1).astype("u4") + c


def _wide_product(m: Sequence[str], a: Array, b: Array, c: Array) -> Any:
    return (typed(m[0], a).astype("i8") * typed(m[0], b)).view("u8") + c


def _flushed(x: Array) -> Any:
    return np.where(abs(x) < np.finfo(x.dtype).tiny, x * 0, x)


def _approximate(m: Sequence[str], a: Array) -> Any:
    """It is correctly rounded, which the hardware's is not."""
    if m[0] == "RCP64H":
        return (
            _flushed(1 / _flushed((a.astype("u8") << np.uint64(32)).view("f8"))).view("u8") >> np.uint64(32)
        ).astype("u4")
    return bits_of(_flushed(_FUNCTIONS[m[0]](_flushed(a.view("f4")).astype("f8")).astype("f4")))


def _to_integer(m: Sequence[str], a: Array) -> Array:
    bounds, x = np.iinfo(_TYPES[m[0]]), np.nan_to_num(np.trunc(typed(m[1], a).astype("f8")))
    inside = np.clip(x, bounds.min, np.nextafter(bounds.max + 1.0, 0)).astype(bounds.dtype)
    return bits_of(np.where(x >= bounds.max + 1.0, bounds.max, inside).astype(bounds.dtype))


def _to_float(m: Sequence[str], a: Array) -> Any:
    x = typed(m[1], a)
    nearest = x.astype(_TYPES[m[0]])
    return bits_of(np.where((m[-1] == "RP") & (nearest.astype("f8") < x), np.nextafter(nearest, np.inf), nearest))


def _sum(m: Sequence[str], *terms: Array) -> Any:
    return np.add.reduce([each.astype("u4") for each in terms], dtype="u4")


def _sum_and_carry(m: Sequence[str], a: Array, b: Array, c: Array) -> Any:
    total = a.astype("u8") + b + c
    return total.astype("u4"), total >= 1 << 32


#: Each takes an instruction's modifiers and its sources, and gives its result or a tuple of those.
RESULTS: dict[Kind, Callable[..., Any]] = {
    **dict.fromkeys((sass.Mov, sass.Umov, sass.Uldc), lambda m, a: a),
    sass.Sel: lambda m, a, b, p: np.where(p, a, b),
    sass.Prmt: _permute,
    sass.Iadd3: _sum,
    sass.Iadd3X: _sum,
    sass.Iadd3Carry: _sum_and_carry,
    sass.Imad: lambda m, a, b, c: a * b + c,
    sass.ImadWide: _wide_product,
    sass.Imnmx: lambda m, a, b, p: np.where((typed(m[0], a) < typed(m[0], b)) == p.astype(bool), a, b),
    sass.Isetp: lambda m, a, b, p: _combined(m[2], _TESTS[m[0]](typed(m[1], a), typed(m[1], b)), p),
    sass.IsetpEx: _upper_test,
    sass.Lop3: _by_table,
    sass.Plop3: _predicates_by_table,
    sass.Shf: _shift,
    sass.Ushf: lambda m, *sources: _shift(("R", "U64", "LO"), *sources),
    sass.Idp: _dot,
    sass.Popc: lambda m, a: np.bitwise_count(a),
    sass.Flo: lambda m, a: RULES["msb"](a),
    sass.Brev: lambda m, a: RULES["reverse_bits"](a),
    sass.Fadd: _float("F32", np.add),
    sass.Fmul: _fmul,
    sass.Ffma: _float("F32", RULES["fma"]),
    sass.Fmnmx: lambda m, a, b, p: bits_of((np.fmin if p[0] else np.fmax)(a.view("f4"), b.view("f4"))),
    sass.Fsetp: _float_test("F32"),
    sass.Mufu: _approximate,
    sass.Dadd: _float("F64", np.add),
    sass.Dmul: _float("F64", np.multiply),
    sass.Dfma: _float("F64", RULES["fma"]),
    sass.Dsetp: _float_test("F64"),
    sass.Hadd2: _half(np.add),
    sass.Hmul2: _half(np.multiply),
    sass.Hfma2: _half(RULES["fma"]),
    sass.Hadd2F32: lambda m, a: bits_of(typed("F16", a).astype("f4")),
    sass.Frnd: lambda m, a: bits_of(_ROUNDINGS[m[2]](typed(m[0], a))),
    sass.F2f: lambda m, a: bits_of(typed(m[1], a).astype(_TYPES[m[0]])),
    sass.F2i: _to_integer,
    sass.I2f: _to_float,
    sass.I2fp: _to_float,
}
#: Those that negate as integers. Any other changes a float's sign.
SUMS = (sass.Iadd3, sass.Iadd3Carry, sass.Iadd3X)
