"""f32 arithmetic gives Python's answer far from 1 too. Most of these fail on NVIDIA's driver only."""

import math

import numpy as np

import loomc


def formulas(big, wide, tiny, near, three, one):
    return (
        big % three,
        math.sin(big),
        math.sin(wide),
        math.sin(tiny),
        math.sinh(tiny),
        math.log(near),
        big / (big * 2e30),
    )


@loomc.jit
def evaluate(x: loomc.Array[loomc.f32], out: loomc.Array[loomc.f32]):
    for k, value in enumerate(formulas(x[0], x[1], x[2], x[3], x[4], x[5])):
        out[k] = value
    out[7] = (x[0] + x[5]) - x[0]


x, out = np.array([1e8, 1e4, 1e-5, 1.0001, 3, 1], np.float32), np.zeros(8, np.float32)
evaluate(x, out, threads=1)
np.testing.assert_allclose(out[:7], formulas(*x.tolist()), rtol=5e-7)
assert out[7] == 0, "the sum was reassociated, which ruins compensated summation"
