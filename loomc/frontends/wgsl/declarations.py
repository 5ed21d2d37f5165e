"""Resolves a WGSL module's declarations, each when it is first needed, so their order does not matter."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

from loomc.frontends.request import Define, Request
from loomc.frontends.typed.body import Body
from loomc.frontends.typed.pragmas import Pragma, refuse
from loomc.frontends.typed.program import Program, check_type
from loomc.frontends.typed.terms import ABSTRACT_FLOAT, ABSTRACT_INT, Const, Ref, concrete
from loomc.frontends.wgsl import nodes, words
from loomc.frontends.wgsl.attributes import read_attributes, subgroup_severity
from loomc.frontends.wgsl.expressions import Callee, Expressions, Meaning, Override
from loomc.frontends.wgsl.parser import parse
from loomc.frontends.wgsl.statements import check_identifier
from loomc.ir import BOOL, Field, Pointer, Scalar, Struct, Type, types
from loomc.ir.handles import handle_in
from loomc.support import limits
from loomc.support.diagnostics import CompileError, Note, Span, suggest
from loomc.support.stack import recursive

_parse_once = cache(parse)


def stage_of(node: nodes.Declaration) -> nodes.Attribute | None:
    attributes = node.attributes if isinstance(node, nodes.Function) else ()
    return next((each for each in attributes if each.name in ("compute", *words.GRAPHICS_STAGES)), None)


class Declarations:
    def __init__(self, request: Request, program: Program) -> None:
        self.request = request
        self.program = program
        self.by_name: dict[str, nodes.Declaration] = {}
        self.assertions: list[nodes.Assertion] = []
        #: The extensions that the source enables, and with them those that it has been warned for using.
        self.directives: set[str] = set()
        self.enabled: set[str] = set()
        #: The declarations that each one mentions, with where it first does.
        self.uses: dict[str, dict[str, Span]] = {}
        self.structs: dict[Type, nodes.Struct] = {}
        #: Overrides without a value. They stand at 1, so that what uses them can still be checked.
        self.missing: set[str] = set()
        #: The overrides that `-D` sets, and those that give an array or a workgroup its size.
        self.defined: set[str] = set()
        self.sizing: set[str] = set()
        self.override_ids: dict[str, nodes.Binding] = {}
        #: The declarations being worked on, outermost first.
        self.active: list[str] = []
        self._meanings: dict[str, Meaning] = {}
        filters = []
        for source in (*request.includes, request.source):
            declared = False
            is_library = request.trusted and source is not request.source
            for item in _parse_once(source) if is_library else parse(source, program.report):
                if isinstance(item, Pragma):
                    refuse(item, program.report)
                elif isinstance(item, nodes.Directive):
                    if declared:
                        program.report.violation("a directive must come before all declarations", item.span)
                    filters.append(item)
                    self._directive(item)
                else:
                    declared = True
                    self._declare(item)
        self.subgroup_severity = "off"
        with program.report.recovering():
            self.subgroup_severity = subgroup_severity(filters, "error", program.report)

    def _directive(self, item: nodes.Directive) -> None:
        known = {"enable": words.EXTENSIONS | words.GRAPHICS_EXTENSIONS, "requires": words.LANGUAGE_FEATURES}
        for arg in item.args if item.keyword in known else ():
            name = arg.span.text
            if name not in known[item.keyword]:
                near = suggest(name, known[item.keyword])
                raise CompileError(f"the extension '{name}' is not supported", arg.span, near)
            self.directives.update([name, *["subgroups"] * (name == words.SUBGROUP_MATRIX)])
            self.enabled |= self.directives

    def _declare(self, item: nodes.Declaration | nodes.Assertion) -> None:
        if isinstance(item, nodes.Assertion):
            self.assertions.append(item)
            return
        check_identifier(item.name, item.span, self.program.report)
        earlier = self.by_name.setdefault(item.name, item)
        if earlier is not item:
            note = Note("it is declared here", earlier.span)
            raise CompileError(f"'{item.name}' is already declared", item.span, note)
        self.uses[item.name] = {}

    def require(self, extension: str, span: Span) -> None:
        if extension not in self.enabled:
            self.program.report.violation(f"this needs 'enable {extension};' at the top of the file", span)
            self.enabled.add(extension)

    def find(self, name: nodes.Name) -> Meaning | None:
        node = self.by_name.get(name.text)
        if node is None:
            return None
        if stage := stage_of(node):
            raise CompileError(f"'{name.text}' is a @{stage.name} entry point, so it cannot be used here", name.span)
        if self.active:
            self.uses[self.active[-1]].setdefault(name.text, name.span)
        return self._meanings.get(name.text) or self.resolve(name.text, name.span)

    def expressions(self) -> Expressions:
        return Expressions(self, Body(self.program))

    @recursive
    def resolve(self, name: str, wanted_at: Span | None = None) -> Meaning:
        if name not in self._meanings:
            if name in self.active:
                cycle = " -> ".join([*self.active[self.active.index(name) :], name])
                raise CompileError(f"'{name}' is defined in terms of itself: {cycle}", wanted_at)
            if len(self.active) > limits.CALL_DEPTH:
                problem = f"more than {limits.CALL_DEPTH} declarations in a row each use a later one"
                raise CompileError(problem, wanted_at)
            self.active.append(name)
            try:
                self._meanings[name] = self._meaning(self.by_name[name], self.expressions())
            finally:
                self.active.pop()
        return self._meanings[name]

    def _meaning(self, node: nodes.Declaration, lower: Expressions) -> Meaning:
        if isinstance(node, nodes.Alias):
            return lower.type(node.type, shared=True)
        if isinstance(node, nodes.Struct):
            return self._struct(node, lower)
        if isinstance(node, nodes.Function):
            return self._signature(node, lower)
        if node.keyword == "var":
            return self._variable(node, lower)
        if node.keyword == "override":
            return self._override(node, lower)
        read_attributes(node.attributes, "a constant")
        if node.keyword == "let":
            raise CompileError("'let' can only be used in a function", node.span, "use const here")
        if node.value is None:
            raise CompileError(f"'{node.name}' needs a value", node.span)
        return lower.typed(lower.constant(node.value, "a const's value"), node)

    def _struct(self, node: nodes.Struct, lower: Expressions) -> Struct:
        if len(node.members) > limits.MEMBERS:
            raise CompileError(f"a struct can have at most {limits.MEMBERS:,} members", node.span)
        fields: dict[str, Field] = {}
        for member in node.members:
            attributes, held = read_attributes(member.attributes, "a member"), lower.type(member.type)
            check_identifier(member.name, member.span, self.program.report)
            if member.name in fields:
                raise CompileError(f"there is already a member '{member.name}'", member.span)
            if isinstance(held, Pointer) or (isinstance(held, Struct) and not held.sized):
                raise CompileError(f"a struct cannot hold {held}", member.type.span)
            if not held.sized and member is not node.members[-1]:
                raise CompileError("only the last member can be a runtime-sized array", member.span)
            align, size = (
                lower.integer(attributes[name].args[0], f"@{name}", 1) if name in attributes else 0
                for name in ("align", "size")
            )
            if align and (align.bit_count() != 1 or align < held.align):
                problem = f"@align must be a power of two, and for {held} at least {held.align}"
                raise CompileError(problem, attributes["align"].span)
            if size and (size < held.size or not held.sized):
                problem = f"@size must be at least {held.size} for {held}" if held.sized else f"{held} has no @size"
                raise CompileError(problem, attributes["size"].span)
            fields[member.name] = Field(member.name, held, align, size)
        made = types.struct(node.name, list(fields.values()))
        self.structs[check_type(made, node.span)] = node
        return made

    def _signature(self, node: nodes.Function, lower: Expressions) -> Callee:
        attributes = read_attributes(node.attributes, "a function")
        params = [lower.type(param.type) for param in node.params]
        returns = [lower.type(node.returns)] if node.returns else []
        for param, type_ in zip(node.params, params, strict=True):
            if read_attributes(param.attributes, "a parameter") and "compute" not in attributes:
                raise CompileError("only an entry point's parameters have attributes", param.attributes[0].span)
            if not type_.constructible and not isinstance(type_, Pointer):
                raise CompileError(f"a parameter cannot be {type_}", param.type.span, "pass a pointer to it")
        if read_attributes(node.result_attributes, "a result"):
            self.program.report.violation("only an entry point's result has attributes", node.result_attributes[0].span)
        if node.returns and ("compute" in attributes or not returns[0].constructible):
            kind = "kernel" if "compute" in attributes else "function"
            raise CompileError(f"a {kind} cannot return {returns[0]}", node.returns.span)
        if "must_use" in attributes and not returns:
            raise CompileError("@must_use needs a function that returns a value", attributes["must_use"].span)
        if ("compute" in attributes) != ("workgroup_size" in attributes):
            raise CompileError("@compute and @workgroup_size go together", node.span)
        return Callee(node, params, returns, "must_use" in attributes)

    def _variable(self, node: nodes.Binding, lower: Expressions) -> Ref:
        attributes = read_attributes(node.attributes, "a variable")
        properties: dict[str, Any] = {key: lower.integer(each.args[0], f"@{key}") for key, each in attributes.items()}
        initial = node.value and lower.typed(lower.constant(node.value, "a global's initial value", True), node)
        if initial is None and node.type is None:
            raise CompileError(f"'{node.name}' needs a type or a value", node.span)
        shared = [each.span.text for each in node.template] == ["workgroup"]
        type_ = lower.type(node.type, shared) if node.type else concrete(initial.type if initial else BOOL)
        if handle := handle_in(type_):
            if node.template:
                raise CompileError(f"{handle} has no address space", node.template[0].span, "write a plain var")
            held = handle.pointer
        elif 1 <= len(node.template) <= 2:
            held = lower.pointer(node.template[0], node.template[1] if node.template[1:] else None, type_)
        else:
            raise CompileError(f"'{node.name}' needs an address space", node.span, "as in var<private> or var<storage>")
        if held.space == "function":
            raise CompileError("var<function> can only be used in a function", node.template[0].span)
        is_resource = held.space in ("uniform", "storage", "handle")
        if len(properties) != (2 if is_resource else 0):
            need = "needs both @group and @binding" if is_resource else "has no @group or @binding"
            raise CompileError(f"{handle or f'a variable in {held.space} memory'} {need}", node.span)
        if isinstance(initial, Const):
            if held.space != "private":
                raise CompileError(f"a variable in {held.space} memory cannot have an initial value", node.span)
            properties["initial"] = lower.b.retype(initial, type_).value
        return Ref(self.program.variable(node.name, held, node.span, **properties))

    def _override(self, node: nodes.Binding, lower: Expressions) -> Override:
        attributes, keys = read_attributes(node.attributes, "an override"), [node.name]
        if "id" in attributes:
            keys.append(str(lower.integer(attributes["id"].args[0], "@id")))
            if int(keys[1]) > 0xFFFF or self.override_ids.setdefault(keys[1], node) is not node:
                raise CompileError("an @id must be unique, and at most 65535", attributes["id"].span)
        given = next((self.request.defines[key] for key in keys if key in self.request.defines), None)
        # A default that is not used must have the right type, but it may divide by zero.
        lower.b.unevaluated = given is not None
        default = node.value and lower.typed(lower.constant(node.value, "an override's default", True), node)
        lower.b.unevaluated = False
        if default is None and node.type is None:
            raise CompileError(f"'{node.name}' needs a type or a value", node.span)
        type_ = lower.type(node.type) if node.type else concrete(default.type if default else BOOL)
        if not isinstance(type_, Scalar):
            raise CompileError(f"an override must be a scalar, not {type_}", node.span)
        lower.b.span = node.span
        if given is not None:
            self.uses[node.name].clear()
            self.defined.add(node.name)
            return Override(lower.b.retype(_defined(given, type_, node), type_))
        if not isinstance(default, Const):
            self.missing.add(node.name)
            default = Const(ABSTRACT_INT, 1)
        return Override(lower.b.retype(default, type_))


def _defined(value: Define, scalar: Scalar, node: nodes.Binding) -> Const:
    if not isinstance(value, str) and (isinstance(value, int) or math.isfinite(value)):
        if scalar.kind == "f" and abs(value) < 1 << 1023:
            return Const(ABSTRACT_FLOAT, float(value))
        if value == int(value) and (scalar.kind != "b" or value in (0, 1)):
            return Const(ABSTRACT_INT, int(value))
    raise CompileError(f"'{node.name}' is {scalar}, so it cannot be set to {value}", node.span)
