"""The PTX back end. It writes text for sm_70 and later, from legalised IR. `docs/reference/binaries.md` has the ABI."""

from __future__ import annotations

from collections.abc import Sequence

from loomc.backends.ptx.kernel import KernelWriter, symbol
from loomc.backends.ptx.memory import Tables
from loomc.dialects import loom

__all__ = ["emit", "symbol"]

_HEADER = "// Written by loomc.\n.version 6.4\n.target sm_70\n.address_size 64\n"


def emit(kernels: Sequence[loom.FuncOp], fast: bool = False, aligned: bool = True) -> bytes:
    """`fast` lets f32 division and roots be approximate. Unless `aligned`, a buffer may start at any scalar."""
    tables = Tables()
    entries = [KernelWriter(kernel, tables, fast, aligned).write() for kernel in kernels]
    return "\n".join([_HEADER, *tables.declarations, *entries]).encode()
