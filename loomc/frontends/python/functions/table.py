"""The host's functions that kernels have."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from loomc.frontends.kernels import intrinsics

FLOAT, NAN = "(float)", "(nan)"
CLASSIFIERS = ("(isnan)", "(isinf)", "(isfinite)")
FUNCTIONS: dict[Any, str] = {
    **{vars(module)[name]: name for module in (math, np) for name in intrinsics.NAMES if name in vars(module)},
    **{abs: "abs", min: "min", max: "max", round: "round", pow: "pow", float: FLOAT},
    **{vars(module)[name[1:-1]]: name for module in (math, np) for name in CLASSIFIERS},
    int: "int",
    **{math.fabs: "abs", np.minimum: "min", np.maximum: "max", np.clip: "clamp", np.rint: "round", np.power: "pow"},
}
for _other_meaning in (np.select, np.min, np.max, np.dot, np.transpose):
    FUNCTIONS.pop(_other_meaning, None)
#: What to write in place of functions that kernels lack, by their names.
INSTEAD = {
    name: advice
    for names, advice in {
        "zeros empty ones full zeros_like empty_like": "loomc.local(loomc.f32, 3) is a local array of zeros",
        "array asarray": "write a list, or a vector such as loomc.vec3f(x, y, z)",
        "dot matmul": "for vectors and matrices, write a @ b; for arrays, write a loop",
        "norm hypot": "for a vector, use loomc.length",
        "sum mean prod min max argmin argmax": "write a loop, or call loomc.lib.ops outside the kernel",
        "random rand randn randint uniform normal": "pass an array from loomc.lib.ops.random",
        "divmod remainder fmod floor_divide": "write a // b and a % b, which round down",
        "square cbrt": "write a power with **",
        "zip reversed": "loop over a range, and index with its counter",
        "where": "write x if condition else y",
        "print": "store the value in an array, and print that after the launch",
    }.items()
    for name in names.split()
}
