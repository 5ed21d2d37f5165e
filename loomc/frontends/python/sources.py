"""Finds a function's source, and the place in it of each node."""

from __future__ import annotations

import ast
import inspect
import linecache
from types import FrameType, FunctionType
from typing import Any

from loomc.diagnostics import CompileError, Place, Source, Span


class Text:
    """The lines of one file or notebook cell."""

    def __init__(self, name: str, lines: list[str]) -> None:
        self.lines = lines
        self.source = Source(name, "".join(lines))
        self.starts = [0]
        for line in lines:
            self.starts.append(self.starts[-1] + len(line))

    def span(self, line: int, column: int, last_line: int, last_column: int) -> Span:
        """Python counts columns in bytes of UTF-8."""
        if last_line > len(self.lines):
            return Span(Place(self.source.name, line, column + 1), 0, 0)
        start, end = (
            self.starts[row - 1] + len(self.lines[row - 1].encode()[:count].decode(errors="ignore"))
            for row, count in ((line, column), (last_line, last_column))
        )
        return Span(self.source, start, end)


class Definition:
    """A function's syntax tree, read when it is decorated, since its file may change later."""

    def __init__(self, function: FunctionType) -> None:
        self.function = function
        code = function.__code__
        try:
            lines, _ = inspect.findsource(code)
            own = inspect.getblock(lines[code.co_firstlineno - 1 :])
            indented = own[0][0].isspace()
            # Parsing it alone, under an `if` that allows its indentation, spares the rest of a notebook's cell.
            tree: Any = ast.parse("if 1:\n" * indented + "".join(own)).body[0]
            tree = tree.body[0] if indented else tree
        except (OSError, IndexError, SyntaxError):
            tree = None
        if not isinstance(tree, ast.FunctionDef) or tree.name != code.co_name:
            note = "it must be a def in a file or a notebook's cell"
            raise CompileError(f"cannot read the source of '{code.co_name}'", code.co_filename, note)
        self.tree = ast.increment_lineno(tree, code.co_firstlineno - 1 - indented)
        self.text = Text(code.co_filename, lines)
        self.lines = own

    def span(self, node: Any) -> Span:
        if isinstance(node, ast.FunctionDef):
            start = self.text.span(node.lineno, node.col_offset, node.lineno, node.col_offset).start
            start = self.text.source.text.index(node.name, start + 3) if node.name.isascii() else start
            return Span(self.text.source, start, start + len(node.name))
        return self.text.span(node.lineno, node.col_offset, node.end_lineno, node.end_col_offset)

    def cells(self) -> dict[str, Any]:
        """The present values of the variables that it takes from the functions around it."""
        found = {}
        for name, cell in zip(self.function.__code__.co_freevars, self.function.__closure__ or (), strict=True):
            try:
                found[name] = cell.cell_contents
            except ValueError:
                continue
        return found


class Callers:
    """Gives the place of the call that a frame is making."""

    def __init__(self) -> None:
        self._texts: dict[str, Text] = {}
        self._positions: dict[object, list[Any]] = {}

    def span(self, frame: FrameType) -> Span:
        code = frame.f_code
        if code not in self._positions:
            self._positions[code] = list(code.co_positions())
        if code.co_filename not in self._texts:
            self._texts[code.co_filename] = Text(
                code.co_filename, linecache.getlines(code.co_filename, frame.f_globals)
            )
        line, last_line, column, last_column = self._positions[code][frame.f_lasti // 2]
        return self._texts[code.co_filename].span(line or 1, column or 0, last_line or 1, last_column or 0)
