"""Lowers a WGSL module: checks all of it, and keeps what the wanted kernels need."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter

from loomc.dialects import loom
from loomc.frontends.request import Request
from loomc.frontends.typed.body import Body
from loomc.frontends.typed.program import Program
from loomc.frontends.typed.terms import ConstantError, Ref, Unsupported
from loomc.frontends.wgsl import nodes, overrides
from loomc.frontends.wgsl.aliasing import check_aliasing
from loomc.frontends.wgsl.declarations import Declarations, stage_of
from loomc.frontends.wgsl.expressions import Callee
from loomc.frontends.wgsl.statements import Statements
from loomc.ir import ModuleOp, Value
from loomc.support.diagnostics import CompileError, Note
from loomc.support.reachability import reachable


def lower(request: Request) -> ModuleOp:
    return _Module(request).lower()


class _Module:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.program = Program(request.report)
        self.scope = Declarations(request, self.program)
        self.functions: dict[str, loom.FuncOp] = {}
        #: Errors that count only if a wanted kernel needs their declaration.
        self.deferred: dict[str, CompileError] = {}

    def lower(self) -> ModuleOp:
        scope, request = self.scope, self.request
        stages = {name: stage for name, node in scope.by_name.items() if (stage := stage_of(node))}
        graphics = [name for name, stage in stages.items() if stage.name != "compute"]
        if request.entry in graphics or (graphics and len(graphics) == len(stages)):
            stage = stages[request.entry if request.entry in graphics else graphics[0]]
            raise CompileError(f"@{stage.name} shaders are not supported: loomc compiles compute kernels", stage.span)
        names = [name for name in (stages if request.trusted else scope.by_name) if name not in graphics]
        for name in self._reach(names) if request.trusted else names:
            self._declaration(name)
        for assertion in scope.assertions:
            scope.expressions().assertion(assertion)
        request.check_defines([*overrides.declared(scope), *scope.override_ids], "override")
        order = self._callees_first()
        check_aliasing((self.functions[name] for name in order if name in self.functions), request.report)

        kernels = request.wanted(name for name in stages if name not in graphics)
        if not kernels and not request.checking:
            raise CompileError("there is no @compute function to compile", request.source.name)
        needed = {name for kernel in kernels for name in self._finish(kernel)}
        if request.keeps_overrides:
            overrides.settle(scope, self.functions.values())
        for name, function in self.functions.items():
            if name not in needed:
                function.remove()
        return self.program.module

    def _declaration(self, name: str) -> None:
        scope = self.scope
        try:
            meaning = scope.resolve(name)
            if isinstance(meaning, Callee):
                scope.active = [name]
                self._function(meaning)
        except Unsupported as error:
            self.deferred[name] = error
        except ConstantError as error:
            if scope.missing.isdisjoint(self._reach([name])):
                raise
            self.deferred[name] = error
        finally:
            scope.active = []
        if name in self.deferred and name in self.functions:
            self.functions.pop(name).remove()

    def _function(self, callee: Callee) -> None:
        node = callee.node
        size = next((each for each in node.attributes if each.name == "workgroup_size"), None)
        if size:
            lower = self.scope.expressions()
            extents = [lower.integer(arg, "a workgroup's size", 1, overridable=True) for arg in size.args]
            given = {lower.constant(arg, "a workgroup's size", overridable=True).type for arg in size.args}
            if sum(not each.abstract for each in given) > 1:
                self.program.report.violation("a workgroup's sizes must have one type", size.span)
            function = self.program.kernel(node.name, extents, node.span, size.span)
        else:
            returns = {"return_type": callee.returns[0]} if callee.returns else {}
            function = self.program.function(node.name, callee.params, node.span, **returns)
        self.functions[node.name] = function
        body = Body(self.program, function)
        body.subgroup_severity = self.scope.subgroup_severity
        Statements(self.scope, body).function(node, function)

    def _callees_first(self) -> list[str]:
        uses = self.scope.uses
        try:
            return list(TopologicalSorter(uses).static_order())
        except CycleError as error:
            cycle = error.args[1][::-1]
            shown = " -> ".join(cycle if len(cycle) < 9 else [*cycle[:6], "...", cycle[0]])
            raise CompileError(f"recursion is not allowed: {shown}", uses[cycle[-2]][cycle[-1]]) from None

    def _reach(self, roots: Iterable[str]) -> Iterator[str]:
        """Each name is yielded before its uses are read, since lowering a function is what finds them."""
        return reachable(roots, self.scope.uses.__getitem__)

    def _finish(self, kernel: str) -> list[str]:
        """Give a kernel its interface. Returns the declarations that it needs."""
        scope, needed = self.scope, list(self._reach([kernel]))
        missing = scope.missing.difference(overrides.kept(scope))
        for name in needed:
            if name in missing and not self.request.checking:
                advice = f"give it one with -D {name}=VALUE"
                raise CompileError(f"the override '{name}' has no value", scope.by_name[name].span, advice)
        errors = [self.deferred[name] for name in needed if name in self.deferred]
        for error in errors:
            if isinstance(error, Unsupported):
                raise error
        if errors:
            return []
        slots: dict[object, nodes.Declaration] = {}
        interface: list[Value] = []
        for name in sorted(needed, key=lambda each: scope.by_name[each].span.start):
            node, meaning = scope.by_name[name], scope.resolve(name)
            if not isinstance(meaning, Ref) or loom.space_of(meaning.pointer) in ("private", "workgroup"):
                continue
            bound = loom.global_of(meaning.pointer).slot
            slot = "@group({}) @binding({})".format(*bound) if bound else "immediate memory"
            other = slots.setdefault(slot, node)
            if other is not node:
                problem = f"'{kernel}' uses both '{other.name}' and '{name}', which share {slot}"
                raise CompileError(problem, node.span, Note("the other is here", other.span))
            interface.append(meaning.pointer)
        self.functions[kernel].set_args(interface)
        overrides.initialize_variables(scope, self.functions[kernel], needed)
        return needed
