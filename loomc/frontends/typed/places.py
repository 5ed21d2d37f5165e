"""The typed builder's memory: variables, indexing, members, loads and stores, and run-time checks."""

from __future__ import annotations

from functools import cached_property

from loomc.dialects import arith, loom
from loomc.frontends.typed.operators import Operators
from loomc.frontends.typed.program import check_variable
from loomc.frontends.typed.terms import Const, ConstantError, Ref, Term
from loomc.ir import Parameter, Value, pointer, replace_scalars, scalar_of, with_scalar
from loomc.ir.types import BOOL, BOOL8, U32, U64, Atomic, Scalar, Sequential, Struct, Type, Vector
from loomc.support.diagnostics import suggest


class Places(Operators):
    @cached_property
    def _spilled(self) -> dict[Value, Value]:
        return {}

    def require(self, condition: Term, error: type[Exception], message: str) -> None:
        """Fail the launch with `error` at this span, unless a bool holds, or every lane of a vector of them."""
        for lane in self.parts(condition) if condition.type.count else [condition]:
            if isinstance(lane, Const) and (lane.value or self.unevaluated):
                continue
            if self._builder is None:
                raise ConstantError(message, self.span)
            self.ir.add(loom.RequireOp, (self.value(lane),), error=error.__name__, message=message)

    def variable(self, initial: Term, name: str | None = None) -> Ref:
        if not initial.type.constructible:
            raise self.error(f"a variable cannot hold {initial.type}")
        return Ref(self.ir.var(self.value(initial), name))

    def load(self, source: Term | Ref) -> Term:
        if not isinstance(source, Ref):
            return source
        held = source.type
        if held.has_atomic or not held.sized:
            note = "use atomicLoad(&...)" if isinstance(held, Atomic) else "read its elements one at a time"
            raise self.error(f"cannot read {held} as a value", note)
        check_variable(held, self.span)
        value = self.ir.load(source.pointer)
        if value.type.has_narrow:
            value = self._converted_to(value, replace_scalars(value.type, {BOOL8: BOOL}))
        return self.vector([self.part(value, lane) for lane in source.lanes]) if source.lanes else value

    def store(self, target: Ref, term: Term) -> None:
        held = loom.pointer_type(target.pointer)
        if not held.writable:
            note = "declare it var<storage, read_write>" if held.space == "storage" and not self.lenient else None
            raise self.error(f"cannot assign to read-only {held.space} memory", note)
        if not target.type.constructible:
            note = "use atomicStore(&..., value)" if isinstance(target.type, Atomic) else None
            raise self.error(f"cannot assign to {target.type}", note)
        value = self.value(self.coerce(term, target.type, "the assigned value"))
        if held.has_narrow:
            stored = with_scalar(value.type, scalar_of(held.pointee)) if target.lanes else held.pointee
            value = self._converted_to(value, stored)
        if len(set(target.lanes)) < len(target.lanes):
            raise self.error("cannot assign to one lane twice")
        for index, lane in enumerate(target.lanes):
            self.ir.store(self.ir.access(target.pointer, lane), self.ir.extract(value, index))
        if not target.lanes:
            self.ir.store(target.pointer, value)

    def _converted_to(self, value: Value, type_: Type) -> Value:
        """A value with bytes in place of its bools, or the reverse."""
        if value.type is type_ or not type_.is_aggregate:
            return self.ir.convert(value, type_)
        parts = enumerate(self.ir.parts(value))
        return self.ir.construct(type_, [self._converted_to(each, type_.part(index)) for index, each in parts])

    def index(self, base: Term | Ref, index: Term) -> Term | Ref:
        type_ = base.type
        if not isinstance(type_, Sequential):
            raise self.error(f"cannot index {type_}")
        if not isinstance(index.type, Scalar) or index.type.kind not in "iu":
            raise self.error(f"an index must be an integer, not {index.type}")
        if isinstance(index, Const):
            inbounds = 0 <= index.value < (type_.count or 1 << 32)
            if not inbounds and not self.unevaluated:
                raise ConstantError(f"index {index.value} is out of bounds for {type_}", self.span)
            return self._select(base, index.value if inbounds else 0)
        if index.type.bits == 64:
            index = self.op(arith.Min, self.cast(index, U64), U32.highest)
        position = self.value(self.cast(index, U32))
        if isinstance(type_, Vector) and not (isinstance(base, Ref) and not base.lanes):
            return self.ir.pick(self.value(self.load(base)), position)
        place = base if isinstance(base, Ref) else Ref(self._in_memory(base), temporary=True)
        return Ref(self.ir.access(place.pointer, position), place.temporary)

    def _in_memory(self, term: Term) -> Value:
        """A pointer to a copy of an aggregate, made once however often it is indexed."""
        if isinstance(term, Const):
            if term.table is None:
                fixed = self.retype(term, self.program.concrete(term.type))
                held = pointer("private", fixed.type, writable=False)
                term.table = self.program.variable("table", held, self.span, initial=fixed.value)
            return term.table
        if term not in self._spilled:
            ir = self.ir
            if term.constant is not None:
                self._spilled[term] = self._in_memory(Const(term.type, term.constant))
            else:
                place = (term.block, term.block.first) if isinstance(term, Parameter) else None
                if place is None:
                    assert term.op is not None
                    place = term.op.block, term.op.following
                with ir.inside(*place):
                    self._spilled[term] = ir.var(term, term.label)
        return self._spilled[term]

    def _select(self, base: Term | Ref, index: int) -> Term | Ref:
        if not isinstance(base, Ref):
            return self.part(base, index)
        return Ref(self.ir.access(base.pointer, base.lanes[index] if base.lanes else index), base.temporary)

    def member(self, base: Term | Ref, name: str) -> Term | Ref:
        type_ = base.type
        if isinstance(type_, Struct):
            if name not in type_.indices:
                raise self.error(f"{type_} has no member '{name}'", suggest(name, type_.indices))
            return self._select(base, type_.indices[name])
        letters = ("rgba" if name[0] in "rgba" else "xyzw")[: type_.count]
        if not isinstance(type_, Vector) or len(name) > 4 or not set(name) <= set(letters):
            raise self.error(f"{type_} has no member '{name}'")
        lanes = [letters.index(letter) for letter in name]
        if len(lanes) == 1:
            return self._select(base, lanes[0])
        if isinstance(base, Ref):
            return Ref(base.pointer, base.temporary, tuple([base.lanes[i] if base.lanes else i for i in lanes]))
        return self.vector([self.part(base, lane) for lane in lanes])
