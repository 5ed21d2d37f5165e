"""The arithmetic ops: one row each, which makes its class, folds it and names its instruction.

Unless its row says otherwise, an op works lane by lane on scalars or vectors. Every op is total,
with WGSL's results: integers wrap, `x / 0` is `x`, `x % 0` is 0, shift counts are taken modulo the
width, and a float that is out of an integer's range saturates, NaN giving 0.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from loomc.ir import Op, Property, Pure, VerifyException, constants, traits_def, types_of
from loomc.ir.types import BOOL, F16, F32, I32, U32, Scalar, Type, scalar_of, vector, with_scalar

#: Gives the result type for these operand types, or None if they do not fit.
#: Its second argument is the result type asked for, which only conversions need.
Typing = Callable[[Sequence[Type], "Type | None"], "Type | None"]

EXACT, ACCURATE, APPROXIMATE = "exact", "accurate", "approximate"


class ArithOp(Op):
    """An op whose class is one row of a table. A float op may have one of these as its `fp_mode`.

    - "exact": nothing may fuse it or reorder it.
    - "accurate": it has C's result over the whole range. That of a division, a remainder or a square root is correctly
      rounded, and that of a function is within CUDA's bound. Unmarked f16 and f32 ops have only Vulkan's bounds.
    - "approximate": it is a division that needs only the hardware's reciprocal, even where a better one is the default.
    """

    traits = traits_def(Pure())
    fp_mode: Property[str | None] = Property((EXACT, ACCURATE, APPROXIMATE), None, positional=True)
    #: Its name, less any "loom.".
    short: ClassVar[str]
    arity: ClassVar[int]
    #: The kinds of element that its first operand may have, or for a select its second.
    kinds: ClassVar[str]
    typing: ClassVar[Typing]
    #: `fold(scalar type, *lanes)`, or if not `lanewise`, `fold(result type, operand type, value)`.
    fold: ClassVar[Callable[..., Any]]
    lanewise: ClassVar[bool]
    commutative: ClassVar[bool]
    #: The SPIR-V instruction for each kind. Names without "Op" are from GLSL.std.450.
    spirv: ClassVar[dict[str, str]]

    def check(self) -> None:
        given, mode = types_of(self.args), self.fp_mode
        is_complete = len(given) == self.arity and len(self.outputs) == 1
        self.expect(is_complete, f"takes {self.arity} operands and has one result")
        fits = isinstance(self, INEXACT) if mode == ACCURATE else mode != APPROXIMATE or isinstance(self, Div)
        self.expect(fits, f"cannot be {mode}")
        principal = given[isinstance(self, Select)]
        if principal.kind not in self.kinds or type(self).typing(given, self.result.type) is not self.result.type:
            raise VerifyException(f"cannot make {self.result.type} from {', '.join(map(str, given))}")


#: Each op that `define` has made, by its short name.
OPS: dict[str, type[ArithOp]] = {}


def same(given: Sequence[Type], wanted: Type | None) -> Type | None:
    return given[0] if given.count(given[0]) == len(given) else None


def _comparison(given: Sequence[Type], wanted: Type | None) -> Type | None:
    return with_scalar(given[0], BOOL) if given[0] is given[1] else None


def then(scalar: Scalar, leading: int = 1) -> Typing:
    """Operands of the result's type, then others with as many lanes that are made of `scalar`."""

    def typing(given: Sequence[Type], wanted: Type | None) -> Type | None:
        shaped = with_scalar(given[0], scalar)
        return same(given[:leading], None) if all(each is shaped for each in given[leading:]) else None

    return typing


def fixed(operand: Type, result: Type) -> Typing:
    return lambda given, wanted: result if all(each is operand for each in given) else None


def _selection(given: Sequence[Type], wanted: Type | None) -> Type | None:
    return given[1] if given[1] is given[2] and given[0] is with_scalar(given[1], BOOL) else None


def _conversion(given: Sequence[Type], wanted: Type | None) -> Type | None:
    return wanted if wanted and wanted.kind != "-" and wanted.count == given[0].count else None


def _reinterpretation(given: Sequence[Type], wanted: Type | None) -> Type | None:
    return wanted if wanted and wanted.kind in "iuf" and wanted.size == given[0].size else None


