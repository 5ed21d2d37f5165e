"""Rewrites the arithmetic that naga refuses or misreads."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import F16, F32, F64, I32, SCALARS, U32, U64, Op, Type, Value, constants, scalar_of, vector, with_scalar
from loomc.passes.legalize.hide_operands import hidden_zero
from loomc.passes.support.base import FunctionPass

_FLOATS = vector(F32, 2)


@dataclass(frozen=True)
class NagaWorkaroundsPass(FunctionPass):
    """naga is the translator through which wgpu takes every kernel. Each rewrite's docstring names what it gets wrong.
    `spirv` adds those that only its reader of SPIR-V needs.

    It needs arithmetic legalised. Results do not change.
    """

    name = "naga-workarounds"
    spirv: bool = True

    def run(self, function: loom.FuncOp) -> None:
        b = Builder(function)
        rules = _RULES | (_SPIRV_RULES if self.spirv else {})
        for op in function.body.find(arith.ArithOp):
            b.before(op)
            if (rule := rules.get(type(op))) and (made := rule(b, op)):
                op.replace_with(made)
        if self.spirv:
            for constant in function.body.find(loom.ConstantOp):
                _compute_infinities(b, constant.result)


def _lanes(b: Builder, value: Value) -> list[Value]:
    return b.parts(value) or [value]


def _joined(b: Builder, type_: Type, lanes: list[Value]) -> Value:
    return b.construct(type_, lanes) if type_.count else lanes[0]


def _bitcast(b: Builder, op: Op) -> Value | None:
    """It reinterprets only between scalars of one width, so the others go by way of 32-bit words."""
    source, target = op.args[0].type, op.result.type
    if source.count == target.count:
        return None

    def cast(value: Value, to: Type) -> Value:
        return value if value.type is to else b.op(arith.Bitcast, value, to=to)

    lanes, before, after = _lanes(b, op.args[0]), scalar_of(source), scalar_of(target)
    if before is F16:
        pairs = (
            b.construct(_FLOATS, [b.convert(x, F32) for x in lanes[at : at + 2]]) for at in range(0, len(lanes), 2)
        )
        words = [b.op(arith.PackHalves, each) for each in pairs]
    elif before.bits == 32:
        words = [cast(each, U32) for each in lanes]
    else:
        wide = [cast(each, U64) for each in lanes]
        words = [b.convert(half, U32) for x in wide for half in (x, b.op(arith.Shr, x, b.number(U32, 32)))]
    if after is F16:
        lanes = [b.convert(half, F16) for word in words for half in b.parts(b.op(arith.UnpackHalves, word))]
    elif after.bits == 32:
        lanes = [cast(word, after) for word in words]
    else:
        halves = zip(*([b.convert(each, U64) for each in words[at::2]] for at in (0, 1)), strict=True)
        lanes = [cast(b.op(arith.Or, low, b.op(arith.Shl, high, b.number(U32, 32))), after) for low, high in halves]
    return _joined(b, target, lanes)


def _convert(b: Builder, op: Op) -> Value | None:
    """It extends an integer by the sign of the result's type, so the width changes first."""
    source, target = op.args[0].type, op.result.type
    if source.kind + target.kind not in ("iu", "ui") or source.size == target.size:
        return None
    resized = with_scalar(target, SCALARS[f"{source.kind}{scalar_of(target).bits}"])
    return b.convert(b.convert(op.args[0], resized), target)


def _not_equal(b: Builder, op: Op) -> Value | None:
    """Its `!=` is false for NaN."""
    return b.op(arith.Not, b.op(arith.Eq, *op.args)) if op.args[0].type.kind == "f" else None


def _frexp(b: Builder, op: Op) -> Value | None:
    """Its `frexp` works for one f32 only."""
    assert isinstance(op, arith.ArithOp)
    if op.args[0].type is F32:
        return None
    lanes, scalar = _lanes(b, op.args[0]), scalar_of(op.result.type)
    if op.args[0].type.scalar is not F64:
        return _joined(b, op.result.type, [b.convert(b.op(type(op), b.convert(x, F32)), scalar) for x in lanes])
    found = []
    for x in lanes:
        is_subnormal = b.op(arith.Lt, b.op(arith.Abs, x), 2.0**-1022)
        bits = b.op(arith.Bitcast, b.op(arith.Select, is_subnormal, b.op(arith.Mul, x, 2.0**64), x), to=U64)
        if isinstance(op, arith.Exponent):
            biased = b.op(arith.And, b.convert(b.convert(b.op(arith.Shr, bits, b.number(U32, 52)), U32), I32), 0x7FF)
            part = b.op(arith.Sub, biased, b.op(arith.Select, is_subnormal, b.number(I32, 1086), 1022))
        else:
            fraction = b.op(arith.Or, b.op(arith.And, bits, 0x800F_FFFF_FFFF_FFFF), 0x3FE << 52)
            part = b.op(arith.Bitcast, fraction, to=F64)
        found.append(b.op(arith.Select, b.op(arith.Eq, x, 0), x if scalar is F64 else 0, part))
    return _joined(b, op.result.type, found)


def _by_lanes(b: Builder, op: Op) -> Value | None:
    """It has no logic on vectors of bool."""
    assert isinstance(op, arith.ArithOp)
    if op.result.type.kind != "b" or not op.result.type.count:
        return None
    return b.construct(op.result.type, [b.op(type(op), *row) for row in zip(*map(b.parts, op.args), strict=True)])


def _compute_infinities(b: Builder, constant: Value) -> None:
    """It refuses a constant that is not finite."""

    def computed(type_: Type, value: object) -> Value:
        if not constants.has_infinity(value):
            return b.constant(type_, value)
        if isinstance(value, tuple):
            return b.construct(type_, [computed(type_.part(index), each) for index, each in enumerate(value)])
        bits = b.op(arith.Or, zero, 0x7F80_0000 if value == math.inf else 0xFF80_0000)
        return b.convert(b.op(arith.Bitcast, bits, to=F32), type_)

    if constants.has_infinity(constant.constant):
        with b.at_top():
            anchor = b.anchor
        zero = hidden_zero(b, U32)
        with b.inside(b.function.body, anchor):
            constant.replace_with(computed(constant.type, constant.constant))


_RULES: dict[type[Op], Callable[[Builder, Op], Value | None]] = {
    arith.Bitcast: _bitcast,
    arith.Convert: _convert,
    arith.Ne: _not_equal,
    arith.Mantissa: _frexp,
    arith.Exponent: _frexp,
}
_SPIRV_RULES = dict.fromkeys((arith.And, arith.Or), _by_lanes)
