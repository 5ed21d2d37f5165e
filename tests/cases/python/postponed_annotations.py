"""Annotations that are strings mean what they meant where the function was defined."""

from __future__ import annotations

import numpy as np

import loomc

Real = loomc.f64


@loomc.jit
def fill(x: loomc.Array[loomc.f64], value: Real):
    x[0] = loomc.f64(value)


Real = loomc.f32


def scaler(kind):
    @loomc.jit
    def scale(x: loomc.Array[kind], by: kind):
        x[0] *= by

    return scale


x = np.zeros(1)
fill(x, 0.1, groups=1)
assert x[0] == 0.1, x
scaler(loomc.f64)(x, 1.0, groups=1)
assert x[0] == 0.1, x
