"""Which ways of coarsening a specialised kernel are worth timing.

Each list has the plans that were best, or close to it, for some kernel of its shape in the benchmarks. A driver's
registers and caches make the differences among them too hard to predict, so the device has the last word.
"""

from __future__ import annotations

import math

from loomc.analysis import coarsening
from loomc.analysis.strides import StrideAnalysis
from loomc.analysis.trip_counts import TripCounts
from loomc.dialects import loom
from loomc.support.plans import Plan, Triple

#: Loops with fewer iterations than this between them are unrolled in full.
_SHORT = 256
#: The copies of a kernel's ops may come to this many.
_MOST_OPS = 20_000
#: A plan must leave this many invocations.
_FEWEST_INVOCATIONS = 4096
#: In bytes. With a stride of at most this, invocations access neighbouring elements.
_WIDEST_ELEMENT = 16

_STREAM = (Plan((2, 1, 1)), Plan((4, 1, 1)), Plan(strided=(4, 1, 1)), Plan(strided=(8, 1, 1)), Plan(size=(512, 1, 1)))
#: Each invocation goes through a row, a list or all the others. A small workgroup leaves it more registers.
_ROWS = (
    Plan(size=(32, 1, 1)),
    Plan(size=(32, 1, 1), unroll=32),
    Plan(size=(512, 1, 1)),
    Plan(unroll=4),
    Plan(unroll=8),
    Plan((2, 1, 1), size=(32, 1, 1), unroll=8),
    Plan((4, 1, 1), size=(128, 1, 1), unroll=4),
    Plan(strided=(4, 1, 1)),
)
_STENCIL = (
    Plan(size=(32, 8, 1)),
    Plan((2, 1, 1), size=(16, 8, 1)),
    Plan((4, 1, 1), size=(32, 4, 1)),
    Plan((4, 2, 1), size=(32, 4, 1)),
    Plan((4, 4, 1), size=(8, 16, 1)),
    Plan((1, 4, 1), size=(32, 4, 1)),
    Plan(strided=(4, 1, 1), size=(128, 1, 1)),
)
_VOLUME = (Plan((4, 1, 2), size=(16, 8, 1)), Plan((1, 1, 4), size=(32, 8, 1)))
_PRODUCT = (
    Plan(size=(32, 4, 1), unroll=8),
    Plan((2, 2, 1), size=(16, 8, 1), unroll=8),
    Plan((4, 4, 1), size=(16, 8, 1), unroll=4),
    Plan((4, 4, 1), size=(8, 16, 1), unroll=8),
    Plan((4, 8, 1), (2, 1, 1), (8, 8, 1), unroll=4),
    Plan((1, 4, 1), (4, 1, 1), (8, 16, 1), unroll=4),
    Plan((1, 4, 1), size=(32, 4, 1), unroll=4),
    Plan((4, 1, 1), size=(32, 4, 1), unroll=4),
)
_GATHER = (
    Plan((4, 1, 1), rounds=4),
    Plan((4, 1, 1), rounds=16),
    Plan((4, 1, 1), size=(1024, 1, 1), rounds=4),
    Plan(strided=(4, 1, 1), rounds=8),
)
_TEAMS = tuple(Plan(strided=(x, 1, 1)) for x in (2, 4, 8))
_TILES = tuple(Plan(strided=(x, y, 1)) for x, y in ((2, 2), (1, 4), (4, 4), (4, 8), (8, 8)))


def plans_to_time(kernel: loom.FuncOp) -> list[Plan]:
    if not kernel.grid or coarsening.obstacle(kernel):
        return []
    hot = loom.hot_block(kernel)
    extents = [groups * size for groups, size in zip(kernel.grid, kernel.workgroup_size, strict=True)]
    iterations, is_flat = TripCounts(kernel).within(hot), extents[1:] == [1, 1]
    cooperates = coarsening.cooperates(kernel)
    if cooperates:
        plans = [*_TEAMS, *(() if is_flat else _TILES), *[Plan(unroll=8)] * bool(iterations)]
        extents = list(kernel.grid)
    elif is_flat:
        plans = [*(_STREAM if iterations < _SHORT else ()), *(_ROWS if iterations else ())]
    else:
        plans = [*(_STENCIL if iterations < _SHORT else _PRODUCT), *(_VOLUME if extents[2] > 1 else ())]
        plans = [*map(_transposed, plans)] if _is_along_y(kernel) else plans
    if coarsening.gathered_buffers(kernel):
        plans += [Plan(strided=each.strided, rounds=each.rounds) for each in _GATHER] if cooperates else _GATHER
    invocations, ops = math.prod(kernel.grid) * math.prod(kernel.workgroup_size), len(hot.walk())

    def fits(plan: Plan) -> bool:
        axes = zip(
            extents, plan.adjacent, plan.strided, (1, 1, 1) if cooperates else plan.size or (1, 1, 1), strict=True
        )
        is_filled = all(extent >= run * shares and (extent > 1 or size == 1) for extent, run, shares, size in axes)
        is_spread = plan.interleaved == 1 or invocations >= _FEWEST_INVOCATIONS * plan.interleaved * plan.rounds
        return (
            is_filled and is_spread and ops * plan.interleaved <= _MOST_OPS and plan != Plan(size=kernel.workgroup_size)
        )

    return list(filter(fits, dict.fromkeys(plans)))


def _is_along_y(kernel: loom.FuncOp) -> bool:
    """Whether more of its accesses step through memory with the id on y than with that on x."""
    accesses = [each for _, each in StrideAnalysis(kernel.body.walk()).accesses()]
    along_x, along_y = (sum(0 < each[axis] <= _WIDEST_ELEMENT for each in accesses) for axis in range(2))
    return along_y > along_x


def _transposed(plan: Plan) -> Plan:
    """With x and y swapped. The lanes of a subgroup run along x first, so it keeps its shape by a narrow workgroup."""

    def swapped(counts: Triple) -> Triple:
        return counts[1], counts[0], counts[2]

    width = 32 // min(plan.size[0], 32)
    size = width, math.prod(plan.size) // width, 1
    return plan._replace(adjacent=swapped(plan.adjacent), strided=swapped(plan.strided), size=size)
