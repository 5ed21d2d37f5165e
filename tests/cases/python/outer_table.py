"""A kernel reads a small NumPy table from its module, as it does a list."""

import numpy as np

import loomc
from loomc import Array, f32

WEIGHTS = np.float32([0.25, 0.5, 0.25])


@loomc.jit(workgroup=1)
def blur(out: Array[f32], x: Array[f32]):
    for k in range(3):
        out[0] += WEIGHTS[k] * x[k]


for name in (None, "reference"):
    out = np.zeros(1, np.float32)
    blur(out, np.float32([4, 8, 16]), threads=1, device=loomc.device(name))
    assert out[0] == 9, (name, out)
