"""Parses WGSL into the tree of `nodes`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from loomc.frontends.comments import Offers
from loomc.frontends.parsing import END, Grammar, Token, climb
from loomc.frontends.syntax_errors import Piece, recover
from loomc.frontends.typed.pragmas import Pragma
from loomc.frontends.wgsl import nodes
from loomc.frontends.wgsl.lexer import tokenize
from loomc.support.diagnostics import CompileError, Note, Report, Source, Span

_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %")
#: C's order, which is also naga's. WGSL wants parentheses for most mixtures: see `expressions`.
PRECEDENCE = {operator: level for level, operators in enumerate(_LEVELS) for operator in operators.split()}

Children = list[Any]


def _binary(left: nodes.Expression, operator: Token, right: nodes.Expression) -> nodes.Binary:
    return nodes.Binary(left.span.to(right.span), operator, left, right)


class _Actions:
    def start(self, children: Children) -> Children:
        return children

    fields = statements = list = start

    def fragment(self, children: Children) -> Any:
        return children[0]

    call_statement = fragment

    def attributes(self, children: Children) -> tuple[Any, ...]:
        return tuple(children)

    clause = template = continuing = attributes

    def directive(self, children: Children) -> nodes.Directive:
        keyword, *rest = children
        args = rest[0] if keyword.text == "diagnostic" else [nodes.Name(each.span, each.text) for each in rest]
        return nodes.Directive(keyword.span, keyword.text, args)

    def global_binding(self, children: Children) -> Any:
        return children[1]._replace(attributes=children[0])

    def binding(self, children: Children) -> nodes.Binding:
        keyword, *template, name, declared, value = children
        args = template[0][1] if template and template[0] else []
        return nodes.Binding(name.span, name.text, keyword.text, args, declared, value)

    def alias(self, children: Children) -> nodes.Alias:
        return nodes.Alias(children[0].span, children[0].text, children[-1])

    def assertion(self, children: Children) -> nodes.Assertion:
        return nodes.Assertion(children[0].span, children[0])

    def struct(self, children: Children) -> nodes.Struct:
        return nodes.Struct(children[0].span, children[0].text, children[1:])

    def field(self, children: Children) -> nodes.Field:
        attributes, name, declared = children
        return nodes.Field(name.span, name.text, declared, attributes)

    def function(self, children: Children) -> nodes.Function:
        attributes, name, params, result_attributes, returns, body = children
        return nodes.Function(name.span, name.text, params, returns, body, attributes, result_attributes or ())

    def attribute(self, children: Children) -> nodes.Attribute:
        return nodes.Attribute(children[0].span, children[0].text, children[1] or [])

    def block(self, children: Children) -> nodes.Block:
        return nodes.Block(*children)

    def assign(self, children: Children) -> nodes.Assign:
        target, operator, *value = children
        return nodes.Assign(target.span.to(children[-1].span), target, operator.text[:-1], value[0] if value else None)

    def ignore(self, children: Children) -> nodes.Assign:
        return nodes.Assign(children[-1].span, None, "", children[-1])

    def pragma(self, children: Children) -> Pragma:
        return Pragma(children[0].span, children[0].text)

    def jump(self, children: Children) -> nodes.Jump:
        return nodes.Jump(children[0].span, children[0].text, children[1] if len(children) > 1 else None)

    def if_(self, children: Children) -> nodes.If:
        return nodes.If(children[0], children[1:-1], children[-1])

    def switch(self, children: Children) -> nodes.Switch:
        return nodes.Switch(children[0] + children[2], children[1], children[3:])

    def case(self, children: Children) -> nodes.Case:
        return nodes.Case(children[:-1], children[-1])

    def loop(self, children: Children) -> nodes.Loop:
        outer, keyword, inner, statements, rest = children
        continuing = rest and nodes.Block(*rest[:2])
        break_if = rest[3] if rest and rest[2:] else None
        body = nodes.Block((), statements)
        return nodes.Loop(outer + inner, keyword.span, body, continuing=continuing, break_if=break_if)

    def for_(self, children: Children) -> nodes.Loop:
        attributes, keyword, start, condition, update, body = children
        return nodes.Loop(attributes, keyword.span, body, start, condition, update)

    def while_(self, children: Children) -> nodes.Loop:
        attributes, condition, body = children
        return nodes.Loop(attributes, condition.span, body, None, condition)

    def expression(self, children: Children) -> Any:
        return children[0] if len(children) == 1 else climb(children, PRECEDENCE, _binary)

    def prefixed(self, children: Children) -> nodes.Unary:
        return nodes.Unary(children[0].span.to(children[1].span), children[0].text, children[1])

    def literal(self, children: Children) -> nodes.Literal:
        return nodes.Literal(children[0].span, children[0].text)

    def member(self, children: Children) -> nodes.Member:
        return nodes.Member(children[0].span.to(children[1].span), *children)

    def group(self, children: Children) -> nodes.Group:
        return nodes.Group(children[0].span.to(children[2].span), children[1])

    def index(self, children: Children) -> nodes.Index:
        return nodes.Index(children[0].span.to(children[3].span), children[0], children[2])

    def call(self, children: Children) -> nodes.Call:
        return nodes.Call(children[0].span.to(children[3].span), children[0], children[2])

    def name(self, children: Children) -> nodes.Name:
        token, template = children
        if template is None:
            return nodes.Name(token.span, token.text)
        return nodes.Name(token.span.to(template[2].span), token.text, template[1])


def _explain(tokens: Sequence[Token], index: int, expected: set[str]) -> CompileError | None:
    token, previous = tokens[index], tokens[max(index - 1, 0)]
    text = token.span.source.text
    ends_line = token.type == END or token.text == "}" or "\n" in text[previous.span.end : token.span.start]
    if ends_line and "SEMICOLON" in expected and expected.isdisjoint(("NAME", "FN")):
        return CompileError("expected ';'", Span(token.span.source, previous.span.end, previous.span.end))
    if token.type == END and "RBRACE" in expected:
        unclosed: list[Token] = []
        for each in tokens:
            if each.text in ("{", "}"):
                unclosed[len(unclosed) - (each.text == "}") :] = [each] if each.text == "{" else []
        note = Note("to close this", unclosed[-1].span) if unclosed else None
        return CompileError("expected '}', found the end of the file", token.span, note)
    if expected == {"NAME"} and token.text.isidentifier():
        return CompileError(f"'{token.text}' is a keyword, so it cannot be a name", token.span)
    if token.text in ("and", "or") and "INFIX" in expected:
        return CompileError(f"unexpected '{token.text}'", token.span, f"write {'&&' if token.text == 'and' else '||'}")
    if previous.text == "elif":
        return CompileError("unexpected 'elif'", previous.span, "write else if")
    if token.type == "NAME" and previous.type == "NAME" and "EQUAL" in expected and "DOT" in expected:
        return CompileError(f"unexpected '{token.text}'", token.span, "a declaration starts with let, var or const")
    return None


_STARTS = {"NAME", "NUMBER", "LPAR", "PREFIX", "PREFIX_OR_INFIX"}
_PHRASES = {
    "a declaration": {"FN", "STRUCT", "ALIAS", "VAR", "BINDER", "AT", "CONST_ASSERT", "SEMICOLON", "DIAGNOSTIC"},
    "a statement": _STARTS | {"IF", "FOR", "VAR", "RETURN"},
    "an expression": _STARTS,
    "a name": {"NAME"},
    "an operator": {"INFIX"},
    "": {"DOT", "LSQB", "AT"},
}
_GRAMMAR = Grammar(Path(__file__).with_name("grammar.lark"), _Actions(), _PHRASES, _explain)


_UNTIL_SEMICOLON = ("VAR", "BINDER", "ALIAS", "DIRECTIVE", "CONST_ASSERT")


def _pieces(tokens: Sequence[Token]) -> Iterator[Piece]:
    """Each ends at a semicolon or a brace, or before a struct, or before a function and its attributes."""
    start, attributes, is_outermost = 0, None, False
    for index, token in enumerate(tokens):
        if token.type in ("FN", "STRUCT") and tokens[index + 1].type == "NAME" and not is_outermost:
            first = index if attributes is None else attributes
            if any(each.type in _UNTIL_SEMICOLON for each in tokens[start:first]):
                yield Piece(start, 0, is_outermost)
                start = first
            attributes, is_outermost = None, True
        elif token.text in (";", "{", "}") or (token.type == END and index > start):
            yield Piece(start, (token.text == "{") - (token.text == "}"), is_outermost)
            start, attributes, is_outermost = index + 1, None, False
        elif token.type in _UNTIL_SEMICOLON:
            attributes = None
        elif token.type == "AT" and attributes is None:
            attributes = index


def _resumes(tokens: Sequence[Token], start: int, index: int) -> bool:
    previous, token, following = tokens[index - 1 : index + 2]
    if tokens[start].type == "STRUCT":
        return token.text == "," and following.type in ("NAME", "AT")
    return ";" in (previous.text, token.text) or "\n" in token.span.source.text[previous.span.end : token.span.start]


def parse(
    source: Source, report: Report | None = None
) -> list[nodes.Declaration | nodes.Directive | nodes.Assertion | Pragma]:
    """The pragmas that stand in no block come last. If the report recovers, what has syntax errors is left out."""
    report = report or Report()
    tokens = tokenize(source, _GRAMMAR.literals, report)
    offers = Offers(source, tokens)
    try:
        return [*_GRAMMAR.parse(tokens, offers=offers.tokens), *offers.refused()]
    except CompileError as error:
        report.error(error)
    return recover(_GRAMMAR, tokens, _pieces(tokens), _resumes, report)
