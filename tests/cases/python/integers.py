"""Integer arithmetic gives Python's answer. Where the widths cannot hold it, a located refusal is as good.

Until a step of 0 is refused, that kernel never ends: keep this script off a GPU until it passes on lavapipe.
"""

import numpy as np

import loomc
from loomc import Array, i32, i64, u32


@loomc.jit(workgroup=1)
def product(out: Array[i64], u: Array[u32], s: Array[i32]):
    out[0] = u[0] * s[0]


@loomc.jit(workgroup=1)
def seconds(out: Array[i64], milliseconds: Array[i64]):
    out[0] = i64(milliseconds[0] / 1000)


@loomc.jit(workgroup=1)
def narrowed(out: Array[i32], wide: Array[i64]):
    out[0] = wide[0]


@loomc.jit(workgroup=1)
def steps(out: Array[i32], end: int, step: int):
    for _ in range(0, end, step):
        out[0] += 1


def result(kernel, dtype, *arguments):
    out = np.zeros(1, dtype)
    try:
        kernel(out, *arguments, threads=1)
    except (loomc.CompileError, OverflowError, ValueError):
        return "refused"
    return out[0]


right = {
    "u32 * i32": result(product, "i8", np.uint32([2]), np.int32([-3])) in (-6, "refused"),
    "i64 / 1000": result(seconds, "i8", np.int64([1_700_000_050_000])) == 1_700_000_050,
    "i64 into i32": result(narrowed, "i4", np.int64([2**32 + 5])) == "refused",
    "a range near 2^31": result(steps, "i4", 2_000_000_000, 1_500_000_000) == 2,
    "a step of 0": result(steps, "i4", 10, 0) == "refused",
}
assert all(right.values()), [name for name, holds in right.items() if not holds]
