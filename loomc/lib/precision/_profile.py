"""What the choice of a format needs to know of an array."""

from __future__ import annotations

import math
from typing import NamedTuple

from loomc import Device
from loomc.lib import _arguments as arguments
from loomc.lib._arguments import F64, Operand
from loomc.lib._kernels import grid
from loomc.lib.precision._formats import kernel
from loomc.lib.precision._packing import floats
from loomc.support.sizes import ceil_div

_ITEMS = 16


class Profile(NamedTuple):
    """The statistics of an array that the choice of a format depends on."""

    size: int
    #: These four are of the finite numbers, and NaN if there are none.
    min: float
    max: float
    mean: float
    variance: float
    zeros: int
    #: How many are infinite or NaN.
    nonfinite: int
    #: Whether all are integers.
    integral: bool

    @property
    def sparsity(self) -> float:
        """The share of zeros."""
        return self.zeros / (self.size or 1)


def profile(x: Operand, *, device: Device | str | None = None) -> Profile:
    """Return the statistics of an array. One kernel reads the array once, and the call waits for it."""
    values = floats("profile", x, arguments.device_of("profile", x, wanted=device))
    tiles = values.device.empty((ceil_div(values.size, 256 * _ITEMS), 12))
    kernel("profile", "profile", ITEMS=_ITEMS)(values, tiles, groups=grid(len(tiles)))
    found = tiles.numpy().astype(F64)
    low, high, shift, centre, _, counts, zeros, fractions, deviations, squares, *_ = found[found[:, 5] > 0].T
    finite = int(counts.sum())
    if not finite:
        return Profile(values.size, math.nan, math.nan, math.nan, math.nan, 0, values.size, not values.size)
    unit = 2**shift
    means = (centre + deviations / counts) / unit
    mean = (counts * means).sum() / finite
    spread = (squares - deviations**2 / counts).clip(0) / unit**2 + counts * (means - mean) ** 2
    figures = float(low.min()), float(high.max()), float(mean), float(spread.sum() / finite)
    integral = finite == values.size and not fractions.any()
    return Profile(values.size, *figures, int(zeros.sum()), values.size - finite, integral)
