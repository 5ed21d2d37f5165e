"""The tokens of .flow."""

from __future__ import annotations

import re
from collections.abc import Mapping

from loomc.frontends.parsing import END, Rejects, Token, check_extent, stray
from loomc.support.diagnostics import CompileError, Report, Source, Span

#: What no word holds. Python takes milliseconds to compile a class that lists the rest of Unicode instead.
_NO_LETTER = r"\x00-/:-@\[-^`{-\x7f"
_TOKEN = re.compile(
    rf"""(?:[ \t\f]++ | //[^\n]*+)*+
    (?: (?P<word> [^{_NO_LETTER}0-9][^{_NO_LETTER}]*+ )
      | (?P<NUMBER> 0[xX]\w*+ | [0-9]++(?:\.[0-9]*+)?(?:[eE][+-]?[0-9]++)?\w*+ )
      | (?P<STRING> "(?:[^"\\\n] | \\[^\n])*+" )
      | (?P<mark> && | \|\| | \|> | -> | (?:<<|>>|[-+*/%&|^<>=!])=? | [~()\[\]{{}},.:;] )
      | (?P<_NL> \n )
      | (?P<other> . | \Z ) )""",
    re.VERBOSE,
)

_TYPES = {
    **dict.fromkeys(("true", "false"), "NUMBER"),
    **dict.fromkeys(("+", "*", "/", "%", "&", "|", "^", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||"), "INFIX"),
    **dict.fromkeys(("!", "~"), "PREFIX"),
    **dict.fromkeys(("+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>="), "COMPOUND"),
}
#: Words that are keywords only at the start of a statement, before a name or a string.
_CONTEXTUAL = {"struct": "_STRUCT", "shared": "_SHARED", "stream": "_STREAM", "use": "_USE", "extern": "EXTERN"}
_CLOSERS = {"(": ")", "[": "]"}
#: The start of a line that no brackets can hold, which shows that they were never closed.
_STATEMENT = re.compile(
    r"[ \t]*+(?:(?:let|while|for|return|elif|break|continue|kernel[ \t]++fn)\b|fn[ \t]++\w|\w++[ \t]*+[-+*/]?=(?!=))"
)


def tokenize(source: Source, literals: Mapping[str, str], report: Report) -> list[Token]:
    """Every statement ends in exactly one `_NL`."""
    types, rejects = {**literals, **_TYPES}, Rejects(report)
    tokens: list[Token] = []
    brackets: list[Token] = []
    first = 0
    for match in _TOKEN.finditer(source.text):
        kind = match.lastgroup or ""
        text, span = match[kind], Span(source, *match.span(kind))
        if not len(tokens) & 1023:
            check_extent(tokens, len(brackets), span)
        if kind == "other":
            if not text:
                break
            error = CompileError("this string is never closed", span) if text == '"' else stray(span)
            tokens.append(rejects.token(span, error))
            continue
        if kind == "_NL":
            if brackets and _STATEMENT.match(source.text, span.end):
                brackets.clear()
            if not brackets and len(tokens) > first:
                tokens.append(Token(kind, text, span))
                first = len(tokens)
            continue
        if kind in ("word", "mark"):
            kind = types.get(text, "NAME")
            if not text.isascii() and not text.isidentifier():
                tokens.append(rejects.token(span, stray(span)))
                continue
        token = Token(kind, text, span)
        if text in _CLOSERS:
            brackets.append(token)
        elif brackets and text in (")", "]"):
            brackets.pop()
        elif text == "|>" and tokens and len(tokens) == first:
            # A pipe at the start of a line goes on from the line before.
            tokens.pop()
            first -= 2
        elif len(tokens) == first + 1 and kind in ("NAME", "STRING") and tokens[first].text in _CONTEXTUAL:
            tokens[first].type = _CONTEXTUAL[tokens[first].text]
        elif text == "fn" and not brackets and len(tokens) > first and _opens_kernel(tokens, first):
            tokens[first].type = "KERNEL"
        tokens.append(token)
    end = tokens[-1 - (len(tokens) == first)].span.end if tokens else 0
    if len(tokens) > first and not brackets:
        tokens.append(Token("_NL", "\n", Span(source, end, end)))
    return [*tokens, Token(END, "", Span(source, end, end))]


def _opens_kernel(tokens: list[Token], first: int) -> bool:
    """Whether the statement so far is `kernel` or `kernel(...)`."""
    bare = len(tokens) == first + 1
    return tokens[first].text == "kernel" and (bare or (tokens[first + 1].text, tokens[-1].text) == ("(", ")"))
