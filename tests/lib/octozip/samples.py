"""Data for the tests. What version1.octozip holds is made with integers, so that it is the same on every machine."""

from pathlib import Path

import numpy as np

FIXTURE = Path(__file__).with_name("version1.octozip")
FIXTURE_ERROR = 0.01


def noise(count, bits):
    x = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ x >> 31) * np.uint64(0xBF58476D1CE4E5B9)
    return (x ^ x >> 29) >> 64 - bits


def version_2_arrays():
    """What version2.octozip holds. Its second chunk of a MiB has parts of all three, and its last is short."""
    return {
        "a": np.resize(noise(7, 8).astype("u1"), (1 << 20) + 1001),
        "b": np.arange(33, dtype="i2"),
        "c": np.resize(noise(5, 32).astype("u4"), 1 << 18),
    }


def takagi(count):
    """A self-affine curve over a power of two, in integers below 2^15."""
    i = np.arange(count)
    tents = (np.minimum(i * 2**k % count, -i * 2**k % count) * 3**k * 16384 // 4**k // count for k in range(16))
    return sum(tents)


def field(rows, columns):
    y, x = np.ogrid[0 : 1 : rows * 1j, 0 : 1 : columns * 1j]
    return np.sin(9 * x + 2 * y) * np.cos(7 * y) + x * y


def bfloat16(values):
    return (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)


def widened(bits):
    return (bits.astype(np.uint32) << 16).view(np.float32)


def fixture_arrays():
    """Those whose names start with "lossy" were stored within FIXTURE_ERROR, and the others without loss."""
    y, x = np.ogrid[-10:10, -16:16]
    bowl = (x * x * 3 + x * y + y**3) / 256
    holed = np.where((abs(x) < 3) & (abs(y) < 3), np.nan, bowl)
    return {
        "holder": noise(37, 8).astype(np.uint8),
        "repeat": np.tile(np.float32([1.5, -2, 3]), 100),
        "packed": (noise(600, 5) + 1000).astype(np.int16),
        "planes": (noise(400, 4) * 17 << 23 | noise(400, 2) << 8).astype(np.uint32).view(np.float32),
        "cubic": np.arange(-150, 150, dtype=np.int64) ** 3 << 20,
        "rows": (bowl - 9).astype(np.float32),
        "fractal": takagi(1024).astype(np.int32),
        "empty": np.zeros((0, 3), np.float32),
        "lossy fractal": (takagi(2048) / 1024).astype(np.float32),
        "lossy holes": holed.astype(np.float32),
        "lossy halves": bowl.astype(np.float16),
        "lossy doubles": bowl + 1e9,
        "axes": (
            np.arange(6)[:, None, None, None] ** 2 * (x**2 * y)[4:9, :9, None] * [3, -5] + noise(2, 9).astype(int)
        ).astype("i4"),
    }
