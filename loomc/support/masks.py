"""Keeps NumPy's masked arrays from losing their masks, as `np.asarray` would have them do."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

MASKED = "has a mask, which would be lost: pass its filled(value), or its data and its mask as two arrays"


def has_mask(value: object) -> bool:
    """Whether an element is masked, in an array or in lists and dicts of them."""
    # Importing the module takes long, and without it there is no masked array.
    if type(value) is np.ndarray or "numpy.ma" not in sys.modules:
        return False
    pending, seen = [value], set()
    while pending:
        each = pending.pop()
        if isinstance(each, np.ma.MaskedArray):
            if b"\1" in np.ma.getmask(each).tobytes():
                return True
        elif isinstance(each, (list, tuple, Mapping)) and id(each) not in seen:
            seen.add(id(each))
            parts = each.values() if isinstance(each, Mapping) else each
            if not set(map(type, parts)) <= {int, float}:
                pending += parts
    return False


def unmasked(values: Any, what: str) -> NDArray[Any]:
    """`np.asarray` of what a user gives."""
    if has_mask(values):
        raise TypeError(f"{what} {MASKED}")
    return np.asarray(values)
