"""Goes on after an error in a .flow file's kernels, for `loomc check`.

A name whose binding has failed is poisoned: whatever uses it fails too, but silently. An error counts only once type
inference has settled, in its function and in every caller, so errors travel up in a `FollowOnError` until then.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from copy import copy
from functools import partial
from typing import Any, TypeVar

from loomc.dialects import loom
from loomc.frontends.flow.kernels import FlowKernels
from loomc.frontends.flow.loader import Unit
from loomc.frontends.flow.printing import Printing
from loomc.frontends.kernels import intrinsics, nodes, tile_builtins
from loomc.frontends.kernels.inference import Hints, Inferring
from loomc.frontends.request import Request
from loomc.frontends.typed.operands import Progress
from loomc.frontends.typed.pragmas import Bound
from loomc.frontends.typed.program import Program
from loomc.frontends.typed.terms import Const, Ref, Term
from loomc.ir import BOOL, Type
from loomc.support.diagnostics import MOST_ERRORS, CompileError, FatalError, FollowOnError, Span, causes_of

_T = TypeVar("_T")


class _Recovering(Printing):
    module: RecoveringKernels

    def __init__(self, module: Any, b: Inferring) -> None:
        super().__init__(module, b)
        self._poisoned: set[str] = set()
        self._progress = Progress(self._operands)

    def _operands(self, node: Any) -> Sequence[nodes.Expression]:
        """An argument is sure to be a kernel's value only if the function is one that a kernel can call."""
        if isinstance(node, nodes.Call):
            is_known = node.name in self.module.definitions or node.name in intrinsics.NAMES
            return node.args if is_known and node.name not in ("bitcast", *tile_builtins.NAMES) else ()
        parts = node.elements if isinstance(node, nodes.Array) else () if isinstance(node, nodes.Lambda) else node
        return [each for each in parts if isinstance(each, nodes.Expression)]

    def _succeeds(self, build: Callable[[], object], operands: Sequence[nodes.Expression]) -> bool:
        self._progress.restart()
        names, pipelines = self.names, self._pipelines[:]
        if self.b.attempt(lambda: [build()]):
            return True
        for operand in self._progress.unchecked(operands):
            self.names, self._pipelines = names, pipelines[:]
            self.b.attempt(partial(self.expression, operand))
        self.names, self._pipelines = names, pipelines
        return False

    def _refuse_if_left_out(self, name: str) -> None:
        if self.module.unit.may_be_left_out(name):
            raise FollowOnError

    def function(self, node: nodes.Function, args: Sequence[Term | Ref]) -> None:
        self._poisoned.update(self.module.failed_params.get(node.span, ()))
        super().function(node, args)

    def type(self, node: nodes.Type, buffer: bool = False) -> Type:
        if isinstance(node, nodes.NamedType):
            self._refuse_if_left_out(node.text)
        return super().type(node, buffer)

    def expression(self, node: nodes.Expression) -> Term | Ref:
        self._progress.enter(node.span)
        if isinstance(node, nodes.Name) and node.text in self._poisoned:
            raise FollowOnError
        if isinstance(node, nodes.Name) and node.text not in self.names:
            self._refuse_if_left_out(node.text)
        return super().expression(node)

    def call(self, node: nodes.Call, first: Sequence[Term] = ()) -> Term | None:
        self._refuse_if_left_out(node.name)
        return super().call(node, first)

    def bind(self, name: str, meaning: Term | Ref, span: Span, mutable: bool) -> None:
        super().bind(name, meaning, span, mutable)
        if name not in self.long_lived:
            self._poisoned.discard(name)

    def statement(self, node: nodes.Statement | Bound) -> None:
        is_simple = isinstance(node, (nodes.Let, nodes.Assign, nodes.Call, nodes.Jump))
        if self._succeeds(partial(super().statement, node), self._operands(node) if is_simple else ()):
            return
        if isinstance(node, (nodes.Let, nodes.For)):
            self._poisoned.add(node.name)
        if isinstance(node, nodes.For):
            self.statement(nodes.While(node.span, nodes.Name(node.span, node.name), node.body))
        elif isinstance(node, (nodes.Jump, nodes.If, nodes.While)):
            self.b.abandon()

    def test(self, node: nodes.Expression) -> Term:
        test, found = super().test, []
        self._succeeds(lambda: found.append(self.b.coerce(test(node), BOOL, "a condition")), [node])
        return found[0] if found else self.b.value(Const(BOOL, True))


