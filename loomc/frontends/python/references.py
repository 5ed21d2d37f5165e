"""The builder's lists, which are objects of the `heap` dialect.

An expression that is a list stands for the place that its reference points to. Where a value is needed, as in a
variable, another list, a tuple or a result, the reference is taken back out. A list of plain numbers is weak, as a
variable is.
"""

from __future__ import annotations

from collections.abc import Sequence

from loomc.dialects import heap, loom
from loomc.frontends.kernels.inference import Inferring
from loomc.frontends.typed.terms import ABSTRACT_FLOAT, Const, Ref, Term
from loomc.ir import Array, Reference, Scalar, Type, Value, types, with_scalar
from loomc.support.diagnostics import CompileError, Span

#: A tuple is a struct of this name.
TUPLE_TITLE = "tuple"


def leaf_of(type_: Type) -> Scalar | None:
    """The number that a list, or a list of lists, is made of."""
    if isinstance(type_, Reference):
        return leaf_of(type_.target.pointee)
    return leaf_of(type_.element) if isinstance(type_, Array) else type_ if isinstance(type_, Scalar) else None


class Referring(Inferring):
    #: Two lists of different types have met, which the next round of inference must have mended.
    _unmended: CompileError | None = None

    def allocate(self, contents: Term, site: Span, constant: bool = False) -> Value:
        """The reference of a new list."""
        if isinstance(contents, Const) and contents.type.abstract and leaf_of(contents.type):
            contents = self.soften_array(contents, site)
        held = self.value(contents)
        made = types.reference(types.pointer("function", held.type))
        op = self.ir.add(heap.AllocOp, (held,), (made,), constant=constant)
        return self.weaken(op.result, self.weak.get(contents, ()))

    def follow(self, found: Term | Ref) -> Term | Ref:
        """The place that a reference points to. Anything else stays as it is."""
        if not isinstance(found.type, Reference):
            return found
        handle = self.value(self.load(found))
        if isinstance(handle.op, heap.ReferOp):
            return Ref(handle.op.args[0])
        pointer = self.ir.pure(heap.DerefOp, (handle,), found.type.target)
        return Ref(self.weaken(pointer, self.weak.get(handle, ())))

    def reference_to(self, place: Ref) -> Value | None:
        """None for a row that is part of its array's own memory."""
        source = place.pointer.op
        if isinstance(source, loom.GlobalOp):
            return self.ir.pure(heap.ReferOp, (place.pointer,), types.reference(loom.pointer_type(place.pointer)))
        return source.args[0] if isinstance(source, heap.DerefOp) else None

    def part(self, whole: Term, index: int) -> Term:
        found = super().part(whole, index)
        if isinstance(whole.type, Array) and whole in self.weak and isinstance(found, Value):
            return self.weaken(self.distinct(found), self.weak[whole])
        return found

    def _may_become(self, key: object, type_: Type, target: Type) -> bool:
        """Whether a weak list would have a type, given another type of number."""
        own, other = leaf_of(type_), leaf_of(target)
        if key not in self.weak or not own or not other or with_scalar(type_, other) is not target:
            return False
        return other.kind in ("f" if own.kind == "f" else "iuf")

    def _become(self, key: object, type_: Type, target: Type) -> Value:
        """Hint at a list's type. What this returns stands in for a list of that type until the next round."""
        self.hint(key, leaf_of(target) or ABSTRACT_FLOAT)
        self._unmended = self.error(f"this needs one type of list, not {type_} and {target}")
        return self.ir.zero(target)

    def fits(self, term: Term, target: Type) -> bool:
        if not isinstance(target, Reference):
            return super().fits(term, target) or _elementwise(term.type, target)
        if isinstance(term.type, Array):
            return target.target.space == "function" and super().fits(term, target.target.pointee)
        return term.type is target or self._may_become(term, term.type, target)

    def coerce(self, term: Term, target: Type, role: str = "this") -> Term:
        if term.type is target or super().fits(term, target) or not Referring.fits(self, term, target):
            return super().coerce(term, target, role)
        if not isinstance(target, Reference):
            parts = [self.load(self.follow(each)) for each in self.parts(term)]
            return self.compose(target, [self.coerce(each, target.part(0), role) for each in parts])
        if isinstance(term.type, Reference):
            return self._become(term, term.type, target)
        assert self.span is not None
        return self.allocate(self.coerce(term, target.target.pointee, role), self.span, constant=True)

    def store(self, target: Ref, term: Term) -> None:
        root = loom.root_of(target.pointer)
        grows = isinstance(target.type, Reference) and not self.fits(term, target.type)
        if grows and self._may_become(root, target.type, term.type):
            self._become(root, target.type, term.type)
            term = self.ir.zero(target.type)
        super().store(target, term)

    def array(self, elements: Sequence[Term]) -> Term:
        """An array that is weak if its elements are lists that all are."""
        made = self.infer("array", elements)
        if isinstance(made, Value) and all(each in self.weak and each.type.has_reference for each in elements):
            self.weaken(made, frozenset().union(*(self.weak[each] for each in elements)))
        return made

    def finish(self) -> None:
        if self._unmended:
            raise self._unmended
        super().finish()


def _elementwise(type_: Type, target: Type) -> bool:
    """Whether a list or a tuple can be copied to a row of an array, one number at a time."""
    if not isinstance(target, Array) or target.abstract:
        return False
    if str(type_) == TUPLE_TITLE:
        return type_.count == target.count and not target.has_reference
    if not isinstance(type_, Array) or type_.abstract:
        return False
    return type_.count == target.count and bool(leaf_of(type_)) and not target.has_reference
