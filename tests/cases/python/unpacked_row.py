"""A write to an unpacked row reaches the outer list, as one to `rows[0]` does."""

import numpy as np

import loomc
from loomc import Array, f32


@loomc.jit(workgroup=1)
def eliminate(out: Array[f32], x: Array[f32]):
    rows = [[x[0], x[1]], [x[2], x[3]]]
    top, bottom = rows
    bottom[1] -= bottom[0] / top[0] * top[1]
    out[0] = rows[0][0] * rows[1][1]


for name in (None, "reference"):
    out = np.zeros(1, np.float32)
    eliminate(out, np.float32([2, 1, 4, 7]), threads=1, device=loomc.device(name))
    assert out[0] == 10, (name, out)
