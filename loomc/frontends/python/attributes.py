"""The attributes and methods of values in Python kernels, and `x.dtype`.

A dtype is a constant: a struct whose one member has that type. So it is bound and passed as a number is.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from loomc.frontends.kernels import intrinsics, nodes
from loomc.frontends.kernels.reports import PRINT
from loomc.frontends.python.catalogue import PLAIN_NAMES, Marker, property_name
from loomc.frontends.python.indexing import shown
from loomc.frontends.python.rows import Rows
from loomc.frontends.typed.pragmas import Bound
from loomc.frontends.typed.terms import ABSTRACT_INT, Const, Ref, Term
from loomc.ir import Array, Field, Matrix, Reference, Sequential, Struct, Type, constants, types
from loomc.support.diagnostics import CompileError


def dtype(type_: Type) -> Const:
    held = types.struct(f"the type {type_}", [Field(".", type_)])
    return Const(held, constants.zero(held))


def named_by(found: Term | Ref) -> Type | None:
    """The type that something stands for, if it is a dtype."""
    return found.type.part(0) if isinstance(found.type, Struct) and "." in found.type.indices else None


class Attributes(Rows):
    def function(self, node: nodes.Function, args: Sequence[Term | Ref]) -> None:
        """Only a captured variable's parameter is mutable."""
        captured = {each.name: arg for each, arg in zip(node.params, args, strict=True) if each.mutable}
        for each in nodes.find(node.body, nodes.Assign) if captured and node.workgroup is None else ():
            arg = captured.get(each.name)
            if (
                arg
                and not isinstance(arg.type, (Array, Reference))
                and not arg.type.has_reference
                and not self.array_of(arg)
            ):
                problem = f"a nested function cannot change a part of '{each.name}', which is {shown(arg.type)}"
                raise CompileError(problem, each.span, "return the new value, or keep it in a list")
        super().function(node, args)

    def member(self, base: Term | Ref, name: str) -> Term | Ref:
        b, type_ = self.b, base.type
        if isinstance(type_, Struct) and name in type_.indices:
            return super().member(base, name)
        if isinstance(getter := self.module.definitions.get(property_name(str(type_), name)), nodes.Function):
            assert b.span
            return self.module.call(b, getter, [b.load(base)], b.span) or super().member(base, name)
        if name == "type" and named_by(base):
            return base
        if name == "dtype":
            return dtype(b.program.concrete(self._element_type(base)))
        if name in ("size", "ndim") and (isinstance(type_, Sequential) or self.array_of(base)):
            extents = self.shape(base)
            if name == "ndim":
                return Const(ABSTRACT_INT, len(extents))
            return b.mark_natural(reduce(partial(b.binary, "*"), extents))
        if name in ("real", "imag") and type_.kind in "iuf":
            return b.load(base) if name == "real" else b.construct(type_, [])
        return super().member(base, name)

    def shape(self, array: Term | Ref) -> list[Term]:
        rows = [Const(ABSTRACT_INT, array.type.element.count)] if isinstance(array.type, Matrix) else []
        return [*super().shape(array), *rows]

    def _element_type(self, base: Term | Ref) -> Type:
        """That of an array's elements, of a vector's or a matrix's numbers, or of anything else itself."""
        type_ = (self.array_of(base) or base).type
        if type_.scalar:
            return type_.scalar
        while isinstance(type_, (Array, Reference)):
            type_ = type_.element if isinstance(type_, Array) else type_.target.pointee
        return type_

    def type(self, node: nodes.Type, buffer: bool = False) -> Type:
        if isinstance(node, nodes.NamedType) and node.text.startswith("."):
            return self.type_argument(nodes.Name(node.span, node.text))
        return super().type(node, buffer)

    def type_argument(self, node: nodes.Expression) -> Type:
        if isinstance(node, nodes.Name) and (node.text in intrinsics.TYPES or node.text in PLAIN_NAMES):
            return super().type_argument(node)
        found = self.expression(node)
        if (type_ := named_by(found)) is None:
            advice = "types are like loomc.f32 or x.dtype"
            raise CompileError(f"this is {shown(found.type)}, and not a type or a function", node.span, advice)
        return type_

    def statement(self, node: nodes.Statement | Bound) -> None:
        """A branch that a dtype rules out is not compiled."""
        if isinstance(node, nodes.If) and _compares_dtypes(node.clauses[0][0]):
            (test, body), *others = node.clauses
            if isinstance(verdict := self.test(test), Const):
                return self.block(
                    body if verdict.value else [node._replace(clauses=others)] if others else node.otherwise
                )
        return super().statement(node)

    def call(self, node: nodes.Call, first: Sequence[Term] = ()) -> Term | None:
        b = self.b
        if node.name == Marker.DTYPE:
            return dtype(self.term(node.args[0]).type)
        if node.name == Marker.CONVERT:
            type_, args = self.type_argument(node.args[0]), [self.term(each) for each in node.args[1:]]
            b.span = node.span
            return b.construct(type_, args)
        if node.name == Marker.METHOD:
            return self._method(node)
        if node.name == Marker.ERROR:
            problem, *notes = (each for each in node.args if isinstance(each, nodes.Literal))
            raise CompileError(str(problem.value), node.span, *(str(each.value) for each in notes))
        return super().call(node, first)

    def valued(self, result: Term | None, node: nodes.Call) -> Term:
        is_method = node.name in (Marker.METHOD, Marker.LET, PRINT)
        return super().valued(
            result, node._replace(callee=nodes.Name(node.span, node.span.text)) if is_method else node
        )

    def _method(self, node: nodes.Call) -> Term | None:
        owner, name, choices = node.args
        assert isinstance(name, nodes.Literal) and isinstance(choices, nodes.Array)
        type_ = self.expression(owner).type
        calls = {each.name: each.args[0] for each in choices.elements if isinstance(each, nodes.Call)}
        chosen = calls.get(str(type_)) or calls.get(Marker.METHOD)
        if not isinstance(chosen, nodes.Call):
            raise CompileError(f"{shown(type_)} has no method '{name.value}' that a kernel can call", name.span)
        return self.call(chosen)


def _compares_dtypes(test: nodes.Expression) -> bool:
    sides = (test.left, test.right) if isinstance(test, nodes.Binary) and test.operator in ("==", "!=") else ()
    is_type = any(isinstance(each, nodes.Call) and each.name == Marker.DTYPE for each in sides)
    return is_type or (bool(sides) and all(isinstance(each, nodes.Member) and each.text == "dtype" for each in sides))
