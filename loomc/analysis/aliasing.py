"""Which accesses to memory may meet.

Two storage buffers may be one buffer that is bound twice, unless their kernel is marked `noalias`. They never
overlap in part.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from loomc.analysis.affine import AffineAnalysis, AffineExpr, Terms, combine, signed
from loomc.dialects import loom
from loomc.ir.core import Op, Value
from loomc.ir.types import Sequential

#: Memory whose accesses meet no others': a variable, a noalias buffer, or "storage" for all buffers.
AliasClass = Value | str


class Address(NamedTuple):
    root: Value
    #: In bytes from the start of the root, for an access that is in bounds.
    offset: AffineExpr
    terms: Terms
    size: int


class AliasAnalysis:
    """It needs calls inlined."""

    def __init__(self, function: loom.FuncOp, ops: Iterable[Op]) -> None:
        """`ops` is everything in the function."""
        self.affine = AffineAnalysis()
        self._distinct = bool(function.data.get("noalias"))
        self._addresses: dict[Value, Address] = {}
        written = {self.alias_class(op.args[0]): None for op in ops if loom.writes_memory(op)}
        #: The alias_classes of each shared space that the kernel writes.
        self._written = {
            space: [
                alias_class
                for alias_class in written
                if (alias_class if isinstance(alias_class, str) else _space(alias_class)) == space
            ]
            for space in ("storage", "workgroup")
        }

    def alias_class(self, pointer: Value) -> AliasClass:
        return "storage" if _space(pointer) == "storage" and not self._distinct else loom.buffer_of(pointer)

    def changes(self, op: Op) -> list[AliasClass]:
        """The alias_classes that an op without blocks writes, or where it lets other invocations' writes show."""
        if isinstance(op, loom.StoreOp):
            return [self.alias_class(op.args[0])]
        if isinstance(op, loom.AtomicOp):
            spaces = self._written if op.data[1] == "ordered" else [_space(op.args[0])]
            return [
                self.alias_class(op.args[0]),
                *(alias_class for space in spaces for alias_class in self._written[space]),
            ]
        if isinstance(op, loom.BarrierOp):
            return self._written["workgroup"] + (self._written["storage"] if "storage" in op.data else [])
        return []

    def changes_within(self, ops: Iterable[Op]) -> set[AliasClass]:
        return {alias_class for op in ops if op.effectful for alias_class in self.changes(op)}

    def address(self, pointer: Value) -> Address:
        known = self._addresses.get(pointer)
        if known is None:
            parts, fixed = [], 0
            for step in loom.path_of(pointer):
                whole, index = loom.pointer_type(step.args[0]).pointee, step.args[1]
                if isinstance(whole, Sequential):
                    parts.append((self.affine.of(index), whole.stride))
                else:
                    fixed += whole.offset(index.constant)
            offset, size = combine(parts, fixed), loom.pointer_type(pointer).pointee.size
            known = self._addresses[pointer] = Address(loom.buffer_of(pointer), offset, offset.terms, size)
        return known

    def may_alias(self, one: Value, other: Value) -> bool:
        """Whether two pointers of one invocation, in one run of every loop, may reach the same byte."""
        if self.alias_class(one) != self.alias_class(other):
            return False
        a, b = self.address(one), self.address(other)
        return a.terms != b.terms or -b.size < signed(b.offset.constant - a.offset.constant) < a.size


def reads_buffer(op: Op) -> bool:
    return isinstance(op, loom.LoadOp) and _space(op.args[0]) == "storage"


def _space(pointer: Value) -> str:
    return loom.pointer_type(pointer).space
