"""Refuses a write to a copy of a struct, a vector, a matrix or a tile that nothing reads. It was for the original."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from loomc.dialects import arith, heap, loom, tile
from loomc.frontends.kernels import nodes
from loomc.frontends.kernels.statements import Statements
from loomc.frontends.typed.terms import Const, Ref, Term
from loomc.ir import Matrix, Op, Struct, Value, Vector
from loomc.ir.tiles import Tile
from loomc.support.diagnostics import CompileError, Note, Span
from loomc.support.reachability import reachable

_VALUES = Struct, Vector, Matrix, Tile


class Copies(Statements):
    def function(self, node: nodes.Function, args: Sequence[Term | Ref]) -> None:
        #: The variables and lists that hold copies, how to speak of those, and where they are bound.
        self._copies: dict[Value, tuple[str, Span]] = {}
        self._named: set[Term | Ref] = set(args)
        #: What the names that are bound to copies mean, and the places of `+=` and its kin.
        self._copied: set[Term | Ref] = set()
        self._updates = {each.span for each in nodes.find(node.body, nodes.Assign) if each.operator}
        super().function(node, args)

    def bind(self, name: str, meaning: Term | Ref, span: Span, mutable: bool) -> None:
        super().bind(name, meaning, span, mutable)
        place = self.names[name].meaning
        if isinstance(place, Ref) and isinstance(place.pointer.op, heap.DerefOp):
            handle = place.pointer.op.args[0]
            if name.isidentifier() and isinstance(handle.op, heap.AllocOp) and self._is_copy(handle.op.args[0]):
                self._copies.setdefault(handle, (f"an element of '{name}'", span))
        elif not isinstance(meaning, Ref) and isinstance(meaning.type, _VALUES):
            if self._is_copy(meaning):
                self._copied.add(place)
                if isinstance(place, Ref):
                    self._copies.setdefault(place.pointer, (f"'{name}'", span))
            if name.isidentifier():
                self._named.add(meaning)

    def _is_copy(self, term: Term) -> bool:
        """Whether it is or holds a value that has an original."""
        if term in self._named and isinstance(term.type, _VALUES):
            return True
        if isinstance(term, Const):
            return False
        if isinstance(term.op, loom.ConstructOp):
            return any(map(self._is_copy, term.op.args))
        is_made = isinstance(term.op, (arith.ArithOp, tile.TileOp)) and not isinstance(term.op, tile.LoadOp)
        return isinstance(term.type, _VALUES) and not is_made

    def let(self, node: nodes.Let) -> None:
        """`v += 1` changes a vector or a tile in place, where `v = v + 1` makes another."""
        binding, update = self.names.get(node.name), node.value
        in_place = isinstance(update, nodes.Binary) and update.left.span == node.span
        if not in_place or not binding or binding.meaning not in self._copied:
            return super().let(node)
        assert update is not None
        new, old = self.term(update), binding.meaning
        if new.type is not old.type and (node.name in self.long_lived or not isinstance(new.type, _VALUES)):
            return self.bind(node.name, new, node.span, node.kind != "let")
        if not isinstance(old, Ref) or new.type is not old.type:
            old = self.b.variable(new, node.name)
            self._copied.add(old)
            self._copies[old.pointer] = f"'{node.name}'", binding.span
            self.names[node.name] = binding._replace(meaning=old, mutable=True)
        self.b.span = update.span
        self._updates.add(update.span)
        self.b.store(old, new)

    def finish(self) -> Term | None:
        result = super().finish()
        ops = self.b.ir.function.body.walk() if self._copies else []
        order = {op: at for at, op in enumerate(ops)}
        for variable, (name, span) in self._copies.items():
            if lost := _unread(variable, order, self._updates):
                advice = "assign to the original, as in items[i].x = ..., or store or return the copy"
                problem = f"this changes {name}, which is a copy, and nothing reads the change"
                raise CompileError(problem, lost[0].span, Note("it is copied here", span), advice)
        return result


def _accesses(pointer: Value) -> Iterator[Op]:
    for user in pointer.users():
        yield from _accesses(user.result) if isinstance(user, (loom.AccessOp, heap.DerefOp)) else [user]


def _overlap(a: Op, b: Op) -> bool:
    paths = ([step.args[1].constant for step in loom.path_of(op.args[0])] for op in (a, b))
    return all(x == y or None in (x, y) for x, y in zip(*paths, strict=False))


def _sinks(load: Op) -> set[Op]:
    """The ops with effects that a loaded value goes into."""
    users = reachable(load.result.users(), lambda op: op.result.users() if _only_computes(op) else ())
    return {op for op in users if not _only_computes(op)}


def _only_computes(op: Op) -> bool:
    return op.pure or (isinstance(op, tile.TileOp) and bool(op.outputs))


def _unread(variable: Value, order: dict[Op, int], updates: set[Span]) -> list[Op]:
    """The stores to parts of a variable that reach nothing but other such stores."""
    accesses = sorted((op for op in _accesses(variable) if op in order), key=order.__getitem__)
    stores = [op for op in accesses if isinstance(op, loom.StoreOp)]
    # To replace an element of a list is not to change that element.
    depth = isinstance(variable.op, heap.AllocOp)
    unread = {op for op in stores if op.span in updates or len(loom.path_of(op.args[0])) > depth}
    escapes = any(not isinstance(op, (loom.LoadOp, loom.StoreOp)) or variable in op.args[1:] for op in accesses)
    if not unread or escapes or variable.op is None:
        return []
    bindings = [variable.op, *(op for op in stores if op not in unread and not depth)]
    loads = {op: _sinks(op) for op in accesses if isinstance(op, loom.LoadOp)}

    def reaches(store: Op, load: Op) -> bool:
        """A load earlier in a loop sees the store too, unless each iteration binds the name before that load."""
        if order[load] > order[store]:
            return True
        shared = set(loom.loops_around(store)).intersection(loom.loops_around(load))
        rebound = {each.block.parent_op() for each in bindings if order[each] < order[load]}
        return bool(shared - rebound - set(loom.loops_around(variable.op or store)))

    while read := {
        store
        for load, sinks in loads.items()
        if not sinks or not sinks <= unread
        for store in unread
        if _overlap(store, load) and reaches(store, load)
    }:
        unread -= read
    return sorted(unread, key=order.__getitem__)
