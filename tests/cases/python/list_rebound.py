"""A name for a list keeps the old list when a loop binds the first name to a new one."""

import numpy as np

import loomc
from loomc import Array, f32


@loomc.jit(workgroup=1)
def strides(out: Array[f32]):
    position = [0.0, 1.0]
    for k in range(len(out)):
        before = position
        position = [position[0] + position[1], position[1] * 2]
        out[k] = position[0] - before[0]


for name in (None, "reference"):
    out = np.zeros(4, np.float32)
    strides(out, threads=1, device=loomc.device(name))
    assert out.tolist() == [1, 2, 4, 8], (name, out)
