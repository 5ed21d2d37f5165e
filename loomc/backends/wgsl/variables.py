"""The limit that NVIDIA's Vulkan driver sets on an invocation's variables."""

from __future__ import annotations

from loomc.dialects import loom
from loomc.support.diagnostics import UnsuitedError

_LIMIT_BYTES = 16 << 10


def check_variables(kernel: loom.FuncOp) -> None:
    """The driver fails to compile a kernel that reaches the limit, and wgpu then counts the whole device as lost.

    A variable whose indices are all constant does not count, since the driver keeps it in registers.
    """
    roots = (loom.root_of(op.args[0]) for op in kernel.body.find(loom.AccessOp) if op.args[1].constant is None)
    sizes = {each: loom.pointee_of(each).size for each in roots if loom.space_of(each) in ("function", "private")}
    if (total := sum(sizes.values())) >= _LIMIT_BYTES:
        largest = max(sizes, key=sizes.__getitem__).op
        problem = f"kernel '{kernel.symbol}' has {total:,} bytes of local arrays"
        problem += f", and NVIDIA's Vulkan driver needs them to be under {_LIMIT_BYTES:,}"
        advice = "move an array to a buffer, or use the cuda device"
        raise UnsuitedError(problem, (largest and largest.span) or kernel.span, advice)
