"""The error of a mean over a Markov chain."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from loomc.support.masks import unmasked

#: How many times its own estimate the slowest mode's time is taken to be. Wolff suggests 1 to 2.
_CAUTION = 2.0


class Estimate(NamedTuple):
    """A mean, its standard error, and the integrated autocorrelation time of its series."""

    mean: float
    error: float
    #: The integrated autocorrelation time, in measurements. Independent ones have 0.5.
    tau: float


def estimate(series: ArrayLike) -> Estimate:
    """Estimate the mean of a correlated series and its error, by Wolff's Gamma method.

    The error can be trusted if the series is some hundreds of times longer than `tau`.
    """
    given = unmasked(series, "the series")
    if given.dtype.kind not in "biuf" or given.ndim != 1 or len(given) < 2 or not np.isfinite(given).all():
        raise ValueError("an estimate needs a row of at least two finite real numbers")
    given = given.astype(np.float64)
    count, mean = len(given), float(given.mean())
    if (given == given[0]).all():
        return Estimate(float(given[0]), 0.0, 0.5)
    lags = np.arange(count // 2 + 1)
    # The squares of numbers such as exp(-delta H) may leave the range of floats.
    scale = abs(given - mean).max()
    power = abs(np.fft.rfft((given - mean) / scale, 2 * count)) ** 2
    gamma = np.fft.irfft(power)[lags] / (count - lags)
    taus, windows = np.maximum(0.5 + np.cumsum(gamma[1:]) / gamma[0], 0.5 + 1e-12), lags[1:]
    # The window ends where the noise that a further lag adds outweighs the tail that is cut off.
    slowest = _CAUTION / np.log((2 * taus + 1) / (2 * taus - 1))
    ends = np.flatnonzero(np.exp(-windows / slowest) < slowest / np.sqrt(windows * count))
    last = ends[0] if ends.size else -1
    # Subtracting the sample's own mean biases the sum low by this factor.
    tau = float(taus[last] * (1 + (2 * windows[last] + 1) / count))
    return Estimate(mean, float(scale * np.sqrt(2 * tau * gamma[0] / count)), tau)