def define(
    name: str,
    arity: int,
    kinds: str,
    fold: Callable[..., Any],
    spirv: str = "",
    typing: Typing = same,
    *,
    commutative: bool = False,
    lanewise: bool = True,
    doc: str = "",
) -> type[ArithOp]:
    """Make an op, of the `loom` dialect unless its name says otherwise.

    `spirv` lists an instruction for each of `kinds`, or one for them all. `doc` says what its name does not.
    """
    if name in OPS:
        raise ValueError(f"there is already an op '{OPS[name].name}'")
    instructions = spirv.split()
    fields = {
        "name": name if "." in name else f"loom.{name}",
        "__doc__": doc,
        "short": name,
        "arity": arity,
        "kinds": kinds,
        "typing": staticmethod(typing),
        "fold": staticmethod(fold),
        "lanewise": lanewise,
        "commutative": commutative,
        "spirv": dict(zip(kinds, instructions * len(kinds), strict=False)),
    }
    metaclass: Any = type(ArithOp)
    OPS[name] = metaclass(name.rpartition(".")[2].title().replace("_", "") + "Op", (ArithOp,), fields)
    return OPS[name]


def evaluate(op: type[ArithOp], result: Type, given: Sequence[Type], values: Sequence[Any]) -> Any:
    """The op's result for constant operands, or None where that is NaN or left to the device."""
    try:
        if not op.lanewise:
            folded = op.fold(result, given[0], *values)
        else:
            source, target = scalar_of(given[0]), scalar_of(result)
            if result.count:
                folded = tuple([constants.fit(target, op.fold(source, *each)) for each in zip(*values, strict=True)])
            else:
                folded = constants.fit(target, op.fold(source, *values))
    except (ArithmeticError, ValueError):
        return None
    if result.kind == "f" and any(map(math.isnan, constants.lanes(folded))):
        return None
    return folded


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda scalar, *values: function(*values)


def _divide(scalar: Scalar, a: Any, b: Any) -> Any:
    if scalar.kind == "f":
        return a / b
    if b == 0:
        return a
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _remainder(scalar: Scalar, a: Any, b: Any) -> Any:
    if scalar.kind == "f":
        return math.fmod(a, b)
    return a - b * _divide(scalar, a, b) if b else 0


def _fma(scalar: Scalar, a: float, b: float, c: float) -> float:
    from fractions import Fraction

    if math.isinf(c) and math.isfinite(a) and math.isfinite(b):
        return c
    near = float(exact := Fraction(a) * Fraction(b) + Fraction(c))
    if scalar.bits < 64 and near != exact and not near / math.ulp(near) % 2:
        # Rounding to odd keeps the rounding to the narrower type from mistaking it for a tie.
        return math.nextafter(near, math.inf if exact > near else -math.inf)
    return near or a * b + c


def _whole(function: Callable[[float], int]) -> Callable[..., float]:
    return lambda scalar, value: math.copysign(function(value), value)


def bits_of(scalar: Scalar, value: int) -> int:
    return value & (1 << scalar.bits) - 1


def _convert(result: Type, given: Type, value: Any) -> Any:
    source, target = scalar_of(given), scalar_of(result)
    converted = tuple([constants.convert(source, target, lane) for lane in constants.lanes(value)])
    return converted if result.count else converted[0]


def _bitcast(result: Type, given: Type, value: Any) -> Any:
    return constants.from_bytes(result, constants.to_bytes(given, value))


_HALVES, _FLOATS = vector(F16, 2), vector(F32, 2)
_SKIPS_NAN = "If one operand is NaN, it gives the other."
_ORDERED = "False with a NaN."

# fmt: off
Add = define("add", 2, "iuf", _plain(operator.add), "OpIAdd OpIAdd OpFAdd", commutative=True)
Sub = define("sub", 2, "iuf", _plain(operator.sub), "OpISub OpISub OpFSub")
Mul = define("mul", 2, "iuf", _plain(operator.mul), "OpIMul OpIMul OpFMul", commutative=True)
Div = define("div", 2, "iuf", _divide, "OpSDiv OpUDiv OpFDiv", doc="An integer quotient is rounded toward zero.")
Rem = define("rem", 2, "iuf", _remainder, "OpSRem OpUMod OpFRem", doc="It has the dividend's sign.")
Neg = define("neg", 1, "if", _plain(operator.neg), "OpSNegate OpFNegate")
Abs = define("abs", 1, "if", _plain(abs), "SAbs FAbs")
Min = define("min", 2, "iuf", _plain(min), "SMin UMin NMin", commutative=True, doc=_SKIPS_NAN)
Max = define("max", 2, "iuf", _plain(max), "SMax UMax NMax", commutative=True, doc=_SKIPS_NAN)
Fma = define("fma", 3, "f", _fma, "Fma", doc="`a * b + c`, rounded once on a device that fuses.")