class RecoveringKernels(FlowKernels):
    lowering = _Recovering

    def __init__(self, unit: Unit, program: Program, request: Request) -> None:
        super().__init__(unit, program, request)
        self.constants.quiet = True
        #: By its kernel's place.
        self.failed_params: dict[Span, list[str]] = {}
        self._failures: dict[Hashable, list[CompileError]] = {}

    def _once(self, key: Hashable, build: Callable[[], _T]) -> _T:
        """What has failed is not built again. Callers add notes to its errors, so each gets its own."""
        if key in self._failures:
            raise FollowOnError(map(copy, self._failures[key]))
        try:
            return build()
        except CompileError as error:
            if not isinstance(error, FatalError):
                self._failures[key] = [*map(copy, causes_of(error))]
            raise

    def instance(self, key: Hashable, build: Callable[[], _T]) -> _T:
        return self._once((self.at_top_level, key), build)

    def constant(self, name: nodes.Name) -> Term | Ref | None:
        return self._once(name.text, partial(super().constant, name))

    def evaluate(self, let: nodes.Let) -> Term | Ref:
        if not self.unit.is_whole and not self._is_plain(let):
            raise FollowOnError
        return super().evaluate(let)

    def infer(
        self,
        function: loom.FuncOp,
        params: Callable[[Hints], Iterable[Type]],
        build: Callable[[Inferring], _T],
        given: Hints | None = None,
    ) -> _T:
        """A function is first built just as it is for compiling, so that checking refuses the same ones."""
        errors: list[CompileError] = []
        for each in (build, partial(_collecting, build)):
            try:
                result = super().infer(function, params, each, given)
                if each is build:
                    return result
            except FatalError:
                raise
            except CompileError as error:
                errors += causes_of(error)
        raise FollowOnError(errors)

    def kernel(self, node: nodes.Function) -> None:
        """If its heading is at fault, each part of that is checked by itself, and the body with those that pass."""
        bare = node._replace(params=[], returns=None, body=[], workgroup=[])
        if self._builds(node):
            return
        if not self._builds(node._replace(body=[])):
            self._builds(bare._replace(workgroup=node.workgroup))
            failed = [each.name for each in node.params if not self._builds(bare._replace(params=[each]))]
            self.failed_params[node.span] = failed
            self._builds(
                bare._replace(params=[each for each in node.params if each.name not in failed], body=node.body)
            )
        raise FollowOnError

    def _builds(self, node: nodes.Function) -> bool:
        with self.program.report.recovering():
            super().kernel(node)
            return True
        return False

    def stream(self, node: nodes.Let) -> None:
        """`loomc run` computes the arguments of stages on the host, where they may use what no kernel can."""
        assert isinstance(node.value, nodes.Pipe)
        stages, lets = node.value.stages, self.constants.lets
        args = [arg for stage in stages for arg in stage.args if not isinstance(arg, nodes.Lambda)]
        called = [each.name for each in stages] + [
            arg.text for each in stages if each.name == "map" for arg in each.args if isinstance(arg, nodes.Name)
        ]
        needs_host = any(nodes.find(args, nodes.Call)) or any(nodes.find(args, nodes.Index))
        if not needs_host and not any(nodes.find(args, nodes.Member)) and lets.keys().isdisjoint(called):
            super().stream(node)


def _collecting(build: Callable[[Inferring], _T], b: Inferring) -> _T:
    """One round of inference that goes past errors, and raises them all at its end."""
    errors: dict[object, CompileError] = {}
    failed = False

    def collect(error: CompileError) -> None:
        nonlocal failed
        failed = True
        for cause in causes_of(error):
            errors.setdefault(cause.diagnostic.where, cause)
        if len(errors) > MOST_ERRORS:
            raise FollowOnError(errors.values())

    b.on_error = collect
    results = b.attempt(lambda: [build(b)])
    if failed or not results:
        raise FollowOnError(errors.values())
    return results[0]
