"""Makes arithmetic that hardware leaves undefined give the IR's results."""

from __future__ import annotations

from dataclasses import dataclass

from loomc.analysis.ranges import RangeAnalysis, clamped
from loomc.dialects import arith, loom
from loomc.dialects.arith import And, Eq, Or, Select, Shl, Shr
from loomc.ir import F16, F32, F64, I32, I64, U32, U64, Op, Terminator, Value, constants, scalar_of, with_scalar
from loomc.passes.lower.lower_precision import round_f16
from loomc.passes.support.base import FunctionPass
from loomc.passes.support.folding import FoldingBuilder, number_of

_AFFECTED = {arith.Convert, arith.PackHalves, arith.Max, Shl, Shr, arith.Round, arith.Trunc, arith.Div, arith.Rem}
_AFFECTED |= {arith.Popcount, arith.Reverse, arith.Msb}
_MOVES = (loom.ExtractOp, loom.ConstructOp, arith.Bitcast, arith.Neg, arith.Abs, Select, And, Or, Shl, Shr)
_MOST_MOVES = 8


@dataclass(frozen=True)
class LegalizeArithmeticPass(FunctionPass):
    """Guards integer division, shifts and float-to-integer conversion, unless the operands' ranges
    make that needless, and rewrites what Vulkan lacks: conversions of bool, the remainder of
    negative numbers, bit counts on 64 bits, and on some drivers the rounding of f64 and to f16.

    Afterwards each op is one instruction. Results do not change.
    """

    name = "legalize-arithmetic"

    #: Widen an i32 without the instruction that extends its sign.
    biased_widening: bool = False

    def run(self, function: loom.FuncOp) -> None:
        legalizer = _Legalizer(function, self.biased_widening)
        legalizer.ranges.walk(legalizer.visit)


def _is_widened(halves: Value) -> bool:
    """Whether f16 values may be converted back after being only moved about, in registers or in local memory."""
    pending = {halves: None}
    for _ in range(_MOST_MOVES):
        users = [user for value in pending for user in value.users()]
        for user in users:
            if isinstance(user, (arith.Convert, arith.UnpackHalves, Terminator, loom.LoopOp, loom.VarOp)):
                return True
            if isinstance(user, loom.StoreOp) and loom.space_of(user.args[0]) in ("function", "private"):
                return True
        pending = {user.result: None for user in users if isinstance(user, _MOVES)}
    return bool(pending)


