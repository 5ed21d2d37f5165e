"""The everyday functions of math and NumPy work, over their whole range."""

import math

import numpy as np

import loomc


def formulas(big, small):
    return (
        math.hypot(big, big),
        math.copysign(small, -big),
        math.fmod(-7.5, small),
        math.cbrt(-big),
        math.log(big, 2),
        round(small / 3, 1),
        np.fabs(-small),
        np.fmax(small, big),
        np.clip(big, None, 4.0),
    )


@loomc.jit
def evaluate(x: loomc.Array[loomc.f32], out: loomc.Array[loomc.f32]):
    for k, value in enumerate(formulas(x[0], x[1])):
        out[k] = value


x, out = np.array([3e30, 2], np.float32), np.zeros(9, np.float32)
evaluate(x, out, threads=1)
np.testing.assert_allclose(out, formulas(*x.tolist()), rtol=1e-6)
