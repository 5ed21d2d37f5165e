"""`divmod` works in a kernel, as `//` and `%` do."""

import numpy as np

import loomc
from loomc import Array, i32


@loomc.jit(workgroup=1)
def split(out: Array[i32], flat: int, width: int):
    out[0], out[1] = divmod(flat, width)


for name in (None, "reference"):
    out = np.zeros(2, np.int32)
    split(out, 23, 5, threads=1, device=loomc.device(name))
    assert out.tolist() == [4, 3], (name, out)
