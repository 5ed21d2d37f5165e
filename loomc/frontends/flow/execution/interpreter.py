"""Runs a .flow program, and translates each piece of it when that is first needed."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from types import FunctionType
from typing import Any

from loomc.frontends.flow.execution.expressions import SOURCE, Expressions, Scope
from loomc.frontends.flow.execution.failures import ForKernels
from loomc.frontends.flow.execution.kinds import Kind, declared_in
from loomc.frontends.flow.execution.machine import UNBOUND, Machine
from loomc.frontends.flow.execution.statements import Statements
from loomc.frontends.flow.execution.writer import Site, Writer, mangle
from loomc.frontends.flow.values import UNSET, Function
from loomc.frontends.kernels import nodes
from loomc.frontends.kernels.bindings import open_names
from loomc.support.diagnostics import Span
from loomc.support.stack import recursive

_TOP_LEVEL = Scope(is_top_level=True)


class Interpreter(Machine):
    """A function has one scope. It reads and assigns the module's names unless it has bound its own."""

    def run(self, statement: nodes.Statement) -> bool:
        """Run a top-level statement, and say whether the program goes on."""
        written = Statements(self, _TOP_LEVEL).top_level(statement)
        try:
            return not self._guarded(self._compile(written), None, 0)
        except ForKernels as error:
            if not isinstance(statement, nodes.Let):
                raise
            # A constant that only kernels can have is an error only if the program uses it.
            self._namespace.pop(mangle("g", statement.name), None)
            self._locator.refused[statement.name] = error.diagnostic.message
            return True

    def evaluate(self, expression: nodes.Expression) -> Any:
        translator = Expressions(self, _TOP_LEVEL)
        translator.out.jump("return", translator.value(expression).text)
        return self._guarded(self._compile(translator.out), None, 0)

    def declared(self, value: Any, let: nodes.Let) -> Any:
        return self._guarded(self.annotations.declared, let.span, value, let.type, f"the value of '{let.name}'")

    def call(self, function: nodes.Function, args: Sequence[Any], span: Span) -> Any:
        """An argument may be `UNSET`."""
        unset = {param.name for param, arg in zip(function.params, args, strict=True) if arg is UNSET}
        return self._guarded(self._translate(function, unset), span, 1, *args)

    @recursive
    def _guarded(self, code: Callable[..., Any], span: Span | None, *args: Any) -> Any:
        try:
            return code(*args)
        except Exception as error:
            located = self._locator.locate(error, span)
            if located is None:
                raise
        raise located

    def closure(
        self, node: nodes.Lambda, captured: Sequence[str], unset: Container[str], within: Site | None
    ) -> Callable[..., Function]:
        names = [*(param.name for param in node.params), *captured]
        scope = Scope(names, None, {}, unset)
        code = self._compile(Statements(self, scope, within).function(node), "this function", names)

        def make(*held: Any) -> Function:
            bound = {name: value for name, value in zip(captured, held, strict=True) if value is not UNBOUND}
            return Function(node, FunctionType(code.__code__, self._namespace, None, held), self._call_back, bound)

        return make

    def _translate(self, node: nodes.Function | nodes.Pipeline, unset: Container[str]) -> Callable[..., Any]:
        params = [param.name for param in node.params] + [SOURCE] * isinstance(node, nodes.Pipeline)
        scope = Scope(params)
        if isinstance(node, nodes.Function):
            own, uses = declared_in(node.body) | set(params), open_names(node)

            def outer(name: nodes.Name) -> tuple[Kind] | None:
                return (self.kinds.get(name.text),) if name.text not in own else (None,) if name in uses else None

            scope = Scope(own, uses, self._inference(own, outer).solve(node.body, params), unset)
        return self._compile(Statements(self, scope).function(node), f"'{node.name}'", params)

    def _compile(self, written: Writer, title: str = "", params: Sequence[str] = ()) -> FunctionType:
        defined: dict[str, FunctionType] = {}
        text, sites = written.finish([mangle("v", name) for name in params], self.constant(defined))
        file = f"<flow code {len(self._locator.functions)}>"
        self._locator.functions[file] = title, sites
        exec(compile(text, file, "exec", dont_inherit=True), self._namespace, defined)
        return defined["code"]
