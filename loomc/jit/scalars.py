"""The numbers that a tape differentiates by, and where they are among a launch's arguments."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from loomc.jit.layouts import Layout


class TapeScalar:
    """A float that has a gradient. It has no arithmetic and no `float()`, which would lose that gradient unseen."""

    def __init__(self, value: float) -> None:
        self.value = value

    def __repr__(self) -> str:
        return f"<tape scalar {self.value}>"


def plain(value: Any) -> Any:
    """An argument with a number for each `TapeScalar` in it. One without any is the same object."""
    if isinstance(value, TapeScalar):
        return value.value
    if not isinstance(value, (Mapping, list, tuple)):
        return value
    parts = list(value.values() if isinstance(value, Mapping) else value)
    found = [*map(plain, parts)]
    if all(map(lambda old, new: old is new, parts, found)):
        return value
    if isinstance(value, Mapping):
        return dict(zip(value, found, strict=True))
    return value._make(found) if hasattr(value, "_make") else found


def find(layout: Layout, value: Any, offset: int = 0) -> Iterator[tuple[int, str, TapeScalar]]:
    """Each `TapeScalar` in a value that fits a layout, after its offset and the name of its type."""
    if plain(value) is value:
        return
    value = value._asdict() if hasattr(value, "_asdict") and "members" in layout else value
    if isinstance(value, TapeScalar):
        yield offset, layout["type"], value
    elif "members" in layout and isinstance(value, Mapping):
        for each in layout["members"]:
            yield from find(each["layout"], value[each["name"]], offset + each["offset"])
    elif "element" in layout and not isinstance(value, Mapping) and layout["count"] in (None, len(value)):
        for index, each in enumerate(value):
            yield from find(layout["element"], each, offset + index * layout["stride"])
    else:
        raise TypeError("a tape's scalar must be in dicts and lists that are nested as the argument's type is")
