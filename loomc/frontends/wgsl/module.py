"""Lowers a WGSL module: checks all of it, and keeps what the wanted kernels need."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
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
from loomc.frontends.wgsl.recovery import RecoveringDeclarations, RecoveringStatements
from loomc.frontends.wgsl.statements import Statements
from loomc.ir import ModuleOp, Value
from loomc.support.diagnostics import CompileError, FollowOnError, Note
from loomc.support.reachability import reachable


def lower(request: Request) -> ModuleOp:
    return _Module(request).lower()


class _Module:
    def __init__(self, request: Request) -> None:
        self.request, self.report = request, request.report
        self.program = Program(request.report)
        self.scope = (RecoveringDeclarations if self.report.recovers else Declarations)(request, self.program)
        self.functions: dict[str, loom.FuncOp] = {}
        #: Errors that count only if a wanted kernel needs their declaration.
        self.deferred: dict[str, CompileError] = {}
        #: The declarations whose errors have been reported. No kernel that needs one is kept.
        self.failed: set[str] = set()

    def lower(self) -> ModuleOp:
        scope, request, report = self.scope, self.request, self.report
        stages = {name: stage for name, node in scope.by_name.items() if (stage := stage_of(node))}
        graphics = [name for name, stage in stages.items() if stage.name != "compute"]
        if request.entry in graphics or (graphics and len(graphics) == len(stages) and not report.unparsed_words):
            stage = stages[request.entry if request.entry in graphics else graphics[0]]
            raise CompileError(f"@{stage.name} shaders are not supported: loomc compiles compute kernels", stage.span)
        names = [name for name in (stages if request.trusted else scope.by_name) if name not in graphics]
        for name in self._reach(names) if request.trusted else names:
            self._declaration(name)
        for assertion in scope.assertions:
            with report.recovering():
                scope.expressions().assertion(assertion)
        if not self.failed and not report.unparsed_words:
            request.check_defines([*overrides.declared(scope), *scope.override_ids], "override")
        order = self._callees_first()
        check_aliasing((self.functions[name] for name in order if name in self.functions), request.report)

        if request.entry in report.unparsed_words and request.entry not in stages:
            raise FollowOnError
        kernels = request.wanted(name for name in stages if name not in graphics)
        if not kernels and not request.checking:
            raise CompileError("there is no @compute function to compile", request.source.name)
        needed = {name for kernel in kernels for name in self._finish(kernel)}
        rules = (self.functions[name].gradient for name in self.functions.keys() & needed)
        needed.update(self._reach(self.functions.keys() & rules))
        if request.keeps_overrides:
            overrides.settle(scope, self.functions.values())
        for name, function in self.functions.items():
            if name not in needed:
                function.remove()
        return self.program.module

    def _declaration(self, name: str) -> None:
        scope = self.scope
        try:
            try:
                meaning = scope.resolve(name)
                if isinstance(meaning, Callee):
                    scope.active = [name]
                    self._function(meaning)
            except CompileError as error:
                self._fail(name, error)
                self._salvage(name)
        except CompileError as error:
            if not self._defers(name, error):
                raise
            self.deferred[name] = error
        finally:
            scope.active = []
        if (name in self.deferred or name in self.failed) and name in self.functions:
            self.functions.pop(name).remove()

    def _defers(self, name: str, error: CompileError) -> bool:
        if isinstance(error, ConstantError) and self.scope.missing:
            return not self.scope.missing.isdisjoint(self._reach([name]))
        return isinstance(error, Unsupported)

    def _fail(self, name: str, error: CompileError) -> None:
        """Returns only if the rest of the declaration is to be checked."""
        if self._defers(name, error):
            raise error
        self.report.error(error)
        self.failed.add(name)

    def _salvage(self, name: str) -> None:
        node, self.scope.active = self.scope.by_name[name], [name]
        scratch = self.program.kernel(name, [1], node.span)
        try:
            RecoveringStatements(self.scope, self._body(name, scratch)).salvage(node)
        finally:
            scratch.remove()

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
        lowering = RecoveringStatements if self.report.recovers else Statements
        lowering(self.scope, self._body(node.name, function)).function(node, function)

    def _body(self, name: str, function: loom.FuncOp) -> Body:
        body = Body(self.program, function)
        body.subgroup_severity, body.on_error = self.scope.subgroup_severity, partial(self._fail, name)
        return body

    def _callees_first(self) -> list[str]:
        by_name = self.scope.by_name
        # A cycle through any other declaration is why that has failed.
        skipped = {name for name in self.failed if not isinstance(by_name[name], nodes.Function)}
        uses = {name: used for name, used in self.scope.uses.items() if name not in skipped}
        while True:
            try:
                return list(TopologicalSorter(uses).static_order())
            except CycleError as error:
                cycle = error.args[1][::-1]
            shown = " -> ".join(cycle if len(cycle) < 9 else [*cycle[:6], "...", cycle[0]])
            self.report.error(CompileError(f"recursion is not allowed: {shown}", uses[cycle[-2]][cycle[-1]]))
            self.failed.update(cycle)
            uses |= {name: {} for name in cycle}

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
                self.report.error(error)
        if errors:
            return []
        slots: dict[object, nodes.Declaration] = {}
        interface: list[Value] = []
        for name in sorted(set(needed) - self.failed, key=lambda each: scope.by_name[each].span.start):
            node, meaning = scope.by_name[name], scope.resolve(name)
            if not isinstance(meaning, Ref) or loom.space_of(meaning.pointer) in ("private", "workgroup"):
                continue
            bound = loom.global_of(meaning.pointer).slot
            slot = "@group({}) @binding({})".format(*bound) if bound else "immediate memory"
            other = slots.setdefault(slot, node)
            if other is not node:
                problem = f"'{kernel}' uses both '{other.name}' and '{name}', which share {slot}"
                self.report.error(CompileError(problem, node.span, Note("the other is here", other.span)))
            interface.append(meaning.pointer)
        if len(slots) < len(interface) or not self.failed.isdisjoint(needed):
            return []
        self.functions[kernel].set_args(interface)
        overrides.initialize_variables(scope, self.functions[kernel], needed)
        return needed
