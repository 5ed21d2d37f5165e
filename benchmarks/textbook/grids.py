"""Stencils, convolutions, image filters and pooling."""

from __future__ import annotations

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from problems import Generator

import loomc
from loomc import Array, f32, i32
from textbook.description import Case, blank, clamped, kernel, points, positive, signed, square, wide


@kernel(4096, 60, (16, 16), 1e-4)
def conv2d(width: int, rng: Generator) -> Case:
    height, radius = width * 3 // 4, 3
    image, weights = positive(rng, height, width), signed(rng, (2 * radius + 1) ** 2)
    (y, x), padded = points(rng, height, width), np.pad(image, radius)
    sums = weights @ wide(np.array([padded[y + radius + dy, x + radius + dx] for dy, dx in square(radius)]))
    return Case([image, weights], [blank(height, width)], (width, height, radius), (width, height), (y, x), [sums])


@kernel(5600, 70, (16, 16), 1e-4)
def hotspot(n: int, rng: Generator) -> Case:
    before, power, (y, x) = positive(rng, n, n), positive(rng, n, n), points(rng, n, n)
    rate, rx, ry, rz, ambient = constants = 0.3, 2.5, 3.5, 9.0, 0.25
    here = wide(before[y, x])
    across = (clamped(before, y, x - 1) + clamped(before, y, x + 1) - 2 * here) / rx
    down = (clamped(before, y - 1, x) + clamped(before, y + 1, x) - 2 * here) / ry
    after = here + rate * (power[y, x] + across + down + (ambient - here) / rz)
    return Case([before, power], [blank(n, n)], (n, n, *constants), (n, n), (y, x), [after])


@kernel(320, 21, (8, 8, 4), 1e-4)
def stencil3d(n: int, rng: Generator) -> Case:
    radius = 4
    field, weights, where = signed(rng, n, n, n), signed(rng, radius + 1), points(rng, n, n, n)
    i, inner = np.ravel_multi_index(where, field.shape), (np.min(where, 0) >= radius) & (np.max(where, 0) < n - radius)
    sums = weights[0] * wide(field[where])
    for r in range(1, radius + 1):
        sums += weights[r] * sum(wide(field.take(i + s * n**axis, mode="clip")) for axis in range(3) for s in (-r, r))
    answer = np.where(inner, sums, field[where])
    return Case([field, weights], [blank(n, n, n)], (n, radius), (n, n, n), where, [answer])


@kernel(3840, 60, (16, 16), 0)
def median(width: int, rng: Generator) -> Case:
    height, radius = width * 9 // 16, 1
    image, (y, x) = positive(rng, height, width), points(rng, height, width)
    medians = np.median([clamped(image, y + dy, x + dx) for dy, dx in square(radius)], axis=0)
    return Case([image], [blank(height, width)], (width, height, radius), (width, height), (y, x), [medians])


@loomc.jit(workgroup=(16, 16))
def bilateral_kernel(image: Array[f32, 2], out: Array[f32, 2], radius: i32, reach: f32, contrast: f32) -> None:
    x, y = loomc.global_id().x, loomc.global_id().y
    height, width = image.shape
    if x >= width or y >= height:
        return
    total, weights = 0.0, 0.0
    for dy in range(-radius, radius + 1):
        for dx in range(-radius, radius + 1):
            value = image[min(max(y + dy, 0), height - 1), min(max(x + dx, 0), width - 1)]
            step = value - image[y, x]
            weight = math.exp(-(dx * dx + dy * dy) / (2 * reach * reach) - step * step / (2 * contrast * contrast))
            total += weight * value
            weights += weight
    out[y, x] = total / weights


@kernel(1920, 40, (16, 16), 1e-4, function=bilateral_kernel)
def bilateral(width: int, rng: Generator) -> Case:
    height, radius, reach, contrast = width * 9 // 16, 5, 3.0, 0.2
    image, (y, x) = positive(rng, height, width), points(rng, height, width, most=4096)
    values = np.array([clamped(image, y + dy, x + dx) for dy, dx in square(radius)])
    squares = np.square(square(radius)).sum(1, keepdims=True)
    weights = np.exp(-squares / (2 * reach**2) - (values - image[y, x]) ** 2 / (2 * contrast**2))
    means = np.average(values, 0, weights)
    return Case([image], [blank(height, width)], (radius, reach, contrast), (width, height), (y, x), [means])


@loomc.jit(workgroup=(16, 16))
def max_pool_kernel(x: Array[f32, 3], out: Array[f32, 3], window: i32, stride: i32) -> None:
    column, row, channel = loomc.global_id().x, loomc.global_id().y, loomc.global_id().z
    if row < out.shape[1] and column < out.shape[2]:
        best = -math.inf
        for i in range(window):
            for j in range(window):
                best = max(best, x[channel, row * stride + i, column * stride + j])
        out[channel, row, column] = best


@kernel(224, 23, (16, 16), 0, function=max_pool_kernel)
def max_pool(n: int, rng: Generator) -> Case:
    x, window, stride = signed(rng, 5 * n, n, n), 3, 2
    windows = sliding_window_view(x, (window, window), (1, 2))[:, ::stride, ::stride]
    shape = windows.shape[:3]
    where = points(rng, *shape)
    return Case([x], [blank(*shape)], (window, stride), shape[::-1], where, [windows[where].max((1, 2))])


@kernel(32, 3, (256,), 2e-4)
def conv_layer(channels: int, rng: Generator) -> Case:
    images, filters, side, window = channels // 2 + 1, 2 * channels, 2 * channels - channels // 5 + 4, 3
    x, bias = signed(rng, images, channels, side, side), signed(rng, filters)
    weights, windows = signed(rng, filters, channels, window, window), sliding_window_view(x, (window, window), (2, 3))
    out = blank(images, filters, *windows.shape[2:4])
    image, f, row, column = where = points(rng, *out.shape, most=4096)
    sums = (wide(windows[image, :, row, column]) * weights[f]).sum((1, 2, 3)) + bias[f]
    parameters = images, channels, filters, side, window
    return Case([x, weights, bias], [out], parameters, (out.size,), where, [sums.clip(0)])
