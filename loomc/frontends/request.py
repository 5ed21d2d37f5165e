"""What the driver asks of a front end."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from loomc.support.diagnostics import CompileError, Report, Source, suggest

Define = bool | int | float | str


class Runner(NamedTuple):
    """What `loomc run` gives a .flow program."""

    builtins: Mapping[str, Callable[..., Any]]
    #: Why there is no such builtin, if it is one that programs may expect.
    refusal: Callable[[str], str | None]


@dataclass
class Request:
    source: Source
    report: Report
    includes: Sequence[Source]
    defines: Mapping[str, Define]
    #: The one kernel to compile, or None for all.
    entry: str | None = None
    #: The overrides that can be left for the host to set are.
    keeps_overrides: bool = False
    #: The build is for the reference device, which names a bad index by its `loom.subscript`.
    names_subscripts: bool = False
    #: Only errors are wanted, so a file may lack kernels, and a kernel the values of its overrides.
    checking: bool = False
    #: Cleared by a front end that reads other files or prints, so that its result is not cached.
    repeatable: bool = True
    #: The includes are loomc's own and never change, so they are parsed once, and what no kernel needs is not checked.
    trusted: bool = False
    #: A kernel is to be differentiated, so functions with special cases need their derivatives there.
    differentiates: bool = False
    #: If this is set, the calls in a .flow program's host code are checked. It is slow, and called only when needed.
    runner: Callable[[], Runner] | None = None

    def wanted(self, kernels: Iterable[str]) -> list[str]:
        names = list(kernels)
        if self.entry is None:
            return names
        if self.entry not in names:
            note = suggest(self.entry, names) or (f"its kernels are {', '.join(names)}" if names else None)
            raise CompileError(f"there is no kernel '{self.entry}'", self.source.name, note)
        return [self.entry]

    def check_defines(self, known: Iterable[str], what: str) -> None:
        names = list(known)
        for name in self.defines:
            if name not in names:
                note = suggest(name, names) or (f"these can be set: {', '.join(names[:20])}" if names else None)
                raise CompileError(f"-D {name}: there is no such {what}", self.source.name, note)
