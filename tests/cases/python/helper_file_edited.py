"""A kernel computes with the function that was imported, not with what its file holds later."""

import sys
import tempfile
from pathlib import Path

import numpy as np

import loomc

folder = tempfile.mkdtemp()
Path(folder, "model.py").write_text("def response(v):\n    return 3 * v\n")
sys.path.insert(0, folder)
from model import response  # noqa: E402

Path(folder, "model.py").write_text("def response(v):\n    return v - 100\n")


@loomc.jit
def apply(x: loomc.Array[loomc.f32]):
    if loomc.global_id().x == 0:
        x[0] = response(x[0])


x = np.array([5], np.float32)
try:
    apply(x, threads=1)
except loomc.CompileError as error:  # As good, where the old text cannot be had.
    assert "model.py" in str(error), error
else:
    assert x[0] == response(5) == 15, x
