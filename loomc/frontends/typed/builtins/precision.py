"""Builtins on words of narrow numbers, and arithmetic that keeps its rounding error."""

from __future__ import annotations

from functools import partial

from loomc.dialects import arith, precision
from loomc.frontends.typed.body import Body
from loomc.frontends.typed.builtins.numeric import direct, pair
from loomc.frontends.typed.builtins.table import builtin
from loomc.frontends.typed.terms import Term
from loomc.ir import F16, Value

direct("pack2x16bfloat", precision.PackBf16, params="vec2f")
direct("unpack2x16bfloat", precision.UnpackBf16, params="u32")

for _words, _count, _format, _dot in (
    (precision.INT4, 8, "I4", "I4"),
    (precision.TERNARY, 16, "2ternary", "Ternary"),
    (precision.SIGN, 32, "1sign", "Sign"),
):
    direct(f"pack{_count}x{_format}", _words.pack, params=f"i32x{_count}")
    direct(f"unpack{_count}x{_format}", _words.unpack, params="u32")
    direct(f"dot{_count}{_dot}Packed", _words.dot, params="u32 u32")


def _error_free(kind: type[arith.ArithOp], error: type[arith.ArithOp], b: Body, x: Term, y: Term) -> Term:
    if x.type.scalar is F16:
        raise b.error("an error-free sum or product takes f32 or f64, not f16", "convert the operands to f32")
    value = b.op(kind, x, y)
    if isinstance(value, Value) and isinstance(value.op, arith.ArithOp):
        value.op.fp_mode = arith.EXACT
    return pair(b, "__rounded", value=value, error=b.op(error, x, y))


builtin("twoSum", "T T", "f")(partial(_error_free, arith.Add, precision.SumError))
builtin("twoProduct", "T T", "f")(partial(_error_free, arith.Mul, precision.ProductError))
