"""Finds a function's source, and the place in it of each node."""

from __future__ import annotations

import ast
import dis
import inspect
import linecache
import os
import re
import tokenize
from collections.abc import Iterator
from copy import copy
from itertools import accumulate
from types import CodeType, FrameType, FunctionType
from typing import Any
from weakref import WeakValueDictionary

from loomc.frontends.python.annotations import pin
from loomc.frontends.python.history import recalled
from loomc.support import IMPORTED_AT
from loomc.support.diagnostics import CompileError, Place, Source, Span

_NAMING = {*dis.hasconst, *dis.hasname, *dis.haslocal, *dis.hasfree, *dis.hascompare}
_COMPUTING = ("BINARY_OP", "LOAD_SMALL_INT")
#: The names of the functions that stand for a lambda and for a generator expression.
_NAMELESS = LAMBDA, GENERATOR = "<lambda>", "<genexpr>"
#: The text of each file that a live definition came from.
_texts: WeakValueDictionary[str, Text] = WeakValueDictionary()


class Text:
    """The lines of one file or notebook cell."""

    def __init__(self, name: str, lines: list[str]) -> None:
        self.lines = lines
        self.source = Source(name, "".join(lines))
        #: The import and the module's code that it was read under, and whether it is sure to be what they ran.
        self.spec: object = None
        self.code: CodeType | None = None
        self.certain = False
        self.starts = [0, *accumulate(map(len, lines))]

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
    """A function's syntax tree. Its file may have changed since it was imported, so the text is held to its code."""

    #: For a nested function, the tree of the host's function that it is in.
    outermost: ast.FunctionDef | None = None

    def __init__(self, function: FunctionType) -> None:
        self.function, self.code = function, function.__code__
        name, trees = self.code.co_filename, []
        linecache.checkcache(name)
        # A helper is read at the first launch, and the file as it was when a kernel was defined may be the right one.
        fresh, running, unproven = Text(name, linecache.getlines(name, function.__globals__)), _running(name), False
        fresh.spec, fresh.code = function.__globals__.get("__spec__"), running
        fresh.certain = bool(running) or _is_as_imported(name, function.__globals__.get("__cached__"))
        earlier = _texts.get(name)
        current = earlier and earlier.spec is fresh.spec and running in (None, earlier.code)
        for text in (earlier, fresh) if current else (fresh, earlier):
            trees.append(text and _parse(self.code, text.lines))
            if text and trees[-1] and _compiles_to(*trees[-1], self.code):
                # The annotation of a variable leaves no trace in the code.
                certain = text.certain and (current or text is fresh)
                if not certain and any(type(n) is ast.AnnAssign for n in ast.walk(trees[-1][0])):
                    unproven = True
                    continue
                self.text = _texts[name] = text
                self.tree, self.lines = trees[-1]
                pin(function)
                return
        for lines in recalled(self.code):
            if (found := _parse(self.code, lines)) and _compiles_to(*found, self.code):
                self.text, (self.tree, self.lines) = Text(name, lines), found
                pin(function)
                return
        if unproven:
            problem = f"this file may have changed since '{self.code.co_name}' was imported"
            advice = "start Python again, or write x = loomc.f32(...) in place of x: loomc.f32 = ..."
            raise CompileError(problem, Span(Place(name, self.code.co_firstlineno, 1), 0, 0), advice)
        if any(trees) or (fresh.lines and self.code.co_name.isidentifier() and os.path.isfile(name)):
            problem = f"this file has changed since '{self.code.co_name}' was imported"
            raise CompileError(problem, Span(Place(name, self.code.co_firstlineno, 1), 0, 0), "reload its module")
        note = "Python has not kept its text: define it in a file or a notebook's cell"
        raise CompileError(f"cannot read the source of '{self.code.co_name}'", name, note)

    def nested(self, node: ast.FunctionDef | ast.Lambda) -> Definition:
        """That of a function within this one."""
        inner = copy(self)
        inner.tree, inner.outermost = (
            _as_def(node) if isinstance(node, ast.Lambda) else node,
            self.outermost or self.tree,
        )
        return inner

    def span(self, node: Any) -> Span:
        if isinstance(node, ast.FunctionDef) and node.name not in _NAMELESS:
            start = self.text.span(node.lineno, node.col_offset, node.lineno, node.col_offset).start
            start = self.text.source.text.index(node.name, start + 3) if node.name.isascii() else start
            return Span(self.text.source, start, start + len(node.name))
        return self.text.span(node.lineno, node.col_offset, node.end_lineno, node.end_col_offset)


def _running(name: str) -> CodeType | None:
    """The top level of a file, if that is running."""
    frame = inspect.currentframe()
    while frame and (frame.f_code.co_filename, frame.f_code.co_name) != (name, "<module>"):
        frame = frame.f_back
    return frame.f_code if frame else None


def _is_as_imported(name: str, bytecode: str | None) -> bool:
    """Whether a file is older than this run of loomc, or is the one that Python last cached the bytecode of."""
    if not os.path.isfile(name) or (status := os.stat(name)).st_mtime < IMPORTED_AT:
        return True
    return bool(bytecode and os.path.isfile(bytecode) and status.st_mtime_ns <= os.stat(bytecode).st_mtime_ns)


