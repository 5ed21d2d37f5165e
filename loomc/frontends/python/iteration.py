"""Translates `zip`, `reversed`, comprehensions and generator expressions.

Whatever a kernel can loop over has a length, and an item at each position. So no iterator exists at run time.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from copy import copy
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar

from loomc.frontends.kernels import nodes
from loomc.frontends.python import names
from loomc.frontends.python.calling import Arguments, Calling
from loomc.frontends.python.catalogue import Marker, apart, call, unlisted, with_lets
from loomc.frontends.python.sources import GENERATOR
from loomc.support.diagnostics import CompileError, Span

_C = TypeVar("_C", ast.ListComp, ast.GeneratorExp)

#: The function that stands for each of these on a generator. It starts as the first number, and runs the statement.
_FOLDS: dict[object, tuple[object, str]] = {
    sum: (0, "total = total + item"),
    any: (False, "if item: return True"),
    all: (True, "if not item: return False"),
}
#: The variable in which such a sum grows.
TOTAL = ".total"


class Sequence(NamedTuple):
    length: nodes.Expression
    item: Callable[[nodes.Expression], nodes.Expression]


class Iteration(Calling):
    def is_iterator(self, node: ast.expr) -> bool:
        """Whether a plain loop over a range or an array cannot run through it."""
        callee = self.callee(node)
        if callee is enumerate and isinstance(node, ast.Call) and node.args:
            return self.callee(node.args[0]) is range or self.is_iterator(node.args[0])
        return callee is zip or callee is reversed

    def sequence(self, node: ast.expr, lets: list[nodes.Let]) -> Sequence:
        """It uses the names of some more `lets`."""
        span, callee = self.span(node), self.callee(node)
        if not isinstance(node, ast.Call) or not any(callee is each for each in (range, zip, reversed, enumerate)):
            whole = self.keep(unlisted(self.expression(node)), lets)
            return Sequence(call(span, Marker.LENGTH, whole), partial(nodes.Index, span, whole))
        keywords = {each.arg: each.value for each in node.keywords}
        if callee is range and 1 <= len(node.args) <= 3 and not keywords:
            return self._range([self._integer(each, lets) for each in node.args], span)
        if callee is reversed and len(node.args) == 1 and not keywords:
            inner = self.sequence(node.args[0], lets)
            kept = self.keep(inner.length, lets)
            last = _binary(span, "-", kept, nodes.Literal(span, 1))
            return Sequence(kept, lambda at: inner.item(_binary(span, "-", last, at)))
        if callee is enumerate and node.args and len(node.args) + len(keywords) <= 2 and keywords.keys() <= {"start"}:
            inner = self.sequence(node.args[0], lets)
            count = partial(
                reduce,
                partial(_binary, span, "+"),
                [self._integer(x, lets) for x in (*node.args[1:], *keywords.values())],
            )
            return Sequence(inner.length, lambda at: call(span, Marker.TUPLE, count(at), inner.item(at)))
        if callee is zip and node.args and keywords.keys() <= {"strict"}:
            is_strict = self.verdict(keywords["strict"]) if keywords else False
            if is_strict is not None:
                parts = [self.sequence(each, lets) for each in node.args]
                lengths = [each.length for each in parts]
                length = call(span, Marker.EQUAL_LENGTHS if is_strict or not parts[1:] else "builtins.min", *lengths)
                return Sequence(length, lambda at: call(span, Marker.TUPLE, *(each.item(at) for each in parts)))
        raise CompileError(f"cannot call {self.span(node.func).text} like this in a kernel", span)

    def _integer(self, node: ast.expr, lets: list[nodes.Let]) -> nodes.Expression:
        span = apart(self.span(node))
        return self.keep(call(span, "builtins.int", call(span, Marker.INTEGER, self.expression(node))), lets)

    def _range(self, bounds: list[nodes.Expression], span: Span) -> Sequence:
        zero, binary = nodes.Literal(span, 0), partial(_binary, span)
        if len(bounds) == 1:
            return Sequence(call(span, "builtins.max", bounds[0], zero), lambda at: at)
        start, end, step = bounds[0], bounds[1], bounds[2] if bounds[2:] else nodes.Literal(span, 1)
        if bounds[2:]:
            steps = binary("//", call(apart(span), Marker.DISTANCE, start, end), call(span, Marker.STEP, step))
            count: nodes.Expression = nodes.Unary(span, "-", steps)
        else:
            count = call(apart(span), Marker.DISTANCE, end, start)
        length = call(span, "builtins.max", count, zero)
        return Sequence(length, lambda at: binary("+", start, binary("*", at, step)))

    def _scoped(self, node: _C) -> _C:
        """A comprehension whose variables are this function's, under names of their own."""
        if any(each.is_async for each in node.generators):
            raise CompileError("'async' cannot be used in a kernel", self.span(node))
        own = {name: f"{name}.{next(self.temporaries)}" for name in names.assigned(node)}
        self.statics.variables.update(own.values())
        return names.renamed(node, own)

    def elements(self, node: ast.expr) -> nodes.Expression | None:
        """The array of what a comprehension, a generator or an iterator gives."""
        span = self.span(node)
        if isinstance(node, (ast.ListComp, ast.GeneratorExp)):
            scoped = self._scoped(node)  # type: ignore[type-var]
            return call(span, Marker.COMPREHENSION, self._unrolled(scoped.generators, scoped.elt))
        if self.is_iterator(node) or self.callee(node) in (range, enumerate):
            return call(span, Marker.COMPREHENSION, self._each(node, lambda item: item))
        return None

    def _each(self, source: ast.expr, body: Callable[[nodes.Expression], nodes.Expression]) -> nodes.Expression:
        span, lets = self.span(source), list[nodes.Let]()
        sequence, position = self.sequence(source, lets), self.temporary(span)
        each = nodes.Lambda(span, [nodes.Param(span, position.text, False, None)], body(sequence.item(position)))
        return with_lets(lets, call(span, Marker.EACH, sequence.length, each))

    def _unrolled(self, generators: list[ast.comprehension], element: ast.expr) -> nodes.Expression:
        def body(item: nodes.Expression) -> nodes.Expression:
            bindings = self.bind(generators[0].target, item)
            if not all(isinstance(each, nodes.Let) for each in bindings):
                raise CompileError("a comprehension can assign only to names", self.span(generators[0].target))
            tests = [self.expression(each, True) for each in generators[0].ifs]
            inner = self._unrolled(generators[1:], element) if generators[1:] else self.expression(element)
            for test in reversed(tests):
                inner = call(test.span, Marker.WHEN, test, inner)
            return with_lets([each for each in bindings if isinstance(each, nodes.Let)], inner)

        return self._each(generators[0].iter, body)

    def folded(self, callee: object, node: ast.Call) -> nodes.Expression | None:
        """`sum`, `any` or `all` of a generator, as the call of a function with a loop of any length."""
        fold = next((each for function, each in _FOLDS.items() if function is callee), None)
        starts = [*node.args[1:], *(each.value for each in node.keywords if each.arg == "start")]
        if not fold or not node.args or not isinstance(node.args[0], ast.GeneratorExp):
            return None
        if len(node.args) + len(node.keywords) - 1 > min(len(starts), callee is sum):
            raise CompileError(f"cannot call {self.span(node.func).text} with these arguments", self.span(node))
        generator = self._scoped(node.args[0])
        tree: Any = ast.parse(f"def f():\n total = {fold[0]}\n {fold[1]}\n return total").body[0]
        for each in ast.walk(tree):
            ast.copy_location(each, node.func if isinstance(each, ast.Name) else node)
        tree = _Filler(generator.elt).visit(tree)
        tree.name = GENERATOR
        tree.body[0].value = starts[0] if starts else tree.body[0].value
        for clause in reversed(generator.generators):
            for test in reversed(clause.ifs):
                tree.body[1] = ast.copy_location(ast.If(test, [tree.body[1]], []), test)
            tree.body[1] = ast.copy_location(ast.For(clause.target, clause.iter, [tree.body[1]], []), clause.iter)
        span = self.span(node)
        return self.call_closure(self.closure(self.statics.definition.nested(tree)), Arguments(span, span, [], {}))


class _Filler(ast.NodeTransformer):
    def __init__(self, item: ast.expr) -> None:
        self.item = item

    def visit_Name(self, node: ast.Name) -> ast.expr:
        node = copy(node)
        node.id = TOTAL if node.id == "total" else node.id
        return node if node.id == TOTAL else self.item


def _binary(span: Span, operator: str, left: nodes.Expression, right: nodes.Expression) -> nodes.Expression:
    return nodes.Binary(apart(span), operator, left, right)
