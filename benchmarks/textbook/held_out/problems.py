"""The descriptions of the held-out kernels."""

from __future__ import annotations

import functools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from problems import Generator, sample

import loomc
from loomc import Array, f32, i32
from textbook import description
from textbook.description import Case, blank, graph, integers, points, positive, signed, wide

kernel = functools.partial(description.kernel, folder="textbook/held_out", held_out=True)


@loomc.jit(workgroup=(16, 16))
def batched_matmul_kernel(a: Array[f32, 3], b: Array[f32, 3], out: Array[f32, 3]) -> None:
    j, i, batch = loomc.global_id().x, loomc.global_id().y, loomc.global_id().z
    if i < out.shape[1] and j < out.shape[2]:
        out[batch, i, j] = 0.0
        for k in range(a.shape[2]):
            out[batch, i, j] += a[batch, i, k] * b[batch, k, j]


@kernel(200, 20, (16, 16), 1e-4, function=batched_matmul_kernel)
def batched_matmul(n: int, rng: Generator) -> Case:
    count, k = n * 3 // 2, n * 12 // 25
    a, b, chosen = signed(rng, count, n, k), signed(rng, count, k, n), sample(count, 8, rng)
    return Case([a, b], [blank(count, n, n)], (), (n, n, count), chosen, [wide(a[chosen]) @ wide(b[chosen])])


@kernel(5600, 150, (128,), 2e-4)
def gesummv(n: int, rng: Generator) -> Case:
    a, b, x, rows = signed(rng, n, n), signed(rng, n, n), signed(rng, n), sample(n, 512, rng)
    alpha, beta = 1.5, 0.75
    sums = (alpha * wide(a[rows]) + beta * wide(b[rows])) @ x
    return Case([a, b, x], [blank(n)], (n, alpha, beta), (n,), rows, [sums])


@kernel(7000, 70, (16, 16), 1e-5)
def elimination(n: int, rng: Generator) -> Case:
    a, factors, pivot, (i, j) = signed(rng, n, n), signed(rng, n), n // 10, points(rng, n, n)
    after = a[i, j] - wide(factors[i]) * a[pivot, j] * ((i > pivot) & (j >= pivot))
    return Case([factors], [a], (n, pivot), (n - pivot, n - pivot - 1), (i, j), [after])


@kernel(10_000_000, 1001, (256,), 1e-4)
def fir(count: int, rng: Generator) -> Case:
    signal, taps, chosen = signed(rng, count), signed(rng, 63), sample(count, 1 << 14, rng)
    places = chosen[:, None] - np.arange(len(taps))
    sums = wide(signal[places] * (places >= 0)) @ taps
    return Case([signal, taps], [blank(count)], (count, len(taps)), (count,), chosen, [sums])


@kernel(1920, 64, (8, 8), 0)
def block_match(width: int, rng: Generator) -> Case:
    height, side = width * 9 // 16, 16
    image, block = integers(rng, 256, height, width), integers(rng, 256, side, side)
    windows = sliding_window_view(image, block.shape)
    out = blank(*windows.shape[:2], dtype=np.int32)
    where = points(rng, *out.shape)
    costs = np.abs(windows[where] - block).sum((1, 2))
    return Case([image, block], [out], (width, height, side), out.T.shape, where, [costs])


@kernel(4000, 60, (32, 8), 1e-5)
def fdtd(rows: int, rng: Generator) -> Case:
    columns, rate = rows * 5 // 4, 0.7
    (ex, ey, hz), (i, j) = signed(rng, 3, rows, columns), points(rng, rows, columns)
    curl = wide(ex[i, (j + 1) % columns]) - ex[i, j] + ey[(i + 1) % rows, j] - ey[i, j]
    after = hz[i, j] - rate * curl * ((i + 1 < rows) & (j + 1 < columns))
    return Case([ex, ey], [hz], (rows, columns, rate), (columns, rows), (i, j), [after])


@kernel(500, 70, (64,), 0)
def viterbi(states: int, rng: Generator) -> Case:
    count, alphabet = 8 * states, 20
    before, moves, emissions = (-integers(rng, 4096, n, states, dtype=np.float32) for n in (count, states, alphabet))
    symbols, (i, state) = integers(rng, alphabet, count, dtype=np.uint32), points(rng, count, states, most=4096)
    scores = before[i] + moves.T[state]
    answers = [scores.max(1) + emissions[symbols[i], state], scores.argmax(1)]
    outputs = [blank(count, states), blank(count, states, dtype=np.uint32)]
    return Case([before, moves, emissions, symbols], outputs, (states,), (states, count), (i, state), answers)


