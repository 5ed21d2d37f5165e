"""The arguments of a kernel that a command launches: those on the command line, and seeded ones for the rest."""

from __future__ import annotations

import argparse
import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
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
    if not text.lower().endswith(".npy"):
        for parse in (partial(int, base=0), int, float, json.loads):
            with suppress(ValueError, RecursionError):
                return parse(text)
        raise CompileError(f"the input '{name}' must be a .npy file, a number or other JSON, not '{text}'")
    try:
        mapped = npy.memory_map(text)
        array = np.array(mapped, mapped.dtype.newbyteorder("="), order="C")
        return array if array.ndim or array.dtype.names else array.item()
    except OSError as error:
        raise CompileError(f"cannot read the file: {error.strerror}", text) from None
    except ValueError as error:
        raise CompileError(f"this is not a .npy file of numbers: {error}", text) from None


class Inputs:
    """Seeded floats are standard normal. A seeded integer is `size`, or in an array any number below that.

    So an integer can serve as a count, an index or the bound of a loop.
    """

    def __init__(
        self, kernels: Sequence[Kernel], given: Mapping[str, str], size: int | None, usual: int, seed: int
    ) -> None:
        self._given, self._seed = {name: _read(name, text) for name, text in given.items()}, seed
        parameters = [each for kernel in kernels for each in _parameters(kernel)]
        names = list(dict(parameters))
        for name in sorted(self._given.keys() - names):
            hint = suggest(name, names) or f"there are {', '.join(names) or 'none'}"
            raise CompileError(f"no kernel has an argument '{name}'; {hint}")
        values = [(self._value(name, layout), layout) for name, layout in parameters if name in self._given]
        lengths = [
            value.size // math.prod(layouts.shape_of(layout["element"]))
            for value, layout in values
            if isinstance(value, np.ndarray) and "element" in layout and not layout["count"]
        ]
        #: The length of a seeded array whose type leaves that open.
        self.size = max(lengths, default=usual) if size is None else size

    def of(self, kernel: Kernel) -> list[Any]:
        random, values = np.random.default_rng(self._seed), []
        for name, layout in _parameters(kernel):
            # Giving one argument does not change the others.
            seeded = self._seeded(layout, (), random)
            values.append(self._value(name, layout) if name in self._given else seeded)
        return values

    def _value(self, name: str, layout: layouts.Layout) -> Any:
        """An array of numbers takes the parameter's type, since NumPy's default is 64 bits and a list has none."""
        given, scalar = self._given[name], layout
        while "element" in scalar:
            scalar = scalar["element"]
        if "members" in scalar or not isinstance(given, (list, np.ndarray)):
            return given
        try:
            return layouts.numbers(given, layouts.SCALARS[scalar["type"]])
        except layouts.Mismatch as problem:
            raise CompileError(f"the input '{name}' {problem}") from None

    def _seeded(self, layout: layouts.Layout, shape: tuple[int, ...], random: np.random.Generator) -> Any:
        if "members" in layout:
            return {each["name"]: self._seeded(each["layout"], shape, random) for each in layout["members"]}
        if "element" in layout:
            return self._seeded(layout["element"], (*shape, layout["count"] or self.size), random)
        dtype = layouts.SCALARS[layout["type"]]
        if dtype.kind == "f":
            return random.standard_normal(shape).astype(dtype)
        return (random.integers(0, max(self.size, 1), shape) if shape else np.array(self.size)).astype(dtype)


def _parameters(kernel: Kernel) -> list[tuple[str, layouts.Layout]]:
    shapes = [each.layout for each in kernel._buffers] + [each["layout"] for each in kernel._scalars]
    return list(zip(kernel.parameters, shapes, strict=True))
