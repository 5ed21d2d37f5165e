"""Subgroup operations, from a warp's votes and shuffles."""

from __future__ import annotations

import math
from collections.abc import Sequence

from loomc.backends.ptx.arithmetic import Lane, regroup
from loomc.backends.ptx.code import Code, Operand
from loomc.dialects import loom
from loomc.ir import BOOL, F16, I32, U32, Scalar, constants, scalar_of

WARP = 32
#: The mask of a whole warp.
EVERYONE = "0xffffffff"

_SHUFFLES = {"broadcast": "idx", "shuffle": "idx", "shuffle_xor": "bfly", "shuffle_up": "up", "shuffle_down": "down"}
_SWAPS = {"quad_swap_x": 1, "quad_swap_y": 2, "quad_swap_diagonal": 3}
_STEPS = (1, 2, 4, 8, 16)


class Warp:
    """The invocations in `mask`, which all run what this writes."""

    def __init__(self, c: Code, mask: str) -> None:
        self.c, self.mask = c, mask

    def ballot(self, condition: str) -> str:
        return self.c.make("vote.sync.ballot.b32", U32, condition, self.mask)

    def compute(self, op: loom.SubgroupOp, args: Sequence[list[str]]) -> list[str]:
        c, operation = self.c, op.operation
        if operation == "elect":
            return [c.test("eq", U32, self._below(), 0)]
        if operation == "ballot":
            return [self.ballot(args[0][0]), "0", "0", "0"]
        if operation in ("all", "any"):
            return [c.make(f"vote.sync.{operation}.pred", BOOL, args[0][0], self.mask)]
        t = scalar_of(op.result.type)
        mode: str = "idx"
        source: Operand
        if operation in _SHUFFLES:
            mode, source = _SHUFFLES[operation], args[1][0]
        elif operation in _SWAPS:
            mode, source = "bfly", _SWAPS[operation]
        elif operation == "quad_broadcast":
            source = c.logic("or", U32, c.logic("and", U32, self._lane(), WARP - 4), args[1][0])
        elif operation == "broadcast_first":
            source = c.make("clz.b32", U32, c.logic("brev", U32, self.mask))
        else:
            scan, _, name = operation.rpartition("_")
            return [self._combine(scan, name, t, lane) for lane in args[0]]
        return [self._shuffle(mode, t, lane, source) for lane in args[0]]

    def _lane(self) -> str:
        return self.c.once("mov.u32", U32, "%laneid")

    def _below(self) -> str:
        return self.c.logic("and", U32, self.mask, self.c.once("mov.u32", U32, "%lanemask_lt"))

    def _shuffle(self, mode: str, t: Scalar, x: str, source: Operand) -> str:
        c, bound = self.c, 0 if mode == "up" else WARP - 1
        words = regroup(c, t, U32, [x, x] if t is F16 else [x])
        moved = [c.make(f"shfl.sync.{mode}.b32", U32, word, source, bound, self.mask) for word in words]
        return regroup(c, U32, t, moved)[0]

    def _combine(self, scan: str, name: str, t: Scalar, x: str) -> str:
        c, lane, whole = self.c, Lane(self.c, exact=True), self.mask == EVERYONE
        if whole and not scan:
            for step in _STEPS:
                x = lane.compute(name, t, x, self._shuffle("bfly", t, x, step))
            return x
        # Each step doubles the run of invocations that `x` covers, and `link` is the one before that run, or -1.
        link = previous = c.make("bfind.u32", I32, self._below())
        for step in _STEPS:
            linked = c.test("ge", I32, link, 0)
            source = c.select(U32, linked, link, self._lane())
            x = c.select(t, linked, lane.compute(name, t, self._shuffle("idx", t, x, source), x), x)
            link = c.do("sub", I32, link, step) if whole else self._shuffle("idx", I32, link, source)
        if scan == "inclusive":
            return x
        if not scan:
            return self._shuffle("idx", t, x, c.make("bfind.u32", U32, self.mask))
        linked, neutral = c.test("ge", I32, previous, 0), c.constant(t, constants.fit(t, int(name == "mul")))
        return c.select(t, linked, self._shuffle("idx", t, x, c.select(U32, linked, previous, self._lane())), neutral)


def launched(c: Code, size: Sequence[int], index: str) -> str:
    """The mask of a warp as its workgroup starts, for the invocation with this index."""
    whole, rest = divmod(math.prod(size), WARP)
    return c.select(U32, c.test("lt", U32, index, whole * WARP), EVERYONE, (1 << rest) - 1) if rest else EVERYONE
