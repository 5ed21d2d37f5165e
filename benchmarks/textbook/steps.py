"""Steps of dynamic programming and of sorting, and trees and scans in workgroup memory."""

from __future__ import annotations

import numpy as np
from problems import Generator, sample

from textbook.description import Case, blank, integers, kernel, points, positive


@kernel(7000, 70, (16, 16), 0)
def floyd_warshall(n: int, rng: Generator) -> Case:
    lengths, k, (i, j) = integers(rng, 1000, n, n), n // 3, points(rng, n, n)
    np.fill_diagonal(lengths, 0)
    return Case([], [lengths], (n, k), (n, n), (i, j), [np.minimum(lengths[i, j], lengths[i, k] + lengths[k, j])])


@kernel(10_000, 300, (256,), 0)
def knapsack(capacities: int, rng: Generator) -> Case:
    count = capacities * 2 // 5
    before, (i, c) = integers(rng, 1000, count, capacities), points(rng, count, capacities)
    weights, values = integers(rng, capacities // 10, count), integers(rng, 100, count)
    best = np.maximum(before[i, c], np.where(weights[i] > c, 0, before[i, c - weights[i]] + values[i]))
    outputs = [blank(count, capacities, dtype=np.int32)]
    return Case([before, weights, values], outputs, (capacities,), (capacities, count), (i, c), [best])


@kernel(16_000_000, 10_001, (256,), 1e-5)
def dot_product(count: int, rng: Generator) -> Case:
    x, y = positive(rng, count), positive(rng, count)
    parts = np.add.reduceat(x * y, np.arange(0, count, 256), dtype=np.float64)
    return Case([x, y], [blank(len(parts))], (count,), (count,), ..., [parts])


@kernel(16_000_000, 10_001, (256,), 0)
def scan(count: int, rng: Generator) -> Case:
    values, chosen = integers(rng, 100, count, dtype=np.uint32), sample(count, 1 << 14, rng)
    sums = np.array([values[i - i % 256 : i + 1].sum() for i in chosen])
    return Case([values], [blank(count, dtype=np.uint32)], (count,), (count,), chosen, [sums])


@kernel(1 << 20, 1 << 8, (256,), 0)
def bitonic_step(block: int, rng: Generator) -> Case:
    count, stride = 15 * block, block // 64
    keys, values, i = positive(rng, count), np.arange(count, dtype=np.uint32), sample(count, 1 << 14, rng)
    first, second = keys[i & ~stride], keys[i | stride]
    origins = np.where(np.where(i & block, first < second, first > second), i ^ stride, i)
    outputs = [blank(count), blank(count, dtype=np.uint32)]
    return Case([keys, values], outputs, (count, block, stride), (count,), i, [keys[origins], origins])
