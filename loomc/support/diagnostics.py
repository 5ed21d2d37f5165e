"""Errors and warnings as data, and the one place that renders them."""

from __future__ import annotations

import sys
import warnings
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import wraps
from itertools import accumulate
from typing import Literal, NamedTuple, ParamSpec, TypeVar

_P = ParamSpec("_P")
_T = TypeVar("_T")
Severity = Literal["error", "warning", "note"]

#: `loomc check` gives up on a file that has more.
MOST_ERRORS = 100
_EXCERPT_WIDTH = 160
_COLOURS = {"error": "1;31", "warning": "1;35", "note": "1;36"}


class Source:
    """A named text, with line ends already turned into `\\n`."""

    def __init__(self, name: str, text: str) -> None:
        self.name = name
        self.text = text
        self._starts: list[int] = []

    def position(self, offset: int) -> tuple[int, int]:
        """The line and column of an offset, both counted from 1."""
        if not self._starts:
            self._starts = [0, *accumulate(len(line) + 1 for line in self.text.split("\n")[:-1])]
        index = bisect_right(self._starts, offset)
        return index, offset - self._starts[index - 1] + 1


class Place(Source):
    """A position in a file whose text is not at hand, as in parsed IR."""

    def __init__(self, name: str, line: int, column: int) -> None:
        super().__init__(name, "")
        self._position = line, column

    def position(self, offset: int) -> tuple[int, int]:
        return self._position


class Span(NamedTuple):
    source: Source
    start: int
    end: int

    def to(self, last: Span) -> Span:
        # The parsers call this for most nodes, and a named tuple's own constructor takes twice as long.
        return tuple.__new__(Span, (self[0], self[1], last[2]))

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    def __str__(self) -> str:
        line, column = self.source.position(self.start)
        return f"{self.source.name}:{line}:{column}"


class Note(NamedTuple):
    message: str
    span: Span | None = None


class Diagnostic(NamedTuple):
    severity: Severity
    message: str
    #: A span, the name of a file as a whole, or nothing.
    where: Span | str | None = None
    notes: tuple[Note, ...] = ()

    def render(self, colour: bool = False) -> str:
        parts = [_render(self.severity, self.message, self.where, colour)]
        parts += [_render("note", note.message, note.span, colour) for note in self.notes]
        return "\n".join(parts)

    def as_json(self) -> dict[str, object]:
        """`docs/reference/check.md` describes this."""
        notes = [{**_location(note.span), "message": note.message} for note in self.notes]
        return {**_location(self.where), "severity": self.severity, "message": self.message, "notes": notes}


def _location(where: Span | str | None) -> dict[str, object]:
    keys = ("file", "line", "column", "end_line", "end_column")
    if not isinstance(where, Span):
        return dict.fromkeys(keys) | {"file": where}
    source = where.source
    return dict(zip(keys, (source.name, *source.position(where.start), *source.position(where.end)), strict=True))


def _notes(notes: Iterable[Note | str | None]) -> tuple[Note, ...]:
    return tuple(Note(note) if isinstance(note, str) else note for note in notes if note)


class CompileError(Exception):
    """A fault in the input. Its text is the message with its place and source line."""

    def __init__(self, message: str, where: Span | str | None = None, *notes: Note | str | None) -> None:
        super().__init__(message)
        self.diagnostic = Diagnostic("error", message, where, _notes(notes))

    def add(self, note: Note | str) -> None:
        self.diagnostic = self.diagnostic._replace(notes=self.diagnostic.notes + _notes([note]))

    def __str__(self) -> str:
        return self.diagnostic.render()


