"""Lets a pass say what it did, or why it declined, to whoever is listening."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar

from loomc.ir.core import Op
from loomc.support.diagnostics import Span

listener: ContextVar[Callable[[Span | None, str], None] | None] = ContextVar("listener", default=None)


def remark(op: Op, text: str) -> None:
    if hear := listener.get():
        hear(op.span, text)
