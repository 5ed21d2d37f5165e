"""What the host asks of the pass `differentiate`, and the names of the buffers that the pass adds."""

from __future__ import annotations

from typing import NamedTuple

#: Followed by a buffer's position, it names that buffer's gradient. The push constants come after the last buffer.
GRADIENT = "loomc.gradient."
#: The words that invocations save in loops, and the first and the number of the workgroups that it has room for.
STACK, STACK_GROUPS = "loomc.stack", "loomc.stack_groups"
#: Where the most words that an invocation saves are reported.
STACK_DEPTH = "loomc.stack_depth"
#: Its name instead, if no buffer's contents decide that. The offsets of the push constants that do follow, with spaces.
FIXED_DEPTH = "loomc.fixed_depth"

#: The kernel that is about to be differentiated, its adjoint, and the kernel that finds the depth of that one's stack.
PRIMAL, ADJOINT, MEASURE = "primal", "adjoint", "measure"


class Differentiation(NamedTuple):
    """A kernel, what to make of it, and the options of the pass."""

    kernel: str
    result: str = PRIMAL
    active: tuple[int, ...] = ()
    scalars: tuple[int, ...] = ()
    encoded: tuple[int, ...] = ()
    aliases: tuple[int, ...] = ()
    axes: tuple[int, ...] = ()
    subgroup_size: int = 0
    zeroed: tuple[int, ...] = ()
    discarded: tuple[int, ...] = ()
    #: It is for `lower-tiles`: whether reductions may use shuffles, and products stay products.
    tunes_tiles: bool = False
