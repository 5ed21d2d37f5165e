"""`a[i]`, where `a` is an array parameter with more dimensions than that.

A row is a struct of the indices so far, whose type says which array it is of. So it is a view that can go wherever a
value can, and its elements are found as those of `a[i, j]` are.
"""

from __future__ import annotations

from collections.abc import Sequence

from loomc.dialects import loom
from loomc.frontends.python.indexing import Indexing
from loomc.frontends.typed.terms import ABSTRACT_INT, Const, Ref, Term
from loomc.ir import U32, Field, Value, types
from loomc.support.diagnostics import CompileError, Span, plural


class Rows(Indexing):
    def array_of(self, found: Term | Ref) -> Ref | None:
        """The array that something is a row of."""
        return self.b.program.rows.get(found.type)

    def row(self, array: Term | Ref, indices: Sequence[Term]) -> Term:
        assert isinstance(array, Ref)
        b, name, positions = self.b, loom.global_of(array.pointer).symbol, []
        for axis, (index, extent) in enumerate(zip(indices, self.extents(array), strict=False)):
            if isinstance(index, Value):
                index = self._position(index, extent)
            else:
                index = self._from_end(index, extent) if index.value < 0 else Const(U32, min(index.value, U32.highest))
            self._is_below(index, extent, f"the index on axis {axis} of '{name}' is out of range")
            positions.append(b.settle(index))
        type_ = types.struct(f"a row of '{name}'", [Field(str(axis), U32) for axis in range(len(indices))])
        b.program.rows[type_] = array
        return b.compose(type_, positions)

    def subscript(self, found: Term | Ref, indices: Sequence[Term]) -> Term | Ref:
        if array := self.array_of(found):
            found, indices = array, [*self.b.parts(self.b.load(found)), *indices]
        if len(indices) < self.dimensions(found):
            return self.row(found, indices)
        return super().subscript(found, indices)

    def shape(self, array: Term | Ref) -> list[Term]:
        whole = self.array_of(array)
        return super().shape(whole)[array.type.count :] if whole else super().shape(array)

    def length(self, array: Term | Ref) -> Term:
        return self.b.mark_natural(self.shape(array)[0]) if self.array_of(array) else super().length(array)

    def is_iterable(self, array: Term | Ref) -> bool:
        return bool(self.array_of(array)) or super().is_iterable(array)

    def item(self, array: Term | Ref, position: Term) -> Term | Ref:
        is_shaped = self.array_of(array) or self.dimensions(array)
        return self.subscript(array, [position]) if is_shaped else super().item(array, position)

    def bind(self, name: str, meaning: Term | Ref, span: Span, mutable: bool) -> None:
        """Whatever name a row has, its elements can be assigned to."""
        super().bind(name, meaning, span, mutable or bool(self.array_of(meaning)))

    def unpacked(self, row: Term | Ref, index: int, count: int) -> Term | Ref:
        b = self.b
        problem = f"this row does not have {plural(count, 'element')} to unpack"
        b.require(b.binary("==", self.length(row), Const(ABSTRACT_INT, count)), ValueError, problem)
        return self.subscript(row, [Const(ABSTRACT_INT, index)])

    def refuse_row(self, found: Term | Ref, span: Span) -> None:
        if self.array_of(found):
            advice = "write a loop, or a generator as in sum(v for v in a[i])"
            raise CompileError(f"this cannot take {found.type} as a whole", span, advice)
