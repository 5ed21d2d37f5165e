"""The benchmark's kernels: for each, its inputs, its grid and the answer by NumPy.

To add one, write `kernels/NAME.wgsl` (entry point `main`), its twins `NAME.comp` and `NAME.cu` (a function `NAME`),
and a row in `KERNELS`. Inputs and then outputs bind from 0 in group 0, and are the CUDA function's arguments.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Problem:
    label: str
    inputs: list[Array]
    #: What each output must hold after a dispatch, whatever it held before.
    outputs: list[Array]
    groups: tuple[int, int, int]
    #: Overrides in WGSL, and macros in the twins.
    defines: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Kernel:
    name: str
    problem: Callable[[int, np.random.Generator], Problem]
    size: int
    small_size: int
    workgroup_size: tuple[int, int, int]
    #: The largest error of any element, over the root mean square of the answer.
    tolerance: float
    workgroup_bytes: int = 0
    features: frozenset[str] = frozenset()

    def source(self, suffix: str) -> Path:
        return Path(__file__).parent / "kernels" / f"{self.name}.{suffix}"


def sgemm(n: int, rng: np.random.Generator) -> Problem:
    a, b = rng.standard_normal((2, n, n), np.float32)
    c = (a.astype(np.float64) @ b.astype(np.float64)).astype(np.float32)
    return Problem(f"N = {n}", [a, b], [c], (n // 128, n // 128, 1), {"N": n})


def plaquette(side: int, rng: np.random.Generator) -> Problem:
    volume = side**4
    sites = np.arange(volume, dtype=np.uint32).reshape((side,) * 4)
    # Direction 0 varies fastest. Rolling back by one brings each site's forward neighbour to its place.
    neighbors = np.stack([np.roll(sites, shift, 3 - mu).ravel() for mu in range(4) for shift in (-1, 1)], axis=1)
    # Neither the arithmetic nor its cost depends on the links being unitary.
    links = rng.uniform(-1, 1, (volume, 4, 3, 6)).view(np.complex128)
    sums = np.zeros(volume)
    for mu, nu in combinations(range(4), 2):
        there = links[:, mu] @ links[neighbors[:, 2 * mu], nu]
        back = links[:, nu] @ links[neighbors[:, 2 * nu], mu]
        sums += np.einsum("sij,sij->s", there, back.conj()).real
    return Problem(f"{side}^4", [links.view(np.float64), neighbors], [sums], (volume // 64, 1, 1))


KERNELS = {
    each.name: each
    for each in (
        Kernel("sgemm", sgemm, 4096, 256, (256, 1, 1), 1e-4, workgroup_bytes=8192),
        Kernel("plaquette", plaquette, 32, 8, (64, 1, 1), 1e-12, features=frozenset({"f64"})),
    )
}
