"""Turns copies of large arrays into loops."""

from __future__ import annotations

from dataclasses import dataclass

from loomc.dialects import loom
from loomc.dialects.builder import Builder
from loomc.ir import U32, Array, Op, Type, Value, constants, types
from loomc.passes.canonical.localize_privates import LocalizePrivatesPass
from loomc.passes.canonical.split_aggregates import MOST_LEAVES
from loomc.passes.support.base import FunctionPass
from loomc.passes.support.interface import add_global
from loomc.passes.support.relocation import copy


@dataclass(frozen=True)
class ExpandCopiesPass(FunctionPass):
    """Initialises and copies each aggregate of more than `most` scalars and vectors by a loop. A driver makes a store
    of each element, and takes time that grows faster than the square of their number.

        var a = array<f32, 4096>();        var<uninitialized> a;
                                     ->    for i in 0..4096 { a[i] = 0; }

    A constant that is not all zeros is copied from a table. It needs calls inlined, and comes after the passes that
    go by a variable's initial value. Results do not change.
    """

    name = "expand-copies"
    most: int = MOST_LEAVES

    def run(self, function: loom.FuncOp) -> None:
        privates = [loom.pointer_type(each) for each in loom.globals_used(function, "private")]
        if any(each.writable and each.pointee.leaves > self.most for each in privates):
            LocalizePrivatesPass().run(function)
        _Expander(function, self.most).run()


class _Expander:
    def __init__(self, function: loom.FuncOp, most: int) -> None:
        self.b, self.most = Builder(function), most
        #: Where each large value lies unchanged, or None if it is all zeros.
        self.places: dict[Value, Value | None] = {}

    def run(self) -> None:
        for branch in self.b.function.body.find(loom.BranchOp):
            self.spill_results(branch)
        for op in self.b.function.body.walk():
            self.b.before(op)
            self.visit(op)
        for value in reversed(self.places):
            if value.op and value.first_use is None:
                value.op.remove()

    def spill_results(self, branch: Op) -> None:
        """A large result goes through a variable, so that its copies are loops too."""
        b, small = self.b, [each.type.leaves <= self.most for each in branch.outputs]
        if all(small):
            return
        for index in (index for index, kept in enumerate(small) if not kept):
            b.before(branch)
            place = self.uninitialized(branch.outputs[index].type)
            for end in loom.yields(branch):
                b.before(end)
                b.store(place, end.args[index])
            b.after(branch)
            branch.outputs[index].replace_with(b.load(place))
        for end in loom.yields(branch):
            end.keep_args(small)
        branch.keep_results(small)

    def is_placed(self, value: Value) -> bool:
        if value.type.leaves <= self.most:
            return False
        if value.constant is not None and value not in self.places:
            self.places[value] = None if value.constant == constants.ZERO else self.table(value)
        return value in self.places

    def table(self, value: Value) -> Value:
        held = types.pointer("private", value.type, writable=False)
        return add_global(self.b.function, held, symbol="table", initial=value.constant)

    def visit(self, op: Op) -> None:
        b = self.b
        if isinstance(op, loom.LoadOp) and op.result.type.leaves > self.most and _is_only_copied(op.result):
            self.places[op.result] = op.args[0] if _is_unchanged(op) else self.variable(op.result.type, op.args[0])
        elif isinstance(op, loom.ConstructOp) and _is_repeated(op, self.most) and _is_only_copied(op.result):
            place = self.places[op.result] = self.uninitialized(op.result.type)
            b.count(b.zero(U32), len(op.args), 1, lambda index: b.store(b.access(place, index), op.args[0]))
        elif isinstance(op, loom.VarOp) and self.is_placed(op.args[0]):
            initial, source = op.args[0], self.places[op.args[0]]
            is_own = isinstance(initial.op, loom.ConstructOp) and initial.has_one_use() and initial.op.block is op.block
            op.replace_with(source if source and is_own else self.variable(initial.type, source))
        elif isinstance(op, loom.StoreOp) and self.is_placed(op.args[1]):
            copy(b, op.args[0], self.places[op.args[1]])
            op.remove()
        elif isinstance(op, loom.ExtractOp) and self.is_placed(op.args[0]) and (whole := self.places[op.args[0]]):
            part = b.load(b.access(whole, op.index))
            op.replace_with(part)
            if part.op and part.type.leaves > self.most and _is_only_copied(part):
                self.places[part] = part.op.args[0]

    def uninitialized(self, type_: Type) -> Value:
        b = self.b
        return b.add(loom.VarOp, (b.zero(type_),), (types.pointer("function", type_),), uninitialized=True).result

    def variable(self, type_: Type, source: Value | None) -> Value:
        copy(self.b, made := self.uninitialized(type_), source)
        return made


def _is_repeated(construct: Op, most: int) -> bool:
    """Whether it makes a large array of copies of one small value."""
    made = construct.result.type
    return isinstance(made, Array) and made.element.leaves <= most < made.leaves and len(set(construct.args)) == 1


def _is_only_copied(value: Value) -> bool:
    return all(isinstance(user, (loom.VarOp, loom.StoreOp, loom.ExtractOp)) for user in value.users())


def _is_unchanged(load: Op) -> bool:
    """Whether the memory that it reads still holds its value wherever that is used."""
    is_used_at_once = load.result.users() == [load.following] and isinstance(load.following, loom.VarOp)
    return is_used_at_once or not loom.pointer_type(load.args[0]).writable
