"""Finds and parses a program's modules, which share one namespace."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from loomc.frontends.flow.parser import parse
from loomc.frontends.kernels import nodes
from loomc.frontends.kernels.intrinsics import NAMES, TYPES
from loomc.frontends.typed.pragmas import Pragma
from loomc.support import limits
from loomc.support.diagnostics import CompileError, Report, Source
from loomc.support.sources import read_source
from loomc.support.stack import recursive


class Unit:
    """A file with everything that it uses. A later definition replaces an earlier one of its name."""

    def __init__(self, source: Source, includes: Sequence[Source], report: Report | None = None) -> None:
        self.source, self.report = source, report or Report()
        self.sources: list[Source] = []
        #: Every module's top-level statements, each module's where it is first used.
        self.statements: list[nodes.Statement] = []
        self.definitions: dict[str, nodes.Definition] = {}
        self.foreign: set[str] = set()
        #: Those outside any function.
        self.pragmas: list[Pragma] = []
        self.read_files = False
        self._lacks_module = False
        self._seen = {os.path.realpath(each.name) for each in (source, *includes)}
        self._size = 0
        #: Where in `statements` each name is bound.
        self._lets: dict[str, list[int]] = {}
        for each in (*includes, source):
            self._add(each, 0)

    def is_own(self, node: nodes.Item) -> bool:
        return node.span.source is self.source

    @property
    def is_whole(self) -> bool:
        """Whether no error has left a part of the program out."""
        return not self._lacks_module and not self.report.unparsed_words

    def may_be_left_out(self, name: str) -> bool:
        """Whether such a part may define a name."""
        words = self.report.unparsed_words
        is_known = name in self.definitions or name in self._lets or name in NAMES
        is_suspect = self._lacks_module or "use" in words or name in words
        return name in self.report.unparsed_definitions or (is_suspect and not is_known)

    def type_name(self, name: str) -> str | None:
        """The builtin type that a name stands for, as after `let Real = f32`."""
        places = self._lets.get(name, [])
        let = self.statements[places[0]] if len(places) == 1 else None
        value = let.value if isinstance(let, nodes.Let) else None
        literal = value.value if isinstance(value, nodes.Literal) else None
        text = value.text if isinstance(value, nodes.Name) else literal
        return text if isinstance(text, str) and text in TYPES else None

    @recursive
    def _add(self, source: Source, depth: int) -> None:
        self.sources.append(source)
        self._size += len(source.text)
        if self._size > limits.SOURCE_BYTES:
            problem = f"with its modules the program is larger than {limits.SOURCE_BYTES >> 20} MiB"
            raise CompileError(problem, source.name)
        for item in parse(source, self.report):
            has_blocks = isinstance(item, (nodes.Function, nodes.If, nodes.While, nodes.For))
            for node in nodes.walk(item) if has_blocks else [item]:
                if isinstance(node, nodes.Use):
                    self._use(node, depth)
                elif isinstance(node, Pragma) and not isinstance(item, nodes.Function):
                    self.pragmas.append(node)
            if isinstance(item, nodes.Extern):
                self.foreign.update(item.names)
            elif isinstance(item, nodes.Definition):
                both = [self.definitions[item.name], item] if item.name in self.definitions else []
                if all(map(self.is_own, both)) and any(map(nodes.is_kernel, both)):
                    self.report.error(CompileError(f"'{item.name}' is already defined", item.span))
                self.definitions[item.name] = item
            elif not isinstance(item, (nodes.Use, Pragma)):
                if isinstance(item, nodes.Let):
                    self._lets.setdefault(item.name, []).append(len(self.statements))
                self.statements.append(item)

    def _use(self, use: nodes.Use, depth: int) -> None:
        relative = Path(use.path if use.path.endswith(".flow") else f"{use.path}.flow")
        if relative.name == "ir.flow":
            return
        if depth > limits.CALL_DEPTH:
            raise CompileError(f"modules use each other more than {limits.CALL_DEPTH} deep", use.span)
        own, *above = folders_of(use.span.source)
        stdlib = [each / "stdlib" for each in (own, *above) if os.path.isdir(each / "stdlib")][:1]
        found = next(filter(os.path.isfile, (each / relative for each in (own, *stdlib, *above))), None)
        if found is None:
            note = f"there is no {relative} beside this file, above it, or in a stdlib folder"
            self.report.error(CompileError(f"cannot find the module '{use.path}'", use.span, note))
            self._lacks_module = True
            return
        self.read_files = True
        if (real := os.path.realpath(found)) not in self._seen:
            self._seen.add(real)
            shown = os.path.normpath(found) if os.path.isabs(self.source.name) else os.path.relpath(found)
            self._add(read_source(shown, use.span), depth + 1)


def folders_of(source: Source) -> Sequence[Path]:
    """A file's folder, and each above it."""
    return Path(os.path.abspath(source.name)).parents
