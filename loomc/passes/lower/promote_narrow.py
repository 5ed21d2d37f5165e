"""Does the arithmetic of the narrow types in 32 bits."""

from __future__ import annotations

from dataclasses import dataclass

from loomc.dialects import arith, loom
from loomc.dialects.arith import Abs, Add, And, Bitcast, Le, Lt, Or, Select, Shr
from loomc.dialects.builder import Builder
from loomc.ir import BF16, F16, F32, F64, U32, Op, Type, Value, constants, promoted, scalar_of, with_scalar
from loomc.passes.support.base import FunctionPass


@dataclass(frozen=True)
class PromoteNarrowPass(FunctionPass):
    """Converts the operands of each op on 8- and 16-bit integers and bf16, and with `f16` on f16 too, to 32 bits, and
    converts its result back.

        z: u8 = x + y      ->      z: u8 = u8(u32(x) + u32(y))

    Such values are then only moved, reinterpreted and converted, and a float is converted only to and from f32. It
    needs `bitwise` ops lowered. Results do not change: f32 has more than twice the digits of either narrow float, so
    their sums, products, quotients and roots are still rounded correctly.
    """

    name = "promote-narrow"
    f16: bool = False

    def is_narrow(self, type_: Type) -> bool:
        return type_.has_narrow or (self.f16 and type_.scalar is F16)

    def run(self, function: loom.FuncOp) -> None:
        b = Builder(function)
        for op in function.body.find(arith.ArithOp, loom.SubgroupOp):
            if op.args and self._applies(op):
                b.before(op)
                wide = self._converted(b, op) if isinstance(op, arith.Convert) else self._computed(b, op)
                op.replace_with(b.convert(wide, op.result.type))

    def _applies(self, op: Op) -> bool:
        source, target = op.args[0].type, op.result.type
        if self.is_narrow(source) or self.is_narrow(target):
            return not isinstance(op, (Select, Bitcast)) and not _is_plain_conversion(op)
        # Drivers convert an f64 to f16 by way of f32, and round twice.
        return source.scalar is F64 and target.scalar is F16 and isinstance(op, arith.Convert)

    def _wide(self, type_: Type) -> Type:
        return promoted(type_) if self.is_narrow(type_) else type_

    def _computed(self, b: Builder, op: Op) -> Value:
        args, bits = [b.convert(each, self._wide(each.type)) for each in op.args], scalar_of(op.args[0].type).bits
        if isinstance(op, (arith.Shl, Shr)):
            args[1] = b.op(And, args[1], bits - 1)
        elif isinstance(op, arith.Popcount):
            args[0] = b.op(And, args[0], (1 << bits) - 1)
        wide = b.add(type(op), args, (self._wide(op.result.type),), op.props).result
        return b.op(Shr, wide, b.number(with_scalar(wide.type, U32), 32 - bits)) if type(op) is arith.Reverse else wide

    def _converted(self, b: Builder, op: Op) -> Value:
        source, target = op.args[0].type, op.result.type
        value = b.convert(op.args[0], self._wide(source))
        if source.kind == "f" and target.kind in "iu":
            lowest, highest = constants.convertible_range(scalar_of(source), scalar_of(target))
            return b.op(arith.Min, b.op(arith.Max, b.convert(value, self._wide(target)), lowest), highest)
        if source.scalar is F64 and target.kind == "f":
            return _double_to_odd(b, value)
        if target.scalar is BF16 and source.kind in "iu":
            value = _integer_to_odd(b, value, scalar_of(source).bits)
        return b.convert(value, self._wide(target))


def _is_plain_conversion(op: Op) -> bool:
    """Whether it is one between two integer types, or between a narrow type and its own 32-bit one."""
    source, target = op.args[0].type, op.result.type
    if not isinstance(op, arith.Convert) or source is target:
        return False
    return {source.kind, target.kind} <= {"i", "u"} or promoted(source) is target or promoted(target) is source


# Rounding to odd first keeps a second rounding from mistaking a number for a tie.


def _double_to_odd(b: Builder, x: Value) -> Value:
    single = b.convert(x, with_scalar(x.type, F32))
    size, rounded = b.op(Abs, x), b.convert(b.op(Abs, single), x.type)
    bits = b.op(Bitcast, single, to=with_scalar(x.type, U32))
    truncated = b.op(Select, b.op(Lt, size, rounded), b.op(Add, bits, -1), bits)
    return b.op(Bitcast, b.op(Select, b.op(arith.Eq, size, rounded), bits, b.op(Or, truncated, 1)), to=single.type)


def _integer_to_odd(b: Builder, n: Value, bits: int) -> Value:
    """An integer that an f32 holds. Each step leaves from 10 to 24 digits of the numbers that it is for."""
    size = b.op(Abs, b.convert(n, with_scalar(n.type, F32)))
    for least in range(24, bits, 14):
        dropped = (1 << least - 10) - 1
        odd = b.op(And, b.op(Or, n, b.op(Add, b.op(And, n, dropped), dropped)), ~dropped)
        n = b.op(Select, b.op(Le, 2.0**least, size), odd, n)
    return n
