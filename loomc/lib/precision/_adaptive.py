"""A matrix that chooses its own format."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from loomc import Device, DeviceArray
from loomc.lib import _arguments as arguments
from loomc.lib import ops
from loomc.lib._arguments import F64, Operand, Shape
from loomc.lib.precision._formats import FORMATS, Format
from loomc.lib.precision._packing import HostArray, PackedArray, floats, pack, quantize, unpack
from loomc.lib.precision._products import SparseMatrix, matvec, prepare
from loomc.lib.precision._profile import Profile, profile
from loomc.support.masks import unmasked

#: The share of zeros above which a matrix is kept sparse.
_SPARSE = 0.8
_RANDOM_VECTORS = 8
#: Not one that a caller would pick, or a random matrix could have the sample as its rows.
_SEED = 0x6C6F6F6D63


class _Choice(NamedTuple):
    held: PackedArray | SparseMatrix
    reason: str
    errors: dict[str, float]


class AdaptiveMatrix:
    """A matrix in the narrowest format whose products stay within a tolerance of those in f32.

    The error of a product is the norm of its difference from f32's, over the norm of that. It is measured on the
    rows of `sample`, or on random vectors. With `recheck`, every so many products are done in f32 as well, and one
    that misses the tolerance raises the format.
    """

    def __init__(
        self,
        matrix: Operand,
        tolerance: float = 1e-3,
        *,
        sample: Operand | None = None,
        recheck: int | None = None,
        device: Device | str | None = None,
    ) -> None:
        if not arguments.is_number(tolerance) or not 0 <= tolerance < math.inf:
            raise ValueError(f"the tolerance must be a finite number that is not negative, not {tolerance!r}")
        if recheck is not None and (not isinstance(recheck, (int, np.integer)) or recheck < 1):
            raise ValueError(f"recheck must be a positive integer or None, not {recheck!r}")
        self._device = arguments.device_of("AdaptiveMatrix", matrix, wanted=device)
        dense = floats("AdaptiveMatrix", matrix, self._device)
        if len(dense.shape) != 2:
            raise ValueError(f"AdaptiveMatrix needs two dimensions, not the shape {dense.shape}")
        self._shape, self._tolerance, self._recheck, self._products = dense.shape, float(tolerance), recheck, 0
        self._sample = [floats("AdaptiveMatrix", each, self._device) for each in _vectors(sample, dense.shape[1])]
        self.update(dense)

    @property
    def shape(self) -> Shape:
        """The numbers of rows and of columns."""
        return self._shape

    @property
    def format(self) -> str:
        """The format that it has chosen: one of those of a `PackedArray`, or "sparse"."""
        held = self._choice.held
        return held.format if isinstance(held, PackedArray) else "sparse"

    @property
    def reason(self) -> str:
        """Why it chose its format, in words."""
        return self._choice.reason

    @property
    def errors(self) -> dict[str, float]:
        """The worst error of each format that was tried, in order."""
        return dict(self._choice.errors)

    @property
    def profile(self) -> Profile:
        """The statistics of the matrix's numbers."""
        return self._profile

    @property
    def nbytes(self) -> int:
        """The bytes of the matrix that each product reads."""
        return self._choice.held.nbytes

    def __repr__(self) -> str:
        return f"<AdaptiveMatrix {self._shape} in {self.format}: {self.reason}>"

    def update(self, matrix: Operand) -> None:
        """Replace the numbers with a matrix of the same shape, and choose the format again."""
        dense = floats("update", matrix, arguments.device_of("update", matrix, wanted=self._device))
        if dense.shape != self._shape:
            raise ValueError(f"update needs the shape {self._shape}, not {dense.shape}")
        found = profile(dense)
        self._choice = _lossless(dense, found) or _within(self._tolerance, dense, found, self._sample, {})
        self._profile = found
        self._dense = self._device.array(dense) if self._recheck and self._choice.errors else None

    def matvec(self, x: Operand | PackedArray, *, out: DeviceArray | None = None) -> DeviceArray:
        """`matrix @ x` in float32."""
        vector, out = prepare("matvec", self._shape, self._device, x, out)
        held = self._choice.held
        self._products += 1
        if self._dense is not None and self._recheck and self._products % self._recheck == 0:
            out.assign(self._checked(self._dense, _unpacked(vector)))
            return out
        if isinstance(held, SparseMatrix):
            return held.multiply(_unpacked(vector), out)
        return matvec(held, vector, out=out)

    def _checked(self, dense: DeviceArray, x: DeviceArray) -> DeviceArray:
        """The product in f32. If the present format misses it, the next that does not takes over."""
        exact, held = ops.matmul(dense, x), self._choice.held
        expected = exact.numpy()
        if isinstance(held, PackedArray) and held.format != "f32" and np.isfinite(expected).all():
            error = _error(matvec(held, x).numpy(), expected)
            if error > self._tolerance:
                self._sample.append(self._device.array(x))
                tried = self._choice.errors | {held.format: error}
                self._choice = _within(self._tolerance, dense, self._profile, self._sample, tried)
        return exact


