"""Records the host's promise that no buffer is bound twice."""

from __future__ import annotations

from loomc.dialects import loom
from loomc.passes.support.base import FunctionPass


class AssumeNoaliasPass(FunctionPass):
    """Marks each kernel `noalias`, so that later passes and the driver may move a load from one buffer past a write
    to another. Results change if a buffer that is written is bound twice after all.
    """

    name = "assume-noalias"

    def run(self, function: loom.FuncOp) -> None:
        if function.is_kernel:
            function.noalias = True
