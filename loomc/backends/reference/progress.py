"""Finds the loops that will never end, as when an invocation spins on a lock whose holder cannot run.

Two iterations in a row are alike if the same invocations run them, with the same values, and read the same from memory.
Nothing else runs meanwhile, so every later iteration would be alike too.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from hashlib import blake2b

import numpy as np

from loomc.backends.reference.memory import Pointer
from loomc.backends.reference.values import Array
from loomc.dialects import loom
from loomc.ir import Op, Value
from loomc.support.reachability import reachable

#: Iterations are compared after this many, and again each time that their number has doubled.
FIRST_LOOK = 64


class EndlessLoop(Exception):
    """Its message names the loop and an invocation."""


class Trace:
    """A digest of all that one iteration of a loop depends on."""

    def __init__(self, loop: Op, mask: Array, carried: Iterable[Array]) -> None:
        self._hash, live = blake2b(mask.tobytes()), _live_values(loop)
        for param, value in zip(loop.blocks[0].params, carried, strict=True):
            if param in live:
                self.add(value, mask)

    def add(self, value: Array | Pointer, mask: Array) -> None:
        value = value.offsets if isinstance(value, Pointer) else value
        self._hash.update(np.broadcast_to(value, (*value.shape[:-1], mask.size))[..., mask].tobytes())

    def digest(self) -> bytes:
        return self._hash.digest()


def _live_values(loop: Op) -> set[Value]:
    """Those that can change what the loop does. A count of its iterations that is used only after it is not one."""
    sources, roots = defaultdict[Value, list[Value]](list), list[Value]()
    for op in (op for block in loop.blocks for op in block.walk()):
        if isinstance(op, loom.JumpOp):
            for target, arg in zip(op.targets(), op.args, strict=True):
                sources[target].append(arg)
        elif op.pure and not op.blocks:
            sources[op.result] += op.args
        else:
            roots += op.args
    return set(reachable(roots, sources.__getitem__))


def may_wait(kernel: loom.FuncOp) -> bool:
    """Whether some loop looks at the result of an atomic."""
    atomics = kernel.body.find(loom.AtomicOp)
    return any(loom.loops_around(op) and any(each.first_use for each in op.outputs) for op in atomics)
