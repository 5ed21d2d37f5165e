"""Lowers what `iteration` has made of comprehensions. They are written out, since a list has a fixed length."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from loomc.frontends.kernels import nodes
from loomc.frontends.kernels.expressions import Binding
from loomc.frontends.python.catalogue import Marker
from loomc.frontends.python.lists import Lists
from loomc.frontends.typed.terms import ABSTRACT_INT, ZERO, Const, Ref, Term
from loomc.support import limits
from loomc.support.diagnostics import CompileError

_ADVICE = "fill a list such as [0.0] * 8 in a loop, or use sum, any or all on a generator"


class Comprehensions(Lists):
    def place(self, node: nodes.Expression) -> Term | Ref:
        if isinstance(node, nodes.Call) and node.name == Marker.LET:
            return self.expression(self._within(node))
        return super().place(node)

    def _within(self, node: nodes.Call) -> nodes.Expression:
        """Bind the name of a `LET`, and return the expression that uses it."""
        value, scope = node.args
        assert isinstance(scope, nodes.Lambda)
        self.bind(scope.params[0].name, self.argument(value), scope.params[0].span, False)
        return scope.body

    def call(self, node: nodes.Call, first: Sequence[Term] = ()) -> Term | None:
        b = self.b
        if node.name == Marker.LET:
            body = self._within(node)
            return self.call(body) if isinstance(body, nodes.Call) else self.term(body)
        if node.name == Marker.COMPREHENSION:
            elements = [*self._elements(node.args[0])]
            if not elements:
                raise CompileError("this gives no elements, and a kernel cannot have an empty list", node.span)
            return self._joined(elements, node.span)
        if node.name == Marker.TUPLE_OF:
            contents = self.term(node.args[0])
            b.span = node.span
            return self.tuple_of(b.parts(b.load(b.follow(self._list(contents, node.span)))))
        if node.name == Marker.LENGTH:
            array = self.expression(node.args[0])
            b.span = node.span
            if not self.is_iterable(array):
                raise b.error(f"cannot loop over {array.type}")
            return self.length(array)
        if node.name == Marker.INTEGER:
            number = self.term(node.args[0])
            if number.type.kind not in "iub" or number.type.count:
                raise b.error(f"this must be an integer, not {number.type}")
            return number
        if node.name == Marker.STEP:
            step = self.term(node.args[0])
            b.require(self.operate("!=", step, ZERO, node.span), ValueError, "this range's step is 0")
            return step
        if node.name == Marker.DISTANCE:
            left, right = map(self.term, node.args)
            distance = self.operate("-", left, right, node.span)
            if not b.is_natural(left) or not b.is_natural(right):
                signs = self.operate("<", distance, ZERO, node.span), self.operate("<", left, right, node.span)
                b.require(b.binary("==", *signs), OverflowError, "this range's bounds are too far apart for their type")
            return distance
        if node.name == Marker.EQUAL_LENGTHS:
            length, *others = map(self.term, node.args)
            for each in others:
                b.require(self.operate("==", length, each, node.span), ValueError, "zip() arguments differ in length")
            return next((each for each in others if isinstance(each, Const)), length)
        return super().call(node, first)

    def _elements(self, node: nodes.Expression) -> Iterator[Term]:
        if not isinstance(node, nodes.Call) or node.name not in (Marker.LET, Marker.EACH, Marker.WHEN):
            yield self.unshared(node)
        elif node.name == Marker.LET:
            yield from self._elements(self._within(node))
        elif node.name == Marker.WHEN:
            if not isinstance(test := self.condition(node.args[0]), Const):
                raise CompileError("the condition of a comprehension must be known at compile time", node.span, _ADVICE)
            yield from self._elements(node.args[1]) if test.value else ()
        else:
            length, scope = self.term(node.args[0]), node.args[1]
            assert isinstance(scope, nodes.Lambda)
            if not isinstance(length, Const) or length.value > limits.CONSTANT_ELEMENTS:
                problem = f"the length of this must be known at compile time, and at most {limits.CONSTANT_ELEMENTS:,}"
                raise CompileError(problem, node.span, _ADVICE)
            for position in range(length.value):
                self.names[scope.params[0].name] = Binding(Const(ABSTRACT_INT, position), node.span)
                yield from self._elements(scope.body)
