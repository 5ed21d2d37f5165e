"""Subscripts, lengths and shapes in Python kernels."""

from __future__ import annotations

from collections.abc import Sequence

from loomc.dialects import arith, loom
from loomc.frontends.kernels import nodes
from loomc.frontends.kernels.statements import Statements
from loomc.frontends.python import arithmetic, objects
from loomc.frontends.python.arithmetic import Promoting
from loomc.frontends.python.catalogue import indices_of
from loomc.frontends.python.references import TUPLE_TITLE as TUPLE_TITLE
from loomc.frontends.typed.terms import ABSTRACT_INT, Const, Ref, Term
from loomc.ir import BOOL, I32, I64, U32, U64, Array, Sequential, Type, Value, types


def extent_name(array: str, axis: int) -> str:
    """The scalar parameter in which a launch passes the length of an axis."""
    return f"{array}.shape[{axis}]"


class Indexing(Statements):
    b: Promoting

    def tuple_of(self, elements: Sequence[Term]) -> Term:
        if not all(isinstance(each, Const) for each in elements):
            elements = [self.b.concretize(each) for each in elements]
        fields = [types.Field(str(index), each.type) for index, each in enumerate(elements)]
        return self.b.compose(types.struct(TUPLE_TITLE, fields), elements)

    def refuse_methods(self, type_: Type, *names: str) -> None:
        """Python would call these of a struct here."""
        if isinstance(struct := self.module.definitions.get(str(type_)), nodes.Struct):
            objects.refuse_methods(struct.kind, self.b.span, *names)

    def dimensions(self, array: Term | Ref) -> int:
        """How many `extents` it has. Unlike that, this builds nothing."""
        return self.b.program.dimensions.get(_parameter_name(array) or "", 0)

    def extents(self, array: Term | Ref) -> list[Term]:
        """The shape of an array parameter that has several dimensions. For anything else, nothing."""
        if (name := _parameter_name(array)) is None:
            return []
        scalars = Ref(loom.kernels(self.b.program.module)[0].args[-1])
        axes = range(self.b.program.dimensions.get(name, 0))
        given = [self.b.member(scalars, extent_name(name, axis)) for axis in axes]
        # This tells the optimiser that none is negative.
        return [self.b.op(arith.And, self.b.load(each), I32.highest) for each in given]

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

    def is_iterable(self, array: Term | Ref) -> bool:
        return str(array.type) == TUPLE_TITLE or super().is_iterable(array)

    def expression(self, node: nodes.Expression) -> Term | Ref:
        if not isinstance(node, nodes.Index):
            return super().expression(node)
        found = self.expression(node.base)
        indices = [self.b.full_width(self.term(each)) for each in indices_of(node.position)]
        self.b.span = node.span
        for index in indices:
            if index.type.kind not in "iu" or index.type.count:
                note = "take one of its lanes, such as .x" if index.type.count else "convert it with int(...)"
                problem = f"an index must be an integer, not {index.type}"
                raise self.b.error(problem, None if index.type.is_aggregate else note)
        self.subscripted(node, found, indices)
        return self.subscript(found, indices)

    def subscript(self, found: Term | Ref, indices: Sequence[Term]) -> Term | Ref:
        """`rows` has the case of too few indices."""
        indices = list(indices)
        if extents := self.extents(found):
            found = self.b.index(found, self._flat_index(found, indices[: len(extents)], extents))
            del indices[: len(extents)]
        elif len(indices) > 1 and _parameter_name(found) and isinstance(found.type.part(0), types.Scalar):
            note = f"annotate it as loomc.Array[loomc.{found.type.part(0)}, {len(indices)}]"
            raise self.b.error(f"this array has one dimension, not {len(indices)}", note)
        for index in indices:
            found = self.element(found, index)
        return found

    def subscripted(self, node: nodes.Index, array: Term | Ref, indices: Sequence[Term]) -> None:
        """It is called before the checks of each subscript."""

    def element(self, base: Term | Ref, index: Term) -> Term | Ref:
        """`base[index]`, for anything with one axis."""
        b = self.b
        if isinstance(index, Const) and index.type.kind == "i" and not index.type.count and index.value < 0:
            index = self._from_end(index, self.length(base))
        elif isinstance(index, Value) and index.type.kind in "iu" and not index.type.count:
            if str(base.type) == TUPLE_TITLE:
                base = b.infer("array", b.parts(b.load(base)))
            if isinstance(base.type, Sequential):
                index = self._position(index, self.length(base))
        if isinstance(index, Const) and str(base.type) == TUPLE_TITLE:
            if not 0 <= index.value < base.type.count:
                raise b.error(f"this index is out of bounds for {shown(base.type)}")
            return b.member(base, str(index.value))
        found = b.index(base, index)
        if isinstance(index, Value) or not base.type.count:
            self._is_below(index, self.length(base), f"the index of {_named(base)} is out of range")
        return found

    def _from_end(self, index: Const, length: Term) -> Term:
        """A constant negative index counts from the end under either rule."""
        b = self.b
        if isinstance(length, Const):
            return b.binary("+", length, index)
        return b.op(arith.Add, b.cast(length, U32), max(index.value, I32.lowest))

    def _position(self, index: Value, length: Term) -> Term:
        """An index that is known only at run time as a u32, which is out of range if the index is."""
        b, counts_back = self.b, index.type.kind == "i" and not self.node.zero_bounds
        if index.type.size == 8:
            wide = b.cast(index, U64)
            if counts_back:
                from_end = b.op(arith.Add, wide, b.cast(b.cast(length, U32), U64))
                wide = b.op(arith.Select, b.op(arith.Lt, b.cast(index, I64), 0), from_end, wide)
            return b.cast(b.op(arith.Min, wide, U32.highest), U32)
        if counts_back:
            return b.ir.pure(loom.WrapIndexOp, [b.value(b.cast(index, I32)), b.value(b.cast(length, U32))], U32)
        return b.cast(index, U32)

    def _is_below(self, position: Term, length: Term, problem: str) -> Term:
        """Whether a position is in range, which is required unless the function has asked for zeros."""
        b = self.b
        inbounds = b.op(arith.Lt, b.cast(position, U32), b.cast(length, U32))
        if not self.node.zero_bounds:
            b.require(inbounds, IndexError, problem)
        return inbounds

    def _flat_index(self, array: Term | Ref, indices: Sequence[Term], extents: Sequence[Term]) -> Term:
        """The position in C order, or one that is out of bounds if any index is."""
        b = self.b
        flat: Term = Const(U32, 0)
        inbounds: Term = Const(BOOL, True)
        for axis, (index, extent) in enumerate(zip(indices, extents, strict=True)):
            if isinstance(index, Value):
                index = self._position(index, extent)
            elif index.value < 0:
                index = self._from_end(index, extent)
            else:
                index = Const(U32, min(index.value, U32.highest))
            problem = f"the index on axis {axis} of {_named(array)} is out of range"
            inbounds = b.op(arith.And, self._is_below(index, extent, problem), inbounds)
            flat = b.op(arith.Add, b.op(arith.Mul, flat, b.cast(extent, U32)), index)
        return b.op(arith.Select, inbounds, flat, U32.highest)


def _named(array: Term | Ref) -> str:
    """For a message."""
    if not isinstance(array, Ref) or array.temporary:
        return "a table" if isinstance(array.type, Array) else f"a {array.type}"
    root = loom.root_of(array.pointer)
    name = root.op.symbol if isinstance(root.op, loom.GlobalOp) else root.label
    if name is None or not name.isidentifier():
        return "an array"
    return f"'{name}'" if root is array.pointer else f"a part of '{name}'"


def _parameter_name(array: Term | Ref) -> str | None:
    """The kernel's parameter that an array is, if it is one."""
    variable = array.pointer.op if isinstance(array, Ref) else None
    return variable.symbol if isinstance(variable, loom.GlobalOp) and variable.slot else None


def shown(type_: Type) -> str:
    return f"a tuple of {type_.count}" if str(type_) == TUPLE_TITLE else str(type_)
