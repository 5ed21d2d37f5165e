"""Follows a number through the IR that has been built, to find what a function goes on to do with it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from loomc.dialects import arith, heap, loom, tile
from loomc.frontends.kernels.inference import Inferring
from loomc.frontends.typed.program import Program
from loomc.frontends.typed.terms import Const, Ref, Term
from loomc.ir import Op, Parameter, Scalar, Type, Value
from loomc.support.diagnostics import Report, Span
from loomc.support.reachability import reachable


class Unbounded(NamedTuple):
    """How to build more about an integer that has any size in Python. See `unbounded.py`."""

    as_float: Callable[[Scalar], Term]
    #: It is built only if the integer has a use besides becoming a float.
    check: Callable[[], None] = lambda: None
    #: Whether it has not wrapped, if it can.
    fits: Callable[[], Term] | None = None
    #: The narrowest float that always holds it exactly.
    exact_in: Scalar | None = None
    #: Whether its sum or product with a run-time integer has any size too. That of a shift is a hash's, and wraps.
    mixes: bool = True


class Operation(NamedTuple):
    """An arithmetic operator that the kernel has written, before its operands were converted."""

    operator: str
    left: Term
    right: Term
    result: Term
    span: Span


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
        #: For each table of literals in memory, those literals.
        self.literals: dict[Value | None, Const] = {}
        self.builders: dict[loom.FuncOp, Inferring] = {}
        self.operations: list[Operation] = []
        #: The results of `math.floor` and its kin, and their places.
        self.floors: dict[Value, Span] = {}
        #: The places where those are integers, and the powers that stay floats though they are. Both outlive a build.
        self.integers: dict[Span, Scalar] = {}
        self.float_powers: set[Span] = set()
        self.unbounded: dict[Value, Unbounded] = {}
        #: The operands that are indices or whose bits alone count, and the results of explicit conversions.
        self.may_wrap: set[Term] = set()
        self.wrapped: set[Value] = set()
        #: What is compared with a constant float, and so is not converted to one.
        self.compared: set[Term] = set()


class Flow:
    """Where some values go in a whole program: into those that `holds` accepts, by the arithmetic that `passes`."""

    def __init__(
        self,
        program: PythonProgram,
        sources: Iterable[Value],
        holds: Callable[[Value], bool],
        passes: Callable[[Op], bool],
    ) -> None:
        self._program, self._holds, self._passes = program, holds, passes
        self._calls: dict[Op, list[Op]] = {}
        for call, callee in program.callees.items():
            self._calls.setdefault(callee, []).extend([call] if call.parent else [])
        self.successors: dict[Value, list[Value]] = {}
        self._add(sources)

    def _add(self, sources: Iterable[Value]) -> None:
        pending = list(sources)
        while pending:
            if (value := pending.pop()) not in self.successors:
                self.successors[value] = [*filter(self._holds, self._onward(value))]
                pending += self.successors[value]

    def _onward(self, value: Value) -> Iterator[Value]:
        if isinstance(value, Parameter) and value.type.has_reference:
            # The caller sees what is stored in its list.
            for call in self._calls.get(value.block.parent_op(), ()):
                yield from _aliases(call.args[value.index], call)
        for user in value.users():
            if isinstance(user, loom.ReturnOp):
                yield from (each for call in self._calls.get(loom.function_around(user), ()) for each in call.outputs)
            elif isinstance(user, loom.CallOp):
                params = self._program.callees[user].body.params
                yield from (param for param, arg in zip(params, user.args, strict=True) if arg is value)
            elif not isinstance(user, arith.ArithOp) or self._passes(user):
                yield from _successors(self._program, value, user)

    def extend(self, operands: Iterable[Value], result: Value) -> None:
        for each in operands:
            self.successors[each].append(result)
        self._add([result])

    def after(self, sources: Iterable[Value]) -> set[Value]:
        return set(reachable(sources, self.successors.__getitem__))

    def before(self, targets: Iterable[Term]) -> set[Value]:
        """The values that lead to any of the targets."""
        predecessors: dict[Value, list[Value]] = {each: [] for each in self.successors}
        for value, onward in self.successors.items():
            for each in onward:
                predecessors[each].append(value)
        roots = [each for each in targets if isinstance(each, Value) and each in predecessors]
        return set(reachable(roots, predecessors.__getitem__))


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
    body = loom.function_around(user).body
    values = [*body.params, *(each for op in body.walk() for each in op.outputs)]
    return [place, *(each for each in values if each.type.has_reference)]
