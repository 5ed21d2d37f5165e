"""Reads the `groups=` and `threads=` of a launch or a dispatch."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from loomc.runtime.device import Cover, Triple

Grid = int | Sequence[int]


def workgroups(kernel: str, workgroup_size: Triple, groups: Any, threads: Any) -> Triple:
    """`groups`, or enough of them for `threads` invocations."""
    if (groups is None) == (threads is None):
        raise TypeError(f"kernel '{kernel}' needs either groups= or threads=")
    if threads is None:
        return triple("groups", groups)
    x, y, z = triple("threads", threads)
    width, height, depth = workgroup_size
    if not (x % width or y % height or z % depth):
        return x // width, y // height, z // depth
    cover = Cover((-(-x // width), -(-y // height), -(-z // depth)))
    cover.threads = x, y, z
    return cover


def folded(grid: Triple, workgroup_size: Triple, most: Triple) -> Cover | None:
    """The rows that stand for a grid of one row, if that is longer than a device allows and they are not.

    Only a kernel that `fold-grid` has rewritten can take them.
    """
    x, y, z = grid
    rows = -(-x // most[0])
    if (y, z) != (1, 1) or not 1 < rows <= most[1]:
        return None
    cover, (width, height, depth) = Cover((-(-x // rows), rows, 1)), workgroup_size
    cover.threads = grid.threads if type(grid) is Cover else (x * width, height, depth)
    return cover


def triple(name: str, given: Any) -> Triple:
    """One to three counts as three."""
    if type(given) is int and given >= 0:
        return given, 1, 1
    if type(given) is tuple and len(given) in (2, 3):
        x, y, z = given if len(given) == 3 else (*given, 1)
        if type(x) is int and type(y) is int and type(z) is int and x | y | z >= 0:
            return x, y, z
    if type(given) is Cover:
        return given
    try:
        counts = list(map(operator.index, given if isinstance(given, (tuple, list)) or np.ndim(given) else [given]))
    except TypeError:
        raise TypeError(f"{name} must be an integer, or up to three of them, not {given!r}") from None
    if not 1 <= len(counts) <= 3 or min(counts) < 0:
        raise ValueError(f"{name} must be one to three counts that are not negative, not {given!r}")
    x, y, z = (*counts, 1, 1)[:3]
    return x, y, z
