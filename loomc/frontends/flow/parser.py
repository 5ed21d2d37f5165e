"""Parses .flow into the tree of `nodes`."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from loomc.frontends.comments import Offers
from loomc.frontends.flow.lexer import tokenize
from loomc.frontends.kernels import nodes
from loomc.frontends.parsing import END, Grammar, Token, climb
from loomc.frontends.syntax_errors import Piece, recover
from loomc.frontends.typed.pragmas import Pragma
from loomc.support import limits
from loomc.support.diagnostics import CompileError, Note, Report, Source, Span

_LEVELS = ("||", "&&", " ".join(nodes.COMPARISONS), "|", "^", "&", "<< >>", "+ -", "* / %")
_PRECEDENCE = {operator: level for level, operators in enumerate(_LEVELS) for operator in operators.split()}

_WORDS = {"true": True, "false": False}
_INTEGER = re.compile(r"0[xX][0-9a-fA-F]{1,16}|[0-9]{1,20}")
_FLOAT = re.compile(r"[0-9]+(\.[0-9]*|(\.[0-9]*)?[eE][+-]?[0-9]+)")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "0": "\0", "\\": "\\", '"': '"'}

Children = list[Any]


class _Invalid(NamedTuple):
    """Stands for what fits the grammar but is not allowed, until `_faults` finds it."""

    span: Span
    error: CompileError


def _invalid(message: str, span: Span, note: str | None = None) -> _Invalid:
    return _Invalid(span, CompileError(message, span, note))


def _binary(left: nodes.Expression, operator: Token, right: nodes.Expression) -> nodes.Binary | _Invalid:
    bare = isinstance(left, nodes.Binary) and left.span.end == left.right.span.end
    if bare and operator.text in nodes.COMPARISONS and left[1] in nodes.COMPARISONS:
        return _invalid("comparisons cannot be chained", operator.span, "write a < b && b < c")
    return nodes.Binary(left.span.to(right.span), operator.text, left, right)


class _Actions:
    def start(self, children: Children) -> Children:
        return children

    block = params = list = arguments = start

    def fragment(self, children: Children) -> Any:
        return children[0]

    def function(self, children: Children) -> nodes.Function:
        name, params, returns, body = children
        return nodes.Function(name.span, name.text, params, returns, body)

    def kernel(self, children: Children) -> Any:
        return children[2]._replace(workgroup=children[1] or [])

    def pipeline(self, children: Children) -> nodes.Pipeline:
        return nodes.Pipeline(children[0].span, children[0].text, children[1] or [], children[2:])

    def struct(self, children: Children) -> nodes.Struct:
        return nodes.Struct(children[0].span, children[0].text, children[1])

    def extern(self, children: Children) -> nodes.Extern:
        return nodes.Extern(children[0].span, children[2:])

    def foreign(self, children: Children) -> Any:
        return children[0].text

    def param(self, children: Children) -> nodes.Param:
        mutable, name, declared = children
        return nodes.Param(name.span, name.text, bool(mutable), declared)

    def named_type(self, children: Children) -> nodes.NamedType:
        name, _, element, closer = children
        return nodes.NamedType(name.span.to((closer or name).span), name.text, element)

    def array_type(self, children: Children) -> nodes.ArrayType:
        return nodes.ArrayType(children[0].span.to(children[3].span), children[1], children[2])

    def let(self, children: Children) -> nodes.Let | _Invalid:
        mutable, name, declared, value = children
        if value is None and declared is None:
            return _invalid(f"'{name.text}' needs a value", name.span)
        return nodes.Let(name.span, name.text, "mut" if mutable else "let", declared, value)

    def shared(self, children: Children) -> nodes.Let:
        return nodes.Let(children[0].span, children[0].text, "shared", children[1], None)

    def stream(self, children: Children) -> nodes.Let:
        return nodes.Let(children[0].span, children[0].text, "stream", None, children[1])

    def use(self, children: Children) -> nodes.Use:
        return nodes.Use(children[0].span, children[0].text.strip('"'))

    def assign(self, children: Children) -> nodes.Assign | _Invalid:
        target, operator, value = children
        made = nodes.Assign(target.span.to(value.span), target, operator.text[:-1], value)
        if not isinstance(made.root, nodes.Name):
            return _invalid("only a variable, or a part of one, can be assigned to", target.span)
        return made

    def pragma(self, children: Children) -> Pragma:
        return Pragma(children[0].span, children[0].text)

    def jump(self, children: Children) -> nodes.Jump:
        return nodes.Jump(children[0].span, children[0].text, children[1] if children[1:] else None)

    def if_(self, children: Children) -> nodes.If:
        return nodes.If(children[0].span, [*zip(children[1:-1:2], children[2:-1:2], strict=True)], children[-1] or [])

    def while_(self, children: Children) -> nodes.While:
        return nodes.While(children[0].span, *children)

    def for_(self, children: Children) -> nodes.For:
        return nodes.For(children[0].span, children[0].text, *children[1:])

    def conditional(self, children: Children) -> nodes.Conditional:
        return nodes.Conditional(children[0].span.to(children[3].span), *children[1:])

    def piped(self, children: Children) -> Any:
        source, *stages = children
        return nodes.Pipe(source.span.to(stages[-1].span), source, stages) if stages else source

    def stage(self, children: Children) -> nodes.Call:
        name, (args, closer) = children[-2], children[-1] or ([], children[-2])
        return nodes.Call(children[0].span.to(closer.span), nodes.Name(name.span, name.text), args)

    def operation(self, children: Children) -> Any:
        return children[0] if len(children) == 1 else climb(children, _PRECEDENCE, _binary)

    def prefixed(self, children: Children) -> nodes.Unary:
        return nodes.Unary(children[0].span.to(children[1].span), children[0].text, children[1])

    def number(self, children: Children) -> nodes.Literal | _Invalid:
        text, span = children[0].text, children[0].span
        if text in _WORDS:
            return nodes.Literal(span, _WORDS[text])
        if _INTEGER.fullmatch(text) and (whole := int(text, 16 if text[1:2] in ("x", "X") else 10)) < 1 << 64:
            return nodes.Literal(span, whole)
        if _FLOAT.fullmatch(text) and math.isfinite(float(text)):
            return nodes.Literal(span, float(text))
        too_large = re.fullmatch(r"[0-9]+|0[xX][0-9a-fA-F]+", text) or _FLOAT.fullmatch(text)
        note = "numbers have no suffix: for a type, write u32(1) or f64(0.5)" if text[-1] in "uifh" else None
        return _invalid("this number is too large" if too_large else f"'{text}' is not a number", span, note)

    def string(self, children: Children) -> nodes.Literal:
        text = re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[0]), children[0].text[1:-1])
        return nodes.Literal(children[0].span, text)

    def name(self, children: Children) -> nodes.Name:
        return nodes.Name(children[0].span, children[0].text)

    def index(self, children: Children) -> nodes.Index:
        return nodes.Index(children[0].span.to(children[2].span), children[0], children[1])

    def member(self, children: Children) -> nodes.Member:
        return nodes.Member(children[0].span.to(children[1].span), children[0], children[1].text)

    def group(self, children: Children) -> Any:
        return children[1]._replace(span=children[0].span.to(children[2].span))

    def array(self, children: Children) -> nodes.Array:
        return nodes.Array(children[0].span.to(children[2].span), children[1])

    def lambda_(self, children: Children) -> nodes.Lambda:
        return nodes.Lambda(children[0].span.to(children[2].span), children[1], children[2])

    def call(self, children: Children) -> nodes.Call:
        callee, (args, closer) = children
        return nodes.Call(callee.span.to(closer.span), callee, args)


def _explain(tokens: Sequence[Token], index: int, expected: set[str]) -> CompileError | None:
    token = tokens[index]
    brackets: list[Token] = []
    blocks: list[Token] = []
    for before, each in zip((None, *tokens), tokens[:index], strict=False):
        if each.text in ("(", "["):
            brackets.append(each)
        elif each.text in (")", "]"):
            del brackets[-1:]
        elif before is None or before.type == "_NL":
            if each.text in ("if", "while", "for", "fn") or each.type == "KERNEL":
                blocks.append(each)
            elif each.text == "end" and blocks:
                blocks.pop()
    text = token.span.source.text
    if brackets and (token.type in (END, "_NL") or "\n" in text[tokens[index - 1].span.end : token.span.start]):
        return CompileError(f"this '{brackets[-1].text}' is never closed", brackets[-1].span)
    if "END" in expected and "LET" in expected and blocks and token.type in (END, "KERNEL", "_STRUCT"):
        return _unended(blocks[-1])
    if token.type == "NAME" and tokens[index - 1].text == "fn" and blocks[:-1]:
        return _unended(blocks[-2], Note("functions cannot be nested, and another starts here", token.span))
    if token.text in ("and", "or") and "INFIX" in expected:
        return CompileError(f"unexpected '{token.text}'", token.span, f"write {'&&' if token.text == 'and' else '||'}")
    if token.text == "if" and tokens[index - 1].text == "else":
        return CompileError("unexpected 'if' after 'else'", token.span, "write elif")
    if "NAME" in expected and "NUMBER" not in expected and token.text.isidentifier():
        return CompileError(f"'{token.text}' is a keyword, so it cannot be a name", token.span)
    if token.type == "_NL" and {"EQUAL", "COMPOUND"} <= expected:
        problem = "a statement must be a call or an assignment"
        return CompileError(problem, tokens[index - 1].span, "to give a result, use return")
    return None


def _unended(opener: Token, *notes: Note) -> CompileError:
    return CompileError(f"this '{opener.text}' has no 'end'", opener.span, *notes)


_STARTS = {"NAME", "NUMBER", "STRING", "LPAR", "LSQB", "FN"}
_PHRASES = {
    "a statement": _STARTS | {"LET", "IF", "WHILE", "FOR", "RETURN"},
    "an expression": _STARTS | {"MINUS", "PREFIX"},
    "a name": {"NAME"},
    "an operator": {"INFIX"},
    "the end of the line": {"_NL"},
    "": {"DOT", "LSQB", "LPAR", "MINUS", "LESS", "GREATER", "IF"},
}
_GRAMMAR = Grammar(Path(__file__).with_name("grammar.lark"), _Actions(), _PHRASES, _explain)


def _pieces(tokens: Sequence[Token]) -> Iterator[Piece]:
    """Each is a line, or the whole of an `extern`."""
    start = depth = 0
    is_pipeline = in_braces = False
    for index, token in enumerate(tokens):
        first = tokens[start]
        depth += (token.text == "(") - (token.text == ")")
        is_pipeline |= token.text == ":" and not depth
        in_braces = first.type == "EXTERN" and token.text != "}" and (in_braces or token.text == "{")
        if (token.type == "_NL" and not in_braces) or (token.type == END and index > start):
            defines = first.type == "KERNEL" or (first.type, tokens[start + 1].type) == ("FN", "NAME")
            opens = first.text in ("if", "while", "for") or (defines and not is_pipeline)
            yield Piece(start, opens - (first.text == "end"), defines or first.type in ("_STRUCT", "EXTERN"))
            start, depth, is_pipeline = index + 1, 0, False


def _resumes(tokens: Sequence[Token], start: int, index: int) -> bool:
    return "_NL" in (tokens[index - 1].type, tokens[index].type)


def parse(source: Source, report: Report | None = None) -> list[nodes.Item]:
    """The pragmas that stand in no block come last. If the report recovers, what has syntax errors is left out."""
    report = report or Report()
    tokens = tokenize(source, _GRAMMAR.literals, report)
    offers = Offers(source, tokens)
    try:
        items: list[nodes.Item] = [*_GRAMMAR.parse(tokens, offers=offers.tokens), *offers.refused()]
    except CompileError as error:
        report.error(error)
        items = recover(_GRAMMAR, tokens, _pieces(tokens), _resumes, report)
    return [item for item in items if _is_sound(item, report)]


def parse_expression(source: Source) -> nodes.Expression:
    expression: nodes.Expression = _GRAMMAR.parse(tokenize(source, _GRAMMAR.literals, Report()), "fragment")
    for error in _faults(expression):
        raise error
    return expression


def _is_sound(item: nodes.Item, report: Report) -> bool:
    errors = [*_faults(item)]
    for error in errors:
        report.error(error)
    if errors:
        report.unparsed_words.add(item.span.text)
        binders = nodes.Let | nodes.For | nodes.Definition | _Invalid
        report.unparsed_words.update(each.span.text for each in nodes.walk(item) if isinstance(each, binders))
        report.unparsed_words.update("use" for _ in nodes.find(item, nodes.Use))
        if isinstance(item, nodes.Definition):
            report.unparsed_definitions.add(item.name)
    return not errors


def _faults(root: Any) -> Iterator[CompileError]:
    """Deep nesting, repeated parameters, a `break` or a `continue` outside a loop, and what is `_Invalid`."""
    pending = [(root, 0, 0, False)]
    while pending:
        node, statements, expressions, in_loop = pending.pop()
        if isinstance(node, (nodes.If, nodes.While, nodes.For)):
            statements += 1
            in_loop = in_loop or not isinstance(node, nodes.If)
            if statements > limits.STATEMENT_DEPTH:
                yield CompileError(f"blocks are nested more than {limits.STATEMENT_DEPTH} deep", node.span)
                return
        elif isinstance(node, nodes.Jump) and node.keyword != "return" and not in_loop:
            yield CompileError(f"'{node.keyword}' must be in a loop", node.span)
        elif isinstance(node, nodes.Expression | nodes.Type):
            expressions += 1
            if expressions > limits.EXPRESSION_DEPTH:
                yield CompileError(f"this expression is nested more than {limits.EXPRESSION_DEPTH} deep", node.span)
                return
        elif type(node) is _Invalid:
            yield node.error
        if isinstance(node, (nodes.Function, nodes.Pipeline, nodes.Struct, nodes.Lambda)):
            named: dict[str, nodes.Param] = {}
            for param in node.params:
                if named.setdefault(param.name, param) is not param:
                    yield CompileError(f"'{param.name}' is already a parameter", param.span)
        for child in reversed(nodes.children(node)):
            on_spine = isinstance(node, nodes.Binary) and child is node.left and isinstance(child, nodes.Binary)
            pending.append((child, statements, expressions - on_spine, in_loop))
