"""Finds the float arithmetic in which algebra would cancel a term, as in `(a + b) - a` or `a * b / b`.

Such an op is there for the sake of its rounding error, so it must be kept from a driver that reassociates.
"""

from __future__ import annotations

from collections.abc import Iterator

from loomc.dialects import arith
from loomc.ir import Op, Value

#: How many ops back a term is looked for. Compensated sums and products need three.
_DEPTH = 4
_SIGNS: tuple[dict[type[Op], tuple[int, ...]], ...] = (
    {arith.Add: (1, 1), arith.Sub: (1, -1), arith.Neg: (-1,)},
    {arith.Mul: (1, 1), arith.Div: (1, -1)},
)


def cancels(op: arith.ArithOp) -> bool:
    """Two constants count too, since a driver would join them."""
    for signs in _SIGNS:
        if len(sides := [set(_terms(x, sign, signs, _DEPTH)) for x, sign in _operands(op, signs)]) == 2:
            return any((term, -sign) in sides[1] for term, sign in sides[0])
    return False


def _operands(op: Op | None, signs: dict[type[Op], tuple[int, ...]]) -> list[tuple[Value | frozenset[Value], int]]:
    if isinstance(op, arith.Fma) and arith.Add in signs:
        return [(frozenset(op.args[:2]), 1), (op.args[2], 1)]
    return list(zip(op.args, signs[type(op)], strict=True)) if op and type(op) in signs else []


def _terms(
    value: Value | frozenset[Value], sign: int, signs: dict[type[Op], tuple[int, ...]], depth: int
) -> Iterator[tuple[object, int]]:
    """The value and what it is made of, each with its sign. A product in a sum goes by the set of its factors."""
    if isinstance(value, frozenset):
        yield value, sign
    elif value.constant is not None:
        yield from (("constant", 1), ("constant", -1))
    else:
        yield frozenset(value.op.args) if isinstance(value.op, arith.Mul) and arith.Add in signs else value, sign
        for x, own in _operands(value.op, signs) if depth else ():
            yield from _terms(x, sign * own, signs, depth - 1)
