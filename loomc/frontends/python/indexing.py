"""Subscripts, lengths and shapes in Python kernels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Protocol

from loomc.dialects import arith, loom, types
from loomc.dialects.types import BOOL, U32, Array, Struct, Type
from loomc.frontends.kernels import expressions, nodes
from loomc.frontends.kernels.statements import Statements
from loomc.frontends.python import arithmetic
from loomc.frontends.python.arithmetic import Promoting
from loomc.frontends.python.catalogue import indices_of
from loomc.frontends.typed.terms import ABSTRACT_INT, Const, Ref, Term

#: A tuple is a struct of this name.
TUPLE_TITLE = "tuple"


def extent_name(array: str, axis: int) -> str:
    """The scalar parameter in which a launch passes the length of an axis."""
    return f"{array}.shape[{axis}]"


class Module(expressions.Module, Protocol):
    #: How many dimensions each array parameter has, if it has several.
    dimensions: Mapping[str, int]


class Indexing(Statements):
    b: Promoting
    module: Module

    def extents(self, array: Term | Ref) -> list[Term]:
        """The shape of an array parameter that has several dimensions. For anything else, nothing."""
        if (name := _parameter_name(array)) is None:
            return []
        scalars = Ref(loom.kernels(self.b.program.module)[0].args[-1])
        return [
            self.b.load(self.b.member(scalars, extent_name(name, axis)))
            for axis in range(self.module.dimensions.get(name, 0))
        ]

    def shape(self, array: Term | Ref) -> list[Term]:
        if extents := self.extents(array):
            return extents
        extents, held = [self.length(array)], array.type.part(0)
        while isinstance(held, Array):
            extents.append(Const(ABSTRACT_INT, held.count))
            held = held.element
        return extents

    def length(self, array: Term | Ref) -> Term:
        if str(array.type) == TUPLE_TITLE:
            return Const(ABSTRACT_INT, array.type.count)
        extents = self.extents(array)
        return extents[0] if extents else arithmetic.signed(self.b, super().length(array))

    def expression(self, node: nodes.Expression) -> Term | Ref:
        if not isinstance(node, nodes.Index):
            return super().expression(node)
        found, indices = self.expression(node.base), [self.term(each) for each in indices_of(node.position)]
        self.b.span = node.span
        for index in indices:
            if index.type.kind not in "iu" or index.type.count:
                note = "take one of its lanes, such as .x" if index.type.count else "convert it with int(...)"
                raise self.b.error(
                    f"an index must be an integer, not {index.type}", None if index.type.is_aggregate else note
                )
        if extents := self.extents(found):
            if len(indices) < len(extents):
                raise self.b.error(f"this array needs {len(extents)} indices at once, as in a[i, j]")
            indices[: len(extents)] = [self._flat_index(indices[: len(extents)], extents)]
        elif len(indices) > 1 and _parameter_name(found) and isinstance(found.type.part(0), types.Scalar):
            note = f"annotate it as loomc.Array[loomc.{found.type.part(0)}, {len(indices)}]"
            raise self.b.error(f"this array has one dimension, not {len(indices)}", note)
        for index in indices:
            found = self.element(found, index)
        return found

    def element(self, base: Term | Ref, index: Term) -> Term | Ref:
        b = self.b
        if isinstance(index, Const) and index.type.kind == "i" and not index.type.count and index.value < 0:
            index = b.binary("+", self.length(base), index)
        if isinstance(base.type, Struct) and base.type.title == TUPLE_TITLE:
            if isinstance(index, Const) and not 0 <= index.value < base.type.count:
                raise b.error(f"this index is out of bounds for {shown(base.type)}")
            if isinstance(index, Const):
                return b.member(base, str(index.value))
            base = b.infer("array", b.parts(b.load(base)))
        return b.index(base, index)

    def _flat_index(self, indices: Sequence[Term], extents: Sequence[Term]) -> Term:
        """The position in C order, or one that is out of bounds if any index is."""
        b = self.b
        flat: Term = Const(U32, 0)
        inside: Term = Const(BOOL, True)
        for index, extent in zip(indices, extents, strict=True):
            if isinstance(index, Const) and index.value < 0:
                index = b.binary("+", extent, index)
            wide = types.U64 if index.type.size == 8 and not index.type.abstract else U32
            inside = b.op(arith.And, b.op(arith.Lt, b.cast(index, wide), b.cast(extent, wide)), inside)
            flat = b.op(arith.Add, b.op(arith.Mul, flat, b.cast(extent, U32)), b.cast(index, U32))
        return b.op(arith.Select, inside, flat, U32.highest)


def _parameter_name(array: Term | Ref) -> str | None:
    """The kernel's parameter that an array is, if it is one."""
    variable = array.pointer.op if isinstance(array, Ref) else None
    return variable.data["name"] if isinstance(variable, loom.GlobalOp) and "binding" in variable.data else None


def shown(shape: Type) -> str:
    return f"a tuple of {shape.count}" if str(shape) == TUPLE_TITLE else str(shape)
