"""The gradients of the library's functions of the same names, whose special cases would hide their derivatives."""

from __future__ import annotations

import math

import numpy as np

from loomc.frontends.python.functions.library import floats, special


def signed_power(x: float, y: float, whole: bool, odd: bool, d: float) -> tuple[float, float, bool, bool]:
    by_base = 0.0 if y == 0 else y * floats.signed_power(x, y - 1, whole, whole & (not odd))
    by_exponent = 0.0 if x == 0 else floats.signed_power(x, y, whole, odd) * math.log(x)
    return d * by_base, d * by_exponent, whole, odd


def modulo(a: float, b: float, d: float) -> tuple[float, float]:
    return d, -d * floats.floor_quotient(a, b)


def modf(x: float, d: tuple[float, float]) -> float:
    return d[0]


def round_decimal(x: float, places: int, fives: float, d: float) -> tuple[float, int, float]:
    return d * 0, places, d * 0


def cbrt(x: float, d: float) -> float:
    root = floats.cbrt(x)
    return d / (3 * root * root)


def sinc(x: float, d: float) -> float:
    """Near zero the closed form is the difference of two numbers that are nearly equal."""
    t = math.pi * x
    if abs(t) < (0.3 if np.finfo(x).bits == 32 else 0.03):
        return d * math.pi * t * (t * t * (1 / 30 - t * t * (1 / 840 - t * t / 45360)) - 1 / 3)
    return d * (math.cos(t) - special.sinc(x)) / x


def logaddexp(a: float, b: float, d: float) -> tuple[float, float]:
    gap = 0.0 if a == b else b - a
    return d / (1 + math.exp(gap)), d / (1 + math.exp(-gap))


def logaddexp2(a: float, b: float, d: float) -> tuple[float, float]:
    gap = 0.0 if a == b else b - a
    return d / (1 + math.exp2(gap)), d / (1 + math.exp2(-gap))


def logarithm(x: float, base: float, d: float) -> tuple[float, float]:
    scale = d / math.log(base)
    return scale / x, -scale * special.logarithm(x, base) / base
