"""What the descriptions of the textbook kernels are written with."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from problems import Array, Generator, Kernel, Problem, cover, sample


class Case(NamedTuple):
    inputs: list[Array]
    outputs: list[Array]
    #: An int is passed in 32 bits, and a float as an f32.
    parameters: Sequence[float]
    #: The number of invocations along each axis, which is rounded up to whole workgroups.
    threads: Sequence[int]
    #: The index of the elements that are checked, and what each output should have there.
    where: Any
    answers: list[Array]


Describe = Callable[[int, Generator], Case]


def kernel(
    size: int, small_size: int, workgroup: tuple[int, ...], tolerance: float, **more: Any
) -> Callable[[Describe], Kernel]:
    """Turns a function that makes a case of any size into the kernel of the same name. `more` is for `Kernel`."""
    x, y, z = (*workgroup, 1, 1)[:3]

    def described(describe: Describe) -> Kernel:
        def problem(size: int, rng: Generator) -> Problem:
            case = describe(size, rng)

            def compare(*outputs: Array) -> list[tuple[Array, Array]]:
                return [(found[case.where], answer) for found, answer in zip(outputs, case.answers, strict=True)]

            largest = max(*case.inputs, *case.outputs, np.empty(0), key=np.size)
            parameters = tuple(np.float32(v) if isinstance(v, float) else np.int32(v) for v in case.parameters)
            groups = cover(*zip(case.threads, (x, y, z), strict=False))
            label = " x ".join(f"{extent:,}" for extent in largest.shape)
            return Problem(label, case.inputs, case.outputs, compare, groups, 0, parameters)

        unable = {"glslang": "it has no GLSL twin"}
        if "function" in more:
            unable |= dict.fromkeys(("naga", "tint", "wgsl-naga", "wgsl-tint", "aot"), "it is written in Python")
        settings: dict[str, Any] = {"folder": "textbook/kernels", "textbook": True, "unable": unable} | more
        return Kernel(describe.__name__, problem, size, small_size, (x, y, z), tolerance, **settings)

    return described


def positive(rng: Generator, *shape: int) -> Array:
    """Random f32 from 0 to 1."""
    return rng.random(shape, np.float32)


def signed(rng: Generator, *shape: int) -> Array:
    """Random f32 from -0.5 to 0.5."""
    values = positive(rng, *shape)
    values -= 0.5
    return values


def integers(rng: Generator, end: int, *shape: int, dtype: Any = np.int32) -> Array:
    """Random whole numbers below `end`. As floats they keep sums exact, so that no rounding can change a comparison."""
    return rng.integers(0, end, shape, np.uint32).astype(dtype, copy=False)


def blank(*shape: int, dtype: Any = np.float32) -> Array:
    """An output that holds poison."""
    return np.full(shape, np.nan if dtype is np.float32 else np.iinfo(dtype).max, dtype)


def wide(values: Array) -> Array:
    return values.astype(np.float64)


def points(rng: Generator, *shape: int, most: int = 1 << 14) -> tuple[Array, ...]:
    """The elements to check, as an array of indices for each axis."""
    return np.unravel_index(sample(math.prod(shape), most, rng), shape)


def square(radius: int) -> list[tuple[int, int]]:
    """The offsets of a square window, row by row."""
    return [(dy, dx) for dy in range(-radius, radius + 1) for dx in range(-radius, radius + 1)]


def clamped(image: Array, y: Array, x: Array) -> Array:
    """An image's values in f64, with its edges repeated beyond them."""
    return wide(image[y.clip(0, image.shape[0] - 1), x.clip(0, image.shape[1] - 1)])


def graph(rng: Generator, nodes: int, fewest: int, most: int) -> tuple[Array, Array]:
    """Where each node's edges start, and the node that each leads to, which is within 4,096 of it."""
    degrees = rng.integers(fewest, most + 1, nodes)
    edges = np.repeat(np.arange(nodes, dtype=np.uint32), degrees)
    edges += rng.integers(0, 4096, len(edges), np.uint16)
    edges %= nodes
    return np.r_[0, degrees.cumsum()].astype(np.uint32), edges
