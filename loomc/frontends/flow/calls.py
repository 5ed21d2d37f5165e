"""Checks the calls in host code without running it: that each function exists, and takes that many arguments.

It reports only what is sure to fail if it runs. A variable may hold any function, so a call of one is never wrong.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from loomc.frontends.flow import library
from loomc.frontends.flow.execution.expressions import PLACEHOLDER
from loomc.frontends.flow.execution.kinds import declared_in
from loomc.frontends.flow.loader import Unit
from loomc.frontends.flow.parser import parse_expression
from loomc.frontends.flow.pipelines import OPERATOR_STAGES, WHOLE_ARRAY_STAGES
from loomc.frontends.kernels import intrinsics, nodes
from loomc.frontends.request import Runner
from loomc.frontends.typed import builtins
from loomc.support.diagnostics import MOST_ERRORS, CompileError, Source, Span, plural, suggest
from loomc.support.reachability import reachable

_STAGES = {*OPERATOR_STAGES, *WHOLE_ARRAY_STAGES, "negate", "map", "min", "max"}


class Calls:
    def __init__(self, unit: Unit, at_hand: Mapping[str, library.Builtin], runner: Callable[[], Runner]) -> None:
        """`at_hand` are the builtins that need no `runner`."""
        self.unit, self.report, self.at_hand, self.runner = unit, unit.report, at_hand, runner
        self.globals = declared_in(unit.statements)
        #: Whether the code at hand may count on functions that the file's users define.
        self._is_open = False
        self._refused: set[str] = set()
        #: Each takes time in proportion to the program, so only the first few are made.
        self._suggestions: dict[str, str | None] = {}

    def check(self, has_kernels: bool) -> None:
        """The top level, the file's own functions, and those of its modules that these may call."""
        definitions = self.unit.definitions

        def mentioned(name: str) -> list[str]:
            return self._code(definitions[name]) if not nodes.is_kernel(definitions[name]) else []

        own = [name for name, each in definitions.items() if self.unit.is_own(each)]
        used = self._code(self.unit.statements)
        statements = [*filter(self.unit.is_own, self.unit.statements)]
        self._is_open = not has_kernels and all(isinstance(each, nodes.Let) for each in statements)
        self._is_open &= definitions.keys().isdisjoint(each.name for each in nodes.find(statements, nodes.Call))
        for name in reachable([*used, *own], mentioned):
            if isinstance(definitions[name], nodes.Pipeline):
                self._code(definitions[name])

    def _code(self, root: Any) -> list[str]:
        """Returns the definitions that it mentions."""
        found = [*_walk(root)]
        local = {node.name for node, _ in found if isinstance(node, (nodes.Let, nodes.For, nodes.Param))}
        piped = (node for node, _ in found if isinstance(node, (nodes.Pipe, nodes.Pipeline)))
        stages = {id(stage) for node in piped for stage in node.stages}
        tries = (node.args for node, _ in found if isinstance(node, nodes.Call) and node.name == "try")
        tried = {id(node) for args in tries for node in nodes.walk(args)}
        for node, within in found:
            if isinstance(node, nodes.Call) and not self._is_indirect(node, local):
                self._call(node, id(node) in stages, id(node) in tried, within)
        names = (node.text for node, _ in found if isinstance(node, (nodes.Name, nodes.Member)))
        return [name for name in dict.fromkeys(names) if name in self.unit.definitions]

    def _is_indirect(self, node: nodes.Call, local: Container[str]) -> bool:
        """In `a.f()`, `a` is a module unless it is a variable."""
        callee = node.callee
        if isinstance(callee, nodes.Member) and node.name not in self.unit.definitions:
            callee = callee.base
        return not isinstance(callee, nodes.Name) or callee.text in local or callee.text in self.globals

    def _call(self, node: nodes.Call, is_stage: bool, is_tried: bool, within: Span | None) -> None:
        """A program may `try` a call to find out whether it works, so there an error is only a warning."""
        name, report = node.name, self.report
        if name in ("print", "try") or (is_stage and name in _STAGES) or self.unit.may_be_left_out(name):
            return
        definition, builtin = self.unit.definitions.get(name), self.at_hand.get(name)
        if not (definition or builtin or name in intrinsics.NAMES):
            builtin = self.runner().builtins.get(name)
            if builtin is None:
                self._unknown(name, within or node.callee.span, is_stage, is_tried)
                return
        if not is_stage and (problem := _wrong_count(node, definition, builtin)):
            span = within or node.span
            report.warn(problem, span) if is_tried else report.error(CompileError(problem, span))

    def _unknown(self, name: str, span: Span, is_stage: bool, is_tried: bool) -> None:
        runner, report = self.runner(), self.report
        is_foreign = name in self.unit.foreign
        if reason := f"'{name}' is out of scope: loomc run has no foreign functions" * is_foreign or runner.refusal(
            name
        ):
            if name not in self._refused:
                self._refused.add(name)
                report.warn(reason, span)
            return
        problem = f"unknown {'stage' if is_stage else 'function'} '{name}'"
        if name not in self._suggestions and len(self._suggestions) < MOST_ERRORS:
            known = [*self.unit.definitions, *runner.builtins, "print", *(_STAGES if is_stage else ())]
            self._suggestions[name] = suggest(name, known)
        near = self._suggestions.get(name)
        if is_tried:
            report.warn(problem, span, near)
        elif self._is_open:
            report.violation(problem, span, near, "this file is a library, so a program that uses it may define that")
        else:
            report.error(CompileError(problem, span, near))


def _wrong_count(node: nodes.Call, definition: nodes.Definition | None, builtin: library.Builtin | None) -> str | None:
    name, count = node.name, len(node.args)
    if definition is None:
        # A kernel may be what calls this code, and there the name may have other parameters.
        shared = builtins.BUILTINS.get(intrinsics.SHARED.get(name, ""))
        in_kernel = intrinsics.OWN[name][0] if name in intrinsics.OWN else shared and len(shared.params)
        return library.wrong_arity(name, builtin, count) if builtin and count != in_kernel else None
    wanted = len(definition.params) + isinstance(definition, nodes.Pipeline)
    if isinstance(definition, nodes.Struct):
        # A kernel's struct is zero without arguments.
        return None if count in (0, wanted) else f"{name} needs {plural(wanted, 'field')}, not {count}"
    return None if count == wanted else f"'{name}' takes {plural(wanted, 'argument')}, not {count}"


def _walk(root: Any) -> Iterator[tuple[Any, Span | None]]:
    """Every node, and those of print's placeholders, each with the string that holds it."""
    for node in nodes.walk(root):
        yield node, None
        args: Sequence[Any] = node.args if isinstance(node, nodes.Call) and node.name == "print" else ()
        if len(args) == 1 and isinstance(args[0], nodes.Literal) and isinstance(args[0].value, str):
            for match in PLACEHOLDER.finditer(args[0].value):
                if "(" in (match[1] or "") and "try" not in match[1]:
                    with suppress(CompileError):
                        yield from ((each, args[0].span) for each in nodes.walk(parse_expression(Source("", match[1]))))
