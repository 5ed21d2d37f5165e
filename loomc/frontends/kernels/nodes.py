"""The syntax tree of .flow, which Python functions are translated to as well."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

from loomc.frontends.typed.pragmas import Pragma
from loomc.support.diagnostics import Span

COMPARISONS = ("==", "!=", "<", ">", "<=", ">=")
_N = TypeVar("_N")


class Literal(NamedTuple):
    """A float keeps all its digits here, since a kernel may need it as f64."""

    span: Span
    value: bool | int | float | str


class Name(NamedTuple):
    span: Span
    text: str


class Call(NamedTuple):
    span: Span
    callee: Expression
    args: list[Expression]

    @property
    def name(self) -> str:
        """The function's name. All modules share one namespace, so `module.f` is `f`."""
        return self.callee.text if isinstance(self.callee, (Name, Member)) else ""


class Unary(NamedTuple):
    span: Span
    operator: str
    operand: Expression


class Binary(NamedTuple):
    span: Span
    operator: str
    left: Expression
    right: Expression

    def spine(self) -> list[Binary]:
        """The operations down its left side, innermost first. A long sum needs no recursion this way."""
        links = [self]
        while isinstance(links[-1].left, Binary):
            links.append(links[-1].left)
        return links[::-1]


class Conditional(NamedTuple):
    span: Span
    condition: Expression
    then: Expression
    otherwise: Expression


class Index(NamedTuple):
    span: Span
    base: Expression
    position: Expression


class Member(NamedTuple):
    span: Span
    base: Expression
    text: str


class Array(NamedTuple):
    span: Span
    elements: list[Expression]


class Lambda(NamedTuple):
    span: Span
    params: list[Param]
    body: Expression


class Pipe(NamedTuple):
    span: Span
    source: Expression
    stages: list[Call]


Expression = Literal | Name | Call | Unary | Binary | Conditional | Index | Member | Array | Lambda | Pipe


class NamedType(NamedTuple):
    span: Span
    text: str
    element: Type | None


class ArrayType(NamedTuple):
    span: Span
    element: Type
    length: Expression | None


Type = NamedType | ArrayType


class Let(NamedTuple):
    """`kind` is "let", "mut", "shared" or "stream". Like every declaration's, its span is its name's."""

    span: Span
    name: str
    kind: str
    type: Type | None
    value: Expression | None


class Assign(NamedTuple):
    """`operator` is "" for a plain assignment."""

    span: Span
    target: Expression
    operator: str
    value: Expression

    @property
    def root(self) -> Expression:
        """What is assigned to, or to a part of."""
        node = self.target
        while isinstance(node, (Index, Member)):
            node = node.base
        return node

    @property
    def name(self) -> str:
        return self.root.text if isinstance(self.root, Name) else ""


class Jump(NamedTuple):
    span: Span
    keyword: str
    value: Expression | None


class If(NamedTuple):
    span: Span
    clauses: list[tuple[Expression, list[Statement]]]
    otherwise: list[Statement]


class While(NamedTuple):
    span: Span
    condition: Expression
    body: list[Statement]
    unroll: int | None = None


class For(NamedTuple):
    span: Span
    name: str
    source: Expression
    body: list[Statement]
    unroll: int | None = None


class Use(NamedTuple):
    span: Span
    path: str


Statement = Let | Assign | Call | Jump | If | While | For | Use | Pragma


class Param(NamedTuple):
    span: Span
    name: str
    mutable: bool
    type: Type | None


class Function(NamedTuple):
    """With a `workgroup` size, which may be empty, it is a kernel."""

    span: Span
    name: str
    params: list[Param]
    returns: Type | None
    body: list[Statement]
    workgroup: list[Expression] | None = None
    #: Whether its float arithmetic must stay as it is written.
    exact: bool = False
    #: In Python, whether an index out of range reads zero and writes nothing, rather than raise.
    zero_bounds: bool = False
    #: In Python, the name of its rule for gradients.
    gradient: str = ""


class Pipeline(NamedTuple):
    span: Span
    name: str
    params: list[Param]
    stages: list[Call]


class Struct(NamedTuple):
    span: Span
    name: str
    params: list[Param]
    #: In Python, its class.
    kind: type | None = None


class Extern(NamedTuple):
    span: Span
    names: list[str]


Definition = Function | Pipeline | Struct
Item = Statement | Definition | Extern


def is_kernel(definition: Definition) -> bool:
    return isinstance(definition, Pipeline) or (isinstance(definition, Function) and definition.workgroup is not None)


def children(node: Any) -> list[Any]:
    return [each for each in node if isinstance(each, (tuple, list)) and type(each) is not Span]


def walk(root: Any) -> Iterator[Any]:
    """Every node in a node or a list of them, in source order."""
    pending = [root]
    while pending:
        node = pending.pop()
        yield node
        pending += reversed(children(node))


def find(root: Any, kind: type[_N]) -> Iterator[_N]:
    return (node for node in walk(root) if isinstance(node, kind))
