"""Holds each value of a narrow type in 32 bits."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from xdsl.context import Context
from xdsl.passes import ModulePass

from loomc.dialects import arith, loom
from loomc.dialects.arith import And, Bitcast, Shl, Shr
from loomc.dialects.builder import Builder
from loomc.ir import ModuleOp, Op, Value, top_level, types, types_of
from loomc.ir.types import BF16, BOOL8, F16, F32, U8, U16, U32, Pointer, Scalar, Type, scalar_of, vector, with_scalar
from loomc.passes.lower.lower_precision import round_bf16, round_f16
from loomc.passes.lower.promote_narrow import PromoteNarrowPass

_FLOATS, _HALVES, _WORDS = vector(F32, 2), vector(F16, 2), vector(U32, 2)
#: What memory holds in place of the types that no back end has.
_STORED: dict[Type, Scalar] = {BF16: U16, BOOL8: U8}


@dataclass(frozen=True)
class WidenNarrowPass(ModulePass):
    """Holds each 8- or 16-bit integer in 32 bits and each bf16 in an f32, and with `f16` each f16 too. A conversion to
    one of these types becomes a wrap or a rounding.

        y[i] = u8(n)      ->      y[i] = u8(n & 255)

    The host's memory keeps its layout, and so does workgroup memory for the integers and bf16 of the widths in
    `workgroup`. All that is left of a narrow type is then the conversion after a load from there, or before a store.
    There bf16 becomes u16, and bool8 becomes u8.

    It runs `promote-narrow` first, and needs copies split and calls inlined. Results do not change.
    """

    name = "widen-narrow"
    f16: bool = False
    workgroup: tuple[int, ...] = (8, 16)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not self.f16 and not any(value.type.has_narrow for each in top_level(op).walk() for value in each.outputs):
            return
        PromoteNarrowPass(self.f16).apply(ctx, op)
        widened = cache(self._widened)
        before = {each: (types_of(each.args), types_of(each.outputs)) for each in top_level(op).walk()}
        for each in before:
            for value in each.defined_values():
                value.retype(widened(value.type))
        for function in loom.functions(op):
            b = Builder(function)
            for each in function.body.walk():
                given, results = before[each]
                if any(widened(type_) is not type_ for type_ in (*given, *results)):
                    b.before(each)
                    _rewrite(b, each, given, results)

    def _widened(self, type_: Type) -> Type:
        narrow = [*types.NARROW_SCALARS.values(), *[F16] * self.f16]
        scalars: dict[Type, Scalar] = {each: scalar_of(types.promoted(each)) for each in narrow}
        if not isinstance(type_, Pointer):
            return types.replace_scalars(type_, scalars)
        for each in narrow:
            is_kept = type_.space == "workgroup" and each.has_narrow and each.bits in self.workgroup
            if is_kept or type_.space in types.HOST_SPACES:
                scalars[each] = _STORED.get(each, each)
        return type_.to(types.replace_scalars(type_.pointee, scalars))


def _rewrite(b: Builder, op: Op, given: list[Type], results: list[Type]) -> None:
    """The op's values have their new types, and `given` and `results` are the old ones."""
    if isinstance(op, loom.LoadOp) and loom.pointee_of(op.args[0]) is not op.result.type:
        value, type_ = b.load(op.args[0]), op.result.type
        is_bits = results[0].scalar is BF16
        op.replace_with(_from_bits(b, _as_words(b, value), BF16, type_) if is_bits else b.convert(value, type_))
    elif isinstance(op, loom.StoreOp) and (held := loom.pointee_of(op.args[0])) is not op.args[1].type:
        value = _to_bits(b, op.args[1], BF16) if given[1].scalar is BF16 else op.args[1]
        op.set_args([op.args[0], b.convert(value, held)])
    elif isinstance(op, Bitcast):
        op.replace_with(_bitcast(b, op.args[0], scalar_of(given[0]), scalar_of(results[0]), op.result.type))
    elif isinstance(op, arith.Convert):
        value = b.convert(op.args[0], op.result.type)
        op.replace_with(value if value.type is results[0] else _fitted(b, value, scalar_of(results[0])))


def _as_words(b: Builder, integer: Value) -> Value:
    return b.convert(integer, with_scalar(integer.type, U32))


def _fitted(b: Builder, value: Value, scalar: Scalar) -> Value:
    """A 32-bit number, wrapped or rounded to one that a narrow type holds."""
    if scalar.kind == "f":
        return (round_bf16 if scalar is BF16 else round_f16)(b, value.type, value)
    if scalar.kind == "u":
        return b.op(And, value, scalar.highest)
    unused = b.number(with_scalar(value.type, U32), 32 - scalar.bits)
    return b.op(Shr, b.op(Shl, value, unused), unused)


def _to_bits(b: Builder, value: Value, scalar: Scalar) -> Value:
    """The bits of a number of up to 32, as a u32. Its old type was made of `scalar`."""
    if scalar is F16:
        if value.type is F16:
            return b.op(Bitcast, b.construct(_HALVES, [value, b.zero(F16)]), to=U32)
        # SwiftShader packs an infinity as NaN.
        bits, packed = b.op(Bitcast, value, to=U32), b.op(arith.PackHalves, b.construct(_FLOATS, [value, b.zero(F32)]))
        special = b.op(arith.Or, b.op(And, b.op(Shr, bits, 16), 0x8000), b.op(And, b.op(Shr, bits, 13), 0x7FFF))
        return b.op(arith.Select, b.op(arith.Eq, b.op(And, bits, 0x7F800000), 0x7F800000), special, packed)
    if scalar.kind == "f":
        bits = b.op(Bitcast, value, to=with_scalar(value.type, U32))
        return b.op(Shr, bits, 16) if scalar is BF16 else bits
    return b.op(And, _as_words(b, value), (1 << scalar.bits) - 1)


def _from_bits(b: Builder, bits: Value, scalar: Scalar, type_: Type) -> Value:
    """The reverse, to the new `type_`. It ignores any higher bits."""
    if scalar is F16:
        return b.extract(b.op(Bitcast, bits, to=_HALVES) if type_ is F16 else b.op(arith.UnpackHalves, bits), 0)
    if scalar.kind == "f":
        return b.op(Bitcast, b.op(Shl, bits, 16) if scalar is BF16 else bits, to=type_)
    return _fitted(b, b.convert(bits, type_), scalar)


def _bitcast(b: Builder, value: Value, source: Scalar, target: Scalar, type_: Type) -> Value:
    """By way of pieces of up to 32 bits. `source` and `target` are the old scalars, and `type_` is the new result's."""
    if source is target:
        return value
    lanes = b.parts(value) or [value]
    if source.bits == 64:
        pieces = [word for lane in lanes for word in b.parts(b.op(Bitcast, lane, to=_WORDS))]
    else:
        pieces = [_to_bits(b, lane, source) for lane in lanes]
    old, new = min(source.bits, 32), min(target.bits, 32)
    if old < new:
        shifted = [b.op(Shl, each, index * old % new) for index, each in enumerate(pieces)]
        pieces = [b.reduce(arith.Or, shifted[at : at + new // old]) for at in range(0, len(pieces), new // old)]
    elif new < old:
        pieces = [b.op(Shr, each, at) for each in pieces for at in range(0, old, new)]
    if target.bits == 64:
        lanes = [b.op(Bitcast, b.construct(_WORDS, pieces[at : at + 2]), to=target) for at in range(0, len(pieces), 2)]
    else:
        lanes = [_from_bits(b, each, target, scalar_of(type_)) for each in pieces]
    return b.construct(type_, lanes) if type_.count else lanes[0]
