"""Three sums that come out wrong in silence."""

import numpy as np

import loomc
from loomc import Array, f16, f32


@loomc.jit(workgroup=1)
def compensated(out: Array[f32], x: Array[f32]):
    total, lost = 0.0, 0.0
    for value in x:
        term = value - lost
        larger = total + term
        lost = (larger - total) - term
        total = larger
    out[0] = total


@loomc.jit(workgroup=1)
def halves(out: Array[f32], x: Array[f16]):
    total = 0.0
    for value in x:
        total += value
    out[0] = f32(total)


@loomc.jit(workgroup=1)
def pairs(out: Array[f32], x: Array[f32]):
    for a in x:
        for b in x:
            out[0] += a * b


def result(kernel, x):
    out = np.zeros(1, np.float32)
    try:
        kernel(out, x, threads=1)
    except loomc.runtime.DeviceError:
        return "refused"
    return float(out[0])


right = {
    "Kahan's sum is not reassociated": abs(result(compensated, np.float32([1] + [1e-8] * 50_000)) - 1.0005) < 1e-6,
    "f16 accumulates in f32": result(halves, np.ones(4096, np.float16)) == 4096,
    "Mesa 22's lavapipe does not cut loops short": result(pairs, np.ones(300, np.float32)) in (90_000, "refused"),
}
assert all(right.values()), [name for name, holds in right.items() if not holds]
