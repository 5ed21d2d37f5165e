"""The instructions of GLSL.std.450, as more rows of `arithmetic`. They take f64 too, as naga assumes."""

from __future__ import annotations

from functools import partial

from loomc.dialects import arith, bitwise
from loomc.frontends.spirv.arithmetic import ROWS, builtin, define, direct, pair
from loomc.frontends.spirv.binary import expect
from loomc.frontends.spirv.body import SpirvBody
from loomc.frontends.typed.builtins import BUILTINS, call
from loomc.frontends.typed.builtins.numeric import limit
from loomc.frontends.typed.terms import Term
from loomc.ir import I32, U32, Matrix, Scalar, Type, Value, constants, scalar_of

_MOST_FACTORS = 8

for _op in arith.OPS.values():
    for _kind, _name in _op.spirv.items():
        if not _name.startswith("Op") and _op.name.startswith("loom."):
            direct(f"GLSL.{_name}", _kind * _op.arity, _op)
for _name, _op in (("Round", arith.Round), ("FMin", arith.Min), ("FMax", arith.Max)):
    direct(f"GLSL.{_name}", "f" * _op.arity, _op)
direct("GLSL.FindILsb", "n", bitwise.TrailingBit)
direct("GLSL.FindSMsb", "i", bitwise.LeadingBit)
define("GLSL.Ldexp", "fi", lambda b, result, x, exponent: b.op(arith.Ldexp, x, b.cast(exponent, I32)))
for _letter, _kind in zip("SUFN", "iuff", strict=True):
    define(f"GLSL.{_letter}Clamp", _kind * 3, lambda b, result, x, low, high: limit(b, x, low, high))
for _name in ("Fract", "Radians", "Degrees", "Length"):
    builtin(f"GLSL.{_name}", "f", _name.lower())
for _name in ("Distance", "Cross"):
    builtin(f"GLSL.{_name}", "ff", _name.lower())
for _format in ("4x8", "2x16"):
    for _name in ("Snorm", "Unorm"):
        builtin(f"GLSL.Unpack{_name}{_format}", "u", f"unpack{_format}{_name.lower()}")
builtin("GLSL.FSign", "f", "sign")
builtin("GLSL.SSign", "i", "sign")
builtin("GLSL.FMix", "fff", "mix")
builtin("GLSL.SmoothStep", "fff", "smoothstep")
builtin("GLSL.Determinant", "?", "determinant")
ROWS["GLSL.PackDouble2x32"] = ROWS["GLSL.UnpackDouble2x32"] = ROWS["Bitcast"]


def _geometric(name: str, b: SpirvBody, result: Type, *args: Value) -> Term | None:
    """Unlike WGSL's, these take scalars too, and the ratio of a refraction may have another width."""
    return BUILTINS[name].build(b, *[b.cast(each, scalar_of(result)) for each in args])


def _inverse(b: SpirvBody, result: Type, matrix: Value) -> Term:
    assert isinstance(matrix.type, Matrix) and matrix.type.count == matrix.type.element.count
    columns, indices = [b.parts(column) for column in b.parts(matrix)], range(result.count)

    def cofactor(column: int, row: int) -> Term:
        rest = [each[:row] + each[row + 1 :] for at, each in enumerate(columns) if at != column]
        minor = call(b, "determinant", [b.columns(list(map(b.vector, rest)))]) if rest[1:] else rest[0][0]
        assert minor is not None
        return b.op(arith.Neg, minor) if (column + row) % 2 else minor

    adjugate = [[cofactor(row, column) for row in indices] for column in indices]
    determinant = b.total(b.op(arith.Mul, columns[0][at], adjugate[at][0]) for at in indices)
    return b.columns([b.op(arith.Div, b.vector(each), determinant) for each in adjugate])


def _pack(scalar: Scalar, b: SpirvBody, result: Type, x: Value) -> Term:
    """A tie goes to the even step, as it does under drivers. WGSL's goes up."""
    expect(x.type.count in (2, 4))
    width, signed = 32 // x.type.count, scalar is I32
    steps = b.op(arith.Round, b.op(arith.Mul, limit(b, x, -signed, 1), (1 << width - signed) - 1))
    fields = b.parts(b.op(arith.And, b.cast(b.cast(steps, scalar), U32), (1 << width) - 1))
    return b.total(b.op(arith.Shl, field, at * width) for at, field in enumerate(fields))


def _power(b: SpirvBody, result: Type, x: Value, y: Value) -> Value:
    """That of a negative number is undefined, but shaders rely on drivers to multiply out the likes of `pow(x, 2)`."""
    expect(x.type is y.type and x.type.kind == "f")
    count, *others = {0} if y.constant is None else set(constants.lanes(y.constant))
    if others or count not in range(1, _MOST_FACTORS + 1):
        return b.ir.op(arith.OPS["pow"], x, y)
    return b.ir.reduce(arith.Mul, [x] * int(count))


def split(b: SpirvBody, name: str, x: Value) -> list[Term]:
    """The two results of "modf" or of "frexp"."""
    both = call(b, name, [x])
    assert both is not None
    return b.parts(both)


define("GLSL.PackSnorm4x8 GLSL.PackSnorm2x16", "f", partial(_pack, I32))
define("GLSL.PackUnorm4x8 GLSL.PackUnorm2x16", "f", partial(_pack, U32))
define("GLSL.Pow", "ff", _power)
# Unlike WGSL's, it is 1 for NaN.
define("GLSL.Step", "ff", lambda b, to, edge, x: b.cast(b.op(arith.Not, b.ir.op(arith.Lt, x, edge)), to.scalar))
define("GLSL.Normalize", "f", partial(_geometric, "normalize"))
define("GLSL.Reflect", "ff", partial(_geometric, "reflect"))
define("GLSL.Refract", "fff", partial(_geometric, "refract"))
define("GLSL.FaceForward", "fff", partial(_geometric, "faceForward"))
define("GLSL.MatrixInverse", "?", _inverse)
define("GLSL.ModfStruct", "f", lambda b, result, x: pair(b, result, *split(b, "modf", x)))
define("GLSL.FrexpStruct", "f", lambda b, result, x: pair(b, result, *split(b, "frexp", x)))
