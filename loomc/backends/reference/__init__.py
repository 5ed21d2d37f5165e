"""Executes the IR with NumPy, and reports what a GPU would let pass in silence."""

from __future__ import annotations

from collections.abc import Sequence

from loomc.backends.interface import Backend, Binary, Settings
from loomc.backends.reference.machine import execute
from loomc.backends.reference.progress import EndlessLoop
from loomc.backends.reference.subgroups import SUBGROUP_SIZE
from loomc.dialects import chunk, loom, matrix
from loomc.ir import Op

__all__ = ["BACKEND", "SUBGROUP_SIZE", "EndlessLoop", "execute"]


class ReferenceBackend(Backend):
    """It takes the IR before bounds are checked, so that it can report what a check would hide."""

    name = "reference"
    legalizes = False

    def supports(self, op: Op) -> bool:
        return isinstance(op, (matrix.MatrixOp, chunk.ChunkOp)) or super().supports(op)

    def emit(self, kernels: Sequence[loom.FuncOp], settings: Settings, exact: bool) -> Binary:
        """Its device runs the kernel's `program`, so it has no code to store."""
        return Binary(b"")


BACKEND = ReferenceBackend()
