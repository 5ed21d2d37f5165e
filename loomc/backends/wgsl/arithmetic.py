"""Arithmetic ops as WGSL expressions."""

from __future__ import annotations

from collections.abc import Sequence

from loomc.dialects import arith
from loomc.ir import F64, SCALARS, Type, scalar_of, with_scalar

# fmt: off
_INFIX = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%", "and": "&", "or": "|", "xor": "^",
    "shl": "<<", "shr": ">>", "eq": "==", "lt": "<", "le": "<=",
}
#: An op that is in neither table is a function of its own name.
_FORMS = {
    "neg": "-{0}", "not": "~{0}", "select": "select({2}, {1}, {0})", "rsqrt": "inverseSqrt({0})",
    "popcount": "countOneBits({0})", "reverse_bits": "reverseBits({0})", "msb": "firstLeadingBit({0})",
    "pack_halves": "pack2x16float({0})", "unpack_halves": "unpack2x16float({0})",
    "bitwise.dot4_i8": "dot4I8Packed({0}, {1})", "bitwise.dot4_u8": "dot4U8Packed({0}, {1})",
}
_ON_BOOL = {"not": "!{0}", "xor": "{0} != {1}"}
# fmt: on


def expression(op: arith.ArithOp, args: Sequence[str]) -> str:
    source, target = op.args[0].type, op.result.type
    if isinstance(op, arith.Convert):
        # naga extends by the target's sign, so the width changes first.
        resized = SCALARS.get(f"{source.kind}{scalar_of(target).bits}") if source.kind in "iu" else None
        return f"{target}({with_scalar(target, resized) if resized and target.kind in 'iu' else ''}({args[0]}))"
    if isinstance(op, (arith.Mantissa, arith.Exponent)):
        lanes = [_frexp(op, f"{args[0]}[{index}]" if source.count else args[0]) for index in range(source.count or 1)]
        return f"{target}({', '.join(lanes)})"
    if isinstance(op, arith.Bitcast):
        return _bitcast(source, target, args[0])
    if isinstance(op, arith.Ne):
        # naga's != is false for NaN.
        return f"!({args[0]} == {args[1]})"
    if isinstance(op, (arith.Min, arith.Max)) and target.kind == "f":
        # WGSL's may give either operand if one is NaN.
        a, b = args
        return f"select({b}, select({a}, {op.short}({a}, {b}), {b} == {b}), {a} == {a})"
    form = _ON_BOOL.get(op.short) if target.kind == "b" else None
    if form is None and op.short in _INFIX:
        return f" {_INFIX[op.short]} ".join(args)
    return (form or _FORMS.get(op.short) or f"{op.short}({', '.join(args)})").format(*args)


def _frexp(op: arith.ArithOp, x: str) -> str:
    """naga's frexp works for f32 only."""
    is_exponent, scalar = isinstance(op, arith.Exponent), op.args[0].type.scalar
    if scalar is not F64:
        return f"frexp(f32({x})).exp" if is_exponent else f"{scalar}(frexp(f32({x})).fract)"
    subnormal = f"abs({x}) < {2.0**-1022!r}"
    bits = f"bitcast<u64>(select({x}, {x} * {2.0**64!r}, {subnormal}))"
    if is_exponent:
        return f"select((i32({bits} >> 52u) & 0x7ff) - select(1022i, 1086i, {subnormal}), 0i, {x} == 0.0)"
    return f"select(bitcast<f64>(({bits} & 0x800ffffffffffffflu) | 0x3fe0000000000000lu), {x}, {x} == 0.0)"


def _bitcast(source: Type, target: Type, value: str) -> str:
    """naga reinterprets only between scalars of one width, so the others go by way of 32-bit words."""
    if source.count == target.count:
        return f"bitcast<{target}>({value})"
    lanes = [f"{value}[{index}]" for index in range(source.count)] or [value]
    before, after = scalar_of(source), scalar_of(target)
    if before.bits == 16:
        words = [f"pack2x16float(vec2f(f32({a}), f32({b})))" for a, b in zip(lanes[::2], lanes[1::2], strict=True)]
    elif before.bits == 32:
        words = [f"bitcast<u32>({lane})" for lane in lanes]
    else:
        words = [f"u32(bitcast<u64>({lane}) >> {shift}u)" for lane in lanes for shift in (0, 32)]
    if after.bits == 16:
        lanes = [f"f16(unpack2x16float({word})[{half}])" for word in words for half in (0, 1)]
    elif after.bits == 32:
        lanes = [f"bitcast<{after}>({word})" for word in words]
    else:
        pairs = zip(words[::2], words[1::2], strict=True)
        lanes = [f"bitcast<{after}>(u64({low}) | (u64({high}) << 32u))" for low, high in pairs]
    return f"{target}({', '.join(lanes)})"
