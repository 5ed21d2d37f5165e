"""Computes f16 in f32, for a device without it."""

from __future__ import annotations

from xdsl.context import Context
from xdsl.passes import ModulePass

from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.dialects.precision import RoundF16
from loomc.ir import ModuleOp, Op, Value, top_level, types, types_of
from loomc.ir.types import F16, F32, U32, Pointer, Sequential, Struct, Type, vector

_FLOATS = vector(F32, 2)
#: From operands that are f16s, these give one.
_CLOSED = (arith.Neg, arith.Abs, arith.Min, arith.Max, arith.Select, arith.Floor, arith.Ceil, arith.Trunc, arith.Round)


class EmulateF16Pass(ModulePass):
    """Holds each f16 in an f32, and rounds to f16 after every operation. The host's memory keeps its
    types, so all that is left of f16 is the conversion after a load from there, or before a store.

    It needs copies split, calls inlined and conversions legalised, and leaves `precision` ops. Sums,
    products, quotients and roots do not change, since f32 has more than twice the digits.
    """

    name = "emulate-f16"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        before = {each: (types_of(each.args), types_of(each.outputs)) for each in top_level(op).walk()}
        for each in before:
            for value in each.defined_values():
                value.retype(widened(value.type))
        for function in loom.functions(op):
            b = Builder(function)
            for each in function.body.walk():
                given, results = before[each]
                if any(type_.scalar is F16 for type_ in (*given, *results)):
                    _rewrite(b, each, given, results)


def widened(type_: Type) -> Type:
    return type_.derive(_widened)


def _widened(type_: Type) -> Type:
    if isinstance(type_, Pointer):
        return type_ if type_.space in types.HOST_SPACES else type_.to(widened(type_.pointee))
    if F16 not in types.component_types(type_):
        return type_
    if isinstance(type_, Struct):
        return types.struct(type_.title, [types.Field(each.name, widened(each.type)) for each in type_.members])
    return widened(type_.element).derive(type(type_), type_.count) if isinstance(type_, Sequential) else F32


def _rewrite(b: Builder, op: Op, given: list[Type], results: list[Type]) -> None:
    """The op's values have their new types, and `given` and `results` are the old ones."""
    b.before(op)
    in_host = bool(given) and isinstance(given[0], Pointer) and given[0].space in types.HOST_SPACES
    if isinstance(op, loom.LoadOp) and in_host:
        op.replace_with(b.convert(b.load(op.args[0]), op.result.type))
    elif isinstance(op, loom.StoreOp) and in_host:
        op.set_args([op.args[0], b.convert(op.args[1], given[1])])
    elif isinstance(op, arith.Bitcast):
        op.replace_with(_bitcast(b, op.args[0], given[0], results[0]))
    elif isinstance(op, (arith.ArithOp, loom.SubgroupOp)) and not isinstance(op, _CLOSED):
        if isinstance(op, arith.Convert):
            value = b.convert(op.args[0], op.result.type)
        else:
            value = b.add(type(op), op.args, (op.result.type,), op.props).result
        op.replace_with(b.op(RoundF16, value) if results[0].scalar is F16 else value)


def _packed(b: Builder, pair: list[Value]) -> Value:
    """SwiftShader packs an infinity as NaN, so this clears the fraction of one."""
    word = b.op(arith.PackHalves, b.construct(_FLOATS, pair))
    for lane, fraction in zip(pair, (0x3FF, 0x3FF << 16), strict=True):
        is_infinite = b.op(arith.Lt, b.number(F32, 65504), b.op(arith.Abs, lane))
        word = b.op(arith.Select, is_infinite, b.op(arith.And, word, U32.highest - fraction), word)
    return word


def _bitcast(b: Builder, value: Value, source: Type, target: Type) -> Value:
    if source is target:
        return value
    words = U32 if source.size == 4 else vector(U32, 2)
    if source.scalar is F16:
        lanes = b.parts(value)
        packed = [_packed(b, lanes[at : at + 2]) for at in range(0, len(lanes), 2)]
        value = b.construct(words, packed) if words.count else packed[0]
        return value if target is words else b.op(arith.Bitcast, value, to=target)
    value = value if source is words else b.op(arith.Bitcast, value, to=words)
    lanes = [lane for word in b.parts(value) or [value] for lane in b.parts(b.op(arith.UnpackHalves, word))]
    return b.construct(widened(target), lanes)
