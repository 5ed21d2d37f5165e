"""Subgroup operations over the active invocations of each run of `SUBGROUP_SIZE`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from loomc.backends.reference.arithmetic import RULES
from loomc.backends.reference.values import Array

SUBGROUP_SIZE = 32

_LANES = np.arange(SUBGROUP_SIZE)
_COMBINERS: dict[str, Any] = {name: RULES[name] for name in ("add", "mul", "min", "max", "and", "or", "xor")}
_COMBINERS |= {"all": np.logical_and, "any": np.logical_or}
_SWAPS = {"quad_swap_x": 1, "quad_swap_y": 2, "quad_swap_diagonal": 3}


def subgroup(operation: str, args: Sequence[Array], mask: Array) -> Array:
    def grouped(value: Array) -> Array:
        return np.broadcast_to(value, (*value.shape[:-1], mask.size)).reshape(*value.shape[:-1], -1, SUBGROUP_SIZE)

    active = grouped(mask)
    result = _grouped(operation, [grouped(arg) for arg in args], active)
    return np.broadcast_to(result, (*result.shape[:-2], *active.shape)).reshape(*result.shape[:-2], -1)


def _grouped(operation: str, args: list[Array], active: Array) -> Any:
    first = active.argmax(-1, keepdims=True)
    if operation == "elect":
        return first == _LANES
    value = args[0]
    if operation == "ballot":
        bits = ((value & active).astype(np.int64) << _LANES).sum(-1, keepdims=True).astype(np.uint32)
        return np.stack([bits, *[np.zeros_like(bits)] * 3])

    def gather(sources: Any) -> Array:
        return np.take_along_axis(value, np.broadcast_to(sources % SUBGROUP_SIZE, value.shape), -1)

    scan, _, name = operation.rpartition("_")
    if name in _COMBINERS and scan != "shuffle":
        combine = _COMBINERS[name]
        neutral = gather(first) if combine.identity is None else np.array(combine.identity).astype(value.dtype)
        terms = np.where(active, value, neutral)
        if scan == "exclusive":
            terms = np.where(_LANES == 0, neutral, np.roll(terms, 1, -1))
        totals = combine.accumulate(terms, -1, dtype=value.dtype)
        return totals if scan else totals[..., -1:]
    if operation in _SWAPS:
        return gather(_LANES ^ _SWAPS[operation])
    if operation == "broadcast_first":
        return gather(first)
    index = args[1].astype(np.int64)
    relative = {"xor": _LANES ^ index, "up": _LANES - index, "down": _LANES + index}
    return gather(_LANES & ~3 | index if operation == "quad_broadcast" else relative.get(name, index))
