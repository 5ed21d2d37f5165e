"""Finds the pragmas in a Python function, and the statements that they stand beside."""

from __future__ import annotations

import ast
import tokenize
from bisect import bisect
from collections import defaultdict
from typing import Any

from loomc.frontends.python.sources import LAMBDA, Definition
from loomc.frontends.typed.pragmas import MARK, Pragma
from loomc.support.diagnostics import Span

_LAYOUT = (tokenize.COMMENT, tokenize.NL, tokenize.NEWLINE, tokenize.INDENT, tokenize.DEDENT, tokenize.ENDMARKER)


class Placement:
    """A pragma belongs to the block that it is indented like, or else to the statement below it."""

    def __init__(self, definition: Definition) -> None:
        self.before: defaultdict[ast.stmt, list[Pragma]] = defaultdict(list)
        self.after: defaultdict[ast.stmt, list[Pragma]] = defaultdict(list)
        self.refused: list[Pragma] = []
        if definition.code.co_name != LAMBDA and MARK.search("".join(definition.lines)):
            self._place(definition)

    def _place(self, definition: Definition) -> None:
        text, offset = definition.text, definition.function.__code__.co_firstlineno - 1
        tokens = list(tokenize.generate_tokens(iter(definition.lines).__next__))
        code = [each for each in tokens if each.type not in _LAYOUT]
        starts = [each.start for each in code]
        nested = (each for top in (definition.outermost or definition.tree).body for each in ast.walk(top))
        statements: list[Any] = [each for each in nested if isinstance(each, ast.stmt)]
        opening = {(each.lineno - offset, each.col_offset): each for each in statements}
        # An `elif` is a statement that ends with its `if`, which comes before it here.
        closing = {(each.end_lineno - offset, each.col_offset): each for each in reversed(statements)}
        for comment in tokens:
            if comment.type != tokenize.COMMENT or not MARK.match(words := comment.string[1:].strip()):
                continue
            (line, column), at = comment.start, bisect(starts, comment.start)
            first = text.starts[line + offset - 1] + column + comment.string.index(words)
            pragma, last = Pragma(Span(text.source, first, first + len(words)), words), code[at - 1].end[0]
            below = opening.get(starts[at]) if at < len(code) and code[at].string != "elif" else None
            above = closing.get((last, column))
            if last == line or not (below or above):
                self.refused.append(pragma._replace(placed=False))
            elif below and (below.col_offset == column or not above):
                self.before[below].append(pragma)
            elif above:
                self.after[above].append(pragma)
