"""The limit that NVIDIA's Vulkan driver sets on an invocation's variables."""

from __future__ import annotations

from loomc.dialects import loom
from loomc.support.diagnostics import UnsuitedError

#: The driver has 4 GiB for all the invocations that can be resident. That is 15,856 bytes each on an H200, and less on
#: a larger GPU. Spilled registers need some of it.
_LIMIT_BYTES = 12 << 10


def check_variables(kernel: loom.FuncOp) -> None:
    """The driver fails to compile a kernel with too many bytes of them, and wgpu then counts the whole device as lost.

    A variable whose indices are all constant does not count, since the driver keeps it in registers.
    """
    roots = (loom.root_of(op.args[0]) for op in kernel.body.find(loom.AccessOp) if op.args[1].constant is None)
    sizes = {each: loom.pointee_of(each).size for each in roots if loom.space_of(each) in ("function", "private")}
    if (total := sum(sizes.values())) >= _LIMIT_BYTES:
        largest = max(sizes, key=sizes.__getitem__).op
        problem = f"kernel '{kernel.symbol}' has {total:,} bytes of local arrays"
        problem += f", and through wgpu NVIDIA's driver needs them to be under {_LIMIT_BYTES:,}"
        advice = "move an array to a buffer, or use the cuda device"
        raise UnsuitedError(problem, (largest and largest.span) or kernel.span, advice)
