"""The kernels that measure a device's ceilings, and the least time that those allow a problem."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

import numpy as np
from numpy.typing import DTypeLike
from problems import F64, Generator, Kernel, Problem, at, poison, sample


def copy(count: int, rng: Generator) -> Problem:
    source, chosen = rng.random(count, np.float32), sample(count, 1 << 16, rng)
    return Problem("copy", [source], [poison(count, np.float32)], at(chosen, source[chosen]), (count // 2048, 1, 1), 0)


def chains(dtype: DTypeLike, count: int, rng: Generator) -> Problem:
    starts, rounds, factor, addend = rng.random(count).astype(dtype), 32, 1 + 2**-14, 2**-12
    growth = factor ** (32 * rounds)
    sums = (8 * starts.astype(np.float64) + sum(range(8))) * growth + 8 * addend * (growth - 1) / (factor - 1)
    parameters, flops = (np.uint32(rounds), np.float32(factor), np.float32(addend)), count * rounds * 32 * 8 * 2
    return Problem("chains", [starts], [poison(count, dtype)], at(..., sums), (count // 256, 1, 1), flops, parameters)


_ceiling = partial(Kernel, workgroup_size=(256, 1, 1), folder="kernels/ceilings")
#: By what each measures: bytes a second, and operations a second in each precision.
CEILINGS = {
    "bytes": _ceiling("copy", copy, 120 << 20, 1 << 20, tolerance=0),
    "f32": _ceiling("fma32", partial(chains, np.float32), 1 << 22, 1 << 12, tolerance=2e-4),
    "f64": _ceiling("fma64", partial(chains, np.float64), 1 << 22, 1 << 12, tolerance=1e-12, features=F64),
}


def rate(problem: Problem, seconds: float) -> float:
    """What a run of one of `CEILINGS` shows."""
    return (problem.flops or problem.traffic) / seconds


def floor(kernel: Kernel, problem: Problem, rates: Mapping[str, float]) -> tuple[float | None, str | None]:
    """The fewest seconds that a dispatch can take, and the ceiling that sets them, if both ceilings were measured."""
    amounts = {"bytes": problem.traffic, "f64" if "f64" in kernel.features else "f32": problem.flops}
    if amounts.keys() - rates.keys():
        return None, None
    return max((amount / rates[name], name) for name, amount in amounts.items())
