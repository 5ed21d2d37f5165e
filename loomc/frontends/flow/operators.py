"""The operators of a running .flow program."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from ctypes import c_float
from typing import Any

from loomc.dialects import arith
from loomc.frontends.flow import values
from loomc.frontends.flow.values import Exact, Fault, Sized, article, f32, like, number, show, whole, wrap
from loomc.ir import I64
from loomc.support import limits

_Operator = Callable[[Any, Any], Any]


def _mismatch(verb: str, a: object, b: object) -> Fault:
    return values.refusal(f"cannot {verb} {article(a)} and {article(b)}", a, b)


def _arithmetic(verb: str, on_floats: Callable[[float, float], float], on_ints: Callable[[int, int], int]) -> _Operator:
    def apply(a: Any, b: Any) -> Any:
        if type(a) is float and type(b) is float:
            return c_float(on_floats(a, b)).value
        if type(a) is int and type(b) is int:
            return wrap(on_ints(a, b))
        if type(a) is int and type(b) is float:
            return c_float(on_floats(c_float(a).value, b)).value
        if type(a) is float and type(b) is int:
            return c_float(on_floats(a, c_float(b).value)).value
        if type(a) is str and type(b) is str and verb == "add" and len(a) + len(b) <= limits.FLOW_VALUE_LENGTH:
            return a + b
        if Exact in (types := {type(a), type(b)}) and types <= {Exact, int, float}:
            is_whole = float not in types and on_floats is not _float_quotient
            return like(on_ints(a, b), a, b) if is_whole else f32(on_floats(a, b))
        if isinstance(a, int) and isinstance(b, int):
            return like(on_ints(a, b), a, b)
        if verb == "add" and (type(a) is str or type(b) is str):
            left, right = show(a), show(b)
            values.check_length(len(left) + len(right))
            return left + right
        raise _mismatch(verb, a, b)

    return apply


def _dividing(kind: type[arith.ArithOp]) -> Callable[[int, int], int]:
    def apply(a: int, b: int) -> int:
        if not b:
            raise Fault("integer division by zero")
        scalar = next((each.scalar for each in (a, b) if isinstance(each, Sized)), I64)
        for each in (a, b):
            if not scalar.lowest <= each <= scalar.highest:
                raise Fault(f"{each} does not fit in {scalar}")
        return int(kind.fold(scalar, a, b))

    return apply


def _float_quotient(a: float, b: float) -> float:
    return a / b if b else a * math.copysign(math.inf, b)


def _float_remainder(a: float, b: float) -> float:
    return math.fmod(a, b) if b and math.isfinite(a) else math.nan


def _word(value: Any) -> int:
    """As an f32, the largest u32 is rounded up to 2^32."""
    return 0xFFFFFFFF if value == 4294967296.0 and type(value) is float else whole(value) & 0xFFFFFFFF


def _bits(function: Callable[[int, int], int]) -> _Operator:
    def apply(a: Any, b: Any) -> Any:
        if isinstance(a, Sized) or isinstance(b, Sized):
            return like(function(whole(a), whole(b)), a, b)
        result = function(_word(a), _word(b)) & 0xFFFFFFFF
        return like(result, a, b) if isinstance(a, int) and isinstance(b, int) else f32(result)

    return apply


def _shift(function: Callable[[int, int], int]) -> _Operator:
    plain = _bits(lambda a, count: function(a, count % 32))

    def apply(a: Any, count: Any) -> Any:
        if isinstance(a, Sized):
            return like(function(a, whole(count) % a.scalar.bits), a)
        return plain(a, int(count) if isinstance(count, Sized) else count)

    return apply


def _ordering(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], float]:
    def apply(a: Any, b: Any) -> float:
        if (isinstance(a, (int, float)) and isinstance(b, (int, float))) or type(a) is type(b) is str:
            return 1.0 if compare(*values.compared(a, b)) else 0.0
        raise _mismatch("compare", a, b)

    return apply


def equal(a: Any, b: Any) -> bool:
    """Numbers and strings are equal by value, and everything else only to itself."""
    return bool(operator.eq(*values.compared(a, b))) if isinstance(a, (int, float, str)) else a is b


BINARY: dict[str, _Operator] = {
    "+": _arithmetic("add", operator.add, operator.add),
    "-": _arithmetic("subtract", operator.sub, operator.sub),
    "*": _arithmetic("multiply", operator.mul, operator.mul),
    "/": _arithmetic("divide", _float_quotient, _dividing(arith.Div)),
    "%": _arithmetic("divide", _float_remainder, _dividing(arith.Rem)),
    "&": _bits(operator.and_),
    "|": _bits(operator.or_),
    "^": _bits(operator.xor),
    "<<": _shift(operator.lshift),
    ">>": _shift(operator.rshift),
    "<": _ordering(operator.lt),
    ">": _ordering(operator.gt),
    "<=": _ordering(operator.le),
    ">=": _ordering(operator.ge),
    "==": lambda a, b: float(equal(a, b)),
    "!=": lambda a, b: float(not equal(a, b)),
}
UNARY: dict[str, Callable[[Any], Any]] = {
    "-": lambda a: like(-a, a) if isinstance(a, int) else -number(a),
    "!": lambda a: float(not values.truthy(a)),
    "~": lambda a: BINARY["^"](a, -1),
}
