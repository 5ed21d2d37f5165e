"""The PTX for arithmetic, one lane at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from loomc.backends.ptx.code import BITS, SUFFIX, Code, braced
from loomc.dialects import arith
from loomc.ir import BOOL, F16, F32, F64, I32, U32, U64, Scalar, constants, promoted, scalar_of

_ROUNDINGS = {"floor": "rmi", "ceil": "rpi", "trunc": "rzi", "round": "rni"}
_BIT_COUNTS = {"popcount": "popc.b32", "reverse_bits": "brev.b32", "msb": "bfind.u32"}
_DOTS = {"bitwise.dot4_i8": "dp4a.s32.s32", "bitwise.dot4_u8": "dp4a.u32.u32"}
_APPROXIMATIONS = {"exp2": "ex2", "log2": "lg2", "sin": "sin", "cos": "cos"}
_OPPOSITES = {"lt": "geu", "le": "gtu"}
#: What sm_70 does in f16 itself. The rest is done in f32, which is wide enough to round only once.
_IN_F16 = ("add", "sub", "mul", "fma")


class _Format(NamedTuple):
    word: Scalar
    fraction: int
    bias: int


_FORMATS = {F32: _Format(U32, 23, 127), F64: _Format(U64, 52, 1023)}


def compute(c: Code, op: arith.ArithOp, args: Sequence[list[str]], fast: bool) -> list[str]:
    """The lanes of an op's result, from those of its operands."""
    given, wanted = scalar_of(op.args[0].type), scalar_of(op.result.type)
    if isinstance(op, arith.Bitcast):
        return regroup(c, given, wanted, args[0])
    if isinstance(op, arith.PackHalves):
        return regroup(c, F16, U32, [convert(c, F32, F16, lane) for lane in args[0]])
    if isinstance(op, arith.UnpackHalves):
        return [convert(c, F16, F32, lane) for lane in regroup(c, U32, F16, args[0])]
    if isinstance(op, arith.Convert):
        return [convert(c, given, wanted, lane) for lane in args[0]]
    if isinstance(op, arith.Select):
        return [c.select(wanted, *lanes) for lanes in zip(*args, strict=True)]
    if op.fp_mode == arith.APPROXIMATE:
        return [_rough_quotient(c, given, *lanes) for lanes in zip(*args, strict=True)]
    mode = Lane(c, exact=op.fp_mode is not None, fast=fast)
    return [mode.compute(op.short, given, *lanes) for lanes in zip(*args, strict=True)]


def _rough_quotient(c: Code, t: Scalar, x: str, y: str) -> str:
    if t is not F32:
        return Lane(c).compute("div", t, x, y)
    reciprocal = c.do("rcp.approx.ftz", t, y)
    return reciprocal if x == c.constant(t, 1.0) else c.do("mul.rn", t, x, reciprocal)


def convert(c: Code, source: Scalar, target: Scalar, x: str) -> str:
    if source.has_narrow or target.has_narrow:
        return convert(c, scalar_of(promoted(source)), scalar_of(promoted(target)), x)
    if source.kind == "f":
        rounding = ".rzi" if target.kind != "f" else ".rn" * (target.bits < source.bits)
    elif target.kind == "f":
        rounding = ".rn"
    elif source.bits == target.bits:
        return x
    else:
        rounding = ""
    return c.make(f"cvt{rounding}.{SUFFIX[target]}.{SUFFIX[source]}", target, x)


