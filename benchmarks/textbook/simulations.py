"""Particles, Monte Carlo and finance."""

from __future__ import annotations

import math

import numpy as np
from problems import Generator, sample

from textbook.description import Case, blank, integers, kernel, positive, wide


@kernel(30_000, 301, (128,), 1e-3)
def gravity(count: int, rng: Generator) -> Case:
    bodies, softening, chosen = positive(rng, count, 4), 0.01, sample(count, 64, rng)
    d = (wide(bodies) - bodies[chosen, None]) * (1, 1, 1, 0)
    pulls = np.einsum("ij,ijk->ik", bodies[:, 3] * ((d * d).sum(2) + softening) ** -1.5, d)
    return Case([bodies], [blank(count, 4)], (count, softening), (count,), chosen, [pulls])


@kernel(90, 9, (128,), 1e-3)
def lennard_jones(side: int, rng: Generator) -> Case:
    # The atoms lie near a cubic lattice, at multiples of 1/64, so that comparisons with the cutoff are exact.
    atoms, cutoff, chosen = side**3, 2.0, sample(side**3, 4096, rng)
    positions, steps = np.zeros((atoms, 4), np.float32), np.indices((5, 5, 5)).reshape(3, -1).T - 2
    positions[:, :3] = np.indices((side,) * 3).reshape(3, -1).T + integers(rng, 12, atoms, 3) / 64
    offsets = steps[np.isin((steps**2).sum(1), range(1, 6))] @ (side**2, side, 1)
    neighbours = (np.arange(atoms, dtype=np.int32)[:, None] + offsets.astype(np.int32)) % atoms
    d = wide(positions[chosen, None]) - positions[neighbours[chosen]]
    squares = (d * d).sum(2, keepdims=True)
    forces = (d * 24 * (2 * squares**-7 - squares**-4) * (squares < cutoff**2)).sum(1)
    return Case([positions, neighbours], [blank(atoms, 4)], (atoms, len(offsets), cutoff), (atoms,), chosen, [forces])


@kernel(1_000_000, 301, (256,), 0)
def monte_carlo_pi(count: int, rng: Generator) -> Case:
    seeds, darts, chosen = integers(rng, 1 << 32, count, dtype=np.uint32), 500, sample(count, 2048, rng)
    state, draws = seeds[chosen], []
    for _ in range(2 * darts):
        state = state * 1664525 + 1013904223
        draws.append((state >> 21) / 2048)
    hits = (np.square(draws[::2]) + np.square(draws[1::2]) < 1).sum(0)
    return Case([seeds], [blank(count, dtype=np.uint32)], (count, darts), (count,), chosen, [hits])


@kernel(16_000_000, 1001, (256,), 2e-4)
def black_scholes(count: int, rng: Generator) -> Case:
    inputs, rate, volatility = [positive(rng, count) + 0.5 for _ in range(3)], 0.02, 0.3
    chosen, normal = sample(count, 4096, rng), np.vectorize(lambda d: math.erfc(-d / math.sqrt(2)) / 2)
    price, strike, years = (wide(each[chosen]) for each in inputs)
    spread, discounted = volatility * np.sqrt(years), strike * np.exp(-rate * years)
    d = np.log(price / discounted) / spread + spread / 2
    calls = price * normal(d) - discounted * normal(d - spread)
    answers = [calls, calls - price + discounted]
    return Case(inputs, [blank(count), blank(count)], (count, rate, volatility), (count,), chosen, answers)
