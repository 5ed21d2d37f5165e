"""Drives a lark LALR grammar with a front end's own tokens, and words its syntax errors.

Both languages need more of a lexer than lark's gives: nested comments and template brackets in
WGSL, and in .flow, line ends that count only outside brackets.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from lark import Lark

from loomc.support import limits
from loomc.support.diagnostics import CompileError, Report, Span
from loomc.support.paths import cache_directory

END = "$END"
#: The type of what stands for a character that starts no token, once that has been reported.
INVALID = "$INVALID"
_STARTS = ["start", "fragment"]


class Token:
    __slots__ = ("span", "text", "type")

    def __init__(self, type: str, text: str, span: Span) -> None:
        self.type = type
        self.text = text
        self.span = span


#: Given the tokens, the index of the one that does not fit and the types that would, a better error or None.
Explainer = Callable[[Sequence[Token], int, set[str]], "CompileError | None"]
#: For each state, by a token's type or a rule's name: the next state, or a rule's length, action and name.
Table = dict[int, dict[str, Any]]


class Grammar:
    """`actions` has a method for each rule, which makes its node from the list of its children.

    `phrases` describes sets of token types, most general first: each is named when all of it would fit.
    Those under "" are not worth naming beside another phrase.
    """

    def __init__(self, path: Path, actions: object, phrases: Mapping[str, set[str]], explain: Explainer) -> None:
        self.path = path
        self.actions = actions
        self.phrases = phrases
        self.explain = explain

    @cached_property
    def lark(self) -> Lark:
        folder = cache_directory()
        cache = str(folder / f"{self.path.parent.name}.tables") if folder else False
        text = self.path.read_text(encoding="utf-8")
        actions: Any = self.actions
        return Lark(text, parser="lalr", lexer="basic", start=_STARTS, transformer=actions, cache=cache)

    @cached_property
    def literals(self) -> dict[str, str]:
        """The token type of each keyword and punctuation mark that the grammar spells out."""
        return {terminal.pattern.value: terminal.name for terminal in self.lark.terminals}

    @cached_property
    def tables(self) -> dict[str, tuple[int, int, Table]]:
        """For each start symbol: the first state, the last, and lark's table in plain values."""
        parsers = {start: self.lark.parse_interactive("", start).parser_state.parse_conf for start in _STARTS}
        shared: Any = parsers["start"]
        actions, states = shared.callbacks, shared.states
        rules = {id(rule): (len(rule.expansion), build, str(rule.origin.name)) for rule, build in actions.items()}
        table = {
            state: {str(kind): to if isinstance(to, int) else rules[id(to)] for kind, (_, to) in row.items()}
            for state, row in states.items()
        }
        return {start: (each.start_state, each.end_state, table) for start, each in parsers.items()}

    def parse(self, tokens: Sequence[Token], start: str = "start", offers: dict[int, list[Token]] | None = None) -> Any:
        """The last token must be of type END.

        `offers` has optional tokens, by the index of the one that they come before. Those that fit are taken from it.
        """
        first, last, table = self.tables[start]
        states: list[int] = [first]
        values: list[Any] = []
        for index, token in enumerate(tokens):
            if offers and index in offers and _fits(table, states, [each.type for each in (*offers[index], token)]):
                for each in offers.pop(index):
                    _feed(table, states, values, each, last)
            if not _feed(table, states, values, token, last):
                raise self.error(tokens, index, self._expected(tokens[:index], start))
        return values[-1]

    def _expected(self, before: Sequence[Token], start: str) -> set[str]:
        """The token types that could come next. LALR's own list is only a rough one."""
        first, last, table = self.tables[start]
        states: list[int] = [first]
        values: list[Any] = []
        for token in before:
            _feed(table, states, values, token, last)
        return {kind for kind in table[states[-1]] if not kind.islower() and _fits(table, states, [kind])}

    def error(self, tokens: Sequence[Token], index: int, expected: set[str]) -> CompileError:
        if explained := self.explain(tokens, index, expected):
            return explained
        words: list[str] = []
        for phrase, kinds in self.phrases.items():
            if kinds <= expected or (words and not phrase):
                words.append(phrase)
                expected = expected - kinds
        spelt = sorted(f"'{text}'" for text, kind in self.literals.items() if kind in expected)
        words = spelt + [word for word in words if word] if len(spelt) <= 4 else words[:1] or spelt
        token = tokens[index]
        found = {END: "the end of the file"}.get(token.type, "the end of the line" if token.text == "\n" else None)
        found = found or f"'{token.text[:40]}'"
        wanted = " or ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
        return CompileError(f"expected {wanted}, found {found}" if wanted else f"unexpected {found}", token.span)


