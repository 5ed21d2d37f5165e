"""NumPy's functions keep a NaN, in a kernel as on the host."""

import numpy as np

import loomc


@loomc.jit
def limit(x: loomc.Array[loomc.f32], out: loomc.Array[loomc.f32]):
    v = x[0]
    out[0] = np.maximum(v, 0.0)
    out[1] = np.minimum(1.0, v)
    out[2] = np.clip(v, 0.0, 1.0)
    out[3] = np.sign(v)
    out[4] = v if not abs(v) >= 0.0 else 7.0


out = np.zeros(5, np.float32)
limit(np.array([np.nan], np.float32), out, threads=1)
assert np.isnan(out).all(), out
