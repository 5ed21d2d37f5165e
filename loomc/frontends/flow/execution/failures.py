"""Turns an exception in translated code into an error with a .flow line and a call stack."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby, pairwise
from types import FrameType
from typing import Any, NamedTuple

from loomc.frontends.flow.execution.writer import PART, Site, demangle
from loomc.frontends.flow.values import Fault, KernelOnly
from loomc.support.diagnostics import CompileError, Note, Span, suggest

#: The diagnosis of a line that reads a top-level name in order to assign to it.
ASSIGNING = "assigning"
_INNERMOST_CALLS, _OUTERMOST_CALLS = 8, 4


class Stopped(CompileError):
    """The program went past a limit. `try` does not catch this."""


class Unavailable(CompileError):
    """The program needs a builtin, a kernel or a stream, which it can have only when it is run for its own sake."""


class MissingValue(CompileError):
    """The program used a parameter that is `UNSET`."""


class ForKernels(CompileError):
    """The program used a type or a builtin that only kernels have."""


class _Level(NamedTuple):
    title: str
    site: Site
    frame: FrameType


class Locator:
    """Translated code pays nothing for its errors: Python's traceback has all that they need."""

    def __init__(self, namespace: dict[str, Any], expected: tuple[type[Exception], ...]) -> None:
        """`expected` is what builtins may raise beside `Fault`."""
        self.namespace, self.expected = namespace, expected
        #: By its Python file's name, each function's title and the site of each line.
        self.functions: dict[str, tuple[str, list[Site]]] = {}
        #: Why each of some top-level names has no value.
        self.refused: dict[str, str] = {}
        #: The streams, which have none at compile time.
        self.streams: set[str] = set()

    def locate(self, error: Exception, entry: Span | None) -> CompileError | None:
        """None if it is no fault of the program's. `entry` is the place of the outermost call."""
        levels: list[_Level] = []
        trace, direct = error.__traceback__, False
        while trace:
            frame = trace.tb_frame
            direct = frame.f_globals is self.namespace
            if direct:
                title, sites = self.functions[frame.f_code.co_filename]
                if levels and frame.f_code.co_name.startswith(PART):
                    levels.pop()
                levels.append(_Level(title, sites[trace.tb_lineno - 1], frame))
            trace = trace.tb_next
        made = self._explained(self._diagnosed(error, levels[-1]) if direct else error)
        if made is None:
            return None
        if levels and levels[-1].site.span is None:
            levels.pop()
        site = levels[-1].site if levels else Site(entry)
        _, message, where, notes = made.diagnostic
        if where is None:
            message, where = f"in {site.placeholder}: " * bool(site.placeholder) + message, site.span
        elif site.span and site.span != where:
            notes += (Note("it is needed here", site.span),)
        if levels and levels[0].title and entry:
            levels.insert(0, _Level("", Site(entry), levels[0].frame))
        return type(made)(message, where, *notes, *_calls(levels))

    def _diagnosed(self, error: Exception, level: _Level) -> Exception:
        """The program's error, where Python has raised its own."""
        frame, diagnosis = level.frame, level.site.diagnosis
        if isinstance(error, NameError) and error.name and error.name.startswith("g_"):
            name = demangle(error.name)
            if name in self.refused:
                return ForKernels(self.refused[name])
            if name in self.streams:
                return Unavailable(f"the stream '{name}' is not available at compile time")
            names = (*frame.f_code.co_varnames, *self.namespace)
            near = suggest(name, [demangle(each) for each in names if each[:2] in ("v_", "g_")])
            if diagnosis == ASSIGNING:
                return Fault(f"'{name}' is not declared", near or f"declare it with let mut {name} = ...")
            return Fault(f"unknown name '{name}'", near)
        if diagnosis:
            try:
                eval(diagnosis, self.namespace, frame.f_locals)
            except Fault as fault:
                return fault
        return error

    def _explained(self, error: Exception) -> CompileError | None:
        if isinstance(error, CompileError):
            return error
        if isinstance(error, Fault):
            return (ForKernels if isinstance(error, KernelOnly) else CompileError)(str(error), None, *error.args[1:])
        if isinstance(error, RecursionError):
            return Stopped("calls or values are nested too deeply")
        if isinstance(error, BrokenPipeError) or not isinstance(error, self.expected):
            return None
        if isinstance(error, OSError) and error.strerror:
            return CompileError(f"{error.filename}: " * bool(error.filename) + error.strerror)
        return CompileError("out of memory" if isinstance(error, MemoryError) else str(error) or type(error).__name__)


def _calls(levels: list[_Level]) -> Iterator[Note]:
    """The innermost call comes first. A repeated call is one note, and the middle of a long stack is left out."""
    calls = [(inner.title, outer.site.span) for outer, inner in pairwise(levels) if inner.title][::-1]
    groups = [(call, len(list(same))) for call, same in groupby(calls)]
    hidden = groups[_INNERMOST_CALLS:-_OUTERMOST_CALLS]
    for index, ((title, span), count) in enumerate(groups):
        if not _INNERMOST_CALLS <= index < _INNERMOST_CALLS + len(hidden):
            yield Note(f"in this call of {title}" + f", {count:,} deep" * (count > 1), span)
        elif index == _INNERMOST_CALLS:
            yield Note(f"calls left out here: {sum(count for _, count in hidden):,}")
