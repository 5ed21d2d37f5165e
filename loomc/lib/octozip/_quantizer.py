"""Rounds matrices to integers, so that their products with inputs like some given ones change least.

A matrix's error E costs the sum over its rows of g[i] * E[i] @ H @ E[i], where H is the inputs' second moment and g
that of a loss's gradient at the outputs. Columns are rounded one after another, and each makes up for the errors of
those before it, as in GPTQ. An entropy coder needs no clipping, so the best steps give each weight the same cost.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from loomc.support.masks import unmasked

Floats = NDArray[np.floating[Any]]

#: A few inputs say little of the directions that they miss, so each moment gains this share of a typical one.
_INPUT_DAMPING, _GRADIENT_DAMPING = 0.3, 1.0
#: Feedback within so many columns is applied one by one, and between such groups by a product of matrices.
_GROUP = 32
_SAMPLE = 8192
#: Two bytes hold every code, with room for what feedback adds.
_MOST_CODE, _MOST_UNROUNDED = 32639, 16384
#: No product of two scales is subnormal, which some devices would take for zero.
_LEAST_ROW, _COLUMN_RANGE = 2.0**-100, 2.0**20
_MOST_WEIGHT = 2.0**60


def _rows(values: ArrayLike, what: str) -> Floats:
    given = unmasked(values, what)
    if given.dtype.kind not in "biuf" and given.dtype.name != "bfloat16":
        raise TypeError(f"{what} must be real numbers, not {given.dtype}")
    with np.errstate(over="ignore"):
        numbers = given.astype(np.float32, copy=False)
    if not numbers.ndim or not numbers.size:
        raise ValueError(f"{what} cannot have the shape {numbers.shape}")
    if not -_MOST_WEIGHT < numbers.min() <= numbers.max() < _MOST_WEIGHT:
        raise ValueError(f"{what} must be finite, and under 2^60")
    return numbers.reshape(-1, numbers.shape[-1])


def _summed(total: Floats | None, more: Floats, what: str) -> Floats:
    if total is not None and len(total) != len(more):
        raise ValueError(f"these {what} have {len(more)} numbers each, and the earlier ones had {len(total)}")
    if not np.isfinite(result := more if total is None else total + more).all():
        raise ValueError(f"the squares of the {what} add up to more than float32 holds")
    return result


class Calibration:
    """The inputs and gradients that one matrix meets in use, for `save_quantized`. Only their sums are kept."""

    def __init__(self) -> None:
        self._inputs: Floats | None = None
        self._gradients: Floats | None = None
        self._input_count = self._gradient_count = 0

    def add_inputs(self, inputs: ArrayLike) -> None:
        """Add vectors that the matrix multiplies. They lie along the last axis."""
        rows = _rows(inputs, "inputs")
        with np.errstate(over="ignore", invalid="ignore"):
            self._inputs = _summed(self._inputs, rows.T @ rows, "inputs")
        self._input_count += len(rows)

    def add_gradients(self, gradients: ArrayLike) -> None:
        """Add a loss's gradients with respect to the products, along the last axis. They rank the rows."""
        rows = _rows(gradients, "gradients")
        self._gradients = _summed(self._gradients, np.einsum("ij,ij->j", rows, rows, dtype=np.float64), "gradients")
        self._gradient_count += len(rows)


def _geometric_mean(values: ArrayLike) -> float:
    return float(np.exp(np.log(values).mean()))


def _short(scales: Floats) -> Floats:
    """With 4 significant bits they take little room, and f32 holds their products with a code exactly."""
    fractions, exponents = np.frexp(scales)
    return np.asarray(np.ldexp(np.rint(16 * fractions) / 16, exponents), np.float32)


def _entropy(codes: NDArray[np.int8]) -> float:
    counts = np.bincount(codes.view(np.uint8))
    shares = counts[counts > 0] / len(codes)
    return float(-shares @ np.log2(shares))


def _split(codes: Floats) -> tuple[NDArray[np.int8], NDArray[np.int8]]:
    """A code is the first plus 256 times the second, which is nearly always 0."""
    whole = np.clip(codes, -_MOST_CODE, _MOST_CODE).astype(np.int16)
    return whole.astype(np.int8), ((whole + 128) >> 8).astype(np.int8)


class Quantized(NamedTuple):
    codes: NDArray[np.int8]
    residual: NDArray[np.int8]
    #: Those of the rows, and then those of the columns.
    scales: Floats


class Sample(NamedTuple):
    """Enough of a matrix to tell what its codes will take at any coarseness."""

    size: int
    #: Some weights in units of their steps at a coarseness of 1, and what feedback will add to each.
    weights: Floats
    feedback: Floats
    #: The root of what an error of one such step costs, if there are gradients to tell.
    cost: float | None

    def bits(self, coarseness: float) -> float:
        return self.size * sum(map(_entropy, _split(np.rint(self.weights / coarseness + self.feedback))))