And = define("and", 2, "iub", _plain(operator.and_), "OpBitwiseAnd OpBitwiseAnd OpLogicalAnd", commutative=True)
Or = define("or", 2, "iub", _plain(operator.or_), "OpBitwiseOr OpBitwiseOr OpLogicalOr", commutative=True)
Xor = define("xor", 2, "iub", _plain(operator.xor), "OpBitwiseXor OpBitwiseXor OpLogicalNotEqual", commutative=True)
Not = define("not", 1, "iub", lambda t, a: not a if t.kind == "b" else ~a, "OpNot OpNot OpLogicalNot")
Shl = define("shl", 2, "iu", lambda t, a, n: a << n % t.bits, "OpShiftLeftLogical", then(U32))
Shr = define("shr", 2, "iu", lambda t, a, n: a >> n % t.bits, "OpShiftRightArithmetic OpShiftRightLogical", then(U32))
Popcount = define("popcount", 1, "iu", lambda t, a: bits_of(t, a).bit_count(), "OpBitCount")
Reverse = define("reverse_bits", 1, "iu", lambda t, a: int(f"{bits_of(t, a):0{t.bits}b}"[::-1], 2), "OpBitReverse")
Msb = define("msb", 1, "u", lambda t, a: a.bit_length() - 1, "FindUMsb",
             doc="The position of the highest set bit, or all ones for 0.")

Eq = define("eq", 2, "iufb", _plain(operator.eq), "OpIEqual OpIEqual OpFOrdEqual OpLogicalEqual",
            _comparison, commutative=True, doc=_ORDERED)
Ne = define("ne", 2, "iufb", _plain(operator.ne), "OpINotEqual OpINotEqual OpFUnordNotEqual OpLogicalNotEqual",
            _comparison, commutative=True, doc="True with a NaN.")
Lt = define("lt", 2, "iuf", _plain(operator.lt), "OpSLessThan OpULessThan OpFOrdLessThan", _comparison, doc=_ORDERED)
Le = define("le", 2, "iuf", _plain(operator.le), "OpSLessThanEqual OpULessThanEqual OpFOrdLessThanEqual",
            _comparison, doc=_ORDERED)
Select = define("select", 3, "iufb", lambda t, c, a, b: a if c else b, "OpSelect", _selection,
                doc="The second operand where the first is true, and else the third.")

Floor = define("floor", 1, "f", _whole(math.floor), "Floor")
Ceil = define("ceil", 1, "f", _whole(math.ceil), "Ceil")
Trunc = define("trunc", 1, "f", _whole(math.trunc), "Trunc")
Round = define("round", 1, "f", _whole(round), "RoundEven", doc="A tie goes to the even side.")
Sqrt = define("sqrt", 1, "f", _plain(math.sqrt), "Sqrt")
Rsqrt = define("rsqrt", 1, "f", lambda t, a: 1 / math.sqrt(a), "InverseSqrt")
Ldexp = define("ldexp", 2, "f", _plain(math.ldexp), "Ldexp", then(I32))
Mantissa = define("mantissa", 1, "f", lambda t, a: math.frexp(a)[0], doc="The fraction that C's `frexp` gives.")
Exponent = define("exponent", 1, "f", lambda t, a: math.frexp(a)[1], "", lambda given, _: with_scalar(given[0], I32),
                  doc="The exponent that C's `frexp` gives.")

#: GLSL.std.450 has these for f16 and f32 only.
TRANSCENDENTAL = tuple(
    define(name, 2 if name in ("pow", "atan2") else 1, "f", _plain(getattr(math, name)), name.title())
    for name in ("exp", "exp2", "log", "log2", "pow", "sin", "cos", "tan", "asin", "acos", "atan", "atan2",
                 "sinh", "cosh", "tanh", "asinh", "acosh", "atanh")
)

#: It lacks these altogether, so loomc links its own for every width.
BEYOND_GLSL = tuple(define(name, 1, "f", _plain(getattr(math, name))) for name in ("expm1", "log1p", "erf", "erfc"))
TRANSCENDENTAL += BEYOND_GLSL
#: The float ops for which hardware may miss IEEE's result, for some operands or for most.
INEXACT = (Div, Rem, Sqrt, Rsqrt, Ldexp, Mantissa, Exponent, *TRANSCENDENTAL)

Convert = define("convert", 1, "iufb", _convert, "", _conversion, lanewise=False,
                 doc="To any type with as many lanes, by value.")
Bitcast = define("bitcast", 1, "iuf", _bitcast, "OpBitcast", _reinterpretation, lanewise=False,
                 doc="To any type of numbers with the same size, by bits.")
PackHalves = define("pack_halves", 1, "f", lambda r, t, v: _bitcast(U32, _HALVES, _convert(_HALVES, t, v)),
                    "PackHalf2x16", fixed(_FLOATS, U32), lanewise=False,
                    doc="To the bits of two f16, on devices with or without f16.")
UnpackHalves = define("unpack_halves", 1, "u", lambda r, t, v: _bitcast(_HALVES, t, v),
                      "UnpackHalf2x16", fixed(U32, _FLOATS), lanewise=False, doc="From those bits.")
# fmt: on
