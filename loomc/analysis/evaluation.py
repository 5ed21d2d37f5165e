"""Evaluates pure ops on constants, without building anything."""

from __future__ import annotations

from functools import partial
from typing import Any

from loomc.dialects import arith, loom
from loomc.ir import BOOL, U32, Op, constants, scalar_of, types_of

FOLDABLE = (arith.ArithOp, loom.ExtractOp, loom.ConstructOp)
#: The operand that decides each op alone.
DECIDING: dict[type[Op], bool] = {arith.And: False, arith.Or: True}


def fold(op: Op, values: list[Any]) -> Any:
    """A pure op's result, given each operand's constant or None. None if that does not decide it."""
    if None in values:
        deciding = DECIDING.get(type(op))
        return deciding if any(value is deciding for value in values) else None
    if isinstance(op, arith.ArithOp):
        return arith.evaluate(type(op), op.result.type, types_of(op.args), values)
    if isinstance(op, loom.ExtractOp):
        return constants.part(op.args[0].type, values[0], op.index)
    return tuple(values) if isinstance(op, loom.ConstructOp) else None


def fold_all(op: Op, columns: list[list[Any]]) -> list[Any]:
    """`fold` for each row of some columns of constants."""
    type_ = op.result.type
    if isinstance(op, arith.ArithOp) and op.lanewise and op.args[-1].type is U32 and type_ in (U32, BOOL):
        found = map(partial(type(op).fold, scalar_of(op.args[0].type)), *columns)
        return [each & 0xFFFF_FFFF for each in found] if type_ is U32 else list(found)
    return [fold(op, list(row)) for row in zip(*columns, strict=True)]
