"""Two lists can trade names in a loop, as double buffering has them do."""

import numpy as np

import loomc
from loomc import Array, i32


@loomc.jit(workgroup=1)
def pascal(out: Array[i32], steps: int):
    now, later = [1, 0, 0, 0], [1, 0, 0, 0]
    for _ in range(steps):
        for k in range(1, 4):
            later[k] = now[k - 1] + now[k]
        now, later = later, now
    for k in range(4):
        out[k] = now[k]


for name in (None, "reference"):
    out = np.zeros(4, np.int32)
    pascal(out, 3, threads=1, device=loomc.device(name))
    assert out.tolist() == [1, 3, 3, 1], (name, out)