def _parse(code: CodeType, lines: list[str]) -> tuple[ast.FunctionDef, list[str]] | None:
    """The `def` of a code object's name that starts on its first line, and that def's lines."""
    if code.co_name == LAMBDA:
        return _find_lambda(code, lines)
    try:
        own = inspect.getblock(lines[code.co_firstlineno - 1 :])
        indented = own[0][0].isspace()
        # Parsing it alone, under an `if` that allows its indentation, spares the rest of a notebook's cell.
        tree: Any = ast.parse("if 1:\n" * indented + "".join(own)).body[0]
        tree = tree.body[0] if indented else tree
    except (IndexError, SyntaxError, tokenize.TokenError):
        return None
    if not isinstance(tree, ast.FunctionDef) or tree.name != code.co_name:
        return None
    return ast.increment_lineno(tree, code.co_firstlineno - 1 - indented), list(own)


def _as_def(node: ast.Lambda) -> ast.FunctionDef:
    tree: Any = ast.parse("def f(): return").body[0]
    tree.name, tree.args, tree.body[0].value = LAMBDA, node.args, node.body
    ast.copy_location(tree.body[0], node.body)
    found: ast.FunctionDef = ast.copy_location(tree, node)
    return found


def _find_lambda(code: CodeType, lines: list[str]) -> tuple[ast.FunctionDef, list[str]] | None:
    """It is the shortest text from a `lambda` on its line that compiles to its code, with blanks for what precedes."""
    first, ends = code.co_firstlineno - 1, [(line or 0, column or 0) for _, line, _, column in code.co_positions()]
    last, column = max([*ends, (first + 1, 0)])
    text = "".join(lines[first : last + 3]).encode()
    least = len("".join(lines[first : last - 1]).encode()) + column
    for start in (each.start() for each in re.finditer(rb"\blambda\b", text.partition(b"\n")[0])):
        for end in range(max(least, start), len(text) + 1):
            own = " " * start + text[start:end].decode(errors="ignore")
            try:
                tree = ast.parse(f"(\n{own}\n)", mode="eval").body
            except SyntaxError:
                continue
            found = isinstance(tree, ast.Lambda) and _as_def(ast.increment_lineno(tree, first - 1))
            if found and _compiles_to(found, own.splitlines(True), code):
                return found, own.splitlines(True)
    return None


def _is_keywords(constant: object) -> bool:
    return isinstance(constant, tuple) and all(isinstance(each, str) for each in constant)


def _compiles_to(tree: ast.FunctionDef, lines: list[str], code: CodeType) -> bool:
    """Compiled alone, a function gets other instructions for calls, and pytest rewrites assertions. So this compares
    only what the instructions name and compute, and where in the text that ends.
    """
    assertions = [each for each in ast.walk(tree) if isinstance(each, ast.Assert)]
    asserted = {line for each in assertions for line in range(each.lineno, (each.end_lineno or 0) + 1)}

    def traits(code: CodeType, shift: int) -> Iterator[object]:
        for each in dis.get_instructions(code):
            place = each.positions
            if isinstance(each.argval, CodeType):
                yield from traits(each.argval, shift)
            elif place and place.lineno and place.lineno + shift not in asserted:
                if each.opcode in dis.hasconst and _is_keywords(names := code.co_consts[each.arg or 0]):
                    # Their place depends on whether the module imported the callee's owner.
                    yield names
                    continue
                end = (place.end_lineno or 0) + shift, place.end_col_offset
                yield end
                if each.argval is not None and (each.opcode in _NAMING or each.opname in _COMPUTING):
                    yield end, repr(each.argval)
                elif each.opname.startswith("UNARY_"):
                    yield end, each.opname

    # From its text, since Python compiles a tree only if that is much less deeply nested.
    indent = lines[0].removesuffix(lines[0].lstrip())
    start = "pass" if code.co_name in code.co_freevars else f"global {code.co_name}"
    around = f"def around({', '.join(code.co_freevars)}):\n{indent}{start}\n" if indent else ""
    is_lambda = code.co_name == LAMBDA
    around, end = (f"def around({', '.join(code.co_freevars)}): (\n", "\n)") if is_lambda else (around, "")
    try:
        own = compile(around + "".join(lines) + end, code.co_filename, "exec", dont_inherit=True)
    except SyntaxError:
        return False
    for name in ["around"] * bool(around) + [code.co_name]:
        own = [each for each in own.co_consts if isinstance(each, CodeType) and each.co_name == name][-1]
    arguments = [each.co_varnames[: each.co_argcount + each.co_kwonlyargcount] for each in (own, code)]
    shift = code.co_firstlineno - own.co_firstlineno
    return arguments[0] == arguments[1] and set(traits(own, shift)) == set(traits(code, 0))


class Callers:
    """Gives the place of the call that a frame is making."""

    def __init__(self) -> None:
        self._texts: dict[str, Text] = {}
        self._positions: dict[object, list[Any]] = {}

    def span(self, frame: FrameType) -> Span:
        code, name = frame.f_code, frame.f_code.co_filename
        if code not in self._positions:
            self._positions[code] = list(code.co_positions())
        if name not in self._texts:
            self._texts[name] = Text(name, linecache.getlines(name, frame.f_globals))
        line, last_line, column, last_column = self._positions[code][frame.f_lasti // 2]
        return self._texts[name].span(line or 1, column or 0, last_line or 1, last_column or 0)