def _unpacked(x: DeviceArray | PackedArray) -> DeviceArray:
    return unpack(x) if isinstance(x, PackedArray) else x


def _vectors(sample: Operand | None, columns: int) -> HostArray:
    if sample is None:
        return np.random.default_rng(_SEED).standard_normal((_RANDOM_VECTORS, columns), np.float32)
    vectors = np.atleast_2d(unmasked(sample, "the sample"))
    if vectors.shape[1:] != (columns,) or not len(vectors):
        raise ValueError(f"the sample must be one or more vectors of {columns} numbers, not the shape {vectors.shape}")
    if not np.isfinite(vectors).all():
        raise ValueError("the sample must be finite")
    return vectors


def _spans(format: Format, found: Profile) -> bool:
    return format.lowest <= found.min and found.max <= format.highest


def _lossless(dense: DeviceArray, found: Profile) -> _Choice | None:
    """The choice that the profile settles by itself, if there is one."""
    if found.nonfinite or not found.size:
        return _Choice(pack(dense, "f32"), "some numbers are not finite" if found.size else "it is empty", {})
    if found.sparsity > _SPARSE:
        return _Choice(SparseMatrix(dense, found.size - found.zeros), f"{found.sparsity:.1%} of it is zeros", {})
    for format in FORMATS.values():
        if format.integer and found.integral and _spans(format, found) and (format.bits > 1 or not found.zeros):
            return _Choice(pack(dense, format.name), f"it holds integers from {found.min:g} to {found.max:g}", {})
    return None


def _within(
    tolerance: float, dense: DeviceArray, found: Profile, sample: Sequence[DeviceArray], tried: dict[str, float]
) -> _Choice:
    """The first format, of those not yet tried, that has the range and meets the tolerance."""
    errors = dict(tried)
    candidates = [each for each in FORMATS.values() if each.name not in (*tried, "f32")] if tolerance else []
    expected = [ops.matmul(dense, x).numpy() for x in sample] if candidates else []
    for format in candidates:
        if format.integer or _spans(format, found):
            held = (quantize if format.integer else pack)(dense, format.name, check=False)
            error = max(_error(matvec(held, x).numpy(), exact) for x, exact in zip(sample, expected, strict=True))
            errors[format.name] = error
            if error <= tolerance:
                return _Choice(held, f"its error of {error:.2g} is within {tolerance:g}", errors)
    return _Choice(pack(dense, "f32"), f"nothing narrower is within {tolerance:g}", errors)


def _error(found: HostArray, expected: HostArray) -> float:
    if not (np.isfinite(found).all() and np.isfinite(expected).all()):
        return math.inf
    difference, size = (float(np.linalg.norm(each)) for each in (found.astype(F64) - expected, expected.astype(F64)))
    return difference / size if size else math.inf if difference else 0.0
