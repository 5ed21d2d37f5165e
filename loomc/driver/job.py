"""A source with its options, built through the cache."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from loomc.driver import cache, plugins
from loomc.driver.artifacts import Build
from loomc.driver.options import Options
from loomc.support.diagnostics import Diagnostic, Source, without_compiler_frames

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp

    from loomc.driver.compiler import Compilation
    from loomc.frontends.request import Request

Warn = Callable[[Diagnostic], object]
#: A file, a line and a column.
Position = tuple[str, int, int]


class Job(NamedTuple):
    source: Source
    language: str
    options: Options
    includes: Sequence[Source] = ()
    #: For a kernel that is not a file: what makes its IR, and a text that stands for it in cache keys.
    lower: Callable[[Request], ModuleOp] | None = None
    identity: str | None = None
    #: Where each node of that is, which the identity leaves out so that a function may move and keep its builds.
    places: tuple[Position, ...] = ()

    @property
    def key(self) -> str:
        texts = self.identity or [each.text for each in (self.source, *self.includes)]
        return cache.key_for(self.language, self.options, texts, plugins.identity())

    @contextmanager
    def compiling(self, warn: Warn) -> Iterator[Compilation]:
        """A compilation whose warnings are passed on when it ends, whether or not it fails."""
        from loomc.driver.compiler import Compilation

        compilation = Compilation(self.source, self.language, self.options, self.includes, self.lower)
        try:
            yield compilation
        finally:
            for warning in compilation.report.warnings:
                warn(warning)

    def cached_build(self) -> Build | None:
        entry = cache.entry_for(self.key)
        found = entry and cache.load(entry, self.source.name)
        return self._located(found) if found else None

    @without_compiler_frames
    def build(self, warn: Warn, cached: bool = True) -> Build:
        if cached and (found := self.cached_build()):
            return found
        with self.compiling(warn) as compilation:
            functions = compilation.kernels()
            snapshot = None if compilation.request.repeatable else compilation.lowered().clone()
            kernels = {each.symbol: compilation.artifact(each) for each in functions}
            combined = None
            if len({each.exported for each in functions}) == len(functions):
                combined = compilation.artifact() if len(kernels) > 1 else kernels[functions[0].symbol]
        reusable = compilation.request.repeatable and not compilation.report.warnings
        made = Build(self.source.name, kernels, combined, reusable, snapshot)
        if checks := _checks_in(made):
            self._number_places(checks)
        if cached and reusable and (entry := cache.entry_for(self.key)):
            cache.store(entry, made)
        return made

    @without_compiler_frames
    def ir_text(self, warn: Warn) -> str:
        """The optimised IR."""
        from loomc.ir.text import print_module

        with self.compiling(warn) as compilation:
            return print_module(compilation.optimized())

    def _number_places(self, checks: list[dict[str, Any]]) -> None:
        """Note which node each check is at, or else some node on its line."""
        numbers: dict[tuple[object, ...], int] = {place[:2]: number for number, place in enumerate(self.places)}
        numbers |= {place: number for number, place in enumerate(self.places)}
        for check in checks:
            place = check["file"], check["line"], check["column"]
            check["node"] = numbers.get(place, numbers.get(place[:2]))

    def _located(self, cached: Build) -> Build:
        """Move the checks of a build to where its source is now."""
        for check in _checks_in(cached):
            if check["node"] is not None:
                check["file"], check["line"], check["column"] = self.places[check["node"]]
        return cached


def _checks_in(build: Build) -> list[dict[str, Any]]:
    entries = (entry for each in build.kernels.values() for entry in each.reflection["entry_points"])
    return [check for entry in entries if "launch" in entry for check in entry["launch"]["checks"]]
