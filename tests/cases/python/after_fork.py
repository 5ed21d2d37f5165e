"""A forked child gets an answer or a DeviceError, and never hangs."""

import multiprocessing

import numpy as np

import loomc
from loomc.lib import ops


def total(count):
    try:
        return ops.sum(np.ones(count, np.float32))
    except loomc.runtime.DeviceError:
        return "refused"


assert total(10) == 10
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply_async(total, [20]).get(timeout=20) in (20, "refused")
