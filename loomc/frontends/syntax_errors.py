"""Finds all the syntax errors of a file, and keeps the declarations that have none.

Nothing is repaired, since a wrong repair causes more errors. After an error the parser starts again with no idea of
what came before, and reports only what could be no part of any program. This is Richter's non-correcting recovery.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from loomc.frontends.parsing import END, INVALID, Grammar, Token
from loomc.support.diagnostics import CompileError, Report, Span

#: The top of a parser's stack. What lies below it is unknown.
_Stack = tuple[int, ...]
_KNOWN_STATES = 200


class Piece(NamedTuple):
    """Some tokens that open or close at most one block, such as a line."""

    start: int
    #: 1 if it opens a block, and -1 if it closes one.
    nesting: int
    #: Whether it starts a declaration that cannot stand in a block.
    is_outermost: bool


#: Given the tokens, the index at which a declaration starts and a later one, whether to parse on from there.
Resumes = Callable[[Sequence[Token], int, int], bool]


def recover(
    grammar: Grammar, tokens: Sequence[Token], pieces: Iterable[Piece], resumes: Resumes, report: Report
) -> list[Any]:
    """The items of a file that does not parse as a whole. The names in the others are noted in the report."""
    items: list[Any] = []
    parser, after_error = _SubstringParser(grammar), False
    for start, stop in pairwise([*_item_starts(pieces), len(tokens) - 1]):
        own = tokens[start:stop]
        try:
            items += grammar.parse([*own, tokens[-1]])
            after_error = False
        except CompileError:
            goes_on = after_error and not parser.advance(parser.at_start, own[0].type)
            for error in parser.errors(tokens, start, stop, goes_on, resumes):
                report.error(error)
            _note_names([each.text for each in own], report)
            after_error = True
    return items


def _note_names(texts: Sequence[str], report: Report) -> None:
    """A declared name follows a keyword, which may be misspelt or missing, or a template list, or an attribute."""
    report.unparsed_words.add(texts[0])
    for before, text in pairwise(texts):
        if before.isidentifier() or before in (">", ")") or text == "use":
            report.unparsed_words.add(text)
        if before in ("fn", "struct", "alias"):
            report.unparsed_definitions.add(text)


def _item_starts(pieces: Iterable[Piece]) -> Iterator[int]:
    """Where blocks are unbalanced, everything up to the next outermost piece is one item."""
    groups: list[list[Piece]] = []
    for piece in pieces:
        if piece.is_outermost or not groups:
            groups.append([])
        groups[-1].append(piece)
    for group in groups:
        depths = [0, *accumulate(piece.nesting for piece in group)]
        balanced = min(depths) == depths[-1] == 0
        yield from (piece.start for piece, depth in zip(group, depths if balanced else [0], strict=False) if not depth)


class _SubstringParser:
    """Runs an LR parser from all the stacks that it could have."""

    def __init__(self, grammar: Grammar) -> None:
        self.grammar = grammar
        first, self.last, self.table = grammar.tables["start"]
        self.at_start: set[_Stack] = {(first,)}
        self.anywhere: set[_Stack] = {(state,) for state in self.table}
        #: The states that can follow each rule.
        self.after: dict[str, set[_Stack]] = defaultdict(set)
        for row in self.table.values():
            for name in filter(str.islower, row):
                self.after[name].add((row[name],))

    def advance(self, stacks: set[_Stack], kind: str) -> set[_Stack]:
        """The stacks after a token of this type. There are none if it does not fit."""
        shifted: set[_Stack] = set()
        seen, pending = set(stacks), list(stacks)
        while pending:
            stack = pending.pop()
            action = self.table[stack[-1]].get(kind)
            if type(action) is int:
                shifted.add((*stack[-_KNOWN_STATES:], action))
            elif action:
                size, _, name = action
                below = stack[: max(len(stack) - size, 0)]
                reduced = ({(*below, self.table[below[-1]][name])} if below else self.after[name]) - seen
                seen |= reduced
                pending += reduced
            elif kind == END and stack[-1] == self.last:
                shifted.add(stack)
        return shifted

    def errors(
        self, tokens: Sequence[Token], start: int, stop: int, goes_on: bool, resumes: Resumes
    ) -> Iterator[CompileError]:
        """Those of one item, which may be the rest of the one before. That it is cut short shows only after it."""
        stacks, since, index = self.anywhere if goes_on else self.at_start, start, start
        while index < len(tokens) and (index <= stop + 1 or (since == start and not goes_on)):
            if following := self.advance(stacks, tokens[index].type):
                stacks, index = following, index + 1
                continue
            where: object = tokens[index].span
            if tokens[index].type != INVALID:
                kinds = {kind for stack in stacks for kind in self.table[stack[-1]] if not kind.islower()}
                expected = {kind for kind in kinds - {END} if self.advance(stacks, kind)}
                error = self.grammar.error(tokens[since : index + 1], index - since, expected)
                where = error.diagnostic.where
                yield error
            # A token is not to blame if the error lies before it, as a missing semicolon does.
            index += index == since or not (isinstance(where, Span) and where.start < tokens[index].span.start)
            while index < stop and not resumes(tokens, start, index):
                index += 1
            if index >= stop:
                return
            stacks, since = self.anywhere, index
