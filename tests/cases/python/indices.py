"""An index means what it means in Python, whether or not the compiler knows its value."""

import numpy as np

import loomc


@loomc.jit
def previous(x: loomc.Array[loomc.f32], y: loomc.Array[loomc.f32]):
    i = loomc.global_id().x
    if i < len(y):
        y[i] = x[i - 1]


x, y = np.arange(1, 5, dtype=np.float32), np.zeros(4, np.float32)
previous(x, y, threads=4)
assert y.tolist() == [4, 1, 2, 3], y

try:
    previous(x, np.zeros(9, np.float32), threads=9)
except IndexError as error:
    assert "indices.py:12" in str(error), error
else:
    raise AssertionError("a read past the end gave a zero in silence")
