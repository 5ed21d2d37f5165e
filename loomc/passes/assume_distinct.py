"""Records the host's promise that no buffer is bound twice."""

from __future__ import annotations

from dataclasses import dataclass

from loomc.dialects import loom
from loomc.passes.support.base import FunctionPass


@dataclass(frozen=True)
class AssumeDistinctPass(FunctionPass):
    """Marks each kernel `distinct`, so that later passes and the driver may move a load from one buffer past a write
    to another. Results change if a buffer that is written is bound twice after all.
    """

    name = "assume-distinct"

    def run(self, function: loom.FuncOp) -> None:
        if function.is_kernel:
            function.data["distinct"] = True
