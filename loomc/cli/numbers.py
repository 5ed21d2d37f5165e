"""The types of numeric flags, for `argparse`."""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable
from contextlib import suppress


def number(kind: Callable[[str], float], wanted: str, fits: Callable[[float], bool]) -> Callable[[str], float]:
    def parse(text: str) -> float:
        with suppress(ValueError):
            if fits(value := kind(text)):
                return value
        raise argparse.ArgumentTypeError(f"expected {wanted}, not '{text}'")

    return parse


real = number(float, "a number that is finite and not negative", lambda value: 0 <= value < math.inf)
