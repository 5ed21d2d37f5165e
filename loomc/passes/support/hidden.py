"""A value that a driver cannot fold."""

from __future__ import annotations

from loomc.dialects import arith
from loomc.dialects.builder import Builder
from loomc.ir.core import Value
from loomc.ir.types import Type, scalar_of


def hidden_zero(b: Builder, type_: Type) -> Value:
    """A grid that runs has workgroups."""
    with b.at_top():
        empty = b.op(arith.Eq, b.extract(b.builtin("num_workgroups"), 0), 0)
        zero = b.op(arith.Select, empty, b.number(scalar_of(type_), 1), b.zero(scalar_of(type_)))
        return b.construct(type_, [zero] * type_.count) if type_.count else zero
