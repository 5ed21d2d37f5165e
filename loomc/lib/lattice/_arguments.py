"""Checks what callers pass, and converts momenta to and from their four parts."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from loomc.lib.lattice._numbering import Array
from loomc.support.masks import unmasked

#: How far a matrix may be from the group or the algebra. One that has been kept in f32 passes.
_TOLERANCE = 1e-5
_CHUNK = 1 << 12


def matrices(given: ArrayLike, what: str) -> Array:
    found = unmasked(given, what)
    if found.dtype.kind != "c":
        raise TypeError(f"{what} must be complex128, not {found.dtype}")
    if found.shape[1:] not in ((2, 3, 3), (3, 3, 3), (4, 3, 3)) or not len(found):
        raise ValueError(f"{what} must have the shape (volume, 4, 3, 3), or 2 or 3 for the 4, not {found.shape}")
    return found


def finite(value: Any, what: str) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{what} must be a real number, not {type(value).__name__}")
    if not math.isfinite(value):
        raise ValueError(f"{what} must be finite, not {value}")
    return float(value)


def whole(value: Any, what: str, least: int = 0) -> int:
    if not isinstance(value, numbers.Integral):
        raise TypeError(f"{what} must be an integer, not {type(value).__name__}")
    if not least <= int(value) < 1 << 64:
        raise ValueError(f"{what} must be at least {least} and under 2**64, not {value}")
    return int(value)


def one_of(value: Any, what: str, choices: Any) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{what} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def chunks(count: int) -> Iterator[slice]:
    """Slices of sites that keep NumPy's temporaries small."""
    return (slice(first, first + _CHUNK) for first in range(0, count, _CHUNK))


def third_row(rows: Array) -> Array:
    """The third row of SU(3) matrices, from their first two."""
    return np.asarray(np.cross(rows[..., 0, :], rows[..., 1, :]).conj())


def _refuse(wrong: Array, first: int, problem: str) -> None:
    if wrong.any():
        site, mu = np.argwhere(wrong)[0]
        raise ValueError(problem.format(f"at site {first + site}, mu = {mu},"))


def check_group(links: Array) -> None:
    for part in chunks(len(links)):
        rows = links[part, :, :2]
        with np.errstate(all="ignore"):
            overlaps = np.einsum("...ik,...jk->...ij", rows, rows.conj()) - np.eye(2)
            error = np.maximum(abs(overlaps).max((2, 3)), abs(third_row(rows) - links[part, :, 2]).max(2))
        _refuse(~(error <= _TOLERANCE), part.start, "the link {} is not in SU(3)")


def to_parts(momenta: Array) -> Array:
    parts = np.empty((*momenta.shape[:2], 4), np.complex128)
    for part in chunks(len(momenta)):
        given = momenta[part]
        with np.errstate(all="ignore"):
            parts[part, :, :3] = given[:, :, (0, 0, 1), (1, 2, 2)]
            parts[part, :, 3].real, parts[part, :, 3].imag = given[:, :, 0, 0].imag, given[:, :, 1, 1].imag
            error = abs(from_parts(parts[part]) - given).max((2, 3)) - _TOLERANCE * abs(given).max((2, 3))
        _refuse(~(error <= 1e-12), part.start, "the momentum {} is not traceless and anti-Hermitian")
    return parts


def from_parts(parts: Array) -> Array:
    momenta = np.zeros((*parts.shape[:2], 3, 3), np.complex128)
    momenta[:, :, (0, 0, 1), (1, 2, 2)] = parts[:, :, :3]
    momenta[:, :, (1, 2, 2), (0, 0, 1)] = -parts[:, :, :3].conj()
    first, second = parts[:, :, 3].real, parts[:, :, 3].imag
    for index, value in enumerate((first, second, -first - second)):
        momenta[:, :, index, index].imag = value
    return momenta
