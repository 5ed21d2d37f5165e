"""The instructions for arithmetic, one lane at a time.

A float's negation and magnitude are modifiers of its operand, as is a bool's negation. An f16 is the lower half of its
register, and the upper half may hold anything.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from loomc.backends.sass.architectures import TRUE, ZERO, A, B, C
from loomc.backends.sass.builder import WORD, Builder
from loomc.backends.sass.fields import kind_of
from loomc.dialects import arith, sass
from loomc.dialects.machine import Imm, Reg, Source
from loomc.ir import BOOL, F16, F32, F64, I32, U32, Scalar, constants, promoted, scalar_of

_TABLES = {"and": A & B, "or": A | B, "xor": A ^ B, "ne": A ^ B, "eq": A ^ B ^ 0xFF}
_MIRRORED = {"LT": "GT", "LE": "GE", "GT": "LT", "GE": "LE"}
_BIT_COUNTS = {"popcount": sass.Popc, "reverse_bits": sass.Brev, "msb": sass.Flo}
_DOTS = {"bitwise.dot4_i8": "S8", "bitwise.dot4_u8": "U8"}
_ROUNDINGS = ("floor", "ceil", "trunc", "round")
_FLOATS = {
    F16: {"add": sass.Hadd2, "mul": sass.Hmul2, "fma": sass.Hfma2},
    F32: {"add": sass.Fadd, "mul": sass.Fmul, "fma": sass.Ffma},
    F64: {"add": sass.Dadd, "mul": sass.Dmul, "fma": sass.Dfma},
}
COMPARISONS = ("eq", "ne", "lt", "le")


class Unsupported(Exception):
    """There are no instructions for the op that is being selected. The text says what about it, if anything."""


def width_of(t: Scalar) -> int:
    return 2 if t.bits == 64 else 1


def literal(t: Scalar, value: Any) -> Imm:
    if t.kind != "f":
        return Imm(int(value) & (1 << 32 * width_of(t)) - 1, width_of(t))
    return Imm(int.from_bytes(constants.to_bytes(t, constants.fit(t, value)), "little"), width_of(t))


def inverted(condition: Source) -> Source:
    return condition.inverted() if isinstance(condition, Reg) else Imm(int(condition == ZERO))


def _type_name(t: Scalar) -> str:
    return f"{'S' if t.kind == 'i' else t.kind.upper()}{t.bits}"


def _minus(x: Source) -> Source:
    return Imm(-x.value & WORD) if isinstance(x, Imm) else x._replace(modifier="-")


class Arithmetic(Builder):
    def compute(self, name: str, t: Scalar, *args: Source, mode: str | None = None) -> Source:
        """`name` is that of an op of the IR, `t` the type of its first operand, and `mode` its `fp_mode`."""
        if t is BOOL:
            if name == "not":
                return inverted(args[0])
            return self.make(sass.Plop3, *args, TRUE, Imm(_TABLES[name]), file="p")
        if name in COMPARISONS:
            return self.test("NEU" if name == "ne" and t.kind == "f" else name.upper(), t, args[0], args[1])
        if t.kind == "f":
            return self._float(name, t, args, mode)
        if name in ("and", "or", "xor", "not"):
            rows = zip(*map(self.words, args), strict=True)
            return self.gather([self._logic(name, *row) for row in rows])
        if name == "neg":
            return self.compute("sub", t, literal(t, 0), *args)
        if name == "abs":
            return self.compute("max", t, *args, self.compute("neg", t, *args))
        if name in ("min", "max") and (t.bits == 64 or self.architecture.number < 80):
            return self.select(t, self.test("LT" if name == "min" else "GT", t, args[0], args[1]), *args)
        return self._long(name, t, *args) if t.bits == 64 else self._integer(name, t, *args)

    def _logic(self, name: str, x: Source, y: Source = ZERO) -> Source:
        if name == "not":
            return self.make(sass.Lop3, ZERO, x, ZERO, Imm(B ^ 0xFF))
        x, y = (y, x) if kind_of(x) != "R" else (x, y)
        return self.make(sass.Lop3, x, y, ZERO, Imm(_TABLES[name]))

    def test(self, comparison: str, t: Scalar, x: Source, y: Source, combine: str = "AND", other: Source = TRUE) -> Reg:
        if t is F16:
            t, x, y = F32, self.convert(F16, F32, x), self.convert(F16, F32, y)
        if kind_of(x) not in "RZ":
            x, y, comparison = y, x, _MIRRORED.get(comparison, comparison)
        if t.kind == "f":
            kind = sass.Dsetp if t is F64 else sass.Fsetp
            return self.make(kind, x, y, other, modifiers=(comparison, combine), file="p")
        modifiers = comparison, "S32" if t.kind == "i" else "U32", combine
        if t.bits < 64:
            return self.make(sass.Isetp, x, y, other, modifiers=modifiers, file="p")
        (x_low, x_high), (y_low, y_high) = self.words(x), self.words(y)
        lower = self.test(comparison, U32, x_low, y_low)
        return self.make(sass.IsetpEx, x_high, y_high, other, lower, modifiers=modifiers, file="p")

    def select(self, t: Scalar, condition: Source, x: Source, y: Source) -> Source:
        if t is BOOL:
            return self.make(sass.Plop3, condition, x, y, Imm(A & B | ~A & C), file="p")
        found: list[Source] = []
        for one, two in zip(self.words(self.plain(x)), self.words(self.plain(y)), strict=True):
            sources = (one, two, condition) if kind_of(one) in "RZ" else (two, one, inverted(condition))
            found.append(one if one == two else self.make(sass.Sel, *sources))
        return self.gather(found)

    def plain(self, x: Source) -> Source:
        """A number without a modifier, for where its bits are moved."""
        if isinstance(x, Imm) or x.modifier in ("", "!"):
            return x
        *low, high = self.words(x._replace(modifier=""))
        name, mask = {"-": ("xor", 1 << 31), "|": ("and", WORD >> 1), "-|": ("or", 1 << 31)}[x.modifier]
        return self.gather([*low, self._logic(name, high, Imm(mask))])

    # Integers.

    def add(self, x: Source, y: Source, z: Source = ZERO) -> Source:
        return self.make(sass.Iadd3, x, y, z) if kind_of(z) in "RZ" else self.make(sass.Iadd3, x, z, y)

    def multiply_add(self, x: Source, y: Source, z: Source = ZERO) -> Source:
        if x == ZERO or (y == Imm(1) and z == ZERO):
            return z if x == ZERO else x
        return self.make(sass.Imad, x, y, z)

    def wide_product(self, t: Scalar, x: Source, y: Source, z: Source = Imm(0, 2)) -> Reg:  # noqa: B008
        return self.make(sass.ImadWide, x, y, z, modifiers=(_type_name(t),), width=2)

    def _shift_right(self, t: Scalar, x: Source, distance: Source) -> Reg:
        return self.make(sass.Shf, ZERO, distance, x, modifiers=("R", "S32" if t.kind == "i" else "U32", "HI"))

    def _integer(self, name: str, t: Scalar, x: Source, y: Source = ZERO) -> Source:
        if name in ("add", "sub"):
            return self.add(x, y if name == "add" else _minus(y))
        if name == "mul":
            return self.multiply_add(x, y)
        if name == "shl":
            return self.make(sass.Shf, x, y, ZERO, modifiers=("L", "U32", "LO"))
        if name == "shr":
            return self._shift_right(t, x, y)
        if name in ("min", "max"):
            return self.make(sass.Imnmx, x, y, Imm(int(name == "min")), modifiers=(_type_name(t),))
        if name in _BIT_COUNTS:
            return self.make(_BIT_COUNTS[name], x)
        if name in _DOTS:
            return self.make(sass.Idp, x, y, ZERO, modifiers=(_DOTS[name],) * 2)
        if name == "rem":
            # Legalisation has left no remainder of a negative number.
            return self.multiply_add(self._quotient(x, y), self._negated(y), x)
        if name != "div":
            raise Unsupported
        if t.kind == "u":
            return self._quotient(x, y)
        size = Imm(abs(constants.fit(I32, y.value))) if isinstance(y, Imm) else self.compute("abs", t, y)
        whole = self._quotient(self.compute("abs", t, x), size)
        return self.select(t, self.test("LT", t, self._logic("xor", x, y), ZERO), self._negated(whole), whole)

    def _negated(self, x: Source) -> Source:
        return _minus(x) if isinstance(x, Imm) else self.add(ZERO, _minus(x))

    def _quotient(self, x: Source, y: Source) -> Source:
        """Of unsigned numbers."""
        if isinstance(y, Imm):
            return self._by_constant(x, y.value or 1)
        # The float's bits become those of 2^32 / y, less 2 ULP. One step of Newton's method leaves the quotient at most
        # 2 too small.
        reciprocal = self._approximate("RCP", self.make(sass.I2f, y, modifiers=("F32", "U32", "RP")))
        guess = self.make(sass.F2i, self.add(reciprocal, Imm((32 << 23) - 2)), modifiers=("U32", "F32"))
        minus = self._negated(y)
        better = self.add(guess, self.wide_product(U32, guess, self.multiply_add(minus, guess)).part(1))
        whole: Source = self.wide_product(U32, better, x).part(1)
        for _ in range(2):
            is_short = self.test("GE", U32, self.multiply_add(whole, minus, x), y)
            whole = self.select(U32, is_short, self.add(whole, Imm(1)), whole)
        return whole

    def _by_constant(self, x: Source, divisor: int) -> Source:
        """By Granlund and Montgomery's product, whose factor may need 33 bits."""
        shift = (divisor - 1).bit_length()
        if divisor.bit_count() == 1:
            return self._shift_right(U32, x, Imm(shift)) if shift else x
        factor = (1 << 31 + shift) // divisor + 1
        if factor * divisor - (1 << 31 + shift) > 1 << shift - 1:
            high = self.wide_product(U32, x, Imm((1 << 32 + shift) // divisor + 1 & WORD)).part(1)
            top = self.add(high, self._shift_right(U32, self.add(x, _minus(high)), Imm(1)))
        else:
            top = self.wide_product(U32, x, Imm(factor)).part(1)
        return self._shift_right(U32, top, Imm(shift - 1))

    def _long(self, name: str, t: Scalar, x: Source, y: Source = ZERO) -> Source:
        if name == "sub" and isinstance(y, Imm):
            name, y = "add", literal(t, -y.value)
        (low, high), others = self.words(x), self.words(y)
        if name in ("add", "sub"):
            if name == "sub":
                # Only a register gives the carry of a negated zero.
                others = [self.register(each)._replace(modifier=sign) for each, sign in zip(others, "-~", strict=True)]
            self.emit(sass.Iadd3Carry, [total := self.fresh(), carry := self.fresh(file="p")], low, others[0], ZERO)
            return self.gather([total, self.make(sass.Iadd3X, high, others[1], ZERO, carry)])
        if name == "mul":
            product = self.wide_product(U32, low, others[0])
            crossed = self.multiply_add(others[1], low, self.multiply_add(high, others[0], product.part(1)))
            return self.gather([product.part(0), crossed])
        if name == "shl":
            upper = self.make(sass.Shf, low, y, high, modifiers=("L", "U64", "HI"))
            return self.gather([self._integer("shl", U32, low, y), upper])
        if name == "shr":
            lower = self.make(sass.Shf, low, y, high, modifiers=("R", _type_name(t), "LO"))
            return self.gather([lower, self._shift_right(t, high, y)])
        raise Unsupported

    # Floats.

    def _with_sign(self, name: str, t: Scalar, x: Source) -> Source:
        sign = 1 << t.bits - 1
        if isinstance(x, Imm):
            return x._replace(value=x.value ^ sign if name == "neg" else x.value & ~sign)
        if t is F16:
            return self._logic("xor", x, Imm(sign)) if name == "neg" else self._logic("and", x, Imm(sign - 1))
        flipped = x.modifier[1:] if x.modifier.startswith("-") else "-" + x.modifier
        return x._replace(modifier=flipped if name == "neg" else "|")

    def _float(self, name: str, t: Scalar, args: Sequence[Source], mode: str | None) -> Source:
        x, y = args[0], args[-1]
        if name in ("neg", "abs"):
            return self._with_sign(name, t, x)
        if name == "sub":
            name, args = "add", (x, self._with_sign("neg", t, y))
        if kind := _FLOATS[t].get(name):
            return self.make(kind, *args, modifiers=("RN",) * (kind is sass.Fmul), width=width_of(t))
        if t is F16:
            # An f32 is wide enough to round only once.
            return self.convert(F32, F16, self._float(name, F32, [self.convert(F16, F32, each) for each in args], mode))
        if name in _ROUNDINGS:
            return self.make(sass.Frnd, x, modifiers=(_type_name(t), _type_name(t), name.upper()), width=width_of(t))
        if name in ("min", "max") and t is F32:
            return self.make(sass.Fmnmx, x, y, Imm(int(name == "min")))
        if name in ("min", "max"):
            return self.select(
                t, self.test("LT" if name == "min" else "GT", t, x, y, "OR", self.test("NAN", t, y, y)), x, y
            )
        if name == "div" and (t is F32 or mode == arith.APPROXIMATE):
            # The lowest bit keeps Newton's method from stopping just short of 1 / (2 - ULP).
            high = self._approximate("RCP" if t is F32 else "RCP64H", y if t is F32 else self.words(self.plain(y))[1])
            reciprocal = high if t is F32 else self.gather([Imm(1), high])
            return reciprocal if x == literal(t, 1) else self.compute("mul", t, x, reciprocal)
        if t is not F32:
            raise Unsupported
        return self._function(name, x, y)

    def _approximate(self, function: str, x: Source) -> Reg:
        return self.make(sass.Mufu, x, modifiers=(function,))

    def _times(self, x: Source, factor: float) -> Source:
        return self.compute("mul", F32, x, literal(F32, factor))

    def _function(self, name: str, x: Source, y: Source) -> Source:
        """They flush subnormals, as Vulkan's may."""
        if name in ("sin", "cos"):
            turns = self.make(sass.Fmul, x, literal(F32, 0.5 / math.pi), modifiers=("RZ",))
            return self._approximate(name.upper(), turns)
        if name == "tan":
            return self.compute("div", F32, self.compute("sin", F32, x), self.compute("cos", F32, x))
        if name == "exp":
            return self._function("exp2", self._times(x, math.log2(math.e)), y)
        if name == "log":
            return self._times(self._function("log2", x, y), math.log(2))
        if name == "pow":
            power = self._function("exp2", self.compute("mul", F32, y, self._function("log2", x, y)), y)
            return self.select(F32, self.test("EQ", F32, y, ZERO), literal(F32, 1), power)
        function = {"exp2": "EX2", "log2": "LG2", "rsqrt": "RSQ", "sqrt": "SQRT"}.get(name)
        if not function:
            raise Unsupported
        return self._approximate(function, x)

    # Conversions.

    def convert(self, source: Scalar, target: Scalar, x: Source) -> Source:
        """A load has extended a narrow integer, and a store will cut it short."""
        source, target = (scalar_of(promoted(each)) if each.has_narrow else each for each in (source, target))
        if source is target:
            return x
        if source is F16:
            return self.convert(F32, target, self.make(sass.Hadd2F32, x))
        types, width = (_type_name(target), _type_name(source)), width_of(target)
        if source.kind == "f":
            return self.make(sass.F2f if target.kind == "f" else sass.F2i, x, modifiers=types, width=width)
        if target is F16:
            return self.convert(F32, F16, self.convert(source, F32, x))
        if target is F32 and source.bits == 32 and self.architecture.number >= 90:
            return self.make(sass.I2fp, x, modifiers=types)
        if target.kind == "f":
            return self.make(sass.I2f, x, modifiers=(*types, "RN"), width=width)
        if target.bits <= source.bits:
            return x if target.bits == source.bits else self.words(x)[0]
        return self.gather([x, self._shift_right(source, x, Imm(31)) if source.kind == "i" else ZERO])

    def regroup(self, source: Scalar, target: Scalar, lanes: Sequence[Source]) -> list[Source]:
        """The same bits as lanes of another scalar."""
        words = [word for lane in lanes for word in self.words(self.plain(lane))]
        if source.bits == target.bits == 16 and target is not F16:
            return [self.make(sass.Prmt, each, Imm(0x9910 if target.kind == "i" else 0x4410), ZERO) for each in words]
        if source.bits == target.bits:
            return [*map(self.plain, lanes)]
        if source.has_narrow or target.has_narrow:
            raise Unsupported
        if source is F16:
            words = [
                self.make(sass.Prmt, low, Imm(0x5410), high) for low, high in zip(words[::2], words[1::2], strict=True)
            ]
        if target is F16:
            return [half for word in words for half in (word, self._shift_right(U32, word, Imm(16)))]
        return [self.gather(words[at : at + width_of(target)]) for at in range(0, len(words), width_of(target))]
