"""A layout that is reshaped must leave every element in the invocation and the slot that had it."""

from itertools import permutations, product

import numpy as np

from loomc.ir import F16
from loomc.ir.tiles import tile
from loomc.passes.lower.lower_tiles import layouts


def elements(layout, invocations):
    """For each invocation and slot, the position in C order."""
    index, slots = np.arange(invocations)[:, None], np.array(layout.slots()).T
    axes = zip(layout.axes, slots, strict=True)
    at = [
        slot + sum((index // stride % lanes * step for lanes, stride, step in x.digits), 0 * index) for x, slot in axes
    ]
    return np.ravel_multi_index(at, layout.shape, "clip")


def test_reshaping_moves_nothing_or_declines():
    shapes, outcomes = [(384,), (16, 24), (6, 64), (48, 8), (16, 3, 8), (2, 1, 192), (4, 4, 6, 4)], set()
    for (old, new), invocations in product(permutations(shapes, 2), (4, 32, 256)):
        held = tile(F16, old)
        given = [layouts.coalesced(held, invocations), layouts.coalesced(held, invocations, 16)]
        for layout in given + ([layouts.blocked(held, invocations, (2, 4))] if len(old) == 2 else []):
            outcomes.add(bool(reshaped := layout.reshaped(new)))
            if reshaped:
                np.testing.assert_array_equal(elements(reshaped, invocations), elements(layout, invocations))
    assert outcomes == {True, False}
