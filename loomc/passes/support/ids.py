"""Gives a kernel's body other ids than those of the invocation that runs it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from loomc.dialects import loom
from loomc.dialects.arith import Add, Mul
from loomc.dialects.builder import Builder
from loomc.ir import Value

IDS = "global_invocation_id", "workgroup_id", "local_invocation_id"


def replace_ids(
    b: Builder, reads: Iterable[loom.BuiltinOp], axes: Sequence[Sequence[Value]], size: Sequence[int]
) -> None:
    """Each axis has a value for each of `IDS`. `size` is that of the workgroup that the body was written for."""
    values = dict(zip(IDS, zip(*axes, strict=True), strict=True))
    found = {name: b.construct(loom.BUILTINS[name], lanes) for name, lanes in values.items()}
    (x, y, z), (width, height, _) = values["local_invocation_id"], size
    found["local_invocation_index"] = b.op(Add, b.op(Mul, b.op(Add, b.op(Mul, z, height), y), width), x)
    for op in reads:
        if op.builtin in found:
            op.replace_with(found[op.builtin])
