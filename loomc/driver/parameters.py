"""The integers that a host passes to a kernel, by name. They are what a build can be specialised for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from loomc.support.diagnostics import CompileError, suggest

#: The `struct` module's code for each integer type.
CODES = {"i32": "i", "u32": "I", "i64": "q", "u64": "Q"}


class Integer(NamedTuple):
    #: Its path from the uniform buffer or the push constants that hold it, as in `params.size.x`.
    name: str
    variable: str
    offset: int
    type: str

    def fixed_at(self, value: int) -> str:
        """As the pass `specialize` takes it."""
        return f"{self.variable}+{self.offset}={value}"


def integers_in(variable: Mapping[str, Any] | None) -> list[Integer]:
    """Those of a uniform buffer or the push constants, given its reflection. The elements of arrays are left out."""

    def walk(name: str, offset: int, layout: Mapping[str, Any]) -> Iterator[tuple[str, int, str]]:
        if layout["type"] in CODES:
            yield name, offset, layout["type"]
        for member in layout.get("members", ()):
            yield from walk(f"{name}.{member['name']}", offset + member["offset"], member["layout"])
        for lane in range(layout["count"] if layout["type"] == "vector" else 0):
            yield from walk(f"{name}.{'xyzw'[lane]}", offset + lane * layout["stride"], layout["element"])

    if variable is None:
        return []
    name = variable["name"]
    return [Integer(path, name, at, type_) for path, at, type_ in walk(name, 0, variable["layout"])]


def resolve(values: Iterable[tuple[str, int]], entries: Iterable[Mapping[str, Any]], source: str) -> tuple[str, ...]:
    """Find named integers among those of some entry points. The end of a path will do, if only one ends that way."""
    variables = [each for entry in entries for each in (entry["immediates"], *entry["bindings"])]
    passed = (each for each in variables if each and each.get("space", "uniform") == "uniform")
    known = {each.name: each for variable in passed for each in integers_in(variable)}
    found = []
    for name, value in values:
        matches = (
            [known[name]] if name in known else [each for each in known.values() if each.name.endswith(f".{name}")]
        )
        if len(matches) > 1:
            raise CompileError(f"'{name}' could be {' or '.join(each.name for each in matches)}", source)
        if not matches:
            hint = suggest(name, [*known, *(each.rpartition(".")[2] for each in known)])
            problem = f"there is no integer '{name}' in a uniform buffer or the push constants to assume a value for"
            raise CompileError(problem, source, hint or f"there are {', '.join(known) or 'none'}")
        bits, is_signed = int(matches[0].type[1:]), matches[0].type[0] == "i"
        if not -(is_signed << bits - 1) <= value < 1 << bits - is_signed:
            raise CompileError(f"{matches[0].name} is {matches[0].type}, so it cannot be {value}", source)
        found.append(matches[0].fixed_at(value))
    return tuple(found)
