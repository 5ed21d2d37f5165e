"""Lets a pass say what it did, or why it declined, to whoever is listening."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar

from loomc.diagnostics import Span
from loomc.dialects.core import Op

listener: ContextVar[Callable[[Span | None, str], None] | None] = ContextVar("listener", default=None)


def remark(op: Op, text: str) -> None:
    if hear := listener.get():
        hear(op.span, text)
