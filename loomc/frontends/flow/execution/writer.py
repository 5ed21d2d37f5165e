"""Collects the text of a Python function, with the place in the .flow source that each line stands for.

A local is `v_name`, a top-level name `g_name`, a function `f_name`, a temporary `t1` and a constant `k1`. `d` is the
depth of the call. No text of the program but names and numbers is ever written out.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from loomc.support.diagnostics import Span

#: Python allows 100 levels of indentation, and 20 of loops and handlers.
_MOST_LEVELS, _MOST_LOOPS = 60, 14
_LOCAL, _GLOBAL = re.compile(r"\b(?:v_\w+|t\d+)\b"), re.compile(r"\bg_\w+")
_STATE = "<state>"
PART = "part"


class Site(NamedTuple):
    #: None stands for the call of the function.
    span: Span | None
    #: The `{...}` of a print that this is in.
    placeholder: str = ""
    #: A call that raises the right error, where the line lets Python raise one of its own.
    diagnosis: str = ""


def mangle(prefix: str, name: str) -> str:
    """Python would normalise a name that is not ASCII."""
    return f"{prefix}_{name}" if name.isascii() else f"{prefix}_0{name.encode().hex()}"


def demangle(name: str) -> str:
    return bytes.fromhex(name[3:]).decode() if name[2] == "0" else name[2:]


class _Body:
    def __init__(self) -> None:
        self.lines: list[tuple[str, Site]] = []
        #: The blocks that are open, each by its first word.
        self.open: list[str] = []
        self.jumps: set[str] = set()

    def names(self, pattern: re.Pattern[str]) -> list[str]:
        return sorted(set(pattern.findall("\n".join(text for text, _ in self.lines))))


class Writer:
    """A block that would nest too deeply for Python becomes a part: a function that takes and gives back the locals."""

    def __init__(self) -> None:
        self.site = Site(None)
        #: The locals that may be read before they are bound.
        self.unbound: set[str] = set()
        self._bodies = [_Body()]
        self._finished: list[tuple[str, Site]] = []

    def line(self, text: str) -> None:
        body = self._bodies[-1]
        body.lines.append((" " * (len(body.open) + 1) + text, self.site))

    @contextmanager
    def later(self) -> Iterator[list[str]]:
        """Keep room for one line, which is put in the list once what follows it is known."""
        self.line("")
        lines, text = self._bodies[-1].lines, ["pass"]
        index = len(lines) - 1
        yield text
        lines[index] = lines[index][0] + text[-1], lines[index][1]

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        body = self._bodies[-1]
        body.open.append(header.partition(" ")[0])
        count = len(body.lines)
        if len(body.open) < _MOST_LEVELS and sum(each not in ("if", "else") for each in body.open) < _MOST_LOOPS:
            yield
        else:
            self._bodies.append(_Body())
            yield
            self._call_part()
        if len(body.lines) == count:
            self.line("pass")
        body.open.pop()

    def jump(self, keyword: str, value: str = "") -> None:
        body = self._bodies[-1]
        if len(self._bodies) == 1 or (keyword != "return" and {"for", "while"} & set(body.open)):
            self.line(f"{keyword} {value}")
        else:
            body.jumps.add(keyword)
            self.line(f"return {keyword!r}, {value or None}, {_STATE}")

    def _call_part(self) -> None:
        self.line(f"return None, None, {_STATE}")
        part, name = self._bodies.pop(), f"{PART}{len(self._finished)}"
        names = part.names(_LOCAL)
        self.unbound.update(names)
        state = ", ".join(["d", *names])
        part.lines = [(text.replace(_STATE, state), site) for text, site in part.lines]
        self._finished += self._function(f"{name}({state})", part)
        self.line(f"jump, result, {state} = parts[{name!r}]({state})")
        for keyword in sorted(part.jumps):
            body = self._bodies[-1]
            self.line(f"if jump == {keyword!r}:")
            body.open.append("if")
            self.jump(keyword, "result" * (keyword == "return"))
            body.open.pop()

    def _function(self, header: str, body: _Body, *prologue: str) -> list[tuple[str, Site]]:
        shared = body.names(_GLOBAL)
        first = [f"def {header}:", f" global {', '.join(shared)}" if shared else " pass", *prologue]
        return [(text, Site(None)) for text in first] + body.lines

    def finish(self, params: Sequence[str], tag: str) -> tuple[str, list[Site]]:
        """The source of `code` and its parts, and the site of each line. `tag` names the table of the parts."""
        fresh = [f" {name} = UNBOUND" for name in sorted(self.unbound - set(params))]
        lines = self._function(f"code({', '.join(['d', *params])})", self._bodies[0], *fresh) + self._finished
        return "\n".join(text for text, _ in lines).replace("= parts[", f"= {tag}["), [site for _, site in lines]
