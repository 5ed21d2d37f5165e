"""Rotary embeddings, and the ways in which they are scaled for a longer context."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from loomc.lib.llm._tensors import Floats

Reals = NDArray[np.float64]


class Rotary(NamedTuple):
    #: The angle by which each pair turns from one position to the next.
    frequencies: Reals
    #: What multiplies the pairs of both queries and keys.
    magnitude: float = 1.0
    #: LongRoPE has other frequencies, for all positions, in a context of more tokens than this.
    long: tuple[int, Reals] | None = None

    @property
    def elements(self) -> int:
        """How many of a head's elements turn."""
        return 2 * len(self.frequencies)

    @property
    def is_sound(self) -> bool:
        all_of = np.concatenate([self.frequencies, [self.magnitude], self.long[1] if self.long else []])
        return bool((abs(all_of) < 1e30).all())

    def turns(self, context: int) -> Floats:
        """A cosine and a sine for each position and pair."""
        angles = np.outer(
            np.arange(context), self.long[1] if self.long and context > self.long[0] else self.frequencies
        )
        return np.asarray(self.magnitude * np.stack([np.cos(angles), np.sin(angles)], axis=-1), np.float32)


def frequencies(elements: int, base: float) -> Reals:
    return np.asarray(base ** -(np.arange(0, elements, 2) / elements), np.float64)


def llama3(plain: Reals, factor: float, original: int, slow: float, fast: float) -> Reals:
    """Pairs that turn seldom within the original context are slowed, quick ones are not, and the others are blended."""
    kept = np.interp(plain * original / (2 * math.pi), [slow, fast], [0, 1])
    return np.asarray(plain * (kept + (1 - kept) / factor), np.float64)


def yarn(plain: Reals, factor: float, original: int, slow: float, fast: float, rounded: bool) -> Reals:
    """As `llama3`, but the blend is linear in the number of the pair, between ends that may be rounded outwards."""
    step = np.log(plain[0] / plain[1])
    first, last = np.log(original / (2 * math.pi * np.array([fast, slow]))) / step
    first, last = (np.floor(first), np.ceil(last)) if rounded else (first, last)
    first, last = max(first, 0), min(last, 2 * len(plain) - 1)
    slowed = np.clip((np.arange(len(plain)) - first) / max(last - first, 1e-3), 0, 1)
    return np.asarray(plain * (1 - slowed + slowed / factor), np.float64)


def yarn_magnitude(factor: float, weight: float = 1.0) -> float:
    return 1 + 0.1 * weight * math.log(max(factor, 1))
