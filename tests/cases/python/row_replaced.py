"""A name for a row keeps the old row when the outer list gets a new one."""

import numpy as np

import loomc
from loomc import Array, f32


@loomc.jit(workgroup=1)
def replace(out: Array[f32], k: int):
    rows = [[1.0, 2.0], [3.0, 4.0]]
    old = rows[k]
    rows[k] = [30.0, 40.0]
    out[0] = rows[k][0] - old[0]


for name in (None, "reference"):
    out = np.zeros(1, np.float32)
    replace(out, 1, threads=1, device=loomc.device(name))
    assert out[0] == 27, (name, out)
