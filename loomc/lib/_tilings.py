"""Chooses among the sizes of a kernel's tiles."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from loomc.support.diagnostics import UnsuitedError

_T = TypeVar("_T")


def first_suited(tilings: list[_T], launch: Callable[[_T], object]) -> None:
    """Launch with the first tiling for which the device has the workgroup memory. Those before it leave the list."""
    while True:
        tiling, *others = tilings
        try:
            launch(tiling)
            return
        except UnsuitedError:
            if not others:
                raise
            tilings[:] = others
