"""Alias analysis: which pointers may reach the same memory, and which memory an op may change.

Two storage buffers may be one buffer that is bound twice, unless their kernel is marked `noalias`. They never
overlap in part. The same goes for textures.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from loomc.analysis.affine import AffineAnalysis, AffineExpr, Terms, combine, signed
from loomc.dialects import loom
from loomc.ir import Op, Pointer, Sequential, Value

#: Memory that no other class overlaps: one variable or buffer, or by its name a whole address space.
AliasClass = Value | str


class Address(NamedTuple):
    root: Value
    #: In bytes from the start of the root, for an access that is in bounds.
    offset: AffineExpr
    terms: Terms
    size: int

    def overlaps(self, other: Address) -> bool:
        """Of two with the same terms, whether they share a byte."""
        return -other.size < signed(other.offset.constant - self.offset.constant) < self.size


class AliasAnalysis:
    def __init__(self, function: loom.FuncOp, ops: Sequence[Op] | None = None) -> None:
        """`ops` is a walk of the function's body, if the caller has one."""
        self.affine = AffineAnalysis()
        self._function = function
        self._ops = function.body.walk() if ops is None else ops
        self._addresses: dict[Value, Address] = {}
        # A parameter or a dereferenced reference may point into any variable of its space.
        traced = loom.AccessOp, loom.VarOp
        unknown = [op.result for op in self._ops if op.makes_pointer and not isinstance(op, traced)]
        unknown += [each for each in function.body.params if isinstance(each.type, Pointer)]
        self._whole_spaces = set(map(loom.space_of, unknown))
        if not function.noalias:
            self._whole_spaces |= {"storage", "handle"}

    def alias_class(self, pointer: Value) -> AliasClass:
        space = loom.space_of(pointer)
        return space if space in self._whole_spaces else loom.buffer_of(pointer)

    @cached_property
    def _mutable(self) -> dict[AliasClass, str]:
        """The classes that the function accesses and that something may write, with their address spaces."""
        # A kernel's other invocations write only what it does, but those of a function may be anywhere.
        # A pass may have removed redundant accesses by now.
        ops = [op for op in self._ops if op.accesses_memory and op.parent is not None]
        is_closed = self._function.is_kernel and not any(op.opaque for op in ops)
        pointers = (each for op in ops for each in (op.pointers_written() if is_closed else op.pointers()))
        return {self.alias_class(each): loom.space_of(each) for each in pointers if _may_change(each)}

    def clobbers(self, op: Op) -> list[AliasClass]:
        """The classes that an op may write, or where it lets other invocations' writes show. It ignores its blocks."""
        if op.opaque:
            return list(self._mutable)
        found = [self.alias_class(each) for each in op.pointers_written()]
        if spaces := op.ordered_spaces():
            found += [each for each, space in self._mutable.items() if space in spaces]
        return found

    def clobbered_by(self, ops: Iterable[Op]) -> set[AliasClass]:
        return {each for op in ops if op.has_side_effects for each in self.clobbers(op)}

    def address(self, pointer: Value) -> Address:
        known = self._addresses.get(pointer)
        if known is None:
            parts, fixed = [], 0
            for step in loom.path_of(pointer):
                whole, index = loom.pointee_of(step.args[0]), step.args[1]
                if isinstance(whole, Sequential):
                    parts.append((self.affine.of(index), whole.stride))
                else:
                    fixed += whole.offset(index.constant)
            offset, held = combine(parts, fixed), loom.pointee_of(pointer)
            size = held.size if held.sized else 1 << 32
            known = self._addresses[pointer] = Address(loom.buffer_of(pointer), offset, offset.terms, size)
        return known

    def may_alias(self, one: Value, other: Value) -> bool:
        """Whether two pointers of one invocation, in one iteration of every loop, may reach the same byte."""
        if self.alias_class(one) != self.alias_class(other):
            return False
        a, b = self.address(one), self.address(other)
        if not all(isinstance(each.root.op, (loom.VarOp, loom.GlobalOp)) for each in (a, b)):
            return True
        return a.terms != b.terms or a.overlaps(b)


def written_globals(kernel: loom.FuncOp, ops: Iterable[Op]) -> set[Value]:
    """The variables that some of a kernel's ops may write."""
    effects = [op for op in ops if op.has_side_effects]
    found = {loom.buffer_of(pointer) for op in effects for pointer in op.pointers_written()}
    if any(op.opaque for op in effects):
        found.update(kernel.args)
    return {each for each in found if loom.pointer_type(each).writable}


def reads_buffer(op: Op) -> bool:
    return isinstance(op, loom.LoadOp) and loom.space_of(op.args[0]) == "storage"


def _may_change(pointer: Value) -> bool:
    """A read-only buffer may be bound a second time, as one that is written."""
    return loom.pointer_type(pointer).writable or loom.space_of(pointer) == "storage"
