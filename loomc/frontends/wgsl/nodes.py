"""WGSL's syntax tree."""

from __future__ import annotations

from typing import NamedTuple

from loomc.frontends.parsing import Token
from loomc.frontends.typed.pragmas import Pragma
from loomc.support.diagnostics import Span


class Literal(NamedTuple):
    span: Span
    text: str


class Name(NamedTuple):
    """An identifier, which may stand for a type, a value or a function."""

    span: Span
    text: str
    template: list[Expression] | None = None


class Call(NamedTuple):
    span: Span
    callee: Name
    args: list[Expression]


class Unary(NamedTuple):
    span: Span
    operator: str
    operand: Expression


class Binary(NamedTuple):
    span: Span
    operator: Token
    left: Expression
    right: Expression


class Group(NamedTuple):
    span: Span
    inner: Expression


class Index(NamedTuple):
    span: Span
    base: Expression
    position: Expression


class Member(NamedTuple):
    span: Span
    base: Expression
    name: Token


Expression = Literal | Name | Call | Unary | Binary | Group | Index | Member


class Attribute(NamedTuple):
    span: Span
    name: str
    args: list[Expression]


class Binding(NamedTuple):
    """A var, let, const or override. Like every declaration's, its span is its name's."""

    span: Span
    name: str
    keyword: str
    template: list[Expression]
    type: Name | None
    value: Expression | None
    attributes: tuple[Attribute, ...] = ()


class Assign(NamedTuple):
    """`operator` is "" for a plain assignment. Without a value it is ++ or --, and without a target, `_ =`."""

    span: Span
    target: Expression | None
    operator: str
    value: Expression | None


class Jump(NamedTuple):
    span: Span
    keyword: str
    value: Expression | None


class Assertion(NamedTuple):
    span: Span
    condition: Expression


class Block(NamedTuple):
    attributes: tuple[Attribute, ...]
    statements: list[Statement]


class If(NamedTuple):
    attributes: tuple[Attribute, ...]
    clauses: list[tuple[Expression, Block]]
    otherwise: Block | None


class Case(NamedTuple):
    """A `default` selector is its token."""

    selectors: list[Expression | Token]
    body: Block


class Switch(NamedTuple):
    attributes: tuple[Attribute, ...]
    selector: Expression
    cases: list[Case]


class Loop(NamedTuple):
    """Any of the three loops. Only in a `loop` does the continuing block see the body's names."""

    attributes: tuple[Attribute, ...]
    span: Span
    body: Block
    start: Statement | None = None
    condition: Expression | None = None
    update: Statement | None = None
    continuing: Block | None = None
    break_if: Expression | None = None
    unroll: int | None = None


Statement = Binding | Assign | Call | Jump | Assertion | Block | If | Switch | Loop | Pragma


class Field(NamedTuple):
    """A struct's member or a function's parameter."""

    span: Span
    name: str
    type: Name
    attributes: tuple[Attribute, ...]


class Alias(NamedTuple):
    span: Span
    name: str
    type: Name


class Struct(NamedTuple):
    span: Span
    name: str
    members: list[Field]


class Function(NamedTuple):
    span: Span
    name: str
    params: list[Field]
    returns: Name | None
    body: Block
    attributes: tuple[Attribute, ...]
    result_attributes: tuple[Attribute, ...] = ()


class Directive(NamedTuple):
    span: Span
    keyword: str
    args: list[Expression]


Declaration = Binding | Alias | Struct | Function
