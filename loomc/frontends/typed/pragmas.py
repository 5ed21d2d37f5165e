"""Comments that direct the compiler, which the languages write alike."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from loomc.support.diagnostics import Report, Source, Span

_NO_FMA = re.compile(r"^[ \t]*//[ \t]*(@no_fma)\b.*", re.MULTILINE)
_GRADIENT = re.compile(r"^[ \t]*//[ \t]*(@gradient)\b[ \t]*(\w*).*", re.MULTILINE)
#: What may stand between the comment and its function's name.
_HEADER = re.compile(r"(?:\s|//.*|@\w+|kernel\b|\((?:[^()]|\([^()]*\))*\))*+fn\s+")
#: How the pragmas that stand among statements start.
MARK = re.compile(r"@(unroll_hint|ilp_region)\b")
#: Any remark may follow.
_WELL_FORMED = re.compile(
    r"@unroll_hint\s+(?P<count>[1-9][0-9]{0,8})\b(?!\.[0-9])|@ilp_region\s+(?P<bound>begin|end)\b"
)
_FORMS = {"unroll_hint": "a whole number from 1, of at most nine digits", "ilp_region": "begin or end"}


class Pragma(NamedTuple):
    """A comment from its `@` on, as a statement of a syntax tree."""

    span: Span
    text: str
    #: Whether it has a line of its own, where a statement could stand.
    placed: bool = True


class Bound(NamedTuple):
    """The "begin" or the "end" of a region, which has its other bound in the same block."""

    span: Span
    which: str


def apply_pragmas(statements: Sequence[Any], loops: tuple[type[Any], ...], report: Report) -> Sequence[Any]:
    """One block's statements, with each hint as its loop's `unroll` and regions as bounds. Other pragmas warn."""
    if Pragma not in map(type, statements):
        return statements
    applied: list[Any] = []
    opened: list[int] = []
    hint: tuple[Span, int] | None = None
    for node in (*statements, None):
        if not isinstance(node, Pragma):
            if hint and isinstance(node, loops):
                node = node._replace(unroll=hint[1])
            elif hint:
                report.warn("@unroll_hint has no effect here", hint[0], "put it on a line above a loop")
            applied.append(node)
            hint = None
        elif not (form := _read(node, report)):
            continue
        elif form["count"] and hint:
            report.warn("there is already an @unroll_hint here", node.span)
        elif form["count"]:
            hint = node.span, int(form["count"])
        elif form["bound"] == "begin":
            opened.append(len(applied))
            applied.append(Bound(node.span, "begin"))
        elif opened:
            opened.pop()
            applied.append(Bound(node.span, "end"))
        else:
            report.warn("this @ilp_region has no begin in its block", node.span)
    for at in opened:
        report.warn("this @ilp_region has no end in its block", applied[at].span)
        applied[at] = None
    return [each for each in applied if each is not None]


def refuse(pragma: Pragma, report: Report) -> None:
    """Warn of one that is not `placed`."""
    name = _name(pragma)
    where = "above a loop" if name == "unroll_hint" else "among statements"
    report.warn(f"@{name} has no effect here", pragma.span, f"put it on a line of its own {where}, in a function")


def _read(pragma: Pragma, report: Report) -> re.Match[str] | None:
    if not pragma.placed:
        refuse(pragma, report)
        return None
    form = _WELL_FORMED.match(pragma.text)
    if not form:
        report.warn(f"@{_name(pragma)} needs {_FORMS[_name(pragma)]}", pragma.span)
    return form


def _name(pragma: Pragma) -> str:
    return next(name for name in _FORMS if pragma.text.startswith(name, 1))


def exact_functions(source: Source, report: Report) -> set[int]:
    """The offset of the name of each function that has `// @no_fma` above it."""
    found = set()
    for comment in _NO_FMA.finditer(source.text):
        if header := _HEADER.match(source.text, comment.end(), comment.end() + 4096):
            found.add(header.end())
        else:
            report.warn("@no_fma has no effect here", Span(source, *comment.span(1)), "put it above a function")
    return found


def gradient_rules(source: Source, report: Report) -> dict[int, str]:
    """The same offset for each function that has `// @gradient NAME` above it, with that name."""
    found = {}
    for comment in _GRADIENT.finditer(source.text):
        if comment[2] and (header := _HEADER.match(source.text, comment.end(), comment.end() + 4096)):
            found[header.end()] = comment[2]
        else:
            advice = "put it above a function, and name that function's rule after it"
            report.warn("@gradient has no effect here", Span(source, *comment.span(1)), advice)
    return found
