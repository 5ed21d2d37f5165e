"""The fabric's operations for each arithmetic op, on one lane."""

from __future__ import annotations

from loomc.backends.fabric.code import Code, Operand
from loomc.backends.fabric.contexts import Operation as Do
from loomc.dialects import arith
from loomc.ir import Scalar
from loomc.support.diagnostics import CompileError, Span

_SIGN, _ONES = 1 << 31, (1 << 32) - 1
#: The operation for unsigned numbers and bools, for signed ones, and for floats.
_DIRECT: dict[type[arith.ArithOp], tuple[Do, Do, Do | None]] = {
    arith.Add: (Do.ADD, Do.ADD, Do.ADD_F),
    arith.Sub: (Do.SUB, Do.SUB, None),
    arith.Mul: (Do.MUL, Do.MUL, Do.MUL_F),
    arith.Fma: (Do.FMA, Do.FMA, Do.FMA),
    arith.Div: (Do.DIV_U, Do.DIV_S, None),
    # `legalize-arithmetic` leaves no remainder of a negative number.
    arith.Rem: (Do.REM_U, Do.REM_U, None),
    arith.And: (Do.AND, Do.AND, None),
    arith.Or: (Do.OR, Do.OR, None),
    arith.Xor: (Do.XOR, Do.XOR, None),
    arith.Shl: (Do.SHL, Do.SHL, None),
    arith.Shr: (Do.SHR_U, Do.SHR_S, None),
    arith.Popcount: (Do.POPCOUNT, Do.POPCOUNT, None),
    arith.Reverse: (Do.REVERSE, Do.REVERSE, None),
    arith.Msb: (Do.MSB, Do.MSB, None),
    arith.Eq: (Do.EQ, Do.EQ, Do.EQ_F),
    arith.Ne: (Do.NE, Do.NE, None),
    arith.Lt: (Do.LT_U, Do.LT_S, Do.LT_F),
    arith.Le: (Do.LE_U, Do.LE_S, Do.LE_F),
    arith.Select: (Do.SELECT, Do.SELECT, Do.SELECT),
}


def missing_unit(what: str, span: Span | None) -> CompileError:
    return CompileError(f"the fabric has no unit for {what.removeprefix('loom.')}", span)


def compute(c: Code, kind: type[arith.ArithOp], type_: Scalar, *operands: Operand) -> Operand:
    """`type_` is that of the first operand."""
    is_float, x, y = type_.kind == "f", operands[0], operands[-1]
    if kind in _DIRECT and (operation := _DIRECT[kind][{"i": 1, "f": 2}.get(type_.kind, 0)]):
        return c.do(operation, *operands)
    # `emulate-float-ops` leaves only conversions between integers.
    if kind in (arith.Bitcast, arith.Convert):
        return x
    if kind is arith.Not:
        return c.do(Do.XOR, x, 1 if type_.kind == "b" else _ONES)
    if kind is arith.Neg:
        return c.do(Do.XOR, x, _SIGN) if is_float else c.do(Do.SUB, 0, x)
    if kind is arith.Abs:
        return c.do(Do.AND, x, _SIGN - 1) if is_float else compute(c, arith.Max, type_, x, c.do(Do.SUB, 0, x))
    if kind is arith.Sub:
        return c.do(Do.ADD_F, x, compute(c, arith.Neg, type_, y))
    if kind is arith.Ne:
        return c.do(Do.XOR, c.do(Do.EQ_F, x, y), 1)
    if kind in (arith.Min, arith.Max):
        first = compute(c, arith.Lt, type_, *(operands if kind is arith.Min else operands[::-1]))
        if not is_float:
            return c.do(Do.SELECT, first, x, y)
        # IEEE 754's minimumNumber and maximumNumber skip a NaN, and put -0 below 0.
        chosen = c.do(Do.SELECT, c.do(Do.OR, first, compute(c, arith.Ne, type_, y, y)), x, y)
        return c.do(Do.SELECT, c.do(Do.EQ_F, x, y), c.do(Do.OR if kind is arith.Min else Do.AND, x, y), chosen)
    raise missing_unit(f"{kind.name} of {type_}", c.span)
