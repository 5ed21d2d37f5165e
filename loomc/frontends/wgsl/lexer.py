"""WGSL's tokens, with the specification's template list discovery."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from loomc.frontends.comments import after_comment
from loomc.frontends.parsing import END, Rejects, Token, check_extent, stray
from loomc.support import limits
from loomc.support.diagnostics import CompileError, FollowOnError, Report, Source, Span

#: What no word holds. Python takes milliseconds to compile a class that lists the rest of Unicode instead.
_NO_LETTER = r"\x00-/:-@\[-^`{-\x7f\x85\u200e\u200f\u2028\u2029"
_TOKEN = re.compile(
    rf"""(?:[ \t\n\v\f\x85\u200e\u200f\u2028\u2029]++ | //[^\n\v\f\x85\u2028\u2029]*+)*+
    (?: (?P<word> [^{_NO_LETTER}0-9][^{_NO_LETTER}]*+ )
      | (?P<number> 0[xX][0-9a-fA-F]*+(?:\.[0-9a-fA-F]*+)?(?:[pP][+-]?[0-9]++)?\w*+
                  | (?:[0-9]++(?:\.[0-9]*+)? | \.[0-9]++)(?:[eE][+-]?[0-9]++)?\w*+ )
      | (?P<comment> /\* )
      | (?P<mark> && | \|\| | -> | (?:\+\+|--)(?=\s*+(?:[;)]|/[/*]|$))
                | (?:<<|>>|[-+*/%&|^<>=!])=? | [~()\[\]{{}},.:;@] )
      | (?P<hash> \# (?: \w++ | \{{\w++\}} | [ \t]++(?:if|ifn?def|el(?:se|if)|endif|include|import|define|undef)\b ) )
      | (?P<other> . | \Z ) )""",
    re.VERBOSE | re.DOTALL,
)

_TYPES = {
    **dict.fromkeys(("true", "false"), "NUMBER"),
    **dict.fromkeys(("enable", "requires"), "DIRECTIVE"),
    **dict.fromkeys(("let", "const", "override"), "BINDER"),
    **dict.fromkeys(("+", "/", "%", "|", "^", "<<", ">>", "<", ">", "<=", ">=", "==", "!=", "&&", "||"), "INFIX"),
    **dict.fromkeys(("-", "*", "&"), "PREFIX_OR_INFIX"),
    **dict.fromkeys(("!", "~"), "PREFIX"),
    **dict.fromkeys(("+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>="), "COMPOUND"),
    **dict.fromkeys(("++", "--"), "STEP"),
}
_ENDS_EXPRESSION = {";", "{", ":", "="} | {text for text, kind in _TYPES.items() if kind == "COMPOUND"}
#: The preprocessor's directives that only go on from an earlier one.
_CONTINUATIONS = ("else", "elif", "endif")


def tokenize(source: Source, literals: Mapping[str, str], report: Report) -> list[Token]:
    text, types, rejects = source.text, {**literals, **_TYPES}, Rejects(report)
    needs_preprocessor = False
    tokens: list[Token] = []
    # Each `<` that may open a template list, with how many brackets were open there.
    opened: list[tuple[Token, int]] = []
    brackets = braces = position = 0
    while True:
        match: Any = _TOKEN.match(text, position)
        group = match.lastgroup
        start, position = match.span(group)
        word, span = text[start:position], tuple.__new__(Span, (source, start, position))
        if not len(tokens) & 1023:
            check_extent(tokens, brackets, span)
        if group == "word":
            if not word.isascii() and not word.isidentifier():
                tokens.append(rejects.token(span, stray(span)))
            elif word == "if" and tokens and tokens[-1].text == "break":
                tokens[-1] = Token("BREAK_IF", "break if", tokens[-1].span.to(span))
            else:
                tokens.append(Token(types.get(word, "NAME"), word, span))
        elif group == "mark":
            token = Token(types[word], word, span)
            if word in "([":
                brackets += 1
            elif word in (")", "]", "&&", "||"):
                while opened and opened[-1][1] >= brackets:
                    opened.pop()
                brackets -= word in ")]"
            elif word[0] == ">" and opened and opened[-1][1] == brackets:
                opened.pop()[0].type = "TEMPLATE_START"
                position = start + 1
                token = Token("TEMPLATE_END", ">", Span(source, start, position))
            elif word in _ENDS_EXPRESSION or word == "}":
                opened.clear()
                braces += (word == "{") - (word == "}")
                if braces > limits.STATEMENT_DEPTH:
                    raise CompileError(f"braces are nested more than {limits.STATEMENT_DEPTH} deep", span)
            elif word == "<" and tokens and tokens[-1].type in ("NAME", "VAR"):
                opened.append((token, brackets))
            tokens.append(token)
        elif group == "number":
            tokens.append(Token("NUMBER", word, span))
        elif group == "comment":
            position = after_comment(span)
        elif group == "hash":
            if not (needs_preprocessor and word.lstrip("# \t") in _CONTINUATIONS):
                problem = f"'{word[:40]}' is not WGSL, so a preprocessor must run first"
                report.error(CompileError(problem, span, "loomc has none: give it the output of your project's own"))
            needs_preprocessor = True
        elif word and needs_preprocessor:
            continue
        elif word:
            error = stray(span)
            if word == "?":
                error.add("for c ? a : b, write select(b, a, c)")
            tokens.append(rejects.token(span, error))
        elif needs_preprocessor:
            # Which other errors are left depends on what the preprocessor does.
            raise FollowOnError
        else:
            end = tokens[-1].span.end if tokens else 0
            return [*tokens, Token(END, "", Span(source, end, end))]
