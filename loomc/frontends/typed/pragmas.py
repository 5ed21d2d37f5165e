"""Comments that direct the compiler, which both file languages write alike."""

from __future__ import annotations

import re

from loomc.diagnostics import Report, Source, Span

_NO_FMA = re.compile(r"^[ \t]*//[ \t]*(@no_fma)\b.*", re.MULTILINE)
#: What may stand between the comment and its function's name.
_HEADER = re.compile(r"(?:\s|//.*|@\w+|kernel\b|\((?:[^()]|\([^()]*\))*\))*+fn\s+")


class Pragmas:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._exact: dict[Source, set[int]] = {}

    def is_exact(self, name: Span) -> bool:
        """Whether `// @no_fma` stands above the function with this name."""
        source = name.source
        if source not in self._exact:
            found = self._exact[source] = set()
            for comment in _NO_FMA.finditer(source.text):
                if header := _HEADER.match(source.text, comment.end(), comment.end() + 4096):
                    found.add(header.end())
                else:
                    self._report.warn(
                        "@no_fma has no effect here", Span(source, *comment.span(1)), "put it above a function"
                    )
        return name.start in self._exact[source]
