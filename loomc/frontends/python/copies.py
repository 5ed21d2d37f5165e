"""Refuses a write to a copy of a struct, a vector or a matrix that nothing reads. It was meant for the original."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from loomc.dialects import arith, loom
from loomc.frontends.kernels import nodes
from loomc.frontends.kernels.statements import Statements
from loomc.frontends.typed.terms import Const, Ref, Term
from loomc.ir.core import Op, Value
from loomc.ir.types import Matrix, Struct, Vector
from loomc.support.diagnostics import CompileError, Note, Span


class Copies(Statements):
    def function(self, node: nodes.Function, args: Sequence[Term | Ref]) -> None:
        #: The variables that hold copies, with their names and where they are bound.
        self._copies: dict[Value, tuple[str, Span]] = {}
        self._named: set[Term | Ref] = set(args)
        super().function(node, args)

    def bind(self, name: str, meaning: Term | Ref, span: Span, mutable: bool) -> None:
        super().bind(name, meaning, span, mutable)
        if isinstance(meaning, Ref) or not isinstance(meaning.type, (Struct, Vector, Matrix)):
            return
        is_new = isinstance(meaning, Const) or isinstance(meaning.op, (loom.ConstructOp, arith.ArithOp))
        if isinstance(place := self.names[name].meaning, Ref) and (meaning in self._named or not is_new):
            self._copies.setdefault(place.pointer, (name, span))
        if name.isidentifier():
            self._named.add(meaning)

    def finish(self) -> Term | None:
        result = super().finish()
        ops = self.b.ir.function.body.walk() if self._copies else []
        order = {op: at for at, op in enumerate(ops)}
        for variable, (name, span) in self._copies.items():
            if lost := _unread(variable, order):
                advice = "assign to the original, as in items[i].x = ..., or store or return the copy"
                problem = f"this changes '{name}', which is a copy, and nothing reads the change"
                raise CompileError(problem, lost[0].span, Note("it is copied here", span), advice)
        return result


def _accesses(pointer: Value) -> Iterator[Op]:
    for user in pointer.users():
        yield from _accesses(user.result) if isinstance(user, loom.AccessOp) else [user]


def _overlap(a: Op, b: Op) -> bool:
    paths = ([step.args[1].constant for step in loom.path_of(op.args[0])] for op in (a, b))
    return all(x == y or None in (x, y) for x, y in zip(*paths, strict=False))


def _loops_around(op: Op) -> Iterator[Op]:
    while not isinstance(op, loom.FuncOp):
        op = op.block.parent_op()
        if isinstance(op, loom.LoopOp):
            yield op


def _sinks(load: Op) -> set[Op]:
    """The ops with effects that a loaded value goes into."""
    seen, pending = set[Op](), load.result.users()
    while pending:
        if (op := pending.pop()) not in seen:
            seen.add(op)
            pending += op.result.users() if op.pure else []
    return {op for op in seen if not op.pure}


def _unread(variable: Value, order: dict[Op, int]) -> list[Op]:
    """The stores to parts of a variable that reach nothing but other such stores."""
    accesses = sorted((op for op in _accesses(variable) if op in order), key=order.__getitem__)
    stores = [op for op in accesses if isinstance(op, loom.StoreOp)]
    unread = {op for op in stores if op.args[0] is not variable}
    if not unread or variable.op is None:
        return []
    bindings = [variable.op, *(op for op in stores if op not in unread)]
    loads = {op: _sinks(op) for op in accesses if isinstance(op, loom.LoadOp)}

    def reaches(store: Op, load: Op) -> bool:
        """A load earlier in a loop sees the store too, unless each iteration binds the name before that load."""
        if order[load] > order[store]:
            return True
        shared = set(_loops_around(store)).intersection(_loops_around(load))
        rebound = {each.block.parent_op() for each in bindings if order[each] < order[load]}
        return bool(shared - rebound - set(_loops_around(variable.op or store)))

    while read := {
        store
        for load, sinks in loads.items()
        if not sinks or not sinks <= unread
        for store in unread
        if _overlap(store, load) and reaches(store, load)
    }:
        unread -= read
    return sorted(unread, key=order.__getitem__)