def regroup(c: Code, source: Scalar, target: Scalar, lanes: list[str]) -> list[str]:
    """The same bits as lanes of another scalar."""
    lanes = [lane if lane.startswith("%") else c.logic("mov", source, lane) for lane in lanes]
    if source.bits <= target.bits:
        step = target.bits // source.bits
        runs = [lanes[at : at + step] for at in range(0, len(lanes), step)]
        return lanes if step == 1 else [c.logic("mov", target, braced(run)) for run in runs]
    found = []
    for lane in lanes:
        pieces = [c.register(target) for _ in range(source.bits // target.bits)]
        c.put(f"mov.{BITS[source]}", braced(pieces), lane)
        found += pieces
    return found


def divide(c: Code, t: Scalar, x: str, divisor: int) -> str:
    """By Granlund and Montgomery's product, since ptxas would work out even a constant's reciprocal at run time."""
    word, size = U64 if t.bits == 64 else U32, abs(divisor)
    if t.kind == "i":
        whole = divide(c, word, Lane(c).compute("abs", t, x), size)
        flips = c.test("lt" if divisor > 0 else "ge", t, x, 0)
        return c.select(t, flips, c.do("sub", t, 0, whole), whole)
    shift = (size - 1).bit_length()
    if size.bit_count() < 2:
        return c.do("shr", t, x, shift) if size > 1 else x
    high = c.do("mul.hi", t, x, (((1 << shift) - size << t.bits) // size) + 1)
    return c.do("shr", t, c.do("add", t, high, c.do("shr", t, c.do("sub", t, x, high), 1)), shift - 1)


class Lane(NamedTuple):
    c: Code
    exact: bool = False
    fast: bool = False

    def compute(self, name: str, t: Scalar, *args: str) -> str:
        """`t` is the type of the first operand."""
        c = self.c
        if t is F16 and name not in _IN_F16:
            floats = 1 if name == "ldexp" else len(args)
            made = self.compute(name, F32, *[convert(c, F16, F32, x) for x in args[:floats]], *args[floats:])
            return made if name in ("eq", "ne", "lt", "le", "exponent") else convert(c, F32, F16, made)
        if name in ("and", "or", "xor", "not", "shl"):
            return c.logic(name, t, *args)
        if t is BOOL:
            differ = c.logic("xor", BOOL, *args)
            return differ if name == "ne" else c.logic("not", BOOL, differ)
        if name in _OPPOSITES and t.kind == "f":
            # ptxas 13.0 takes `abs(x) >= 0` and `exp(x) > -1` to hold even for NaN, but not in this form.
            return c.logic("not", BOOL, c.test(_OPPOSITES[name], t, *args))
        if name == "abs" and t.kind == "i":
            # It also takes an `abs` never to be negative, which that of the lowest integer is.
            return c.do("max", t, *args, c.do("neg", t, *args))
        if name in ("eq", "ne", "lt", "le"):
            return c.test("neu" if name == "ne" and t.kind == "f" else name, t, *args)
        if name in ("neg", "abs", "min", "max"):
            return c.do(name, t, *args)
        if t.kind == "f":
            return self._float(name, t, *args)
        if name in _BIT_COUNTS:
            return c.make(_BIT_COUNTS[name], t, *args)
        if name in _DOTS:
            return c.make(_DOTS[name], t, *args, 0)
        if name in ("div", "rem") and not args[1].startswith("%"):
            whole = divide(c, t, args[0], int(args[1]))
            return whole if name == "div" else c.do("sub", t, args[0], c.do("mul.lo", t, whole, args[1]))
        return c.do("mul.lo" if name == "mul" else name, t, *args)

    def _float(self, name: str, t: Scalar, *args: str) -> str:
        c = self.c
        if name in ("add", "sub", "mul"):
            # ptxas fuses and reassociates only instructions that name no rounding.
            return c.do(name + ".rn" * (self.exact or not self.fast), t, *args)
        if name in _ROUNDINGS:
            return c.do(f"cvt.{_ROUNDINGS[name]}.{SUFFIX[t]}", t, *args)
        if name in ("div", "sqrt") and t is F32 and not self.exact:
            # They meet Vulkan's bounds, which are all that an unmarked op asks for.
            return c.do(f"{name}.approx.ftz", t, *args)
        if name in ("fma", "div", "sqrt"):
            return c.do(f"{name}.rn", t, *args)
        if name in _APPROXIMATIONS:
            # These flush subnormals, as Vulkan's may: keeping them takes three more instructions.
            return c.do(f"{_APPROXIMATIONS[name]}.approx{'' if self.exact else '.ftz'}", t, *args)
        return _COMPOSED[name](self, t, *args)

    def number(self, t: Scalar, value: float) -> str:
        return self.c.constant(t, constants.fit(t, value))


def _rsqrt(m: Lane, t: Scalar, x: str) -> str:
    if t is F32 and not m.exact:
        return m.c.do("rsqrt.approx.ftz", t, x)
    return m.c.do("rcp.rn", t, m.c.do("sqrt.rn", t, x))


def _rem(m: Lane, t: Scalar, x: str, y: str) -> str:
    whole = m.compute("trunc", t, m.c.do("div.rn", t, x, y))
    return m.compute("sub", t, x, m.compute("mul", t, whole, y))


def _pow(m: Lane, t: Scalar, x: str, y: str) -> str:
    power = m.compute("exp2", t, m.compute("mul", t, y, m.compute("log2", t, x)))
    return m.c.select(t, m.compute("eq", t, y, m.number(t, 0)), m.number(t, 1), power)


def _ldexp(m: Lane, t: Scalar, x: str, exponent: str) -> str:
    """Three factors reach from the least subnormal to infinity, and only the last one rounds."""
    c, (word, fraction, bias) = m.c, _FORMATS[t]

    def scaled(x: str, exponent: str) -> str:
        field = convert(c, U32, word, c.do("add", I32, exponent, bias))
        return c.do("mul.rn", t, x, c.logic("shl", word, field, fraction))

    for _ in range(2):
        step = c.select(I32, c.test("lt", I32, exponent, 1 - bias), 2 + fraction - bias, 0)
        step = c.select(I32, c.test("gt", I32, exponent, bias), bias, step)
        x, exponent = scaled(x, step), c.do("sub", I32, exponent, step)
    return scaled(x, c.do("min", I32, c.do("max", I32, exponent, 1 - bias), bias))


def _frexp(m: Lane, t: Scalar, x: str) -> tuple[str, str]:
    c, (word, fraction, bias) = m.c, _FORMATS[t]
    tiny = c.test("lt", t, c.do("abs", t, x), m.number(t, 2.0 ** (1 - bias)))
    normal = c.select(t, tiny, c.do("mul.rn", t, x, m.number(t, 2.0**fraction)), x)
    ones = 2 * bias + 1
    field = c.logic("and", U32, convert(c, word, U32, c.do("shr", word, normal, fraction)), ones)
    is_finite = c.test("lt", U32, c.do("sub", U32, field, 1), ones - 1)
    rest = c.logic("and", word, normal, hex(word.highest ^ ones << fraction))
    mantissa = c.logic("or", word, rest, hex(bias - 1 << fraction))
    exponent = c.do("sub", I32, field, c.select(I32, tiny, bias - 1 + fraction, bias - 1))
    return c.select(t, is_finite, mantissa, x), c.select(I32, is_finite, exponent, 0)


_COMPOSED: dict[str, Callable[..., str]] = {
    "rsqrt": _rsqrt,
    "rem": _rem,
    "pow": _pow,
    "ldexp": _ldexp,
    "mantissa": lambda m, t, x: _frexp(m, t, x)[0],
    "exponent": lambda m, t, x: _frexp(m, t, x)[1],
    "exp": lambda m, t, x: m.compute("exp2", t, m.compute("mul", t, x, m.number(t, math.log2(math.e)))),
    "log": lambda m, t, x: m.compute("mul", t, m.compute("log2", t, x), m.number(t, math.log(2))),
    "tan": lambda m, t, x: m.compute("div", t, m.compute("sin", t, x), m.compute("cos", t, x)),
}
