"""The arguments of a kernel that a command launches: those on the command line, and seeded ones for the rest."""

from __future__ import annotations

import argparse
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from loomc.formats import npy
from loomc.jit import layouts
from loomc.jit.kernel import Kernel
from loomc.support.diagnostics import CompileError, suggest


def given_input(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name or not value:
        raise argparse.ArgumentTypeError(f"expected NAME=FILE.npy or NAME=NUMBER, not '{text}'")
    return name, value


def _read(name: str, text: str) -> Any:
    try:
        if not text.lower().endswith(".npy"):
            return json.loads(text)
        mapped = npy.memory_map(text)
        array = np.array(mapped, mapped.dtype.newbyteorder("="), order="C")
        return array if array.ndim or array.dtype.names else array.item()
    except json.JSONDecodeError:
        raise CompileError(f"the input '{name}' must be a .npy file, a number or other JSON, not '{text}'") from None
    except OSError as error:
        raise CompileError(f"cannot read the file: {error.strerror}", text) from None
    except ValueError as error:
        raise CompileError(f"this is not a .npy file of numbers: {error}", text) from None


class Inputs:
    """Seeded floats are standard normal. A seeded integer is `size`, or in an array any number below that.

    So an integer can serve as a count, an index or the bound of a loop.
    """

    def __init__(self, given: Mapping[str, str], size: int | None, usual: int, seed: int) -> None:
        self._given, self._seed = {name: _read(name, text) for name, text in given.items()}, seed
        lengths = [np.size(each) for each in self._given.values() if isinstance(each, (list, np.ndarray))]
        #: The length of a seeded array whose type leaves that open.
        self.size = max(lengths, default=usual) if size is None else size

    def check(self, kernels: Sequence[Kernel]) -> None:
        names = list(dict.fromkeys(name for kernel in kernels for name in kernel.parameters))
        for name in self._given.keys() - names:
            hint = suggest(name, names) or f"there are {', '.join(names) or 'none'}"
            raise CompileError(f"no kernel has an argument '{name}'; {hint}")

    def of(self, kernel: Kernel) -> list[Any]:
        random = np.random.default_rng(self._seed)
        shapes = [each.layout for each in kernel._buffers] + [each["layout"] for each in kernel._scalars]
        values = []
        for name, layout in zip(kernel.parameters, shapes, strict=True):
            seeded, given = self._seeded(layout, (), random), self._given.get(name, ())
            # A kernel cannot update a list.
            is_listed = isinstance(given, list) and isinstance(seeded, np.ndarray) and not seeded.dtype.names
            values.append(seeded if name not in self._given else _array(name, given, seeded) if is_listed else given)
        return values

    def _seeded(self, layout: layouts.Layout, shape: tuple[int, ...], random: np.random.Generator) -> Any:
        if "members" in layout:
            return {each["name"]: self._seeded(each["layout"], shape, random) for each in layout["members"]}
        if "element" in layout:
            return self._seeded(layout["element"], (*shape, layout["count"] or self.size), random)
        dtype = layouts.SCALARS[layout["type"]]
        if dtype.kind == "f":
            return random.standard_normal(shape).astype(dtype)
        return (random.integers(0, max(self.size, 1), shape) if shape else np.array(self.size)).astype(dtype)


def _array(name: str, numbers: list[Any], like: layouts.HostArray) -> layouts.HostArray:
    try:
        return layouts.numbers(numbers, like.dtype)
    except layouts.Mismatch as problem:
        raise CompileError(f"the input '{name}' {problem}") from None
