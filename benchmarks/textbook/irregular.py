"""Clustering, atomics, sparse matrices, graphs and searching."""

from __future__ import annotations

import numpy as np
from problems import Generator, sample

from textbook.description import Case, blank, graph, integers, kernel, positive, signed, wide


@kernel(500_000, 1001, (256,), 0)
def kmeans(count: int, rng: Generator) -> Case:
    clusters, features, chosen = 20, 34, sample(count, 4096, rng)
    points, centres = (integers(rng, 256, rows, features, dtype=np.float32) for rows in (count, clusters))
    labels = ((points[chosen, None] - centres) ** 2).sum(2).argmin(1)
    outputs = [blank(count, dtype=np.int32)]
    return Case([points, centres], outputs, (count, clusters, features), (count,), chosen, [labels])


@kernel(8_000_000, 10_001, (256,), 0)
def histogram(count: int, rng: Generator) -> Case:
    values, bins = positive(rng, count), 256
    counts = np.bincount((values * bins).astype(np.int32), minlength=bins)
    return Case([values], [np.zeros(bins, np.uint32)], (count, bins), (count,), ..., [counts])


@kernel(1_000_000, 1001, (128,), 1e-4)
def spmv(rows: int, rng: Generator) -> Case:
    (starts, columns), x, chosen = graph(rng, rows, 8, 40), signed(rng, rows), sample(rows, 4096, rng)
    values, spans = signed(rng, len(columns)), map(slice, starts[chosen], starts[chosen + 1])
    sums = np.array([wide(values[span]) @ x[columns[span]] for span in spans])
    return Case([starts, columns, values, x], [blank(rows)], (rows,), (rows,), chosen, [sums])


@kernel(4_000_000, 1001, (256,), 0)
def bfs(nodes: int, rng: Generator) -> Case:
    (starts, edges), level = graph(rng, nodes, 2, 14), 3
    levels, reached = np.int32([-1, -1, level - 1, level])[integers(rng, 4, nodes)], np.zeros(nodes, bool)
    reached[edges[np.repeat(levels == level, np.diff(starts))]] = True
    outputs = [np.zeros(nodes, np.uint32)]
    return Case([starts, edges, levels], outputs, (nodes, level), (nodes,), ..., [reached & (levels < 0)])


@kernel(4_000_000, 1001, (256,), 0)
def binary_search(count: int, rng: Generator) -> Case:
    keys = integers(rng, 16, count, dtype=np.uint32).cumsum(dtype=np.uint32)
    queries, chosen = integers(rng, 8 * count, 2 * count, dtype=np.uint32), sample(2 * count, 1 << 14, rng)
    outputs, places = [blank(2 * count, dtype=np.uint32)], np.searchsorted(keys, queries[chosen])
    return Case([keys, queries], outputs, (count, 2 * count), (2 * count,), chosen, [places])
