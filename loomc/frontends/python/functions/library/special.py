"""The gamma function, and other transcendental functions that are made of the IR's."""

from __future__ import annotations

import math

import numpy as np

#: From here on, Stirling's series is used. Every factorial that a float holds exactly comes before.
_LARGE = 24
#: B(2k) / (2k (2k - 1)) for the Bernoulli numbers B, last term first.
_STIRLING = (1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)


def _zeta_less_one(s: int, n: int = 200) -> float:
    """Summed up to `n`, and beyond that by the Euler-Maclaurin formula."""
    tail = n / (s - 1) + 1 / 2 + s / (12 * n) - s * (s + 1) * (s + 2) / (720 * n**3)
    return math.fsum([tail / n**s, *(k**-s for k in range(2, n))])


#: The Taylor series of lgamma(2 + z) / z, last term first. Each term gains two bits where |z| <= 1/2.
_TAYLOR = (*((-1) ** k * _zeta_less_one(k) / k for k in range(27, 1, -1)), 1 - np.euler_gamma)
_TAYLOR_F32 = _TAYLOR[-13:]


def gamma(x: float) -> float:
    if x < 0 and x == np.floor(x):
        return math.nan
    if abs(x) < _LARGE:
        logarithm, factors = _stepped_to_two(x)
        return math.exp(logarithm) * factors if x >= 1.5 else math.exp(logarithm) / factors
    # Past this the result is out of range, and so would half of the power be.
    size = np.minimum(abs(x), 44.0 if np.finfo(x).bits == 32 else 200.0)
    root = size ** (size / 2 - 0.25)
    rest = root * math.exp(-size) * (math.sqrt(math.tau) + math.sqrt(math.tau) * math.expm1(_stirling(size)))
    return float(rest * root if x > 0 else math.pi / (size * _sin_pi(x) * rest) / root)


def lgamma(x: float) -> float:
    size = abs(x)
    if math.isinf(x) or (x <= 0 and x == np.floor(x)):
        return math.inf
    if size < _LARGE:
        logarithm, factors = _stepped_to_two(x)
        steps = math.log(abs(factors))
        return logarithm + steps if x >= 1.5 else logarithm - steps
    positive = (size - 0.5) * (math.log(size) - 1) + (_stirling(size) + (math.log(math.tau) - 1) / 2)
    return positive if x > 0 else math.log(math.pi / abs(size * _sin_pi(x))) - positive


def _stepped_to_two(x: float) -> tuple[float, float]:
    """lgamma(2 + z) for the z nearest to 0 that is whole steps from `x`, and the product of those steps."""
    whole = np.floor(x) + (x - np.floor(x) >= 0.5)
    z, series, factors = x - whole, 0.0, 1.0
    if np.finfo(x).bits == 32:
        for coefficient in _TAYLOR_F32:
            series = series * z + coefficient
    else:
        for coefficient in _TAYLOR:
            series = series * z + coefficient
    for step in range(min(int(whole), 2), max(int(whole), 2)):
        factors *= z + step
    return series * z, factors


def _stirling(x: float) -> float:
    series = 0.0
    for coefficient in _STIRLING:
        series = series * (1 / x / x) + coefficient
    return series / x


def _sin_pi(x: float) -> float:
    """sin(pi x), with the multiples of pi taken away exactly."""
    whole = np.rint(x)
    sine = math.sin(math.pi * (x - whole))
    return sine if np.floor(whole / 2) == whole / 2 else -sine


def sinc(x: float) -> float:
    sine = _sin_pi(x)
    return 1.0 if abs(x) < 1e-9 else 0.0 if sine == 0 else sine / (math.pi * x)


def logaddexp(a: float, b: float) -> float:
    # Equal infinities have no difference.
    return max(a, b) + math.log1p(math.exp(0.0 if a == b else -abs(a - b)))


def logaddexp2(a: float, b: float) -> float:
    return a + 1 if a == b else max(a, b) + math.log1p(math.exp2(-abs(a - b))) * math.log2(math.e)


def logarithm(x: float, base: float) -> float:
    """In base two, powers of two are exact."""
    return math.log10(x) if base == 10 else math.log2(x) / math.log2(base)
