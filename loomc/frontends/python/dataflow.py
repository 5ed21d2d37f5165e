"""Follows a number through the IR that has been built, to find what a function goes on to do with it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from loomc.dialects import heap, loom, tile
from loomc.frontends.typed.program import Program
from loomc.frontends.typed.terms import Const, Ref, Term
from loomc.ir import Op, Scalar, Type, Value
from loomc.support.diagnostics import Report


class PythonProgram(Program):
    """What one function must know of the values that another has built."""

    def __init__(self, report: Report, dimensions: Mapping[str, int]) -> None:
        super().__init__(report)
        #: How many dimensions each array parameter has, if it has several.
        self.dimensions = dimensions
        self.names_subscripts = False
        #: The array that the rows of each type are of.
        self.rows: dict[Type, Ref] = {}
        self.callees: dict[Op, loom.FuncOp] = {}
        #: The functions whose unsigned result is a Python int.
        self.returning_ints: set[loom.FuncOp] = set()
        #: The dtype of each constant, table, variable or number that comes from an outer array, where it has no type.
        self.dtypes: dict[Term, np.dtype[Any] | None] = {}
        #: For each table in memory, its contents, and what rounding those to f32 leaves out.
        self.tables: dict[Value, Const] = {}
        self.residuals: dict[Value, Const] = {}


def reached(program: PythonProgram, sources: Iterable[Value], scalar: Scalar) -> set[Value]:
    """What may be computed from some values, or hold them, before they are converted from `scalar`."""
    found, pending = set[Value](), list(sources)
    while pending:
        value = pending.pop()
        if value not in found and (value.type.kind not in "iufb" or value.type.scalar is scalar):
            found.add(value)
            pending += [each for user in value.users() for each in _successors(program, value, user)]
    return found


def _successors(program: PythonProgram, value: Value, user: Op) -> Iterator[Value]:
    if isinstance(user, loom.StoreOp):
        if user.args[1] is value:
            yield from _aliases(loom.root_of(user.args[0]), user)
    elif isinstance(user, tile.MapOp):
        yield from (param for param, arg in zip(user.blocks[0].params, user.args, strict=True) if arg is value)
    elif isinstance(user, (loom.YieldOp, tile.YieldOp)):
        yield from user.block.parent_op().outputs
    elif isinstance(user, loom.CallOp):
        params = program.callees[user].body.params
        yield from (param for param, arg in zip(params, user.args, strict=True) if arg is value)
        # The callee may store it in a list.
        yield from (each for arg in user.args if arg.type.has_reference for each in _aliases(arg, user))
        yield from user.outputs
    elif not isinstance(user, loom.AccessOp) or user.args[0] is value:
        yield from user.outputs


def _aliases(place: Value, user: Op) -> list[Value]:
    """A list may be any of the function's lists. What goes into a buffer takes the buffer's type, and ends there."""
    if not isinstance(place.op, heap.DerefOp) and not place.type.has_reference:
        return [] if isinstance(place.op, loom.GlobalOp) else [place]
    while not isinstance(user, loom.FuncOp):
        user = user.block.parent_op()
    values = [*user.body.params, *(each for op in user.body.walk() for each in op.outputs)]
    return [place, *(each for each in values if each.type.has_reference)]
