"""Lowers the body of a WGSL function."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from loomc.dialects import loom
from loomc.frontends.parsing import Token
from loomc.frontends.typed.body import Build
from loomc.frontends.typed.pragmas import Bound, apply_pragmas
from loomc.frontends.typed.terms import ABSTRACT_INT, Const, Ref, Term, Unsupported, concrete
from loomc.frontends.wgsl import nodes
from loomc.frontends.wgsl.attributes import read_attributes, subgroup_severity, word
from loomc.frontends.wgsl.expressions import Expressions, Meaning
from loomc.ir import Pointer, Scalar, Struct
from loomc.support import limits
from loomc.support.diagnostics import CompileError, Note, Report, Span
from loomc.support.wgsl_words import RESERVED

#: Built-in values that give the position of another as one number.
_LINEAR = {"workgroup_index": "workgroup_id", "global_invocation_index": "global_invocation_id"}


def check_identifier(name: str, span: Span, report: Report) -> None:
    if name in RESERVED:
        report.violation(f"'{name}' is a reserved word", span)
    elif name.startswith("__"):
        report.violation("a name cannot start with two underscores", span)


class Statements(Expressions):
    def function(self, node: nodes.Function, function: loom.FuncOp) -> None:
        values: Sequence[Term] = function.body.params
        if function.is_kernel:
            seen: set[str] = set()
            values = [self._input(param, seen) for param in node.params]
        self._body(node, values)

    def _body(self, node: nodes.Function, values: Sequence[Term]) -> None:
        b = self.b
        with self.scope(node.attributes):
            for param, value in zip(node.params, values, strict=True):
                b.value(value).suggest_label(param.name)
                self.declare(param.name, value, param.span)
            with self.filters(node.body.attributes):
                self.statements(node.body.statements)
        if b.reachable and b.ir.function.returns:
            raise CompileError(f"'{node.name}' can reach its end without returning a value", node.span)
        b.finish()

    def _input(self, field: nodes.Field, seen: set[str]) -> Term:
        b, type_ = self.b, self.type(field.type)
        attribute = next((each for each in field.attributes if each.name == "builtin"), None)
        if attribute is None:
            if not isinstance(type_, Struct):
                raise CompileError(f"a kernel's input '{field.name}' needs @builtin", field.span)
            return b.compose(type_, [self._input(member, seen) for member in self.module.structs[type_].members])
        name = word(attribute.args[0], [*loom.BUILTINS, *_LINEAR], "a built-in input of a compute kernel")
        if name in seen:
            raise CompileError(f"@builtin({name}) is given twice", attribute.span)
        seen.add(name)
        if "subgroup" in name:
            self.module.require("subgroups", attribute.span)
        b.span = field.span
        value: Term = b.ir.builtin(_LINEAR.get(name, name))
        if name in _LINEAR:
            extent: Term = b.ir.builtin("num_workgroups")
            if name == "global_invocation_index":
                extent = b.binary("*", extent, Const(extent.type, b.ir.function.workgroup_size))
            (x, y, z), (width, height, _) = b.parts(value), b.parts(extent)
            value = b.binary("+", x, b.binary("*", width, b.binary("+", y, b.binary("*", height, z))))
        if value.type is not type_:
            raise CompileError(f"@builtin({name}) is {value.type}, not {type_}", field.type.span)
        return value

    @contextmanager
    def filters(self, attributes: Sequence[nodes.Attribute]) -> Iterator[None]:
        outer = self.b.subgroup_severity
        if attributes:
            self.b.subgroup_severity = subgroup_severity(attributes, outer, self.b.report)
        yield
        self.b.subgroup_severity = outer

    @contextmanager
    def scope(self, attributes: Sequence[nodes.Attribute] = ()) -> Iterator[None]:
        self.scopes.append({})
        with self.filters(attributes):
            yield
        self.scopes.pop()

    def declare(self, name: str, meaning: Meaning, span: Span) -> None:
        check_identifier(name, span, self.b.report)
        if name in self.scopes[-1]:
            note = Note("it is declared here", self.scopes[-1][name][1])
            raise CompileError(f"'{name}' is already declared", span, note)
        self.scopes[-1][name] = meaning, span

    def statements(self, statements: Sequence[nodes.Statement]) -> None:
        for node in apply_pragmas(statements, (nodes.Loop,), self.b.report):
            if isinstance(node, Bound):
                self.b.bound(node)
            else:
                self.statement(node)

    def block(self, node: nodes.Block) -> None:
        read_attributes(node.attributes, "a statement")
        with self.scope(node.attributes):
            self.statements(node.statements)

    def statement(self, node: nodes.Statement) -> None:
        if isinstance(node, nodes.Binding):
            self.declare(node.name, self._binding(node), node.span)
        elif isinstance(node, nodes.Assign):
            self._assign(node)
        elif isinstance(node, nodes.Call):
            self.call(node, discarded=True)
        elif isinstance(node, nodes.Jump):
            self._jump(node)
        elif isinstance(node, nodes.Assertion):
            self.assertion(node)
        elif isinstance(node, nodes.Block):
            self.block(node)
        elif isinstance(node, (nodes.If, nodes.Switch, nodes.Loop)):
            read_attributes(node.attributes, "a statement")
            with self.scope(node.attributes):
                if isinstance(node, nodes.If):
                    clauses = [(partial(self.test, test), partial(self.block, body)) for test, body in node.clauses]
                    self.b.chain(clauses, node.otherwise and partial(self.block, node.otherwise))
                elif isinstance(node, nodes.Switch):
                    self._switch(node)
                else:
                    self._loop(node)

    def test(self, node: nodes.Expression) -> Term:
        """The condition of a statement."""
        return self.b.condition(self.term(node))

    def _binding(self, node: nodes.Binding) -> Meaning:
        b = self.b
        if node.keyword == "override":
            raise CompileError("an override must be declared outside any function", node.span)
        if node.template and (len(node.template) > 1 or node.template[0].span.text != "function"):
            raise CompileError("a variable in a function can only be var<function>", node.template[0].span)
        if node.value is None:
            if node.keyword != "var" or node.type is None:
                needed = "a type or a value" if node.keyword == "var" else "a value"
                raise CompileError(f"'{node.name}' needs {needed}", node.span)
            type_ = self.type(node.type)
            b.span = node.span
            return b.variable(b.construct(type_, []), node.name)
        if node.keyword == "const":
            return self.typed(self.constant(node.value, "a const's value"), node)
        term = self.typed(self.term(node.value), node)
        if node.keyword == "var":
            return b.variable(term, node.name)
        value = b.value(term)
        if not isinstance(value.type, Pointer):
            value.suggest_label(node.name)
        return value

    def _assign(self, node: nodes.Assign) -> None:
        b = self.b
        if node.target is None:
            assert node.value is not None
            self.term(node.value)
            return
        target = self.expression(node.target)
        if not isinstance(target, Ref) or target.temporary:
            root = node.target
            while isinstance(root, (nodes.Index, nodes.Member, nodes.Group)):
                root = root[1]
            if not isinstance(root, nodes.Name):
                raise CompileError("only a variable, or a part of one, can be assigned to", node.target.span)
            if isinstance(target.type, Pointer):
                advice = f"write *{root.text} = ..."
                raise CompileError(f"cannot assign to the pointer '{root.text}'", root.span, advice)
            note = Note("it is declared here; only a var can change", self.declared_at(root.text))
            raise CompileError(f"cannot assign to '{root.text}', which is immutable", node.target.span, note)
        b.span = node.target.span
        old = b.load(target) if node.operator else None
        if node.value is None and not (isinstance(target.type, Scalar) and target.type.kind in "iu"):
            raise CompileError(f"{node.operator * 2} needs an integer, not {target.type}", node.span)
        value = self.term(node.value) if node.value else Const(ABSTRACT_INT, 1)
        b.span = node.span
        if old is not None:
            value = b.binary(node.operator, old, value, (node.target.span, (node.value or node).span))
        b.store(target, value)

    def _jump(self, node: nodes.Jump) -> None:
        b = self.b
        b.span = node.span
        if node.keyword == "break":
            b.break_()
        elif node.keyword == "continue":
            b.continue_()
        elif node.keyword == "discard":
            raise Unsupported("'discard' is not supported: it belongs to fragment shaders", node.span)
        else:
            returns = b.ir.function.returns
            if bool(returns) != (node.value is not None):
                raise CompileError(f"this function returns {returns[0] if returns else 'no value'}", node.span)
            values = [b.value(b.coerce(self.term(node.value), returns[0], "the returned value"))] if node.value else []
            b.span = node.span
            b.return_(values)

    def _switch(self, node: nodes.Switch) -> None:
        b, selector = self.b, self.term(node.selector)
        labels = [each for case in node.cases for each in case.selectors]
        defaults = [each for each in labels if isinstance(each, Token)]
        if len(defaults) != 1:
            raise CompileError("a switch needs exactly one default", (defaults[1] if defaults else node.selector).span)
        if len(labels) > limits.MEMBERS:
            raise CompileError(f"a switch can have at most {limits.MEMBERS:,} cases", node.selector.span)
        if not isinstance(selector.type, Scalar) or selector.type.kind not in "iu":
            raise CompileError(f"a switch needs an integer, not {selector.type}", node.selector.span)
        terms = {each.span: self.constant(each, "a case") for each in labels if not isinstance(each, Token)}
        integers = (term.type for term in (selector, *terms.values()) if term.type.kind in "iu" and not term.type.count)
        type_ = next((each for each in integers if not each.abstract), concrete(selector.type))
        values: dict[Span, int] = {}
        taken: dict[int, Span] = {}
        for span, term in terms.items():
            b.span = span
            b.coerce(term, type_, "a case")
            values[span] = term.value
            if taken.setdefault(term.value, span) is not span:
                raise CompileError(f"there is already a case {term.value}", span, Note("here", taken[term.value]))
        cases: list[tuple[Sequence[int] | None, Build]] = []
        for case in node.cases:
            chosen = None if defaults[0] in case.selectors else [values[each.span] for each in case.selectors]
            cases.append((chosen, partial(self.block, case.body)))
        b.span = node.selector.span
        b.switch(b.value(b.coerce(selector, type_)), cases)

    def _loop(self, node: nodes.Loop) -> None:
        b = self.b
        if node.start:
            self.statement(node.start)

        def body() -> None:
            if node.condition:
                b.break_unless(self.test(node.condition))
            if node.continuing:
                self.statements(node.body.statements)
            else:
                self.block(node.body)

        def continuing() -> Term | None:
            if node.update:
                self.statement(node.update)
            if node.continuing is None:
                return None
            with self.scope(node.continuing.attributes):
                self.statements(node.continuing.statements)
                return node.break_if and self.test(node.break_if)

        b.span = node.span
        b.loop(body, continuing if node.update or node.continuing else None, node.unroll)