def without_compiler_frames(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Ends a `CompileError`'s traceback at this function's caller, since the message says where the fault is.

    `python -X dev` keeps the whole traceback, for work on the compiler.
    """

    @wraps(function)
    def call(*args: _P.args, **named: _P.kwargs) -> _T:
        try:
            return function(*args, **named)
        except CompileError as error:
            if not sys.flags.dev_mode:
                error.__traceback__, error.__suppress_context__ = None, True
            raise

    return call


class FollowOnError(CompileError):
    """Some code cannot be built because of other errors. It carries those that have not been reported yet."""

    def __init__(self, causes: Iterable[CompileError] = ()) -> None:
        super().__init__("this depends on code that has an error")
        self.causes = list(causes)


def causes_of(error: CompileError) -> list[CompileError]:
    """The errors to report for one that was raised."""
    return error.causes if isinstance(error, FollowOnError) else [error]


class FatalError(CompileError):
    """An error that even `loomc check` does not go past."""


class UnsuitedError(CompileError):
    """The source is right, but the device that it was being compiled for cannot run it."""


class KernelWarning(UserWarning):
    """Something that compiles or runs but is probably a mistake."""


def warn(diagnostic: Diagnostic) -> None:
    """Raise a Python warning. It is filed under the nearest caller outside loomc."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("loomc."):
        frame, level = frame.f_back, level + 1
    warnings.warn(diagnostic.render(), KernelWarning, stacklevel=level)


class Report:
    """Collects the warnings of one compilation, and its errors too if it `recovers` from them."""

    def __init__(self, strict: bool = False) -> None:
        self.strict = strict
        self._warnings: dict[tuple[str, Span | None], Diagnostic] = {}
        #: Whether to go on after an error, in order to find more. Nothing may be built from the result.
        self.recovers = False
        #: The names that code with syntax errors defines, and the words in it that may define or import any.
        self.unparsed_definitions: set[str] = set()
        self.unparsed_words: set[str] = set()
        #: A place has at most one, however often its code is built.
        self._errors: dict[Span | str, Diagnostic] = {}

    @property
    def warnings(self) -> list[Diagnostic]:
        return [each for each in self._warnings.values() if each.where not in self._errors]

    @property
    def errors(self) -> list[Diagnostic]:
        return list(self._errors.values())

    def error(self, error: CompileError) -> None:
        """Raise an error, or else record it so that the caller can go on."""
        if not self.recovers or isinstance(error, FatalError):
            raise error
        for cause in causes_of(error):
            _, message, where, _ = cause.diagnostic
            key = where if isinstance(where, Span) else message
            if len(self._errors) == MOST_ERRORS and key not in self._errors:
                raise FatalError(f"there are more than {MOST_ERRORS} errors, so the check stops here")
            self._errors.setdefault(key, cause.diagnostic)

    @contextmanager
    def recovering(self) -> Iterator[None]:
        """Pass what some code raises to `error`."""
        try:
            yield
        except CompileError as error:
            self.error(error)

    def warn(self, message: str, span: Span | None, *notes: Note | str | None) -> None:
        self._warnings.setdefault((message, span), Diagnostic("warning", message, span, _notes(notes)))

    def violation(self, message: str, span: Span | None, *notes: Note | str | None) -> None:
        """Report what the language forbids but has a clear meaning: an error only when strict."""
        if self.strict:
            self.error(CompileError(message, span, *notes))
        else:
            self.warn(message, span, *notes)


def suggest(name: str, known: Iterable[str]) -> str | None:
    """A note that offers the known name nearest to a misspelt one."""
    from difflib import get_close_matches

    spellings = {each.lower(): each for each in known if abs(len(each) - len(name)) <= 4 and each != name}
    matches = get_close_matches(name.lower()[:200], spellings, n=1, cutoff=0.7)
    return f"did you mean '{spellings[matches[0]]}'?" if matches else None


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def _render(severity: Severity, message: str, where: Span | str | None, colour: bool) -> str:
    def paint(text: str, code: str) -> str:
        return f"\x1b[{code}m{text}\x1b[0m" if colour else text

    text = paint(f"{where}: ", "1") if where else ""
    text += f"{paint(severity + ':', _COLOURS[severity])} {_printable(message)}"
    if isinstance(where, Span) and where.source.text:
        line, marker = _excerpt(where)
        text += f"\n{line}\n{paint(marker, '1;32')}"
    return text


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() or char in "\t\n" else "\ufffd" for char in text)


def _excerpt(span: Span) -> tuple[str, str]:
    """The span's first line, cut to a readable width, and the carets to put under it."""
    from unicodedata import combining, east_asian_width

    def width(char: str) -> int:
        return 0 if combining(char) else 2 if east_asian_width(char) in "WF" else 1

    text = span.source.text
    first = text.rfind("\n", 0, span.start) + 1
    last = text.find("\n", span.start)
    last = len(text) if last < 0 else last
    left = max(first, span.start - _EXCERPT_WIDTH // 2) if last - first > _EXCERPT_WIDTH else first
    right = min(last, left + _EXCERPT_WIDTH)
    before = ("..." if left > first else "") + text[left : span.start]
    line = before + text[span.start : right] + ("..." if right < last else "")
    indent = "".join("\t" if char == "\t" else " " * width(char) for char in before)
    carets = sum(map(width, text[span.start : min(span.end, right)]))
    return _printable(line), indent + "^" * max(1, carets)
