"""Powers with a whole exponent are exact, and the base may be negative."""

import numpy as np

import loomc


@loomc.jit
def powers(out: loomc.Array[loomc.i32, 2]):
    n = loomc.global_id().x
    if n < 8:
        out[0, n] = (-1) ** n
        out[1, n] = 10**n
        out[2, n] = int(10.0**n)
        out[3, n] = int((-2.0) ** n)


out = np.zeros((4, 8), np.int32)
powers(out, threads=8)
assert out.tolist() == [[base**n for n in range(8)] for base in (-1, 10, 10, -2)], out
