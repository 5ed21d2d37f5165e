"""Finds the pragmas in the gaps between a file's tokens."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from loomc.frontends.parsing import END, Token
from loomc.frontends.typed.pragmas import MARK, Pragma
from loomc.support.diagnostics import CompileError, Source, Span

_OPENING = re.compile(r"/\*|//[^\n\v\f\x85\u2028\u2029]*")
_EDGE = re.compile(r"/\*|\*/")


def after_comment(opening: Span) -> int:
    """Where the block comment that opens here ends."""
    depth = 1
    for edge in _EDGE.finditer(opening.source.text, opening.end):
        depth += 1 if edge[0] == "/*" else -1
        if not depth:
            return edge.end()
    raise CompileError("this comment is never closed", opening)


class Offers:
    """A file's pragmas, as tokens that the parser takes wherever a statement could stand."""

    def __init__(self, source: Source, tokens: Sequence[Token]) -> None:
        #: By the index of the token that they come before. The parser removes those that it takes.
        self.tokens: dict[int, list[Token]] = {}
        self._trailing: list[Token] = []
        text, start = source.text, 0
        for index, token in enumerate(tokens if MARK.search(text) else ()):
            for span, alone in _pragmas(source, start, len(text) if token.type == END else token.span.start):
                kept = self.tokens.setdefault(index, []) if alone else self._trailing
                kept.append(Token("PRAGMA", span.text, span))
            start = max(start, token.span.end)

    def refused(self) -> list[Pragma]:
        left = [*self._trailing, *(each for offered in self.tokens.values() for each in offered)]
        return [Pragma(each.span, each.text, False) for each in sorted(left, key=lambda each: each.span.start)]


def _pragmas(source: Source, start: int, end: int) -> Iterator[tuple[Span, bool]]:
    """Those in one gap, and whether each has its line to itself."""
    text = source.text
    while comment := _OPENING.search(text, start, end):
        start = comment.end()
        if comment[0] == "/*":
            start = after_comment(Span(source, *comment.span()))
        elif MARK.match(words := comment[0][2:].lstrip()):
            first = comment.end() - len(words)
            before = text[text.rfind("\n", 0, comment.start()) + 1 : comment.start()]
            yield Span(source, first, first + len(words.rstrip())), not before.strip()
