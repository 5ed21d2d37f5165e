"""Translates calls of the user's own functions, closures, methods and structs."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Mapping, Sequence
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from loomc.frontends.kernels import nodes
from loomc.frontends.python import names
from loomc.frontends.python.catalogue import Marker, apart, call, function_of, with_lets
from loomc.frontends.python.functions.table import name_of
from loomc.frontends.python.namespace import Namespace
from loomc.frontends.python.objects import (
    Closure,
    Known,
    Object,
    Operand,
    Record,
    is_data,
    leaves,
    record_fields,
    refuse_methods,
)
from loomc.frontends.python.statics import guard_of
from loomc.support.diagnostics import CompileError, Span


class Arguments(NamedTuple):
    """Those of one call, in the order of its source."""

    span: Span
    callee: Span
    positional: Sequence[Operand]
    keywords: Mapping[str, Operand]
    #: The keywords whose values are known at compile time.
    constants: Sequence[str | None] = ()

    def after(self, first: Operand) -> Arguments:
        return self._replace(positional=[first, *self.positional])


class Calling(Namespace):
    def effect_in(self, root: object) -> nodes.Call | None:
        """The first call that might change something."""
        known = *self.catalogue.definitions, Marker.METHOD
        return next((c for c in nodes.find(root, nodes.Call) if c.name.startswith("atomic") or c.name in known), None)

    def arguments(self, node: ast.Call, leave: bool = True) -> Arguments:
        """`leave` says whether they go to another function."""

        def passed(value: ast.expr) -> Operand:
            return self.closed(self.operand(value), self.span(value)) if leave else self.operand(value)

        positional = [passed(each) for each in node.args]
        keywords = {each.arg or "**": passed(each.value) for each in node.keywords}
        constants = [each.arg for each in node.keywords if self.statics.holds(each.value)]
        return Arguments(self.span(node), self.span(node.func), positional, keywords, constants)

    def arrange(self, signature: inspect.Signature, args: Arguments) -> dict[str, Operand]:
        """The operand of each parameter."""
        try:
            given = signature.bind(*args.positional, **args.keywords).arguments
        except TypeError as error:
            raise CompileError(f"cannot call {args.callee.text}: {error}", args.span) from None
        written = [name for name in args.keywords if name in given and name not in args.constants]
        reordered = written != [name for name in given if name in written]
        if reordered and (inner := self.effect_in([value for name in written for _, value in leaves(given[name])])):
            problem = "keyword arguments that are out of order cannot have this call"
            raise CompileError(problem, inner.span, "assign it to a name first")
        return {name: given.get(name) or self._default(each, args.span) for name, each in signature.parameters.items()}

    def _default(self, param: inspect.Parameter, span: Span) -> Operand:
        value = param.default
        if isinstance(value, _Default):
            return value.operand
        if not is_data(value):
            return Known(value)
        if isinstance(value, (list, tuple, np.ndarray)):
            self.catalogue.guards.append(guard_of(lambda: value))
        return self.catalogue.constant(value, span)

    def value_of(self, operand: Operand, span: Span) -> nodes.Expression:
        if isinstance(operand, (Record, Closure)):
            what = "a function" if isinstance(operand, Closure) else f"a struct with arrays, such as '{span.text}',"
            raise CompileError(f"{what} can be assigned to a name or passed to a function, but it is no value", span)
        return self.catalogue.constant(operand.value, span) if isinstance(operand, Known) else operand

    def record(self, node: ast.Call) -> Record | None:
        kind = self.callee(node)
        if isinstance(kind, type) and hasattr(kind, "_fields"):
            refuse_methods(kind, self.span(node), "__new__", "__init__")
        if isinstance(kind, type) and record_fields(kind, self.span(node)):
            return Record(kind, self.arrange(inspect.signature(kind), self.arguments(node, leave=False)))
        owner = node.func.value if isinstance(node.func, ast.Attribute) and node.func.attr == "_replace" else None
        if owner and isinstance(old := self.object(owner), Record):
            args = self.arguments(node, leave=False)
            fields = args._replace(keywords={**old.parts, **args.keywords})
            return Record(old.kind, self.arrange(inspect.signature(old.kind), fields))
        return None

    def own_call(self, node: ast.Call) -> nodes.Expression | Known:
        """The call, or else the callee if that is no function of the user's."""
        func, span = node.func, self.span(node)
        if made := self.record(node):
            return self.value_of(made, span)
        callee = self.object(func)
        if isinstance(callee, Known):
            bound = callee.value.__self__ if isinstance(callee.value, MethodType) else None
            function = callee.value if bound is None else callee.value.__func__
            if name_of(function) or not function_of(function):
                return callee
            args = self.arguments(node)
            return self.invoke(function, args if bound is None else args.after(Known(bound)))
        if isinstance(callee, Closure):
            return self.call_closure(callee, self.arguments(node))
        if not isinstance(func, ast.Attribute):
            return call(span, Marker.CONVERT, self.expression(func), *self._values(self.arguments(node)))
        owner = self.closed(self.operand(func.value), span)
        if isinstance(owner, Record):
            return self._method_of(owner.kind, func.attr, owner, self.arguments(node))
        return self._dispatched(self.value_of(owner, self.span(func.value)), func.attr, self.arguments(node))

    def _values(self, args: Arguments) -> list[nodes.Expression]:
        if args.keywords:
            raise CompileError(f"{args.callee.text} takes no keyword arguments", args.span)
        return [self.value_of(each, args.span) for each in args.positional]

    def construct(self, name: str, signature: inspect.Signature, args: Arguments) -> nodes.Call:
        members = [self.value_of(each, args.span) for each in self.arrange(signature, args).values()]
        return nodes.Call(args.span, nodes.Name(args.callee, name), members)

    def invoke(self, thing: Any, args: Arguments) -> nodes.Call:
        signature = inspect.signature(function_of(thing) or thing, follow_wrapped=False)
        if any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in signature.parameters.values()):
            # Translating it says where.
            self.catalogue.callee(thing, args.callee)
        operands = self.arrange(signature, args)
        objects = {name: each for name, each in operands.items() if isinstance(each, Object)}
        return _call(self.catalogue.callee(thing, args.callee, objects)[0], operands, args)

    def call_closure(self, closure: Closure, args: Arguments) -> nodes.Call:
        closed, written = self.closed(closure, args.callee), closure.definition.tree.args
        assert isinstance(closed, Closure)
        kinds: Any = inspect.Parameter
        groups = zip(
            (written.posonlyargs, written.args, written.kwonlyargs),
            (kinds.POSITIONAL_ONLY, kinds.POSITIONAL_OR_KEYWORD, kinds.KEYWORD_ONLY),
            strict=True,
        )
        defaults = {name: _Default(closed.parts[name]) for name in names.defaults(written)}
        # A comprehension's variables, which may have given their names to parameters, are no identifiers.
        params = {each.arg: (each.arg.partition(".")[0], kind) for group, kind in groups for each in group}
        signature = inspect.Signature(
            [inspect.Parameter(*each, default=defaults.get(name, kinds.empty)) for name, each in params.items()]
        )
        operands = dict(zip(params, self.arrange(signature, args).values(), strict=True))
        operands |= {name: each for name, each in closed.parts.items() if name not in defaults}
        return _call(self.catalogue.closure(closed, operands, args.callee), operands, args)

    def as_lambda(self, closure: Closure, count: int, span: Span) -> nodes.Lambda:
        """For a builtin that calls it with so many values."""
        values = [self.temporary(apart(span)) for _ in range(count)]
        body = self.call_closure(closure, Arguments(span, span, values, {}))
        return nodes.Lambda(span, [nodes.Param(each.span, each.text, False, None) for each in values], body)

    # Attributes and methods

    def attribute(self, node: ast.Attribute) -> nodes.Expression:
        span, name = self.span(node), node.attr
        owner = self.operand(node.value)
        if isinstance(owner, Record):
            if isinstance(node.ctx, ast.Store):
                problem = f"the fields of a '{owner.kind.__name__}' cannot be assigned to, since it has arrays in it"
                raise CompileError(problem, span)
            if name in owner.parts:
                part = self.value_of(owner.parts[name], span)
                return part._replace(span=span) if isinstance(part, nodes.Name) else part
            found = self.catalogue.attribute_of(owner.kind, name)
            if isinstance(found, property):
                return self.invoke(found.fget, Arguments(span, span, [self.closed(owner, span)], {}))
            if not is_data(found):
                raise CompileError(f"{owner.kind.__name__} has no member '{name}'", span)
            return self.catalogue.constant(found, span)
        base = self.value_of(owner, self.span(node.value))
        if name == "shape":
            return call(span, Marker.SHAPE, base)
        self.catalogue.use_attribute(name, span)
        return nodes.Member(span, base, name)

    def _method_of(self, kind: type, name: str, owner: Operand, args: Arguments) -> nodes.Call:
        found = self.catalogue.attribute_of(kind, name)
        if isinstance(found, (staticmethod, classmethod)):
            return self.invoke(found.__func__, args.after(Known(kind)) if isinstance(found, classmethod) else args)
        if not function_of(found) or name.startswith(_OF_EVERY_TUPLE):
            raise CompileError(f"{kind.__name__} has no method '{name}' that a kernel can call", args.callee)
        return self.invoke(found, args.after(owner))

    def _replaced(self, kind: type, title: str, owner: nodes.Name, args: Arguments) -> nodes.Expression:
        signature, lets = inspect.signature(kind), list[nodes.Let]()
        members: dict[str, Operand] = {name: nodes.Member(args.span, owner, name) for name in signature.parameters}
        members |= {name: self.keep(self.value_of(each, args.span), lets) for name, each in args.keywords.items()}
        return with_lets(lets, self.construct(title, signature, args._replace(keywords=members)))

    def _dispatched(self, owner: nodes.Expression, name: str, args: Arguments) -> nodes.Expression:
        """The owner's type is not known yet, so this has a call for each struct that has such a method."""
        lets: list[nodes.Let] = []
        kept = self.keep(owner, lets)
        choices: list[nodes.Expression] = []

        def offer(kind: type, title: str) -> None:
            try:
                if name == "_replace":
                    choices.append(call(args.span, title, self._replaced(kind, title, kept, args)))
                elif hasattr(kind, name):
                    choices.append(call(args.span, title, self._method_of(kind, name, kept, args)))
            except CompileError as error:
                # It counts only if the owner turns out to be such a struct.
                _, problem, where, notes = error.diagnostic
                texts = [nodes.Literal(args.span, each) for each in (problem, *(note.message for note in notes))]
                failure = call(where if isinstance(where, Span) else args.span, Marker.ERROR, *texts)
                choices.append(call(args.span, title, failure))

        self.catalogue.for_each_struct(offer)
        if name in _BUILT_IN and not args.keywords and all(not isinstance(each, Object) for each in args.positional):
            subject = nodes.Member(args.callee, kept, name) if name == "dtype" else kept
            choices.append(
                call(args.span, Marker.METHOD, call(args.span, _BUILT_IN[name], subject, *self._values(args)))
            )
        method = nodes.Name(args.callee, Marker.METHOD)
        chosen = nodes.Call(
            args.span, method, [kept, nodes.Literal(args.callee, name), nodes.Array(args.span, choices)]
        )
        return with_lets(lets, chosen)


#: The methods of numbers, matrices and dtypes, as the functions that they stand for.
_BUILT_IN = {"conjugate": "np.conjugate", "conj": "np.conjugate", "transpose": "np.transpose"}
_BUILT_IN |= {"dtype": Marker.CONVERT, "type": Marker.CONVERT}
_OF_EVERY_TUPLE = ("_asdict", "_make", "_replace")


class _Default(NamedTuple):
    operand: Operand


def _call(name: str, operands: Mapping[str, Operand], args: Arguments) -> nodes.Call:
    values = [value for each in operands.values() for _, value in leaves(each)]
    return nodes.Call(args.span, nodes.Name(args.callee, name), values)
