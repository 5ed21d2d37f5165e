"""Finds the text of a function that came from no file: from `python -c`, the REPL, a `%%time` cell or a pickle."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any

#: The texts that unpickled kernels have brought with them.
received: set[str] = set()


def recalled(code: CodeType) -> Iterator[list[str]]:
    """Texts that may have a function on its line, the latest first. The caller must hold them to its code."""
    if not code.co_filename.startswith("<"):
        return
    is_lambda = not code.co_name.isidentifier()
    opening = re.compile(r".*\blambda\b" if is_lambda else rf"\s*(@|def\s+{re.escape(code.co_name)}\b)")
    for text in _inputs(code.co_filename):
        lines = (text + "\n").splitlines(keepends=True)
        for at in reversed(range(len(lines))):
            if opening.match(lines[at]):
                # Each of these counts lines from a start of its own.
                yield ["\n"] * (code.co_firstlineno - 1) + lines[at:]


def _inputs(name: str) -> Iterator[str]:
    yield from [*received]
    if name == "<string>":
        yield from (text for each in sys.orig_argv for text in {each, re.sub(r"^-\w*?c", "", each)})
    readline: Any = sys.modules.get("readline")
    if name.startswith("<stdin") and readline:
        lines = map(readline.get_history_item, range(1, readline.get_current_history_length() + 1))
        yield "\n".join(each or "" for each in lines)
    ipython: Any = sys.modules.get("IPython")
    if shell := ipython and ipython.get_ipython():
        for cell in reversed(shell.history_manager.input_hist_raw):
            if body := re.sub(r"\A\s*%%.*\n|(?m:^\s*%time(it)? +)", "", cell):
                yield shell.transform_cell(body)
