"""Compiles a library's kernels on first use, and lays out their grids."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import loomc
from loomc.support.sizes import ceil_div

_FOLDER = Path(__file__).parent
#: Every device allows this many workgroups in each dimension.
_GRID_WIDTH = 65_535


def load(file: str, name: str, include: Iterable[str], **options: Any) -> loomc.Module:
    """Compile one kernel. The .flow files are named from this folder and without their suffix, as in "ops/scan"."""
    path, *included = (_FOLDER / f"{each}.flow" for each in (file, *include))
    # The libraries give their kernels constants themselves, and record graphs that must not wait for a search.
    return loomc.load(path, include=included, entry=name, specialize=False, **options)


def grid(count: int, per_group: int = 1) -> tuple[int, int]:
    """Enough workgroups for `count` items, folded into two dimensions. `group()` in common.flow numbers them."""
    groups = ceil_div(count, per_group)
    rows = ceil_div(groups, _GRID_WIDTH) or 1
    return ceil_div(groups, rows), rows
