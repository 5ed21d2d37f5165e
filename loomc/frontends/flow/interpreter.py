"""Runs .flow programs, by turning each node into a Python closure."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from loomc import limits
from loomc.diagnostics import CompileError, Note, Source, Span, plural, suggest
from loomc.frontends.flow import library, values
from loomc.frontends.flow.annotations import Annotations
from loomc.frontends.flow.loader import Unit
from loomc.frontends.flow.parser import parse_expression
from loomc.frontends.flow.values import Fault, Record, Sized, truthy
from loomc.frontends.kernels import nodes
from loomc.frontends.kernels.intrinsics import GENERATORS, TYPES

Frame = dict[str, Any]
#: An expression gives its value. A statement gives None, or the way in which it leaves its block.
Code = Callable[[Frame], Any]

_BREAK, _CONTINUE = object(), object()
_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]+?)(?::\.(\d{1,2}))?\}")
_MOST_NOTES = 5


class Stopped(CompileError):
    """The program went past a limit. `try` does not catch this."""


class Unavailable(CompileError):
    """The program called a builtin that it can have only when it is run for its own sake."""


class MissingValue(CompileError):
    """The program used a parameter that is `UNSET`."""


#: The value of a parameter that was given none, which is an error only if it is used.
UNSET = object()


class Interpreter:
    """A function has one scope. It reads and assigns the module's names unless it has bound its own."""

    def __init__(
        self, unit: Unit, builtins: Mapping[str, library.Builtin], names: Frame, output: Callable[[str], object]
    ) -> None:
        self.unit = unit
        self.builtins = builtins
        self.globals = names
        self.globals.setdefault("none", None)
        self.output = output
        #: The place of the builtin call that is running.
        self.span: Span | None = None
        self._steps = limits.FLOW_STEPS
        self._nodes = 0
        self._depth = 0
        self._bodies: dict[str, tuple[Code, int]] = {}
        self.annotations = Annotations(unit, self.evaluate, lambda steps: self.spend(steps, self.span))
        self._global_types = {each.name: each.type for each in unit.statements if isinstance(each, nodes.Let)}
        #: The declared type of each name that the code being translated has bound so far.
        self._types: dict[str, nodes.Type | None] = {}

    def run(self, statement: nodes.Statement) -> bool:
        """Run a top-level statement, and say whether the program goes on."""
        if isinstance(statement, nodes.Let) and statement.type and statement.value:
            # A constant of a type that only kernels have is an error only if the program uses it.
            value = self.evaluate(statement.value)
            try:
                self.globals[statement.name] = self.declared(value, statement)
            except Stopped:
                raise
            except CompileError as error:
                self.globals[statement.name] = error
            self._types[statement.name] = statement.type
            return True
        return self._statement(statement)(self.globals) is None

    def evaluate(self, expression: nodes.Expression) -> Any:
        return self._expression(expression)(self.globals)

    def declared(self, value: Any, let: nodes.Let) -> Any:
        return self._as(value, let.type, f"the value of '{let.name}'", let.span)

    def _as(self, value: Any, wanted: nodes.Type | None, role: str, span: Span) -> Any:
        try:
            return value if value is UNSET else self.annotations.declared(value, wanted, role)
        except Fault as fault:
            raise CompileError(str(fault), span) from None

    def spend(self, steps: int, span: Span | None) -> None:
        self._steps -= steps
        if self._steps < 0:
            raise Stopped(f"stopped after {limits.FLOW_STEPS:,} steps at compile time: does this ever end?", span)

    def call(self, function: nodes.Function, args: Sequence[Any], span: Span) -> Any:
        if function.name not in self._bodies:
            outer, self._types = self._types, {param.name: param.type for param in function.params}
            self._bodies[function.name] = self._weighed(lambda: self._block(function.body))
            self._types = outer
        body, weight = self._bodies[function.name]
        outcome = self._enter(f"'{function.name}'", function.params, args, {}, body, weight, span)
        result = None if outcome is None else outcome[0]
        return (
            self._as(result, function.returns, f"the result of '{function.name}'", span) if function.returns else result
        )

    def _enter(
        self,
        name: str,
        params: Sequence[nodes.Param],
        args: Sequence[Any],
        frame: Frame,
        body: Code,
        weight: int,
        span: Span,
    ) -> Any:
        if len(args) != len(params):
            raise CompileError(f"{name} takes {plural(len(params), 'argument')}, not {len(args)}", span)
        if self._depth >= limits.FLOW_CALL_DEPTH:
            raise Stopped(f"calls are nested more than {limits.FLOW_CALL_DEPTH} deep: does this ever end?", span)
        self.spend(weight + 10, span)
        for param, arg in zip(params, args, strict=True):
            frame[param.name] = self._as(arg, param.type, f"argument '{param.name}'", span) if param.type else arg
        self._depth += 1
        try:
            return body(frame)
        except CompileError as error:
            notes = error.diagnostic.notes
            if len(notes) < _MOST_NOTES and span != error.diagnostic.where and all(span != note.span for note in notes):
                error.add(Note(f"in this call of {name}", span))
            raise
        finally:
            self._depth -= 1

    def _weighed(self, build: Callable[[], Code]) -> tuple[Code, int]:
        """Some code, and how many steps one run of it counts as."""
        before = self._nodes
        return build(), self._nodes - before + 1

    # Statements

    def _block(self, statements: Iterable[nodes.Statement]) -> Code:
        codes = [self._statement(each) for each in statements]

        def block(frame: Frame) -> Any:
            for code in codes:
                if (outcome := code(frame)) is not None:
                    return outcome
            return None

        return block

    def _statement(self, node: nodes.Statement) -> Code:
        self._nodes += 1
        if isinstance(node, nodes.Let):
            if node.value is None:
                return _failing("only a kernel can declare a variable by its type alone", node.span)
            name, value = node.name, self._expression(node.value)
            self._types[name] = node.type
            if node.type:
                return lambda frame: frame.__setitem__(name, self.declared(value(frame), node))
            return lambda frame: frame.__setitem__(name, value(frame))
        if isinstance(node, nodes.Assign):
            return self._assign(node)
        if isinstance(node, nodes.Call):
            call = self._expression(node)
            return lambda frame: (call(frame), None)[1]
        if isinstance(node, nodes.If):
            return self._if(node)
        if isinstance(node, (nodes.While, nodes.For)):
            return self._loop(node)
        if isinstance(node, nodes.Jump) and node.keyword == "return":
            result = self._expression(node.value) if node.value else lambda frame: None
            return lambda frame: (result(frame),)
        outcome = {"break": _BREAK, "continue": _CONTINUE}[node.keyword] if isinstance(node, nodes.Jump) else None
        return lambda frame: outcome

    def _assign(self, node: nodes.Assign) -> Code:
        target, names, operator = node.target, self.globals, node.operator
        if isinstance(target, nodes.Name):
            name = target.text
            value = self._expression(nodes.Binary(node.span, operator, target, node.value) if operator else node.value)
            declared = self._types.get(name, self._global_types.get(name))

            def assign(frame: Frame) -> None:
                scope = frame if name in frame else names
                if name not in scope:
                    raise CompileError(
                        f"'{name}' is not declared",
                        target.span,
                        suggest(name, [*frame, *names]) or f"declare it with let mut {name} = ...",
                    )
                new = value(frame)
                scope[name] = (
                    self._as(new, declared, f"the value of '{name}'", node.span)
                    if declared
                    else _replacing(scope[name], new)
                )

            return assign
        if not isinstance(target, nodes.Index):
            return _failing("a struct's fields cannot change", target.span)

        def update(container: Any, index: Any, new: Any) -> None:
            if operator:
                new = values.BINARY[operator](values.element(container, index), new)
            elif type(new) is int and type(container) is list:
                new = _replacing(values.element(container, index), new)
            values.set_element(container, index, self.annotations.element(container, new))

        return self._applying(update, [target.base, target.position, node.value], target.span)

    def _condition(self, node: nodes.Expression) -> Code:
        return self._applying(truthy, [node], node.span)

    def _if(self, node: nodes.If) -> Code:
        clauses = [(self._condition(test), self._block(body)) for test, body in node.clauses]
        otherwise = self._block(node.otherwise)

        def choose(frame: Frame) -> Any:
            for test, body in clauses:
                if test(frame):
                    return body(frame)
            return otherwise(frame)

        return choose

    def _loop(self, node: nodes.While | nodes.For) -> Code:
        before = self._nodes
        name = node.name if isinstance(node, nodes.For) else None
        if isinstance(node, nodes.While):
            test = self._condition(node.condition)
            items: Code = lambda frame: iter(lambda: test(frame), False)  # noqa: E731
        elif (
            isinstance(node.source, nodes.Call) and node.source.name == "range" and "range" not in self.unit.definitions
        ):
            if not 1 <= len(node.source.args) <= 3:
                return _failing("range takes 1 to 3 arguments", node.source.span)
            items = self._applying(library.count_from, node.source.args, node.source.span)
        else:
            items = self._applying(
                lambda each: each if type(each) is str else values.expect(each, list), [node.source], node.source.span
            )
        if name:
            self._types[name] = None
        body = self._block(node.body)
        weight, span = self._nodes - before + 2, node.span

        def loop(frame: Frame) -> Any:
            try:
                for item in items(frame):
                    self.spend(weight, span)
                    if name:
                        frame[name] = item
                    outcome = body(frame)
                    if outcome is not None and outcome is not _CONTINUE:
                        return None if outcome is _BREAK else outcome
            except Fault as fault:
                raise CompileError(str(fault), span) from None
            return None

        return loop

    # Expressions

    def _applying(self, function: Callable[..., Any], operands: Sequence[nodes.Expression], span: Span) -> Code:
        codes = [self._expression(each) for each in operands]

        def apply(frame: Frame) -> Any:
            try:
                return function(*[code(frame) for code in codes]) if len(codes) != 1 else function(codes[0](frame))
            except Fault as fault:
                raise CompileError(str(fault), span) from None

        return apply

    def _expression(self, node: nodes.Expression) -> Code:
        self._nodes += 1
        if isinstance(node, nodes.Literal):
            given = node.value
            constant = (
                given if isinstance(given, str) else values.wrap(given) if type(given) is int else values.f32(given)
            )
            return lambda frame: constant
        if isinstance(node, nodes.Name):
            return self._name(node)
        if isinstance(node, nodes.Binary):
            return self._binary(node)
        if isinstance(node, nodes.Call):
            return self._call(node)
        if isinstance(node, nodes.Unary):
            return self._applying(values.UNARY[node.operator], [node.operand], node.span)
        if isinstance(node, nodes.Index):
            return self._applying(values.element, [node.base, node.position], node.span)
        if isinstance(node, nodes.Member):
            return self._applying(lambda record: values.field(record, node.text), [node.base], node.span)
        if isinstance(node, nodes.Array):
            return self._applying(lambda *elements: list(elements), node.elements, node.span)
        if isinstance(node, nodes.Conditional):
            test, then, otherwise = (
                self._condition(node.condition),
                self._expression(node.then),
                self._expression(node.otherwise),
            )
            return lambda frame: then(frame) if test(frame) else otherwise(frame)
        if isinstance(node, nodes.Lambda):
            body, weight = self._weighed(lambda: self._expression(node.body))

            def capture(frame: Frame) -> Any:
                own = {} if frame is self.globals else frame
                return lambda *args: self._enter(
                    "this function", node.params, args, dict(own), body, weight + len(own), node.span
                )

            return capture
        return _failing("a pipeline cannot run at compile time", node.span)

    def _name(self, node: nodes.Name) -> Code:
        name, names = node.text, self.globals

        def read(frame: Frame) -> Any:
            try:
                value = frame[name] if name in frame else names[name]
            except KeyError:
                function = self.unit.definitions.get(name)
                if isinstance(function, nodes.Function) and not nodes.is_kernel(function):
                    return lambda *args: self.call(function, args, node.span)
                if function and nodes.is_kernel(function):
                    return values.KernelName(name)
                raise CompileError(f"unknown name '{name}'", node.span, suggest(name, [*frame, *names])) from None
            if isinstance(value, CompileError):
                raise CompileError(value.diagnostic.message, node.span)
            if value is UNSET:
                raise MissingValue(
                    f"the parameter '{name}' has no value", node.span, f"give it one with -D {name}=VALUE"
                )
            return value

        return read

    def _binary(self, node: nodes.Binary) -> Code:
        spine = node.spine()
        first = self._expression(spine[0].left)
        links = [
            (values.BINARY.get(each.operator), each.operator == "||", self._expression(each.right), each.span)
            for each in spine
        ]
        self._nodes += len(links)

        def evaluate(frame: Frame) -> Any:
            value = first(frame)
            for apply, deciding, right, span in links:
                try:
                    if apply is None:
                        value = float(deciding if truthy(value) == deciding else truthy(right(frame)))
                    elif type(value := apply(value, right(frame))) is str:
                        self.spend(len(value) >> 6, span)
                except Fault as fault:
                    raise CompileError(str(fault), span) from None
            return value

        return evaluate

    def _call(self, node: nodes.Call) -> Code:
        name, span = node.name, node.span
        definition = self.unit.definitions.get(name)
        if definition is not None and nodes.is_kernel(definition):
            return _failing(f"'{name}' is a kernel, so it cannot run at compile time", node.callee.span)
        if isinstance(definition, nodes.Function):
            return self._applying(lambda *args: self.call(definition, args, span), node.args, span)
        if isinstance(definition, nodes.Struct):
            fields = definition.params
            if len(fields) != len(node.args):
                return _failing(f"{name} needs {plural(len(fields), 'field')}, not {len(node.args)}", span)

            def construct(*args: Any) -> Record:
                pairs = zip(fields, args, strict=True)
                return Record(
                    name, {f.name: self.annotations.declared(arg, f.type, f"member '{f.name}'") for f, arg in pairs}
                )

            return self._applying(construct, node.args, span)
        if name in TYPES or name in GENERATORS or self.unit.type_name(name):
            return self._applying(partial(self.annotations.convert, name), node.args, span)
        if name == "try" and len(node.args) == 1:
            return self._try(self._expression(node.args[0]))
        if name == "print":
            return self._print(node)
        if name in self.builtins:
            return self._applying(self._builtin(name, span), node.args, span)
        indirect = self._applying(lambda function, *args: function(*args), [node.callee, *node.args], span)
        callee = self._expression(node.callee)

        def call_value(frame: Frame) -> Any:
            if isinstance(node.callee, nodes.Name) and name not in frame and name not in self.globals:
                raise self.unknown_function(node)
            if not callable(callee(frame)):
                raise CompileError("this is not a function", node.callee.span)
            return indirect(frame)

        return call_value

    def unknown_function(self, node: nodes.Call) -> CompileError:
        name = node.name
        if name in self.unit.foreign or is_host_builtin(name):
            note = "the compiler runs a program only to build its kernels: it has no files or devices"
            return Unavailable(f"'{name}' is not available at compile time", node.callee.span, note)
        return CompileError(
            f"unknown function '{name}'",
            node.callee.span,
            suggest(name, [*self.unit.definitions, *self.builtins, "print"]),
        )

    def _builtin(self, name: str, span: Span) -> library.Builtin:
        function, cheap = self.builtins[name], name in library.CHEAP

        def call(*args: Any) -> Any:
            self.span = span
            if name == "push" and len(args) == 2:
                args = args[0], self.annotations.element(*args)
            try:
                result = function(*args)
            except TypeError as error:
                if "argument" not in str(error):
                    raise
                raise Fault(f"{name} cannot take {plural(len(args), 'argument')}") from None
            sized = (
                (*args[cheap:], result) if name not in library.CHEAP or name in ("slice", "substr", "extend") else ()
            )
            self.spend(
                sum([len(each) >> 5 * (type(each) is str) for each in sized if type(each) in (str, list, dict)]), span
            )
            return result

        return call

    def _try(self, attempt: Code) -> Code:
        def catch(frame: Frame) -> Record:
            try:
                return Record("result", {"ok": 1.0, "value": attempt(frame), "error": ""})
            except (Stopped, Unavailable):
                raise
            except CompileError as error:
                self.spend(100, None)
                return Record("result", {"ok": 0.0, "value": None, "error": error.diagnostic.message})

        return catch

    def _print(self, node: nodes.Call) -> Code:
        def write(*pieces: Any) -> float:
            text = " ".join(map(values.show, pieces))
            self.spend(2000 + 4 * len(text), node.span)
            self.output(text)
            return 0.0

        first = node.args[0] if len(node.args) == 1 else None
        if not isinstance(first, nodes.Literal) or not isinstance(first.value, str):
            return self._applying(write, node.args, node.span)
        template = first.value
        holes = {match[0]: self._placeholder(match, first.span) for match in _PLACEHOLDER.finditer(template)}
        return lambda frame: write(_PLACEHOLDER.sub(lambda match: holes[match[0]](frame), template))

    def _placeholder(self, match: re.Match[str], span: Span) -> Code:
        """The text for `{expression}` or `{expression:.digits}`. Other braces stand for themselves."""
        try:
            code = self._expression(parse_expression(Source("", match[1] or "")))
        except CompileError:
            return lambda frame: match[0] if match[1] else match[0][0]

        def text(frame: Frame) -> str:
            try:
                value = code(frame)
                return f"{values.number(value):.{match[2]}f}" if match[2] else values.show(value)
            except Stopped:
                raise
            except (CompileError, Fault) as error:
                raise CompileError(f"in {match[0]}: {error.args[0]}", span) from None

        return text


def is_host_builtin(name: str) -> bool:
    prefixes = ("loom_", "vm_", "gpu_", "read_", "write_", "append_", "file_", "http_", "tcp_", "window_", "gguf_")
    return name.startswith(prefixes) or name in ("tap", "emit", "exec", "env", "random", "time", "now_ms", "sleep")


def _replacing(old: Any, new: Any) -> Any:
    """A plain integer takes the type of the one that it replaces."""
    return values.like(new, old) if type(new) is int and isinstance(old, Sized) else new


def _failing(message: str, span: Span) -> Code:
    def fail(frame: Frame) -> Any:
        raise CompileError(message, span)

    return fail
