"""What can be known of a launch beforehand: its integers and its grid."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from loomc.driver.parameters import integers_in
from loomc.jit.harness import Dispatch
from loomc.runtime.device import Buffer, Cover, Triple

#: Among a launch's facts, the name of its workgroup counts and its exact number of invocations.
GRID = ""

Facts = dict[str, Any]
#: The workgroup counts, and the `threads` that they cover.
GridKey = tuple[int, int, int, Triple | int | None]


class Field(NamedTuple):
    """An integer, as some of the bits of a launch's parameters."""

    name: str
    #: The position of its uniform buffer among the kernel's, or None for the push constants.
    buffer: int | None
    shift: int
    bits: int
    is_signed: bool

    def read(self, words: int) -> int:
        value = words >> self.shift & (1 << self.bits) - 1
        return value - (value >> self.bits - 1 << self.bits) * self.is_signed


class Parameters:
    """Reads the integers of a kernel's launches. They make one large integer, so that one test compares them all."""

    def __init__(self, entry: Mapping[str, Any]) -> None:
        self.fields: list[Field] = []
        #: The position of each uniform buffer that has integers, where its bits start, and how many bytes count.
        self.uniforms: list[tuple[int, int, int]] = []
        self.storage = [(at, each["name"]) for at, each in enumerate(entry["bindings"]) if each["space"] == "storage"]
        uniforms = [(at, each) for at, each in enumerate(entry["bindings"]) if each["space"] == "uniform"]
        start = 0
        for at, variable in [(None, entry["immediates"]), *uniforms]:
            integers = integers_in(variable)
            size = variable["layout"]["size"] if variable and (integers or at is None) else 0
            self.fields += [Field(x.name, at, start + 8 * x.offset, int(x.type[1:]), x.type < "u") for x in integers]
            self.uniforms += [(at, start, size)] if at is not None and size else []
            start += 8 * size + 32
        names = [each["name"] for each in (entry["immediates"], *entry["bindings"]) if each]
        #: Whether names tell the kernel's variables apart, as they do in every source language.
        self.are_named = len(set(names)) == len(names)

    def words(self, immediates: bytes, buffers: Sequence[Buffer]) -> int:
        found = int.from_bytes(immediates, "little")
        for at, start, size in self.uniforms:
            if shadow := buffers[at].shadow:
                found |= int.from_bytes(shadow[:size], "little") << start
        return found

    def facts(self, launch: Dispatch) -> Facts:
        words, buffers = self.words(launch.immediates, launch.buffers), launch.buffers
        # The host's last write may have ended before a field.
        ends = {at: start + 8 * len(buffers[at].shadow or b"") for at, start, _ in self.uniforms}
        known = (each for each in self.fields if each.buffer is None or each.shift + each.bits <= ends[each.buffer])
        return {each.name: each.read(words) for each in known} | {GRID: grid_key(launch.grid)}


def grid_key(grid: Triple) -> GridKey:
    return *grid, grid.threads if type(grid) is Cover else None


def spellings(grid: GridKey, workgroup_size: Triple) -> tuple[GridKey, ...]:
    """What `grid_key` gave, and what a shortcut has for the same grid if `threads` is one number."""
    x, y, z, threads = grid
    width, height, depth = workgroup_size
    count, *rest = threads if isinstance(threads, tuple) else (x * width, y * height, z * depth)
    return ((x, y, z, count), grid) if rest == [1, 1] else (grid,)
