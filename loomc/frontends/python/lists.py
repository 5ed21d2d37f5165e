"""Lists and tuples in Python kernels. A name, a list, a tuple or a result holds a list by reference."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from loomc.frontends.kernels import nodes
from loomc.frontends.kernels.intrinsics import OWN, SHARED
from loomc.frontends.python.catalogue import Marker, counts_as_literal, scalar_name
from loomc.frontends.python.indexing import TUPLE_TITLE, shown
from loomc.frontends.python.references import leaf_of
from loomc.frontends.python.rows import Rows
from loomc.frontends.typed.complexes import is_complex
from loomc.frontends.typed.terms import ABSTRACT_INT, Const, Ref, Term
from loomc.ir import Array, Reference, Type, types
from loomc.support import limits
from loomc.support.diagnostics import CompileError, Span, plural

#: A table of up to this many numbers can be kept in registers.
_LONG = 64


def _is_long(type_: Type) -> bool:
    return isinstance(type_, Array) and type_.leaves > _LONG


class Lists(Rows):
    def expression(self, node: nodes.Expression) -> Term | Ref:
        found = self.place(node)
        return self.b.follow(found) if isinstance(found.type, Reference) else found

    def place(self, node: nodes.Expression) -> Term | Ref:
        """For an element that is a list, where its reference is kept."""
        if isinstance(node, nodes.Array):
            return self._joined([self.unshared(each) for each in node.elements], node.span)
        if isinstance(node, nodes.Call) and node.name == Marker.UNPACK:
            return self._unpack(node)
        return super().expression(node)

    def term(self, node: nodes.Expression) -> Term:
        """A list that is only read needs no object, and keeps its constants."""
        return super().term(node.args[0] if isinstance(node, nodes.Call) and node.name == Marker.LIST else node)

    def element(self, base: Term | Ref, index: Term) -> Term | Ref:
        return super().element(self.b.follow(base), index)

    def argument(self, node: nodes.Expression) -> Term | Ref:
        """A row of a table is a view of it, and not a copy."""
        found = self.expression(node)
        self.b.span = node.span
        is_place = isinstance(found, Ref) and (not found.temporary or _is_long(found.type))
        return found if is_place and isinstance(found.type, Array) else self.b.load(found)

    def held(self, found: Term | Ref, span: Span) -> Term:
        if not isinstance(found, Ref) or found.temporary:
            return self.b.load(found)
        handle = None if self.extents(found) else self.b.reference_to(found)
        if handle is None:
            what = "an array of several dimensions" if self.extents(found) else "a row of an array"
            problem = f"{what} can only be passed to a function, or bound to a name that stays in one block"
            raise CompileError(problem, span, "index the array itself, or copy a row with loomc.clone(...)")
        return handle

    def returned(self, found: Term | Ref, span: Span) -> Term:
        jumps = [each for each in nodes.find(self.node.body, nodes.Jump) if each.value]
        return self.chosen(self.held(found, span), span) if jumps[1:] else self.held(found, span)

    def chosen(self, term: Term, span: Span) -> Term:
        """One of several values. A long table goes by reference, or a driver would write out each element's choice."""
        return self._as_list(term, span) if _is_long(term.type) else term

    def assignable(self, value: Term | Ref, target: Ref, span: Span) -> Term:
        """A list takes the reference of another. A row of an array takes its numbers, as in NumPy."""
        return self.held(value, span) if isinstance(target.type, Reference) else self.b.load(value)

    def zeroed(self, held: Type, span: Span) -> Term:
        zeros = super().zeroed(held, span)
        return self.b.allocate(zeros, span) if isinstance(held, Array) else zeros

    def bind(self, name: str, meaning: Term | Ref, span: Span, mutable: bool) -> None:
        b = self.b
        b.span = span
        if name not in self.long_lived:
            meaning = b.follow(meaning)
            if isinstance(meaning, Ref):
                meaning.pointer.suggest_label(name)
            mutable = isinstance(meaning, Ref) or (mutable and not isinstance(meaning.type, Array))
        elif isinstance(meaning.type, (Array, Reference)):
            meaning, mutable = self._as_list(self.held(meaning, span), span), True
        super().bind(name, meaning, span, mutable)

    def _as_list(self, term: Term, span: Span) -> Term:
        """A table from outside can stand where a list does, if nothing changes it."""
        return self.b.allocate(term, span, constant=True) if isinstance(term.type, Array) else term

    def immutable(self, node: nodes.Assign) -> CompileError:
        if self.array_of(found := self.place(node.target)):
            return CompileError(f"cannot assign to {found.type} as a whole", node.target.span, "assign to each element")
        note = "loomc.clone(...) makes a list that the kernel can change"
        return CompileError("a kernel cannot change a constant", node.target.span, note)

    def call(self, node: nodes.Call, first: Sequence[Term] = ()) -> Term | None:
        b = self.b
        if node.name == Marker.TUPLE:
            elements = [self.unshared(each) for each in node.args]
            b.span = node.span
            return self.tuple_of(elements)
        if node.name == Marker.TYPED:
            table, name = self.term(node.args[0]), node.args[1]
            assert isinstance(name, nodes.Literal)
            scalar = scalar_name(dtype := np.dtype(str(name.value)))
            if scalar is None or scalar == "f64" or counts_as_literal(dtype):
                # Doubles count as literals too, so that NumPy's default dtype goes with f32 data.
                return b.typed(table, dtype) if isinstance(table, Const) else table
            return b.coerce(table, types.with_scalar(table.type, types.ALL_SCALARS[scalar]))
        if node.name == Marker.REPEAT:
            return self._repeat(node)
        if node.name == Marker.LIST:
            contents = self.term(node.args[0])
            b.span = node.span
            return self._list(contents, node.span)
        result = super().call(node, first)
        # An array that a builtin gives is a new list.
        is_builtin = node.name in OWN or node.name in SHARED
        return self._clone(result, node.span) if is_builtin and result is not None else result

    def _joined(self, elements: Sequence[Term], span: Span) -> Term:
        self.b.span = span
        if any(isinstance(each.type, Reference) for each in elements):
            return self.b.array([self._as_list(each, span) for each in elements])
        return self.b.numbers(elements, span)

    def _repeat(self, node: nodes.Call) -> Term:
        """`[x] * n` or `[x, y] * n`, which has one list many times if `x` is a list."""
        b, (element, *others) = self.b, map(self.unshared, node.args[1:])
        count = self.count(node.args[0], "a list's length")
        b.span = node.span
        if others and count > limits.CONSTANT_ELEMENTS:
            raise b.error(f"this list can have at most {limits.CONSTANT_ELEMENTS:,} elements")
        if not others and (isinstance(element, Const) or count > limits.CONSTANT_ELEMENTS):
            return OWN["array_new"][1](b, Const(ABSTRACT_INT, count), element)
        return self._joined([element, *others] * count, node.span)

    def _list(self, contents: Term, span: Span) -> Term:
        b = self.b
        if str(contents.type) == TUPLE_TITLE:
            contents = b.infer("array", b.parts(contents))
        if not isinstance(contents.type, types.Sequential):
            raise b.error(f"cannot make a list of {shown(contents.type)}")
        if not isinstance(contents.type, Array) or isinstance(contents.type.element, Array):
            contents = b.array([self._as_list(each, span) for each in b.parts(contents)])
        return b.allocate(contents, span)

    def _clone(self, value: Term, span: Span) -> Term:
        """A copy, whose rows are copies too."""
        b = self.b
        self.refuse_row(value, span)
        if not isinstance(value.type, Array):
            return value
        if value.type.has_reference and leaf_of(value.type):
            value = b.array([self._clone(b.load(b.follow(each)), span) for each in b.parts(value)])
        return b.allocate(value, span)

    def _unpack(self, node: nodes.Call) -> Term | Ref:
        b, (whole, index, count) = self.b, map(self.expression, node.args)
        assert isinstance(index, Const) and isinstance(count, Const)
        b.span = node.span
        if self.array_of(whole):
            return self.unpacked(whole, index.value, count.value)
        if whole.type.count != count.value or is_complex(whole.type):
            raise b.error(f"cannot unpack {shown(whole.type)} into {plural(count.value, 'name')}")
        if isinstance(whole, Ref) and isinstance(whole.type, Array):
            return b.index(whole, Const(ABSTRACT_INT, index.value))
        return b.part(b.load(whole), index.value)
