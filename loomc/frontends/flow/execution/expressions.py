"""Translates expressions to Python statements, one operation a line, so that none is nested and each has a place."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from loomc.frontends.flow import library, values
from loomc.frontends.flow.execution import kinds, shortcuts
from loomc.frontends.flow.execution.failures import MissingValue, Unavailable
from loomc.frontends.flow.execution.kinds import Kind
from loomc.frontends.flow.execution.machine import Machine
from loomc.frontends.flow.execution.shortcuts import Case, Operand
from loomc.frontends.flow.execution.writer import Site, Writer, mangle
from loomc.frontends.flow.operators import UNARY
from loomc.frontends.flow.parser import parse_expression
from loomc.frontends.kernels import nodes
from loomc.frontends.kernels.intrinsics import GENERATORS, TYPES
from loomc.support.diagnostics import CompileError, Source, Span, plural
from loomc.support.stack import recursive

PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]+?)(?::\.(\d{1,2}))?\}")
#: The last parameter of a pipeline's code: what flows into it. It is no name that a program can write.
SOURCE = "\N{RIGHTWARDS ARROW}"


class Scope(NamedTuple):
    """The names that some code binds for itself. The top level has none."""

    names: Container[str] = ()
    #: The uses that may come before the name is bound, and then mean the top level's. None is all of them.
    open: Container[nodes.Name] | None = ()
    kinds: Mapping[str, Kind] = {}
    #: The parameters that were given no value.
    unset: Container[str] = ()
    is_top_level: bool = False


class Expressions:
    def __init__(self, machine: Machine, scope: Scope, within: Site | None = None) -> None:
        self.machine, self.scope = machine, scope
        self.out = Writer()
        #: The nodes so far, each of which counts as a step.
        self.steps = 0
        self.temporaries = 0
        #: Whether the code may run often enough to repay the time that Python takes to compile shortcuts.
        self.is_hot = not scope.is_top_level
        #: The print whose placeholder is being translated.
        self._within = within

    # Writing

    def at(self, span: Span | None, diagnosis: str = "") -> None:
        self.out.site = self._within._replace(diagnosis=diagnosis) if self._within else Site(span, "", diagnosis)

    def temporary(self) -> str:
        self.temporaries += 1
        return f"t{self.temporaries}"

    def computed(self, text: str, kind: Kind = None) -> Operand:
        name = self.temporary()
        self.out.line(f"{name} = {text}")
        return Operand(name, kind)

    def applied(self, function: Callable[..., Any], *args: Operand) -> str:
        return f"{self.machine.constant(function)}({', '.join(each.text for each in args)})"

    def called(self, span: Span, function: Callable[..., Any], *args: Operand) -> Operand:
        self.at(span)
        return self.computed(self.applied(function, *args))

    def constant(self, value: object, kind: Kind = None) -> Operand:
        return Operand(self.machine.constant(value), kind)

    def cases(self, cases: Sequence[Case], general: str) -> None:
        """Write the first of some shortcuts whose conditions hold, or else the general statement."""
        keyword = "if"
        for checks, code in cases if self.is_hot else ():
            if not checks:
                general = code
                break
            self.out.line(f"{keyword} {' and '.join(checks)}: {code}")
            keyword = "elif"
        self.out.line(general if keyword == "if" else f"else: {general}")

    def failing(self, span: Span, message: str, *notes: str, error: type[CompileError] = CompileError) -> Operand:
        return self.raising(span, partial(error, message, None, *notes))

    def raising(self, span: Span, make: Callable[[], CompileError]) -> Operand:
        self.at(span)
        self.out.line(f"raise {self.applied(make)}")
        return self.constant(None)

    # Values and conditions

    def value(self, node: nodes.Expression) -> Operand:
        return self._as_value(self._expression(node))

    def each(self, operands: Sequence[nodes.Expression]) -> list[Operand]:
        return [self.value(each) for each in operands]

    def test(self, node: nodes.Expression) -> str:
        """A Python condition, for the next line."""
        return self._as_test(self._expression(node), node.span)

    def _as_value(self, operand: Operand) -> Operand:
        if operand.site is None:
            return operand
        self.out.site = operand.site
        return self.computed(f"1.0 if {operand.text} else 0.0", float)

    def _as_test(self, operand: Operand, span: Span) -> str:
        self.at(span)
        self.out.site = operand.site or self.out.site
        if operand.kind in (bool, int, float):
            return operand.text
        return f"({operand.text} if type({operand.text}) is float else {self.applied(values.truthy, operand)})"

    def _truth(self, text: str) -> Operand:
        return Operand(text, bool, site=self.out.site)

    @recursive
    def _expression(self, node: nodes.Expression) -> Operand:
        self.steps += 1
        if isinstance(node, nodes.Name):
            return self.read(node)
        if isinstance(node, nodes.Literal):
            given = values.of_literal(node.value)
            is_object = type(given) is str or (type(given) is float and given >= values.EXACT_FLOATS)
            return self.constant(given, type(given)) if is_object else shortcuts.literal(given)
        if isinstance(node, nodes.Call):
            return self.call(node)
        if isinstance(node, nodes.Binary):
            return self._chain(node)
        if isinstance(node, nodes.Unary):
            return self._unary(node)
        if isinstance(node, nodes.Index):
            return self.element(self.value(node.base), self.value(node.position), node.span)
        if isinstance(node, nodes.Member):
            return self.called(node.span, values.field, self.value(node.base), self.constant(node.text))
        if isinstance(node, nodes.Array):
            return self.computed(f"[{', '.join(each.text for each in self.each(node.elements))}]", list)
        if isinstance(node, nodes.Conditional):
            result = self.temporary()
            for header, branch in ((f"if {self.test(node.condition)}", node.then), ("else", node.otherwise)):
                with self.out.block(header):
                    self.out.line(f"{result} = {self.value(branch).text}")
            return Operand(result)
        if isinstance(node, nodes.Lambda):
            return self._lambda(node)
        return self._pipe(node)

    # Names

    def _is_variable(self, name: str) -> bool:
        return name in self.scope.names or name in self.machine.variables

    def may_be_unbound(self, node: nodes.Name) -> bool:
        return bool(self._within) or self.scope.open is None or node in self.scope.open

    def read(self, node: nodes.Name) -> Operand:
        name, machine = node.text, self.machine
        local, outer, kind = mangle("v", name), mangle("g", name), machine.kinds.get(name)
        self.at(node.span)
        if name in machine.unit.definitions and not isinstance(machine.unit.definitions[name], nodes.Struct):
            find = partial(machine.variable_or_function, name)
            # A loop may name a kernel for each dispatch, and only a variable could change what that means.
            outer, kind = self.applied(find if name in machine.variables else cache(find)), None
        if name not in self.scope.names:
            # It is copied, since a call further on in the expression may assign to it.
            return self.computed(outer, kind)
        if name in self.scope.unset:
            with self.out.block(f"if {local} is UNSET"):
                message = f"the parameter '{name}' has no value"
                self.failing(node.span, message, f"give it one with -D {name}=VALUE", error=MissingValue)
        if not self.may_be_unbound(node):
            return Operand(local, self.scope.kinds.get(name))
        self.out.unbound.add(local)
        return self.computed(f"{outer} if {local} is UNBOUND else {local}")

    def _peek(self, name: str) -> str:
        """A variable's value so far, which may be `UNBOUND`."""
        if name not in self.scope.names:
            return self.applied(partial(self.machine.peek, name))
        self.out.unbound.add(mangle("v", name))
        return mangle("v", name)

    def _lambda(self, node: nodes.Lambda) -> Operand:
        """It takes a copy of each variable around it that it mentions."""
        mentioned = {each.text for each in nodes.find(node.body, nodes.Name)}
        for each in nodes.find(node.body, nodes.Call):
            if each.name == "print":
                mentioned.update(re.findall(r"\w+", each.span.text))
        around = self.machine.variables if self.scope.is_top_level else self.scope.names
        captured = sorted(name for name in mentioned - {param.name for param in node.params} if name in around)
        make = self.machine.closure(node, captured, self.scope.unset, self._within)
        self.steps += len(captured)
        return self.computed(self.applied(make, *(Operand(self._peek(name)) for name in captured)))

    # Operators

    def _unary(self, node: nodes.Unary) -> Operand:
        if node.operator == "!":
            return self._truth(self.computed(f"not {self.test(node.operand)}").text)
        operand, function = self.value(node.operand), UNARY[node.operator]
        if operand.number is not None and node.operator == "-":
            return shortcuts.literal(function(operand.number))
        self.at(node.span)
        plain = operand.kind is float and node.operator == "-"
        kind = operand.kind if operand.kind in (int, float) else None
        return self.computed(f"-{operand.text}" if plain else self.applied(function, operand), kind)

    def _chain(self, node: nodes.Binary) -> Operand:
        spine, result = node.spine(), self.temporary()
        self.steps += len(spine)
        left, mark = self._expression(spine[0].left), self.temporaries
        for link in spine:
            if link.operator in ("&&", "||"):
                self.out.line(f"{result} = {self._as_test(left, link.span)}")
                with self.out.block(f"if {result}" if link.operator == "&&" else f"if not {result}"):
                    self.out.line(f"{result} = {self.test(link.right)}")
                left = self._truth(result)
            else:
                left = self._as_value(left)
                left = self.binary(link.operator, left, self.value(link.right), link.span, result)
            if left.text == result:
                self.temporaries = mark
        return left

    def binary(self, operator: str, a: Operand, b: Operand, span: Span, result: str) -> Operand:
        general = self.applied(self.machine.operators[operator], a, b)
        if operator in nodes.COMPARISONS:
            self.at(span, general)
            return self._truth(shortcuts.comparison(operator, a, b, general))
        self.at(span)
        self.cases(shortcuts.arithmetic(operator, result, a, b), f"{result} = {general}")
        return Operand(result, kinds.of_binary(operator, a.kind, b.kind))

    def element(self, container: Operand, index: Operand, span: Span) -> Operand:
        result, general = self.temporary(), self.applied(values.element, container, index)
        self.at(span, general)
        self.cases(shortcuts.load(result, container, index), f"{result} = {general}")
        return Operand(result)

    # Calls

    def call(self, node: nodes.Call) -> Operand:
        name, machine = node.name, self.machine
        definition = machine.unit.definitions.get(name)
        if isinstance(definition, nodes.Function):
            return self._unless_hidden(node, partial(self._defined, node, definition))
        if isinstance(definition, nodes.Pipeline) and machine.world and len(node.args) == len(definition.params) + 1:
            return self._pipe(nodes.Pipe(node.span, node.args[0], [node._replace(args=node.args[1:])]))
        if definition is not None:
            return self._defined(node, definition, self.each(node.args))
        if name not in machine.builtins and (name in TYPES or name in GENERATORS or machine.unit.type_name(name)):
            return self.called(node.span, partial(machine.annotations.convert, name), *self.each(node.args))
        if name == "try" and len(node.args) == 1:
            return self._try(node.args[0])
        if name == "print":
            return self._print(node)
        if name not in machine.builtins:
            if isinstance(node.callee, nodes.Name) and not self._is_variable(name):
                return self.raising(node.callee.span, partial(machine.unknown_function, name))
            return self._indirect(self.value(node.callee), self.each(node.args), node.span)
        return self._unless_hidden(node, partial(self._builtin, node))

    def _may_hold_function(self, node: nodes.Call) -> bool:
        known = self.scope.kinds if node.name in self.scope.names else self.machine.kinds
        return isinstance(node.callee, nodes.Name) and self._is_variable(node.name) and not known.get(node.name)

    def _unless_hidden(self, node: nodes.Call, call: Callable[[Sequence[Operand]], Operand]) -> Operand:
        """A variable hides a function or a builtin only while it holds one, so `let len = len(a)` does no harm."""
        args = self.each(node.args)
        if not self._may_hold_function(node):
            return call(args)
        held = self.computed(self._peek(node.name))
        with self.out.block(f"if {self.applied(values.is_callable, held)}"):
            self.out.line(f"{held.text} = {self._indirect(held, args, node.span).text}")
        with self.out.block("else"):
            self.out.line(f"{held.text} = {call(args).text}")
        return held

    def _invoke(self, code: str, args: Sequence[Operand], span: Span) -> Operand:
        self.at(span)
        return self.computed(f"{code}({', '.join(['d + 1', *(each.text for each in args)])})")

    def _indirect(self, function: Operand, args: Sequence[Operand], span: Span) -> Operand:
        return self._invoke(self.applied(self.machine.code_of, function, Operand(str(len(args)))), args, span)

    def _defined(self, node: nodes.Call, definition: nodes.Definition, args: Sequence[Operand]) -> Operand:
        name, machine, count = node.name, self.machine, len(node.args)
        if nodes.is_kernel(definition) and not machine.world:
            return self.failing(
                node.callee.span, f"'{name}' is a kernel, so it cannot run at compile time", error=Unavailable
            )
        wanted = len(definition.params) + isinstance(definition, nodes.Pipeline)
        if count != wanted and isinstance(definition, nodes.Struct):
            return self.failing(node.span, f"{name} needs {plural(wanted, 'field')}, not {count}")
        if count != wanted:
            return self.failing(node.span, f"'{name}' takes {plural(wanted, 'argument')}, not {count}")
        if isinstance(definition, nodes.Struct):
            return self.called(node.span, partial(machine.annotations.construct, definition), *args)
        if machine.world and nodes.is_kernel(definition):
            return self.called(node.span, partial(machine.world.launch, values.KernelName(name)), *args)
        return self._invoke(machine.function(definition), args, node.span)

    def _builtin(self, node: nodes.Call, args: Sequence[Operand]) -> Operand:
        name, machine = node.name, self.machine
        if complaint := library.wrong_arity(name, machine.builtins[name], len(args)):
            return self.failing(node.span, complaint)
        result, is_ordinary = self.temporary(), name in library.BUILTINS
        self.at(node.span)
        if not is_ordinary or name in library.CALLING:
            self._announce()
        general = f"{result} = {self.applied(machine.builtin(name), *args)}"
        self.cases(shortcuts.builtin(name, result, args), general)
        return Operand(result, kinds.of_builtin(name, [each.kind for each in args]))

    def _announce(self) -> None:
        """Tell the interpreter where the program is, for a builtin that asks or calls back."""
        self.out.line(f"M.span = {self.machine.constant(self.out.site.span)}; M.depth = d")

    def _try(self, attempt: nodes.Expression) -> Operand:
        result = self.temporary()
        with self.out.block("try"):
            self.out.line(f"{result} = {self.applied(values.outcome, self.value(attempt))}")
        self.out.line("except Exception as error:")
        self.out.line(f" if ({result} := M.caught(error)) is None: raise")
        return Operand(result)

    def _pipe(self, node: nodes.Pipe) -> Operand:
        if not self.machine.world:
            return self.failing(node.span, "a pipeline cannot run at compile time", error=Unavailable)
        source = self.value(node.source)
        stages = self.stages(node.stages, source)
        self.at(node.span)
        self._announce()
        return self.computed(self.applied(self.machine.world.pipe, source, stages))

    def stages(self, stages: Sequence[nodes.Call], source: Operand) -> Operand:
        """A list of each stage with its arguments' values. Pipelines are written out."""
        listed = self.computed("[]")
        for stage in map(self._unmapped, stages):
            args, definition = self.each(stage.args), self.machine.unit.definitions.get(stage.name)
            if not isinstance(definition, nodes.Pipeline):
                held = Operand(self._peek(stage.name) if self._may_hold_function(stage) else "None")
                self.at(stage.span)
                self.out.line(f"{listed.text}.append({self.applied(partial(values.Stage.of, stage), held, *args)})")
            elif len(args) == len(definition.params):
                args = [
                    arg if param.type else self.computed(self.applied(values.stage_argument, arg, source))
                    for param, arg in zip(definition.params, args, strict=True)
                ]
                written = self._invoke(self.machine.function(definition), [*args, source], stage.span)
                self.out.line(f"{listed.text} += {written.text}")
            else:
                wanted = plural(len(definition.params), "argument")
                self.failing(stage.span, f"'{stage.name}' takes {wanted}, not {len(args)}")
        return listed

    def _unmapped(self, stage: nodes.Call) -> nodes.Call:
        """`map(sqrt)` is the stage `sqrt`, though a builtin is no value."""
        function = stage.args[0] if stage.name == "map" and len(stage.args) == 1 else None
        if not isinstance(function, nodes.Name) or "map" in self.machine.unit.definitions:
            return stage
        return stage if self._is_variable(function.text) else nodes.Call(stage.span, function, [])

    def _print(self, node: nodes.Call) -> Operand:
        first = node.args[0] if len(node.args) == 1 else None
        if not isinstance(first, nodes.Literal) or not isinstance(first.value, str):
            return self.called(node.span, partial(self.machine.print, " "), *self.each(node.args))
        pieces, end = [], 0
        for match in PLACEHOLDER.finditer(first.value):
            pieces += [self.constant(first.value[end : match.start()]), self._placeholder(match, first.span)]
            end = match.end()
        return self.called(node.span, partial(self.machine.print, ""), *pieces, self.constant(first.value[end:]))

    def _placeholder(self, match: re.Match[str], span: Span) -> Operand:
        """The text for `{expression}` or `{expression:.digits}`. Other braces stand for themselves."""
        try:
            expression = parse_expression(Source("", match[1] or ""))
        except CompileError:
            return self.constant(match[0] if match[1] else match[0][0])
        outer, self._within = self._within, self._within or Site(span, match[0])
        value = self.value(expression)
        self.at(span)
        self._within = outer
        digits = [Operand(str(int(match[2])))] if match[2] else []
        return self.computed(self.applied(values.show_rounded if digits else values.show, value, *digits))
