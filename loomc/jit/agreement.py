"""Tells whether two variants of a kernel gave the same results, up to rounding and the order of atomics."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from loomc.jit import layouts
from loomc.jit.layouts import HostArray, Layout

if TYPE_CHECKING:
    from loomc.dialects.loom import FuncOp

#: How many units in the last place a value may move through the order or the fusing of the last few operations.
_ULPS = 16
#: However long a sum is, results that are further apart than this are not the same.
_MOST_RELATIVE = 1 / 16
_SAMPLE = 1 << 20


class Contents(NamedTuple):
    """What a parameter's buffer holds."""

    name: str
    layout: Layout
    raw: HostArray

    def leaves(self) -> Iterator[tuple[str, HostArray]]:
        """Its numbers without their padding: an array for each member of a struct, or else just one."""
        return _leaves(self.name, layouts.views(self.layout, self.raw))


def _leaves(name: str, views: Any) -> Iterator[tuple[str, HostArray]]:
    if isinstance(views, dict):
        for member, part in views.items():
            yield from _leaves(f"{name}.{member}", part)
    else:
        yield name, views


def depends_on_order(kernel: FuncOp) -> bool:
    """Whether a kernel uses the result of an atomic, for example to claim the next place in a list."""
    from loomc.dialects.loom import AtomicOp

    return any(isinstance(op, AtomicOp) and any(each.uses for each in op.results) for op in kernel.body.walk())


class Comparator:
    """Compares the results of two variants. Its tolerance follows from the floats that the launch starts with."""

    def __init__(self, inputs: Sequence[Contents]) -> None:
        self._before = {name: array for each in inputs for name, array in each.leaves()}
        self._floats = [each for each in self._before.values() if each.dtype.kind == "f"]
        self._epsilon = max((float(np.finfo(each.dtype).eps) for each in self._floats), default=0.0)

    def difference(self, first: Contents, second: Contents) -> str | None:
        """The first number that differs, in words."""
        for (name, ours), (_, theirs) in zip(first.leaves(), second.leaves(), strict=True):
            wrong = self._wrong(ours, theirs, self._before[name])
            if wrong.any():
                place = np.unravel_index(wrong.argmax(), wrong.shape)
                element = name + "".join(f"[{each}]" for each in place)
                count = f"{np.count_nonzero(wrong):,} of {wrong.size:,} numbers differ"
                return f"{element} is {ours[place]!s} and {theirs[place]!s}, and {count}"
        return None

    def is_permutation(self, first: Contents, second: Contents) -> bool:
        """Whether they have the same numbers, in any order."""
        pairs = zip(first.leaves(), second.leaves(), strict=True)
        return not any(self._wrong(np.sort(a, None), np.sort(b, None), 0).any() for (_, a), (_, b) in pairs)

    def _wrong(self, ours: HostArray, theirs: HostArray, before: HostArray | float) -> HostArray:
        if ours.dtype.kind != "f":
            return np.asarray(ours != theirs)
        with np.errstate(all="ignore"):
            a, b = ours.astype(np.float64), theirs.astype(np.float64)
            same = (a == b) | (np.isnan(a) & np.isnan(b))
            size, change = np.minimum(abs(a), abs(b)), np.fmax(abs(a - before), abs(b - before))
            allowed = self._allowed(size, change) + np.finfo(ours.dtype).tiny
            return np.asarray(~(same | (np.isfinite(a - b) & (abs(a - b) <= allowed))))

    def _allowed(self, size: HostArray, change: HostArray) -> HostArray:
        """Half the digits of what the launch added to a number must agree, and fewer after a long sum."""
        epsilon, written = self._epsilon, int(np.count_nonzero(change)) or 1
        # An input that is far longer than the result may have been summed, and its terms may have cancelled.
        sums = [(each.size / written, _typical(each)) for each in self._floats if each.size >= 2 * written]
        cancelled = max(((_ULPS * math.sqrt(terms) + terms / 2) * term for terms, term in sums), default=0.0)
        drift = max((_drift(each, each.size // written) for each in self._floats), default=0.0)
        relative = min(math.sqrt(epsilon) + drift, _MOST_RELATIVE)
        added = np.fmin(size, change)
        return np.asarray(relative * (added + _typical(added)) + epsilon * (_ULPS * size + cancelled))


def _drift(numbers: HostArray, terms: int) -> float:
    """How far off it is to add some of these numbers, or their squares, one at a time, which is the worst order."""
    sizes = np.nan_to_num(np.abs(numbers.flat[: terms or 1]), posinf=0)
    errors = [abs(np.cumsum(each)[-1] / each.sum(dtype=np.float64) - 1) for each in (sizes, sizes**2) if each.size]
    return float(np.nan_to_num(errors).max(initial=0))


def _typical(numbers: HostArray) -> float:
    """The median magnitude, which one huge number cannot raise."""
    sample = numbers.flat[:: numbers.size // _SAMPLE | 1]
    sizes = np.abs(sample[np.isfinite(sample) & (sample != 0)])
    return float(np.quantile(sizes, 0.5, method="lower")) if sizes.size else 0.0
