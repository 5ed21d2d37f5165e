"""Dense linear algebra, statistics and normalisation."""

from __future__ import annotations

import math

import numpy as np
from problems import Generator, sample

import loomc
from loomc import Array, f32
from textbook.description import Case, blank, kernel, positive, signed, wide


@kernel(1920, 72, (16, 16), 2e-4, is_product=True)
def matmul(n: int, rng: Generator) -> Case:
    m, k = n * 25 // 24, n * 5 // 6
    a, b, rows = signed(rng, m, k), signed(rng, k, n), sample(m, 128, rng)
    return Case([a, b], [blank(m, n)], (m, n, k), (n, m), rows, [wide(a[rows]) @ wide(b)])


@kernel(2048, 70, (16, 16), 2e-4)
def matmul_tiled(n: int, rng: Generator) -> Case:
    a, b, rows = signed(rng, n, n), signed(rng, n, n), sample(n, 128, rng)
    return Case([a, b], [blank(n, n)], (n,), (n, n), rows, [wide(a[rows]) @ wide(b)])


@kernel(4000, 75, (64,), 2e-4)
def matvec(n: int, rng: Generator) -> Case:
    a, x, rows = signed(rng, 4 * n, n), signed(rng, n), sample(4 * n, 1024, rng)
    return Case([a, x], [blank(4 * n)], a.shape, (4 * n,), rows, [wide(a[rows]) @ wide(x)])


@kernel(1000, 50, (16, 16), 1e-3)
def syrk(n: int, rng: Generator) -> Case:
    a, c, alpha, beta = signed(rng, n, n * 3 // 4), signed(rng, n, n), 1.5, 0.75
    rows = sample(n, 128, rng)
    return Case([a], [c], (*a.shape, alpha, beta), (n, n), rows, [alpha * wide(a[rows]) @ wide(a).T + beta * c[rows]])


@kernel(6000, 75, (16, 16), 0)
def transpose(n: int, rng: Generator) -> Case:
    a = positive(rng, n, n * 4 // 3)
    columns = sample(a.shape[1], 128, rng)
    return Case([a], [blank(*a.T.shape)], a.shape, a.T.shape, columns, [a.T[columns]])


@loomc.jit(workgroup=(16, 16))
def covariance_kernel(data: Array[f32, 2], means: Array[f32], out: Array[f32, 2]) -> None:
    j, i = loomc.global_id().x, loomc.global_id().y
    if j >= out.shape[1] or i > j:
        return
    total = 0.0
    for k in range(data.shape[0]):
        total += (data[k, i] - means[i]) * (data[k, j] - means[j])
    out[i, j] = total / (data.shape[0] - 1)
    out[j, i] = out[i, j]


@kernel(1500, 45, (16, 16), 1e-3, function=covariance_kernel)
def covariance(n: int, rng: Generator) -> Case:
    data, rows = positive(rng, n + 100, n), sample(n, 128, rng)
    means = data.mean(0)
    centred = wide(data) - means
    return Case([data, means], [blank(n, n)], (), (n, n), rows, [centred.T[rows] @ centred / (len(data) - 1)])


@loomc.jit(workgroup=128)
def layer_norm_kernel(x: Array[f32, 2], gain: Array[f32], bias: Array[f32], out: Array[f32, 2], epsilon: f32) -> None:
    i, n = loomc.global_id().x, x.shape[1]
    if i < x.shape[0]:
        mean = 0.0
        for j in range(n):
            mean += x[i, j]
        mean /= n
        variance = 0.0
        for j in range(n):
            variance += (x[i, j] - mean) * (x[i, j] - mean)
        deviation = math.sqrt(variance / n + epsilon)
        for j in range(n):
            out[i, j] = (x[i, j] - mean) / deviation * gain[j] + bias[j]


@kernel(768, 21, (128,), 2e-4, function=layer_norm_kernel)
def layer_norm(n: int, rng: Generator) -> Case:
    x, gain, bias, epsilon = positive(rng, 50 * n, n), positive(rng, n), signed(rng, n), 1e-5
    rows = sample(len(x), 1024, rng)
    some = wide(x[rows])
    normal = (some - some.mean(1, keepdims=True)) / np.sqrt(some.var(1, keepdims=True) + epsilon)
    return Case([x, gain, bias], [blank(*x.shape)], (epsilon,), (len(x),), rows, [normal * gain + bias])
