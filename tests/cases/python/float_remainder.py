"""`%` of f32s is Python's, and so lies between 0 and a positive divisor."""

import numpy as np

import loomc
from loomc import Array, f32


@loomc.jit(workgroup=1)
def wrap(out: Array[f32], x: Array[f32], period: f32):
    for k in range(len(x)):
        out[k] = x[k] % period


for name in (None, "reference"):
    x, out = np.float32([1.7e9, 1e9, 123456792]), np.zeros(3, np.float32)
    wrap(out, x, 60.0, threads=1, device=loomc.device(name))
    assert out.tolist() == [value % 60 for value in x.tolist()], (name, out)