def _feed(table: Table, states: list[int], values: list[Any], token: Token, last: int) -> bool:
    """Take one token, or return False if it does not fit. lark's own loop takes twice as long."""
    kind, state = token.type, states[-1]
    while (action := table[state].get(kind)) is not None:
        if type(action) is int:
            states.append(action)
            values.append(token)
            return True
        size, build, name = action
        if size == 1:
            values[-1] = build([values[-1]])
            state = states[-1] = table[states[-2]][name]
        else:
            start = len(values) - size
            values[start:] = (build(values[start:]),)
            del states[start + 1 :]
            states.append(state := table[states[-1]][name])
        if state == last:
            return kind == END
    return False


def _fits(table: Table, states: Sequence[int], kinds: Sequence[str]) -> bool:
    """Whether a parser in these states would take tokens of these types, one after another."""
    stack = list(states)
    for kind in kinds:
        while type(action := table[stack[-1]].get(kind)) is not int:
            if action is None:
                return False
            del stack[len(stack) - action[0] :]
            stack.append(table[stack[-1]][action[2]])
        stack.append(action)
    return True


def check_extent(tokens: Sequence[Token], brackets: int, span: Span) -> None:
    """Refuse a source that is too long, or too deep in brackets, before the rest of it is read."""
    if len(tokens) > limits.SOURCE_TOKENS:
        raise CompileError(f"the source has more than {limits.SOURCE_TOKENS:,} tokens", span)
    if brackets > limits.EXPRESSION_DEPTH:
        raise CompileError(f"this expression is nested more than {limits.EXPRESSION_DEPTH} deep", span)


def stray(span: Span) -> CompileError:
    """The error for a character that starts no token, or for the first that Unicode does not allow in a name."""
    import unicodedata

    offset, char = next((at, char) for at, char in enumerate(span.text) if not ("_" * bool(at) + char).isidentifier())
    shown = f"'{char}'" if char.isascii() and char.isprintable() else f"U+{ord(char):04X} {unicodedata.name(char, '')}"
    start = span.start + offset
    return CompileError(f"unexpected character {shown.strip()}", Span(span.source, start, start + 1))


class Rejects:
    """Reports what a lexer cannot read. After one such error, the rest of the line is likely to be no code."""

    def __init__(self, report: Report) -> None:
        self.report = report
        self._quiet_until = 0

    def token(self, span: Span, error: CompileError) -> Token:
        if span.start >= self._quiet_until:
            self.report.error(error)
            self._quiet_until = span.source.text.find("\n", span.start) + 1 or len(span.source.text)
        return Token(INVALID, span.text, span)


def climb(parts: list[Any], precedence: Mapping[str, int], join: Callable[[Any, Token, Any], Any]) -> Any:
    """Group operands and the operator tokens between them, leftmost first where they bind alike."""
    operands = [parts[0]]
    operators: list[Token] = []
    for index in range(1, len(parts) + 1, 2):
        level = precedence[parts[index].text] if index < len(parts) else -1
        while operators and precedence[operators[-1].text] >= level:
            right = operands.pop()
            operands[-1] = join(operands[-1], operators.pop(), right)
        if index < len(parts):
            operators.append(parts[index])
            operands.append(parts[index + 1])
    return operands[0]
