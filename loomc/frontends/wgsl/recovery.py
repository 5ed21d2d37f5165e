"""Goes on after an error in WGSL, for `loomc check`.

A name whose declaration has failed is poisoned: whatever uses it fails too, but silently.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from loomc.dialects import loom
from loomc.frontends.request import Request
from loomc.frontends.typed import builtins
from loomc.frontends.typed.body import Body
from loomc.frontends.typed.operands import Progress
from loomc.frontends.typed.program import Program
from loomc.frontends.typed.terms import ZERO, Const, Ref, Term
from loomc.frontends.wgsl import nodes, words
from loomc.frontends.wgsl.declarations import Declarations, stage_of
from loomc.frontends.wgsl.expressions import Globals, Meaning
from loomc.frontends.wgsl.statements import Statements
from loomc.ir import BOOL
from loomc.support.diagnostics import CompileError, FollowOnError, Span

_T = TypeVar("_T")


class RecoveringDeclarations(Declarations):
    def __init__(self, request: Request, program: Program) -> None:
        self.poisoned: set[str] = set()
        self._errors: dict[str, CompileError] = {}
        super().__init__(request, program)
        unparsed = program.report.unparsed_words
        self.poisoned |= program.report.unparsed_definitions
        self.poisoned |= unparsed.difference(self.by_name, builtins.BUILTINS, words.TYPES, words.GENERATORS)
        if "enable" in unparsed:
            self.enabled |= unparsed

    def _directive(self, item: nodes.Directive) -> None:
        for arg in item.args:
            with self.program.report.recovering():
                super()._directive(item._replace(args=[arg]))

    def _declare(self, item: nodes.Declaration | nodes.Assertion) -> None:
        if not isinstance(item, nodes.Assertion) and item.name in self.by_name:
            self.poisoned.add(item.name)
        with self.program.report.recovering():
            super()._declare(item)

    def find(self, name: nodes.Name) -> Meaning | None:
        if name.text in self.poisoned:
            raise FollowOnError
        return super().find(name)

    def resolve(self, name: str, wanted_at: Span | None = None) -> Meaning:
        """A declaration fails with the same error for each use, since the kind of error says whether it counts."""
        if name in self._errors:
            raise self._errors[name].with_traceback(None)
        try:
            return super().resolve(name, wanted_at)
        except CompileError as error:
            self._errors[name] = error
            raise


def _operands(node: Any) -> Sequence[nodes.Expression]:
    if isinstance(node, nodes.Call):
        return node.args
    parts = [node.value] if isinstance(node, nodes.Binding) else node
    return [each for each in parts if isinstance(each, nodes.Expression)]


class RecoveringStatements(Statements):
    def __init__(self, module: Globals, b: Body) -> None:
        super().__init__(module, b)
        #: The declarations that have failed.
        self._poisoned: set[Span] = set()
        self._progress = Progress(_operands)
        self._result_is_poisoned = False

    def _attempt(self, build: Callable[[], _T]) -> _T | None:
        saved = self._depth, self._constants, self.needs_constant, self.scopes[:]
        result = self.b.attempt(build)
        self._depth, self._constants, self.needs_constant, self.scopes = saved
        return result

    def _succeeds(self, build: Callable[[], object], operands: Sequence[nodes.Expression] = ()) -> bool:
        self._progress.restart()
        if self._attempt(lambda: [build()]):
            return True
        for operand in self._progress.unchecked(operands):
            self._attempt(partial(self.expression, operand))
        return False

    def salvage(self, node: nodes.Declaration) -> None:
        """Check the parts of a declaration that has failed, each by itself."""
        if isinstance(node, nodes.Struct):
            for member in node.members:
                self._attempt(partial(self.type, member.type))
        elif isinstance(node, nodes.Function):
            seen: set[str] = set()
            values = [self._attempt(partial(self._parameter, node, param, seen)) for param in node.params]
            self._poisoned |= {param.span for param, value in zip(node.params, values, strict=True) if value is None}
            returns = node.returns and self._attempt(partial(self.type, node.returns))
            if returns and returns.constructible and not stage_of(node):
                self.b.ir.function.return_type = returns
            elif node.returns:
                self._result_is_poisoned = True
            self._attempt(partial(self._body, node, [ZERO if each is None else each for each in values]))

    def _parameter(self, function: nodes.Function, param: nodes.Field, seen: set[str]) -> Term:
        if stage_of(function):
            return self._input(param, seen)
        return self.b.ir.add(loom.CallOp, (), [self.type(param.type)], callee=function.name).result

    def find(self, name: nodes.Name) -> Meaning | None:
        if self._poisoned and self.declared_at(name.text) in self._poisoned:
            raise FollowOnError
        return super().find(name)

    def declare(self, name: str, meaning: Meaning, span: Span) -> None:
        if not self._succeeds(partial(super().declare, name, meaning, span)):
            self._poisoned.add(self.scopes[-1][name][1])

    def expression(self, node: nodes.Expression) -> Term | Ref:
        self._progress.enter(node.span)
        return super().expression(node)

    def block(self, node: nodes.Block) -> None:
        if not self._succeeds(partial(super().block, node)):
            self.b.abandon()

    def statement(self, node: nodes.Statement) -> None:
        is_compound = isinstance(node, (nodes.Block, nodes.If, nodes.Switch, nodes.Loop))
        if self._succeeds(partial(super().statement, node), () if is_compound else _operands(node)):
            return
        if isinstance(node, nodes.Binding):
            self._poisoned.add(node.span)
            self.declare(node.name, ZERO, node.span)
        elif is_compound or isinstance(node, nodes.Jump):
            self.b.abandon()

    def test(self, node: nodes.Expression) -> Term:
        test, found = super().test, []
        self._succeeds(lambda: found.append(test(node)), [node])
        return found[0] if found else self.b.value(Const(BOOL, True))

    def _jump(self, node: nodes.Jump) -> None:
        if self._result_is_poisoned and node.keyword == "return":
            raise FollowOnError
        super()._jump(node)

    def _switch(self, node: nodes.Switch) -> None:
        if not self._succeeds(partial(super()._switch, node), [node.selector]):
            cases = [([at] if at else None, partial(self.block, case.body)) for at, case in enumerate(node.cases)]
            self.b.switch(self.b.value(ZERO), cases)
