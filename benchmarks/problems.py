"""The benchmark's kernels: for each, its inputs, its grid, its cost and the answer by NumPy.

To add one, write `kernels/NAME.wgsl` (entry point `main`), its twins `NAME.comp` and `NAME.cu` (a function `NAME`),
and a row in `KERNELS`. Inputs, outputs and then a uniform with the parameters bind from 0 in group 0. They are the
CUDA function's arguments, in that order.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Generator = np.random.Generator


@dataclass(frozen=True)
class Problem:
    label: str
    inputs: list[Array]
    #: What each output holds before the dispatch that is checked: poison, or zeros if the kernel adds to it.
    outputs: list[Array]
    #: Takes the outputs of that dispatch, and pairs parts of them with NumPy's answers.
    compare: Callable[..., list[tuple[Array, Array]]]
    groups: tuple[int, int, int]
    flops: float
    #: Scalars of four bytes each.
    parameters: tuple[np.generic, ...] = ()
    #: Overrides in WGSL, and macros in the twins.
    defines: dict[str, int] = field(default_factory=dict)

    @property
    def traffic(self) -> int:
        """The fewest bytes that a dispatch can read and write."""
        return sum(each.nbytes for each in (*self.inputs, *self.outputs))

    @property
    def uniforms(self) -> list[Array]:
        """The parameters as the contents of a uniform buffer, if there are any."""
        packed = b"".join(each.tobytes() for each in self.parameters)
        return [np.frombuffer(packed + bytes(-len(packed) % 16), np.uint8)] if packed else []

    def error(self, outputs: Sequence[Array]) -> float:
        """The largest error over the root mean square of the answer, or NaN if any element keeps its poison."""
        if any(np.isnan(each.max()) for each in outputs):
            return np.nan
        pairs = [(found, answer.astype(np.float64)) for found, answer in self.compare(*outputs)]
        return float(np.max([np.abs(found - answer).max() / np.sqrt(np.mean(answer**2)) for found, answer in pairs]))


@dataclass(frozen=True)
class Kernel:
    name: str
    problem: Callable[[int, Generator], Problem]
    size: int
    small_size: int
    workgroup_size: tuple[int, int, int]
    #: The largest `Problem.error` that is right.
    tolerance: float
    workgroup_bytes: int = 0
    features: frozenset[str] = frozenset()
    #: The peers that cannot compile it, and why.
    unable: Mapping[str, str] = field(default_factory=dict)
    folder: str = "kernels"
    #: Whether it is of the textbook suite, which is launched as from Python and whose CUDA twins are translated.
    textbook: bool = False
    held_out: bool = False
    #: A `@loomc.jit` function in place of the WGSL. Its scalars are the problem's parameters.
    function: Any = None
    #: Whether it only multiplies its two inputs, as cuBLAS can.
    is_product: bool = False

    def source(self, suffix: str) -> Path:
        return Path(__file__).parent / self.folder / f"{self.name}.{suffix}"

    def scalars(self, problem: Problem) -> tuple[np.generic, ...]:
        """What follows the buffers once it is compiled. A Python kernel gains the extents of its shaped arrays."""
        shaped = [each for each in (*problem.inputs, *problem.outputs) if self.function and each.ndim > 1]
        return *problem.parameters, *(np.int32(extent) for each in shaped for extent in each.shape)

    def prepare(self, small: bool) -> Problem:
        return self.problem(self.small_size if small else self.size, np.random.default_rng())


def poison(shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
    return np.full(shape, np.nan, dtype)


def sample(count: int, most: int, rng: Generator) -> Array:
    """The indices to check: all of them, or the first, the last and random others."""
    return np.arange(count) if count <= most else np.r_[0, rng.integers(0, count, most - 2), count - 1]


def at(indices: Any, answer: Array) -> Callable[[Array], list[tuple[Array, Array]]]:
    return lambda found: [(found[indices], answer)]


def cover(*pairs: tuple[int, int]) -> tuple[int, int, int]:
    """Enough workgroups along each axis, given the number of items and the number that one takes."""
    x, y, z = [-(-items // each) for items, each in pairs] + [1] * (3 - len(pairs))
    return x, y, z


def sgemm(n: int, rng: Generator) -> Problem:
    a, b = rng.standard_normal((2, n, n), np.float32)
    rows = sample(n, 256, rng)
    compare = at(rows, a[rows].astype(np.float64) @ b.astype(np.float64))
    grid = cover((n, 128), (n, 128))
    return Problem(f"N = {n}", [a, b], [poison((n, n), np.float32)], compare, grid, 2 * n**3, defines={"N": n})


def plaquette(side: int, rng: Generator) -> Problem:
    volume = side**4
    sites = np.arange(volume, dtype=np.uint32).reshape((side,) * 4)
    # Direction 0 varies fastest. Rolling back by one brings each site's forward neighbour to its place.
    neighbors = np.stack([np.roll(sites, shift, 3 - mu).ravel() for mu in range(4) for shift in (-1, 1)], axis=1)
    # Neither the arithmetic nor its cost depends on the links being unitary.
    links = rng.uniform(-1, 1, (volume, 4, 3, 6)).view(np.complex128)
    chosen = sample(volume, 1 << 14, rng)
    sums = np.zeros(len(chosen))
    for mu, nu in combinations(range(4), 2):
        there = links[chosen, mu] @ links[neighbors[chosen, 2 * mu], nu]
        back = links[chosen, nu] @ links[neighbors[chosen, 2 * nu], mu]
        sums += np.einsum("sij,sij->s", there, back.conj()).real
    inputs, flops = [links.view(np.float64), neighbors], volume * 6 * (2 * 27 * 8 + 18 * 2)
    return Problem(f"{side}^4", inputs, [poison(volume, np.float64)], at(chosen, sums), cover((volume, 64)), flops)


def stencil(side: int, rng: Generator) -> Problem:
    before, rate = rng.random(side**3, np.float32), np.float32(0.1)
    cells = sample(side**3, 1 << 18, rng)
    inner = np.all([(each > 0) & (each < side - 1) for each in np.unravel_index(cells, (side,) * 3)], axis=0)
    after = before[cells].astype(np.float64)
    around = [before[cells[inner] + sign * side**axis] for axis in range(3) for sign in (-1, 1)]
    after[inner] += rate * (np.sum(around, axis=0, dtype=np.float64) - 6 * after[inner])
    grid, parameters = cover((side, 32), (side, 4), (side, 2)), (*[np.uint32(side)] * 3, rate)
    outputs = [poison(side**3, np.float32)]
    return Problem(f"{side}^3", [before], outputs, at(cells, after), grid, 9 * (side - 2) ** 3, parameters)


def transpose(rows: int, rng: Generator) -> Problem:
    columns = rows * 5 // 4
    source = rng.random((rows, columns), np.float32)
    row, column = np.divmod(sample(source.size, 1 << 18, rng), columns)
    compare, outputs = at((column, row), source[row, column]), [poison((columns, rows), np.float32)]
    grid, parameters = cover((columns, 32), (rows, 32)), (np.uint32(rows), np.uint32(columns))
    return Problem(f"{rows} x {columns}", [source], outputs, compare, grid, 0, parameters)


def _striding_groups(count: int) -> int:
    return min(1024, count // 4096)


def reduction(count: int, rng: Generator) -> Problem:
    values, groups = rng.random(count, np.float32), _striding_groups(count)
    sums = values.reshape(-1, groups, 256).sum(axis=(0, 2), dtype=np.float64)
    outputs = [poison(groups, np.float32)]
    return Problem(f"{count:,} values", [values], outputs, at(..., sums), (groups, 1, 1), count, (np.uint32(count),))


def nbody(count: int, rng: Generator) -> Problem:
    bodies, softening_squared = rng.random((count, 4), np.float32), np.float32(1e-3)
    chosen, wide = sample(count, 256, rng), bodies.astype(np.float64)
    accelerations = np.zeros((len(chosen), 4))
    for total, here in zip(accelerations, wide[chosen, :3], strict=True):
        d = wide[:, :3] - here
        total[:3] = np.einsum("j,jk->k", wide[:, 3] * (np.einsum("jk,jk->j", d, d) + softening_squared) ** -1.5, d)
    outputs, compare = [poison((count, 4), np.float32)], at(chosen, accelerations)
    parameters = np.uint32(count), softening_squared
    return Problem(f"{count:,} bodies", [bodies], outputs, compare, cover((count, 256)), 19 * count**2, parameters)


def jacobi(count: int, rng: Generator) -> Problem:
    n = 6
    halves = rng.uniform(-1, 1, (count, n, n))
    matrices, chosen = halves + halves.mT, sample(count, 1 << 12, rng)
    spectra = np.linalg.eigvalsh(matrices[chosen])

    def compare(values: Array, vectors: Array) -> list[tuple[Array, Array]]:
        """Eigenvectors have no fixed sign or order, so they are checked by rebuilding the matrix."""
        w, v = values[chosen], vectors[chosen]
        return [(np.sort(w), spectra), ((v * w[:, None]) @ v.mT, matrices[chosen])]

    sweep_flops = n * (n - 1) // 2 * (2 + 16 + 6 * (n - 2) + 6 * n)
    flops = count * _mean_sweeps(matrices[:256]) * sweep_flops
    outputs, grid = [poison((count, n), np.float64), poison((count, n, n), np.float64)], cover((count, 64))
    return Problem(f"{count:,} of {n} x {n}", [matrices], outputs, compare, grid, flops, (np.uint32(count),))


def _mean_sweeps(a: Array) -> float:
    """How many sweeps the kernel takes over these matrices, on average."""
    count, n, sweeps = len(a), a.shape[1], 0
    while len(a := a[(np.triu(a, 1) ** 2).sum((1, 2)) > 1e-28 * (a**2).sum((1, 2))]):
        sweeps += len(a)
        for p, q in combinations(range(n), 2):
            gap = a[:, q, q] - a[:, p, p]
            angle = np.arctan2(2 * a[:, p, q] * np.copysign(1, gap), np.abs(gap)) / 2
            turn = np.tile(np.eye(n), (len(a), 1, 1))
            turn[:, p, p] = turn[:, q, q] = np.cos(angle)
            turn[:, p, q], turn[:, q, p] = np.sin(angle), -np.sin(angle)
            a = turn.mT @ a @ turn
            a[:, p, q] = a[:, q, p] = 0
    return sweeps / count


def softmax(columns: int, rng: Generator) -> Problem:
    rows = 4 * columns
    logits = rng.random((rows, columns), np.float32)
    logits *= 8
    chosen = sample(rows, 256, rng)
    weights = np.exp(logits[chosen].astype(np.float64))
    compare, outputs = at(chosen, weights / weights.sum(1, keepdims=True)), [poison(logits.shape, np.float32)]
    parameters = (np.uint32(columns),)
    return Problem(f"{rows} x {columns}", [logits], outputs, compare, (rows, 1, 1), 7 * logits.size, parameters)


def histogram(count: int, rng: Generator) -> Problem:
    # The scale is a power of two, so that a value falls in the same bin however the arithmetic is fused.
    values, low, scale = rng.standard_normal(count, np.float32), np.float32(-4), np.float32(32)
    pieces = (np.clip((piece - low) * scale, 0, 255).astype(np.uint8) for piece in np.array_split(values, 256))
    compare = at(..., np.sum([np.bincount(piece, minlength=256) for piece in pieces], axis=0))
    grid, parameters = (_striding_groups(count), 1, 1), (np.uint32(count), low, scale)
    return Problem(f"{count:,} values", [values], [np.zeros(256, np.uint32)], compare, grid, 4 * count, parameters)


#: What an f64 exp, log, sin or cos counts as: about a polynomial of degree 12 and its reduction. pow counts as two.
_FUNCTION_FLOPS = 30


def quadrature(count: int, rng: Generator) -> Problem:
    cases, steps = rng.uniform((1, 0.5, 0.5), (10, 3, 4), (count, 3)), 32
    chosen = sample(count, 1 << 14, rng)
    end, power, frequency = cases[chosen].T
    t = (np.arange(steps)[:, None] + 0.5) * (end / steps)
    integrals = (t**power * np.exp(-t) * np.sin(frequency * t) + np.log(1 + t) * np.cos(t)).sum(0) * (end / steps)
    outputs, flops = [poison(count, np.float64)], count * steps * (6 * _FUNCTION_FLOPS + 9)
    grid, parameters = cover((count, 256)), (np.uint32(count), np.uint32(steps))
    return Problem(f"{count:,} of {steps} steps", [cases], outputs, at(chosen, integrals), grid, flops, parameters)


F64 = frozenset({"f64"})
_NO_F64 = {"tint": "it has no f64"}
_NO_F64_FUNCTIONS = _NO_F64 | {
    "naga": "it emits invalid SPIR-V for exp, log, sin, cos and pow in f64",
    "glslang": "GLSL has no exp, log, sin, cos or pow in double",
}

# Where a kernel guards its edges, its small size is no multiple of its workgroup's.
KERNELS = {
    each.name: each
    for each in (
        Kernel("sgemm", sgemm, 4096, 256, (256, 1, 1), 1e-4, workgroup_bytes=8192),
        Kernel("plaquette", plaquette, 32, 8, (64, 1, 1), 1e-12, features=F64, unable=_NO_F64),
        Kernel("stencil", stencil, 384, 45, (32, 4, 2), 1e-5),
        Kernel("transpose", transpose, 8192, 300, (32, 8, 1), 0, workgroup_bytes=4096),
        Kernel("reduction", reduction, 1 << 27, 1 << 17, (256, 1, 1), 2e-6, workgroup_bytes=1024),
        Kernel("nbody", nbody, 1 << 16, 1001, (256, 1, 1), 2e-4),
        Kernel("jacobi", jacobi, 1 << 18, 1001, (64, 1, 1), 1e-12, features=F64, unable=_NO_F64),
        Kernel("softmax", softmax, 4096, 300, (256, 1, 1), 2e-5, workgroup_bytes=1024),
        Kernel("histogram", histogram, 1 << 27, 1 << 17, (256, 1, 1), 0, workgroup_bytes=1024),
        Kernel("quadrature", quadrature, 1 << 20, 1001, (256, 1, 1), 1e-12, features=F64, unable=_NO_F64_FUNCTIONS),
    )
}