@kernel(4000, 150, (16, 16), 0)
def pair_counts(count: int, rng: Generator) -> Case:
    xs, ys, bins, width = integers(rng, 1000, count), integers(rng, 1000, count), 500, 2000
    i, j = np.triu_indices(count, 1)
    counts = np.bincount(((xs[i] - xs[j]) ** 2 + (ys[i] - ys[j]) ** 2) // width, minlength=bins)[:bins]
    return Case([xs, ys], [np.zeros(bins, np.uint32)], (count, bins, width), (count, count), ..., [counts])


@kernel(2_000_000, 1001, (256,), 1e-4)
def pagerank(pages: int, rng: Generator) -> Case:
    starts, sources = (each.view(np.int32) for each in graph(rng, pages, 4, 20))
    degrees, before, damping = integers(rng, 20, pages) + 1, positive(rng, pages) / pages, 0.85
    shares, chosen = wide(before) / degrees, sample(pages, 4096, rng)
    after = (1 - damping) / pages + damping * np.array(
        [shares[sources[starts[i] : starts[i + 1]]].sum() for i in chosen]
    )
    return Case([starts, sources, degrees, before], [blank(pages)], (pages, damping), (pages,), chosen, [after])


@kernel(500, 25, (16, 16), 2e-4)
def coulomb(side: int, rng: Generator) -> Case:
    atoms, spacing, height, (y, x) = positive(rng, 4 * side, 4), 1 / side, -0.05, points(rng, side, side, most=1024)
    ax, ay, az, charge = wide(atoms).T
    distances = np.sqrt((x[:, None] * spacing - ax) ** 2 + (y[:, None] * spacing - ay) ** 2 + (height - az) ** 2)
    parameters = side, len(atoms), spacing, height
    return Case([atoms], [blank(side, side)], parameters, (side, side), (y, x), [(charge / distances).sum(1)])


@kernel(40_000, 40, (128,), 1e-4)
def rms_norm(rows: int, rng: Generator) -> Case:
    columns, epsilon, chosen = 1000, 1e-5, sample(rows, 512, rng)
    x, gains = signed(rng, rows, columns), positive(rng, columns)
    answer = x[chosen] / np.sqrt((wide(x[chosen]) ** 2).mean(1, keepdims=True) + epsilon) * gains
    return Case([x, gains], [blank(rows, columns)], (columns, epsilon), (128 * rows,), chosen, [answer])


@kernel(8_000_000, 2001, (256,), 0)
def block_sort(count: int, rng: Generator) -> Case:
    keys, chosen = integers(rng, 1 << 31, count, dtype=np.uint32), sample(count, 4096, rng)
    answer = np.array([np.sort(keys[i - i % 256 :][:256])[i % 256] for i in chosen])
    return Case([keys], [blank(count, dtype=np.uint32)], (count,), (count,), chosen, [answer])


@kernel(1_000_000, 301, (128,), 2e-3)
def asian_option(paths: int, rng: Generator) -> Case:
    steps, strike, drift, volatility = terms = 100, 0.95, 1e-4, 0.02
    seeds, chosen = integers(rng, 1 << 31, paths, dtype=np.uint32) + 1, sample(paths, 4096, rng)
    state, normals = seeds[chosen], []
    for _ in range(steps):
        state ^= state << 13
        state ^= state >> 17
        state ^= state << 5
        u, v = ((state >> 16) + 0.5) / 65536, (state & 0xFFFF) / 65536 - 0.5
        normals.append(np.sqrt(-2 * np.log(u)) * np.cos(2 * np.pi * v))
    means = np.exp((drift + volatility * np.array(normals)).cumsum(0)).mean(0)
    return Case([seeds], [blank(paths)], (paths, *terms), (paths,), chosen, [(means - strike).clip(0)])


@loomc.jit(workgroup=(16, 16))
def average_pool_kernel(x: Array[f32, 3], out: Array[f32, 3], radius: i32, stride: i32) -> None:
    column, row, channel = loomc.global_id().x, loomc.global_id().y, loomc.global_id().z
    if row >= out.shape[1] or column >= out.shape[2]:
        return
    total, count = 0.0, 0
    for i in range(row * stride - radius, row * stride + radius + 1):
        for j in range(column * stride - radius, column * stride + radius + 1):
            if 0 <= i < x.shape[1] and 0 <= j < x.shape[2]:
                total += x[channel, i, j]
                count += 1
    out[channel, row, column] = total / count


@kernel(300, 22, (16, 16), 1e-5, function=average_pool_kernel)
def average_pool(n: int, rng: Generator) -> Case:
    x, radius, stride = positive(rng, 2 * n, n, n), 2, 2
    out = blank(len(x), n // stride, n // stride)
    channel, row, column = where = points(rng, *out.shape)
    i, j = np.array(description.square(radius)).T[:, :, None] + stride * np.array([row, column])[:, None]
    means = np.average(wide(x[channel, i % n, j % n]), 0, (i % n == i) & (j % n == j))
    return Case([x], [out], (radius, stride), out.T.shape, where, [means])