class Problem:
    """One matrix, with the proportions of its steps. Columns are in `order`, and are rounded from the last."""

    def __init__(self, name: str, matrix: ArrayLike, calibration: Calibration) -> None:
        if not isinstance(calibration, Calibration):
            raise TypeError(f"the calibration of {name!r} must be a Calibration, not {type(calibration).__name__}")
        if np.ndim(matrix) != 2:
            raise ValueError(f"{name!r} has a calibration, so it must be a matrix, not of shape {np.shape(matrix)}")
        self.matrix = weights = _rows(matrix, f"the weights of {name!r}")
        inputs, gradients = calibration._inputs, calibration._gradients
        for what, sums, size in (("inputs", inputs, weights.shape[1]), ("gradients", gradients, len(weights))):
            if sums is not None and len(sums) != size:
                raise ValueError(f"{name!r} has the shape {weights.shape}, and its {what} have {len(sums)} numbers")

        self.order = np.arange(weights.shape[1])
        self.columns: Floats = np.ones(weights.shape[1], np.float32)
        #: How much of each column's error, in steps, goes into each earlier one. Without inputs there is none.
        self.feedback: Floats | None = None
        pivot = self._plan_feedback(inputs) if inputs is not None and inputs.any() else None

        spread = float(np.abs(weights).mean(dtype=np.float64)) or 1.0
        self.rows, self.cost = np.full(len(weights), spread), None
        if gradients is not None and gradients.any():
            care = np.sqrt((gradients + _GRADIENT_DAMPING * gradients.mean()) / calibration._gradient_count)
            self.rows *= _geometric_mean(care) / care
            if pivot is not None:
                self.cost = spread * _geometric_mean(care) * pivot / calibration._input_count**0.5

    def _plan_feedback(self, inputs: Floats) -> float:
        """Set the order, the scales and the feedback of the columns, and return the typical pivot."""
        moments = inputs.astype(np.float64)
        powers = np.diagonal(moments).copy()
        moments[np.diag_indices_from(moments)] += _INPUT_DAMPING * (powers + np.median(powers[powers > 0]))
        # The strongest inputs are rounded first, while there are others to make up for them.
        self.order = np.argsort(powers, kind="stable")
        factor = np.linalg.cholesky(moments[np.ix_(self.order, self.order)])
        pivots = np.diagonal(factor)
        self.columns = _short(np.clip(_geometric_mean(pivots) / pivots, 1 / _COLUMN_RANGE, _COLUMN_RANGE))
        self.feedback = np.ascontiguousarray((factor * self.columns[:, None] / (pivots * self.columns)).T, np.float32)
        return _geometric_mean(pivots)

    def sample(self) -> Sample:
        rng = np.random.default_rng(0)
        rows, columns = (rng.integers(0, each, _SAMPLE) for each in self.matrix.shape)
        spreads = np.zeros_like(self.columns)
        if self.feedback is not None:
            spreads = np.sqrt(np.maximum(np.einsum("ij,ij->i", self.feedback, self.feedback) - 1, 0) / 12)
        weights = self.matrix[rows, self.order[columns]] / (self.rows[rows] * self.columns[columns])
        return Sample(self.matrix.size, weights, spreads[columns] * rng.standard_normal(_SAMPLE), self.cost)

    def solve(self, coarseness: float) -> Quantized:
        wanted = np.ascontiguousarray(self.matrix.T)[self.order] / self.columns[:, None]
        least = np.maximum(np.abs(wanted).max(0) / _MOST_UNROUNDED, _LEAST_ROW)
        rows = _short(np.maximum(self.rows * coarseness, least))
        wanted /= rows
        codes = np.rint(wanted) if self.feedback is None else _rounded(wanted, self.feedback)
        back = np.argsort(self.order)
        return Quantized(*_split(np.ascontiguousarray(codes[back].T)), np.concatenate([rows, self.columns[back]]))


def _rounded(wanted: Floats, feedback: Floats) -> NDArray[Any]:
    """Once a column is rounded, its place in `wanted` holds its error."""
    codes = np.empty(wanted.shape, np.int16)
    for stop in range(len(wanted), 0, -_GROUP):
        start = max(stop - _GROUP, 0)
        targets = wanted[start:stop] + feedback[start:stop, stop:] @ wanted[stop:]
        for at in reversed(range(start, stop)):
            target = targets[at - start] + feedback[at, at + 1 : stop] @ wanted[at + 1 : stop]
            codes[at] = np.rint(target).clip(-_MOST_CODE, _MOST_CODE)
            wanted[at] -= codes[at]
    return codes


def coarseness_for(samples: Sequence[Sample], bits: float) -> list[float]:
    """Each matrix's coarseness, such that the codes average `bits` a weight and a step costs the same in each."""
    typical = _geometric_mean([each.cost for each in samples if each.cost] or [1.0])
    shares = [typical / (each.cost or typical) for each in samples]
    budget, low, high = bits * sum(each.size for each in samples), 2.0**-12, 2.0**12
    while high > 1.001 * low:
        middle = math.sqrt(low * high)
        if sum(each.bits(middle * share) for each, share in zip(samples, shares, strict=True)) > budget:
            low = middle
        else:
            high = middle
    return [high * each for each in shares]
