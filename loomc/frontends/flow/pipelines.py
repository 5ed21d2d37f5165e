"""The `|>` operator in kernels."""

from __future__ import annotations

from collections.abc import Sequence

from loomc.frontends.flow import library
from loomc.frontends.kernels import intrinsics, nodes
from loomc.frontends.kernels.bindings import open_names
from loomc.frontends.kernels.expressions import Binding, Module
from loomc.frontends.kernels.inference import Inferring
from loomc.frontends.kernels.statements import Statements
from loomc.frontends.typed.terms import ABSTRACT_FLOAT, Ref, Term
from loomc.ir import scalar_of
from loomc.support import limits
from loomc.support.diagnostics import CompileError, Note, suggest
from loomc.support.stack import recursive

#: The stages that are an operator. Any other function of one element is a stage too.
OPERATOR_STAGES = {"add": "+", "offset": "+", "subtract": "-", "multiply": "*", "scale": "*", "divide": "/", "mod": "%"}
WHOLE_ARRAY_STAGES = ("ema", "decay", "scan", "prefix_sum", "sum", "mean", "count", "normalize", "sort")


class Piping(Statements):
    def __init__(self, module: Module, b: Inferring) -> None:
        super().__init__(module, b)
        self._pipelines: list[str] = []
        #: A pipeline that is only checked may be a program's, so stages that need the whole array are passed over.
        self.only_checks = False

    def function(self, node: nodes.Function, args: Sequence[Term | Ref]) -> None:
        for name, bound_at in open_names(node).items():
            if bound_at and name.text in self.module.names():
                problem = f"'{name.text}' may be the top-level name here, or the function's own"
                binding = Note("only some paths bind it here first", bound_at)
                raise CompileError(problem, name.span, binding, "give one of the two another name")
        super().function(node, args)

    def expression(self, node: nodes.Expression) -> Term | Ref:
        if isinstance(node, nodes.Pipe):
            return self.pipe(self.term(node.source), node.stages)
        return super().expression(node)

    def unknown_function(self, node: nodes.Call, as_stage: bool) -> CompileError:
        name, span = node.name, node.callee.span
        if name == "print" or name in library.BUILTINS or library.is_host_builtin(name):
            return CompileError(f"'{name}' cannot be used in a kernel", span)
        if as_stage:
            known = [*OPERATOR_STAGES, "negate", "map", *intrinsics.NAMES, *self.module.definitions]
            return CompileError(f"unknown stage '{name}'", span, suggest(name, known))
        return super().unknown_function(node, as_stage)

    @recursive
    def pipe(self, element: Term, stages: Sequence[nodes.Call]) -> Term:
        for stage in stages:
            self.module.spend(stage.span)
            element = self._stage(element, stage)
        return element

    def _stage(self, element: Term, stage: nodes.Call) -> Term:
        name, definition = stage.name, self.module.definitions.get(stage.name)
        if isinstance(definition, nodes.Pipeline):
            if name in self._pipelines or len(self._pipelines) > limits.CALL_DEPTH:
                raise CompileError(f"the pipeline '{name}' uses itself, or pipelines are nested too deeply", stage.span)
            self.expect(stage, len(stage.args), len(definition.params))
            bound = {
                param.name: Binding(self._parameter(param, self.term(arg), element), param.span)
                for param, arg in zip(definition.params, stage.args, strict=True)
            }
            outer, self.names = self.names, bound
            self._pipelines.append(name)
            element = self.pipe(element, definition.stages)
            self._pipelines.pop()
            self.names = outer
            return element
        if definition is None:
            if name in WHOLE_ARRAY_STAGES or (name in ("min", "max") and not stage.args):
                if self.only_checks:
                    return element
                problem = f"the stage '{name}' needs the whole array, so it cannot be part of one kernel"
                raise CompileError(problem, stage.span, "it works in a stream of a program, under loomc run")
            if name in OPERATOR_STAGES:
                self.expect(stage, len(stage.args), 1)
                return self.operate(OPERATOR_STAGES[name], element, self.term(stage.args[0]), stage.span)
            if name == "negate":
                self.expect(stage, len(stage.args), 0)
                self.b.span = stage.span
                return self.b.unary("-", element)
            if name == "map":
                return self._map(element, stage)
        return self.valued(self.call(stage, [element]), stage)

    def _parameter(self, param: nodes.Param, arg: Term, element: Term) -> Term:
        """An argument as a stage takes it. Without a type it is a float, unless the elements are not."""
        b, span = self.b, self.b.span
        if param.type:
            wanted = Piping(self.module, b).type(param.type)
            b.span = span
            arg = b.coerce(arg, wanted, f"argument '{param.name}'")
            return b.cast(arg, scalar_of(wanted)) if arg in b.weak and wanted.kind != "-" else arg
        if element.type.kind == "f" and arg.type.kind in "iu":
            return b.cast(arg, ABSTRACT_FLOAT if arg.type.abstract else scalar_of(element.type))
        return arg

    def _map(self, element: Term, stage: nodes.Call) -> Term:
        function = stage.args[0] if len(stage.args) == 1 else None
        if isinstance(function, nodes.Name):
            return self._stage(element, nodes.Call(stage.span, function, []))
        if not isinstance(function, nodes.Lambda) or len(function.params) != 1:
            raise CompileError("map takes a function of one element", stage.span, "as in map(fn(x) x * x end)")
        param, self.b.span = function.params[0], function.span
        element = self._parameter(param, element, element)
        outer, self.names = self.names, {**self.names, param.name: Binding(element, function.span)}
        element = self.term(function.body)
        self.names = outer
        return element
