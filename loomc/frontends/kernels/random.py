"""Random numbers that depend on a seed and an index alone.

The generator is Threefry-4x32 with 20 rounds (Salmon et al., "Parallel Random Numbers: As Easy as 1, 2, 3", 2011). It
needs only 32-bit sums, rotations and exclusive ors, which every device computes alike.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial, reduce

from loomc.dialects import arith, bitwise
from loomc.dialects.arith import OPS, Abs, Add, And, Mul, Or, Shl, Shr, Xor
from loomc.frontends.kernels.inference import Inferring
from loomc.frontends.typed.terms import Const, Term, list_types
from loomc.ir import BF16, F16, F32, F64, I64, U32, U64, Scalar, Sequential, Type, scalar_of

_ROUNDS, _PARITY = 20, 0x1BD11BDA
_ROTATIONS = (10, 26), (11, 21), (13, 27), (23, 5), (6, 20), (17, 11), (25, 10), (18, 20)
#: The binary digits of each float.
_DIGITS = {BF16: 8, F16: 11, F32: 24, F64: 53}


def _shifted(b: Inferring, kind: type[arith.ArithOp], number: Term, count: int) -> Term:
    return b.op(kind, number, Const(U32, count))


def _words(b: Inferring, given: Term, what: str) -> list[Term]:
    """Four words: the low ones of up to four integers, and the high ones of up to two."""
    is_sequence = isinstance(given.type, Sequential) or str(given.type) == "tuple"
    parts = b.parts(given) if is_sequence and given.type.count <= 4 else [given]
    if not all(each.type.kind in "iu" and not each.type.count for each in parts):
        raise b.error(f"{what} must be an integer, or up to four of them, not {list_types(parts)}")
    low: list[Term] = [Const(U32, 0)] * 4
    for at, each in enumerate(b.settle(b.full_width(part)) for part in parts):
        is_wide = not -(1 << 31) <= each.value < 1 << 32 if isinstance(each, Const) else each.type.size == 8
        low[at] = Const(U32, each.value % (1 << 32)) if isinstance(each, Const) else b.cast(each, U32)
        if len(parts) > 2:
            if is_wide:
                raise b.error(f"if {what} has more than two integers, each must have 32 bits", "convert with u32(...)")
        elif isinstance(each, Const):
            low[2 + at] = Const(U32, (each.value >> 32) % (1 << 32))
        elif is_wide or each.type.kind == "i":
            low[2 + at] = b.cast(_shifted(b, Shr, each, 32 if is_wide else 31), U32)
    return low


def _threefry(b: Inferring, counter: Sequence[Term], key: Sequence[Term]) -> list[Term]:
    schedule = [*key, b.op(Xor, reduce(partial(b.op, Xor), key), _PARITY)]
    x = [b.op(Add, *pair) for pair in zip(counter, key, strict=True)]
    for turn in range(_ROUNDS):
        first, third = b.op(Add, x[0], x[1]), b.op(Add, x[2], x[3])
        second, fourth = (b.op(bitwise.RotateLeft, *pair) for pair in zip(x[1::2], _ROTATIONS[turn % 8], strict=True))
        x = [first, b.op(Xor, fourth, third), third, b.op(Xor, second, first)]
        if turn % 4 == 3:
            injection = turn // 4 + 1
            x = [b.op(Add, each, schedule[(injection + at) % 5]) for at, each in enumerate(x)]
            x[3] = b.op(Add, x[3], injection)
    return x


def _stream(b: Inferring, seed: Term, index: Term) -> Iterator[Term]:
    """Random words. Each four are the counter for the next four."""
    key, block = _words(b, seed, "a seed"), _words(b, index, "an index")
    while True:
        yield from (block := _threefry(b, block, key))


def bits(b: Inferring, seed: Term, index: Term) -> Term:
    words = _stream(b, seed, index)
    return b.vector([next(words) for _ in range(4)])


def _float_of(b: Inferring, type_: Type) -> Scalar:
    if type_.kind != "f":
        raise b.error(f"these random numbers are floats or vectors of floats, not {type_}")
    return scalar_of(type_)


def _fraction(b: Inferring, words: Iterator[Term], scalar: Scalar) -> Term:
    """From 0 up to but without 1. Nothing in it is rounded."""
    digits = _DIGITS[scalar]
    if scalar is not F64:
        return b.cast(b.op(Mul, b.cast(_shifted(b, Shr, next(words), 32 - digits), F32), 2.0**-digits), scalar)
    high, low = b.cast(next(words), F64), b.cast(_shifted(b, Shr, next(words), 64 - digits), F64)
    return b.op(Add, b.op(Mul, high, 2.0**-32), b.op(Mul, low, 2.0**-digits))


def uniform(b: Inferring, type_: Type, seed: Term, index: Term) -> Term:
    scalar, words = _float_of(b, type_), _stream(b, seed, index)
    return b.construct(type_, [_fraction(b, words, scalar) for _ in range(type_.count or 1)])


def normal(b: Inferring, type_: Type, seed: Term, index: Term) -> Term:
    """By the method of Box and Muller, which makes two at a time."""
    scalar, words = F64 if _float_of(b, type_) is F64 else F32, _stream(b, seed, index)
    lanes: list[Term] = []
    while len(lanes) < (type_.count or 1):
        # The tails come from the least values of this, so it is never 0, and has at least 32 random bits.
        if scalar is F64:
            share = b.op(Add, _fraction(b, words, F64), 2.0**-53)
        else:
            share = b.op(Mul, b.op(Add, b.cast(next(words), F32), 0.5), 2.0**-32)
        radius = b.op(arith.Sqrt, b.op(Mul, b.op(Abs, b.op(OPS["log"], share)), 2))
        angle = b.op(Mul, b.op(Add, _fraction(b, words, scalar), -0.5), math.tau)
        lanes += [b.op(Mul, radius, b.op(OPS[name], angle)) for name in ("cos", "sin")]
    return b.construct(type_, [b.cast(each, scalar_of(type_)) for each in lanes[: type_.count or 1]])


def _high_product(b: Inferring, x: Term, y: Term) -> Term:
    """The upper half of the product of two unsigned integers."""
    half = scalar_of(x.type).bits // 2
    (x0, x1), (y0, y1) = ((b.op(And, each, (1 << half) - 1), _shifted(b, Shr, each, half)) for each in (x, y))
    middle = b.op(Add, b.op(Mul, x1, y0), _shifted(b, Shr, b.op(Mul, x0, y0), half))
    crossed = b.op(Add, b.op(Mul, x0, y1), b.op(And, middle, (1 << half) - 1))
    return b.total([b.op(Mul, x1, y1), _shifted(b, Shr, middle, half), _shifted(b, Shr, crossed, half)])


def integer(b: Inferring, seed: Term, index: Term, low: Term, high: Term) -> Term:
    """Scales a fraction with twice the result's bits, so that no value is measurably likelier than another."""
    bounds = [b.full_width(each) for each in (low, high)]
    scalar = b.common_scalar(bounds)
    if scalar is None or scalar.kind not in "iu" or low.type.count or high.type.count:
        raise b.error(f"the bounds of a random integer must be integers of one type, not {list_types(bounds)}")
    if scalar.abstract:
        is_small = all(-(1 << 31) <= each.value < 1 << 31 for each in bounds if isinstance(each, Const))
        scalar = scalar_of(b.program.concrete(scalar)) if is_small else I64
    low, high = (b.settle(b.made_of(each, scalar)) for each in bounds)
    b.require(b.op(arith.Lt, low, high), ValueError, "a random integer needs low < high")
    unsigned, words = U64 if scalar.bits == 64 else U32, _stream(b, seed, index)

    def digit() -> Term:
        word = b.cast(next(words), unsigned)
        return word if unsigned is U32 else b.op(Or, _shifted(b, Shl, word, 32), b.cast(next(words), U64))

    start, upper, lower = b.cast(low, unsigned), digit(), digit()
    span = b.op(arith.Sub, b.cast(high, unsigned), start)
    middle = b.op(Mul, upper, span)
    carry = b.op(arith.Lt, b.op(Add, middle, _high_product(b, lower, span)), middle)
    return b.cast(b.total([start, _high_product(b, upper, span), b.cast(carry, unsigned)]), scalar)
