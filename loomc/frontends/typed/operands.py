"""Finds the operands that an error has kept from being checked, as it does `b` in `a + b`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from loomc.support.diagnostics import Span


class Progress:
    """How far the lowering of a statement has come. It takes operands in the order of the source."""

    def __init__(self, operands: Callable[[Any], Sequence[Any]]) -> None:
        self.operands = operands
        self._reached = -1

    def restart(self) -> None:
        self._reached = -1

    def enter(self, span: Span) -> None:
        self._reached = max(self._reached, span.start)

    def unchecked(self, roots: Sequence[Any]) -> Iterator[Any]:
        """The largest expressions that have not been entered. Lower each before asking for the next."""
        pending = list(reversed(roots))
        while pending:
            node = pending.pop()
            if node.span.start > self._reached:
                yield node
            pending += reversed(self.operands(node))
