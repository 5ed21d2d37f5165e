"""The numbers by which a program names the objects that it has made."""

from __future__ import annotations

from typing import Any, TypeVar

from loomc.frontends.flow import values
from loomc.frontends.flow.values import Fault

_T = TypeVar("_T")


class Handles:
    """No number is given twice, so a stale handle never names a newer object."""

    def __init__(self) -> None:
        self._things: dict[float, object] = {}
        self._last = 0

    def add(self, thing: object) -> float:
        self._last += 1
        self._things[self._last] = thing
        return values.counted(self._last)

    def get(self, handle: Any, kind: type[_T], noun: str) -> _T:
        if not isinstance(handle, (int, float)):
            raise Fault(f"expected the handle of a {noun}, not {values.article(handle)}")
        thing = self._things.get(handle)
        if isinstance(thing, kind):
            return thing
        if thing is None and 1 <= handle <= self._last and handle == int(handle):
            raise Fault(f"the handle {values.show(handle)} is stale: what it named has been freed")
        raise Fault(f"{values.show(handle)} is not the handle of a {noun}")

    def remove(self, handle: Any, kind: type[_T], noun: str) -> _T:
        thing = self.get(handle, kind, noun)
        del self._things[handle]
        return thing
