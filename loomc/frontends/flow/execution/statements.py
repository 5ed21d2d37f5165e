"""Translates statements, and whole functions, to Python."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from loomc.frontends.flow import library, values
from loomc.frontends.flow.execution import shortcuts
from loomc.frontends.flow.execution.expressions import SOURCE, Expressions
from loomc.frontends.flow.execution.failures import ASSIGNING, ForKernels
from loomc.frontends.flow.execution.shortcuts import Operand
from loomc.frontends.flow.execution.writer import Writer, mangle
from loomc.frontends.kernels import nodes
from loomc.support.diagnostics import Span
from loomc.support.stack import recursive

_Callee = nodes.Function | nodes.Pipeline | nodes.Lambda


class Statements(Expressions):
    """One of these translates one function, or one statement of the top level."""

    _callee: _Callee | None = None

    def top_level(self, statement: nodes.Statement) -> Writer:
        """The code gives a true value if the statement ends the program."""
        self._types = self.machine.types
        self._statement(statement)
        return self.out

    def function(self, node: _Callee) -> Writer:
        self._callee, self._types = node, {param.name: param.type for param in node.params}
        self.out.line(f"if d > {self.machine.most_depth}: M.too_deep()")
        with self._metered(None, 10):
            for param in node.params:
                name = Operand(mangle("v", param.name))
                if param.type:
                    self.out.line(f"{name.text} = {self._typed(name, param.type, f'argument {param.name!r}').text}")
            if isinstance(node, nodes.Function):
                self._block(node.body)
                self._return(Operand("None"))
            elif isinstance(node, nodes.Lambda):
                self._return(self.value(node.body))
            else:
                self._return(self.stages(node.stages, Operand(mangle("v", SOURCE))))
        return self.out

    @contextmanager
    def _metered(self, span: Span | None, steps: int) -> Iterator[None]:
        """At compile time, the code in here pays for all its steps first."""
        self.at(span)
        before = self.steps
        with self.out.later() as line:
            yield
            if not self.machine.world:
                line.append(f"M.spend({self.steps - before + steps})")

    def _typed(self, value: Operand, wanted: nodes.Type | None, role: str) -> Operand:
        if wanted is None:
            return value
        return self.computed(self.applied(partial(self.machine.annotations.declared, wanted=wanted, role=role), value))

    def _return(self, value: Operand) -> None:
        if isinstance(self._callee, nodes.Function):
            self.at(None)
            value = self._typed(value, self._callee.returns, f"the result of '{self._callee.name}'")
        self.out.jump("return", value.text if self._callee else "True")

    @recursive
    def _block(self, statements: Sequence[nodes.Statement]) -> None:
        for each in statements:
            self._statement(each)

    def _statement(self, node: nodes.Statement) -> None:
        self.steps += 1
        mark = self.temporaries
        if isinstance(node, nodes.Let):
            self._let(node)
        elif isinstance(node, nodes.Assign) and isinstance(node.target, nodes.Name):
            self._assign(node, node.target)
        elif isinstance(node, nodes.Assign) and isinstance(node.target, nodes.Index):
            self._store(node, node.target)
        elif isinstance(node, nodes.Assign):
            self.failing(node.target.span, "a struct's fields cannot change")
        elif isinstance(node, nodes.Call):
            self.value(node)
        elif isinstance(node, nodes.If):
            self._if(node)
        elif isinstance(node, (nodes.While, nodes.For)):
            was_hot, self.is_hot = self.is_hot, True
            self._while(node) if isinstance(node, nodes.While) else self._for(node)
            self.is_hot = was_hot
        elif isinstance(node, nodes.Jump) and node.keyword == "return":
            self._return(self.value(node.value) if node.value else Operand("None"))
        elif isinstance(node, nodes.Jump):
            self.out.jump(node.keyword)
        self.temporaries = mark

    def _variable(self, name: str) -> str:
        return mangle("g" if self.scope.is_top_level else "v", name)

    def _let(self, node: nodes.Let) -> None:
        if node.value is None:
            self.failing(node.span, "only a kernel can declare a variable by its type alone", error=ForKernels)
            return
        value = self.value(node.value)
        self._types[node.name] = node.type
        self.at(node.span)
        value = self._typed(value, node.type, f"the value of '{node.name}'")
        self.out.line(f"{self._variable(node.name)} = {value.text}")

    def _assign(self, node: nodes.Assign, target: nodes.Name) -> None:
        name = target.text
        source = nodes.Binary(node.span, node.operator, target, node.value) if node.operator else node.value
        value = self.value(source)
        # A result that was computed from the old value has its type already.
        left = source.left if isinstance(source, nodes.Binary) else None
        is_update = isinstance(left, nodes.Name) and left.text == name
        self.at(node.span)
        value = self._typed(value, self._types.get(name, self.machine.types.get(name)), f"the value of '{name}'")
        local = mangle("v", name)
        if name not in self.scope.names:
            self._replace(mangle("g", name), is_update or bool(self.machine.kinds.get(name)), value, target.span)
        elif not self.may_be_unbound(target):
            self._replace(local, is_update or bool(self.scope.kinds.get(name)), value, target.span)
        else:
            self.out.unbound.add(local)
            for header, variable in ((f"if {local} is UNBOUND", mangle("g", name)), ("else", local)):
                with self.out.block(header):
                    self._replace(variable, is_update, value, target.span)

    def _replace(self, variable: str, keeps_type: bool, value: Operand, span: Span) -> None:
        self.at(span, ASSIGNING)
        # Reading a top-level name shows that it has been declared.
        old = self.computed(variable) if variable[0] == "g" else Operand(variable)
        if keeps_type or value.kind not in (None, int):
            self.out.line(f"{variable} = {value.text}")
        else:
            plain = f"type({value.text}) is not int or type({old.text}) is int"
            self.out.line(f"{variable} = {value.text} if {plain} else {self.applied(values.replacing, old, value)}")

    def _store(self, node: nodes.Assign, target: nodes.Index) -> None:
        container, index, value = self.each([target.base, target.position, node.value])
        if node.operator:
            old = self.element(container, index, target.span)
            value = self.binary(node.operator, old, value, target.span, self.temporary())
        self.at(target.span, self.applied(values.element, container, index))
        general = self.applied(self.machine.annotations.store, container, index, value)
        self.cases(shortcuts.store(container, index, value), general)

    def _if(self, node: nodes.If) -> None:
        mark = self.temporaries
        with ExitStack() as otherwise:
            for number, (test, body) in enumerate(node.clauses, 1):
                with self.out.block(f"if {self.test(test)}"):
                    self._block(body)
                self.temporaries = mark
                if number < len(node.clauses) or node.otherwise:
                    otherwise.enter_context(self.out.block("else"))
            self._block(node.otherwise)

    def _while(self, node: nodes.While) -> None:
        with self.out.block("while True"), self._metered(node.span, 2):
            with self.out.block(f"if not ({self.test(node.condition)})"):
                self.out.jump("break")
            self._block(node.body)

    def _for(self, node: nodes.For) -> None:
        source = node.source
        function: Callable[..., Any] = values.iterable
        operands = [source]
        if isinstance(source, nodes.Call) and source.name == "range" and "range" not in self.machine.unit.definitions:
            if not 1 <= len(source.args) <= 3:
                self.failing(source.span, "range takes 1 to 3 arguments")
                return
            function, operands = library.count_from, source.args
        items = self.applied(function, *self.each(operands))
        self._types[node.name] = None
        self.at(source.span)
        with self.out.block(f"for {self._variable(node.name)} in {items}"), self._metered(node.span, 4):
            self._block(node.body)
