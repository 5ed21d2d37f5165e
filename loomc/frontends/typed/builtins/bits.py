"""Builtins on bits: counts, fields, packing and reinterpretation."""

from __future__ import annotations

from functools import partial, reduce

from loomc.dialects import arith, bitwise, precision
from loomc.frontends.typed.body import Body
from loomc.frontends.typed.builtins.numeric import direct, limit
from loomc.frontends.typed.builtins.table import builtin
from loomc.frontends.typed.terms import ABSTRACT_INT, Const, Term
from loomc.ir import F32, I32, U32, Scalar, Type, constants, scalar_of, vector, with_scalar
from loomc.support import hilbert

direct("countOneBits", arith.Popcount, "iu")
direct("reverseBits", arith.Reverse, "iu")
direct("countLeadingZeros", bitwise.LeadingZeros, "iu")
direct("countTrailingZeros", bitwise.TrailingZeros, "iu")
direct("firstLeadingBit", bitwise.LeadingBit, "iu")
direct("firstTrailingBit", bitwise.TrailingBit, "iu")
direct("dot4I8Packed", bitwise.Dot4I8, params="u32 u32")
direct("dot4U8Packed", bitwise.Dot4U8, params="u32 u32")
builtin("pack2x16float", "vec2f")(lambda b, x: b.op(arith.PackHalves, _within_f16(b, x)))
direct("unpack2x16float", arith.UnpackHalves, params="u32")
direct("rotateLeft", bitwise.RotateLeft, "u", "T u32")
builtin("rotateRight", "T u32", "u")(lambda b, x, count: b.op(bitwise.RotateLeft, x, b.op(arith.Sub, 0, count)))
builtin("mortonDecode2", "u32")(lambda b, code: b.op(bitwise.MortonDecode, code, to=vector(U32, 2)))
builtin("mortonDecode3", "u32")(lambda b, code: b.op(bitwise.MortonDecode, code, to=vector(U32, 3)))


def _curve_point(b: Body, point: Term, curve: str) -> Term:
    if point.type.count == 4 or point.type.scalar is not U32:
        raise b.error(f"a {curve} code is made from vec2<u32> or vec3<u32>, not {point.type}")
    return point


def _operators(b: Body) -> hilbert.Operators:
    return hilbert.Operators(*(partial(b.op, each) for each in (arith.And, arith.Xor, arith.Shr, arith.Mul)))


@builtin("mortonEncode", "V", "u")
def _morton_encode(b: Body, point: Term) -> Term:
    return b.op(bitwise.MortonEncode, _curve_point(b, point, "Morton"))


@builtin("hilbertEncode", "V", "u")
def _hilbert_encode(b: Body, point: Term) -> Term:
    lanes = b.parts(_curve_point(b, point, "Hilbert"))
    return b.op(bitwise.MortonEncode, b.vector(hilbert.to_transpose(lanes, 32 // len(lanes), _operators(b))[::-1]))


def _hilbert_decode(axes: int, b: Body, code: Term) -> Term:
    transpose = b.parts(b.op(bitwise.MortonDecode, code, to=vector(U32, axes)))[::-1]
    return b.vector(hilbert.from_transpose(transpose, 32 // axes, _operators(b)))


builtin("hilbertDecode2", "u32")(partial(_hilbert_decode, 2))
builtin("hilbertDecode3", "u32")(partial(_hilbert_decode, 3))


def _field(kind: type[arith.ArithOp], b: Body, *args: Term) -> Term:
    *_, offset, count = args
    bits = scalar_of(args[0].type).bits
    if isinstance(offset, Const) and isinstance(count, Const) and offset.value + count.value > bits:
        b.forbid(f"this field ends past bit {bits}", *args)
    return b.op(kind, *args)


builtin("extractBits", "T u32 u32", "iu")(partial(_field, bitwise.ExtractBits))
builtin("insertBits", "T T u32 u32", "iu")(partial(_field, bitwise.InsertBits))


def _within_f16(b: Body, x: Term) -> Term:
    if isinstance(x, Const) and abs(largest := max(constants.lanes(x.value), key=abs)) > 65504:
        b.forbid(f"{largest} does not fit in f16", x)
    return x


@builtin("quantizeToF16", "T", "f")
def _quantize(b: Body, x: Term) -> Term:
    x = b.coerce(x, with_scalar(x.type, F32), "the argument of quantizeToF16")
    return b.op(precision.RoundF16, _within_f16(b, x))


def _pack(b: Body, lanes: Term) -> Term:
    width = 32 // lanes.type.count
    fields = b.parts(b.op(arith.And, b.cast(lanes, U32), (1 << width) - 1))
    return reduce(partial(b.op, arith.Or), [b.op(arith.Shl, field, i * width) for i, field in enumerate(fields)])


def _unpack(scalar: Scalar, count: int, b: Body, word: Term) -> Term:
    width = 32 // count
    offsets = Const(vector(U32, count), tuple(range(0, 32, width)))
    return b.op(bitwise.ExtractBits, b.cast(word, scalar), offsets, Const(U32, width))


def _largest(scalar: Scalar, count: int) -> int:
    return (1 << 32 // count - (scalar is I32)) - 1


def _pack_normalized(scalar: Scalar, b: Body, x: Term) -> Term:
    scaled = b.op(arith.Mul, limit(b, x, -1 if scalar is I32 else 0, 1), _largest(scalar, x.type.count))
    return _pack(b, b.cast(b.op(arith.Floor, b.op(arith.Add, scaled, 0.5)), scalar))


def _unpack_normalized(scalar: Scalar, count: int, b: Body, word: Term) -> Term:
    return b.op(arith.Max, b.op(arith.Div, b.cast(_unpack(scalar, count, b, word), F32), _largest(scalar, count)), -1)


for _scalar, _norm, _low, _high in ((I32, "snorm", -128, 127), (U32, "unorm", 0, 255)):
    for _count in (2, 4):
        _format = f"{_count}x{32 // _count}{_norm}"
        builtin(f"pack{_format}", f"vec{_count}f")(partial(_pack_normalized, _scalar))
        builtin(f"unpack{_format}", "u32")(partial(_unpack_normalized, _scalar, _count))
    _format, _lanes = f"4x{_scalar.kind.upper()}8", f"vec4{_scalar.kind}"
    builtin(f"pack{_format}", _lanes)(_pack)
    builtin(f"pack{_format}Clamp", _lanes)(lambda b, x, low=_low, high=_high: _pack(b, limit(b, x, low, high)))
    builtin(f"unpack{_format}", "u32")(partial(_unpack, _scalar, 4))


def bitcast(b: Body, target: Type, term: Term) -> Term:
    if isinstance(term, Const) and term.type.scalar is ABSTRACT_INT:
        unsigned = target.scalar is U32 or max(constants.lanes(term.value)) > I32.highest
        term = b.cast(term, U32 if unsigned and min(constants.lanes(term.value)) >= 0 else I32)
    term = b.concretize(term)
    if term.type.kind not in "iuf" or target.kind not in "iuf" or term.type.size != target.size:
        raise b.error(f"cannot bitcast {term.type} to {target}", "both must be numbers or vectors of the same size")
    return term if term.type is target else b.op(arith.Bitcast, term, to=target)