class _Legalizer:
    def __init__(self, function: loom.FuncOp, biased_widening: bool) -> None:
        self.b, self.biased_widening = FoldingBuilder(function), biased_widening
        self.ranges = RangeAnalysis(function)

    def visit(self, op: Op) -> None:
        if type(op) not in _AFFECTED:
            return
        self.b.before(op)
        scalar = scalar_of(op.result.type)
        if isinstance(op, arith.Convert):
            self.conversion(op)
        elif isinstance(op, arith.PackHalves):
            self.narrowing(op)
        elif isinstance(op, arith.Max) and scalar.kind == "f":
            self.saturation(op)
        elif isinstance(op, (Shl, Shr)):
            if self.ranges.of(op.args[1])[1] >= scalar.bits:
                op.set_args([op.args[0], self.b.op(And, op.args[1], scalar.bits - 1)])
        elif isinstance(op, (arith.Round, arith.Trunc, arith.Rem)) and scalar is F64:
            op.replace_with(self.from_floors(op))
        elif isinstance(op, (arith.Div, arith.Rem)):
            if scalar.kind != "f":
                self.division(op)
        elif isinstance(op, (arith.Popcount, arith.Reverse, arith.Msb)) and scalar.bits == 64:
            op.replace_with(self.b.convert(self.by_halves(op), op.result.type))

    def from_floors(self, op: arith.ArithOp) -> Value:
        """Mesa 22's lavapipe truncates and rounds an f64 only below 2^24, and rounds a tie the wrong way."""
        b, x = self.b, op.args[0]
        if isinstance(op, arith.Trunc):
            return self.truncated(x)
        if isinstance(op, arith.Rem):
            whole = self.truncated(b.op(arith.Div, *op.args, fp_mode=op.fp_mode))
            return b.op(arith.Sub, x, b.op(arith.Mul, whole, op.args[1], fp_mode=op.fp_mode), fp_mode=op.fp_mode)
        size = b.op(arith.Abs, x)
        below, half = b.op(arith.Floor, size), b.op(arith.Mul, b.op(arith.Floor, size), 0.5)
        fraction, odd = b.op(arith.Sub, size, below, fp_mode=op.fp_mode), b.op(arith.Lt, b.op(arith.Floor, half), half)
        rises = b.op(Or, b.op(arith.Lt, 0.5, fraction), b.op(And, b.op(Eq, fraction, 0.5), odd))
        away = b.op(Eq, rises, b.op(arith.Lt, 0, x))
        return b.op(Select, away, b.op(arith.Ceil, x), b.op(arith.Floor, x))

    def saturation(self, op: Op) -> None:
        """Drivers take `max(min(x, 1), 0)` for their own saturation, which makes 0 of NaN where this makes 1."""
        b, inner = self.b, op.args[0].op
        if isinstance(inner, arith.Min) and (number_of(inner.args[1]), number_of(op.args[1])) == (1, 0):
            x = inner.args[0]
            op.replace_with(b.op(Select, b.op(arith.Lt, x, 1), b.op(arith.Max, x, 0), 1))

    def truncated(self, x: Value) -> Value:
        b = self.b
        return b.op(Select, b.op(arith.Lt, x, 0), b.op(arith.Ceil, x), b.op(arith.Floor, x))

    def division(self, op: Op) -> None:
        b, (x, y) = self.b, op.args
        lowest = scalar_of(x.type).lowest
        (x_low, _), (y_low, y_high) = self.ranges.of(x), self.ranges.of(y)
        # Dividing by 1 gives what both undefined cases should: the quotient x and the remainder 0.
        undefined = [b.op(Eq, y, 0)] if y_low <= 0 <= y_high else []
        if x_low == lowest and y_low <= -1 <= y_high:
            undefined.append(b.op(And, b.op(Eq, x, lowest), b.op(Eq, y, -1)))
        if undefined:
            y = b.op(Select, b.op(Or, undefined[0], undefined[-1]), 1, y)
        if isinstance(op, arith.Rem) and min(x_low, y_low) < 0:
            op.replace_with(b.op(arith.Sub, x, b.op(arith.Mul, b.op(arith.Div, x, y), y)))
        else:
            op.set_args([x, y])

    def conversion(self, op: Op) -> None:
        b, value, type_ = self.b, op.args[0], op.result.type
        if value.type is type_:
            op.replace_with(value)
        elif type_.kind == "b":
            op.replace_with(b.op(arith.Ne, value, 0))
        elif value.type.kind == "b":
            op.replace_with(b.op(Select, value, b.number(type_, 1), b.number(type_, 0)))
        elif value.type.kind == "f" and type_.kind != "f":
            lowest, highest = constants.convertible_range(scalar_of(value.type), scalar_of(type_))
            bounds = clamped(value)
            if value.type.scalar is F64 and any(isinstance(user, arith.Convert) for user in op.result.users()):
                # Mesa turns a conversion there and back into its own truncation.
                op.set_args([value := self.truncated(value)])
            if bounds and lowest <= bounds[0] and bounds[1] <= highest:
                return
            # `min` and `max` turn NaN into 0. NVIDIA's driver drops some tests of whether a value equals itself.
            within = b.op(arith.Min, b.op(arith.Max, value, 0), highest)
            if lowest:
                within = b.op(arith.Add, within, b.op(arith.Max, b.op(arith.Min, value, 0), lowest))
            op.set_args([within])
        elif value.type.scalar is F32 and type_.scalar is F16:
            self.narrowing(op)
        elif self.biased_widening and value.type.scalar is I32 and type_.scalar in (I64, U64):
            biased = b.op(arith.Xor, b.convert(value, with_scalar(type_, U32)), 2**31)
            op.replace_with(b.op(arith.Sub, b.convert(biased, type_), 2**31))

    def narrowing(self, op: Op) -> None:
        """NVIDIA's driver drops a conversion to f16 together with one back, rounding and all."""
        if _is_widened(op.result):
            op.set_args([round_f16(self.b, op.args[0].type, op.args[0])])

    def by_halves(self, op: arith.ArithOp) -> Value:
        b, type_ = self.b, op.result.type
        narrow, wide = with_scalar(type_, U32), with_scalar(type_, U64)
        half, value = b.number(narrow, 32), b.convert(op.args[0], wide)
        low, high = (b.op(type(op), b.convert(each, narrow)) for each in (value, b.op(Shr, value, half)))
        if isinstance(op, arith.Popcount):
            return b.op(arith.Add, low, high)
        if isinstance(op, arith.Reverse):
            return b.op(Or, b.op(Shl, b.convert(low, wide), half), b.convert(high, wide))
        found = b.convert(b.op(Select, b.op(Eq, high, -1), low, b.op(arith.Add, high, 32)), wide)
        return b.op(Select, b.op(Eq, value, 0), -1, found)
