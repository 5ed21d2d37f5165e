"""Which ways of coarsening a kernel are worth trying."""

from __future__ import annotations

from loomc.dialects import loom
from loomc.support.plans import Plan
from loomc.support.targets import Target


def plans_to_time(kernel: loom.FuncOp, target: Target) -> list[Plan]:
    return [Plan((4, 1, 1)), Plan(strided=(2, 1, 1))]
