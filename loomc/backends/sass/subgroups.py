"""Subgroup operations, from a warp's votes and shuffles.

A warp converges at the end of every scope, so its active lanes are just those that the source says take part.
"""

from __future__ import annotations

from collections.abc import Sequence

from loomc.backends.sass.architectures import TRUE, WARP, ZERO
from loomc.backends.sass.arithmetic import Arithmetic, inverted, literal
from loomc.dialects import loom, sass
from loomc.dialects.machine import Imm, Source
from loomc.ir import I32, U32, Scalar, scalar_of

_SHUFFLES = {"broadcast": "IDX", "shuffle": "IDX", "shuffle_xor": "BFLY", "shuffle_up": "UP", "shuffle_down": "DOWN"}
_SWAPS = {"quad_swap_x": 1, "quad_swap_y": 2, "quad_swap_diagonal": 3}
_STEPS = (1, 2, 4, 8, 16)


def compute(b: Arithmetic, op: loom.SubgroupOp, args: Sequence[Sequence[Source]], is_whole: bool) -> list[Source]:
    """`is_whole` says that all 32 lanes are active."""
    operation, t = op.operation, scalar_of(op.result.type)
    if operation == "elect":
        return [b.test("EQ", U32, _below(b), ZERO)]
    if operation == "ballot":
        return [b.make(sass.Vote, args[0][0]), ZERO, ZERO, ZERO]
    if operation == "any":
        return [b.test("NE", U32, b.make(sass.Vote, args[0][0]), ZERO)]
    if operation == "all":
        return [b.test("EQ", U32, b.make(sass.Vote, inverted(args[0][0])), ZERO)]
    mode = "IDX"
    if operation in _SHUFFLES:
        mode, source = _SHUFFLES[operation], args[1][0]
    elif operation in _SWAPS:
        mode, source = "BFLY", Imm(_SWAPS[operation])
    elif operation == "quad_broadcast":
        source = b.compute("or", U32, b.compute("and", U32, b.special("LANEID"), Imm(WARP - 4)), args[1][0])
    elif operation == "broadcast_first":
        active = b.make(sass.Vote, TRUE)
        source = b.compute("msb", U32, b.compute("and", U32, active, b.compute("neg", U32, active)))
    else:
        scan, _, name = operation.rpartition("_")
        return [_combine(b, scan, name, t, lane, is_whole) for lane in args[0]]
    return [_shuffle(b, mode, lane, source) for lane in args[0]]


def _below(b: Arithmetic) -> Source:
    """The active lanes before this one."""
    return b.compute("and", U32, b.make(sass.Vote, TRUE), b.special("LTMASK"))


def _shuffle(b: Arithmetic, mode: str, x: Source, source: Source) -> Source:
    lane, bound = Imm(source.value % WARP) if isinstance(source, Imm) else source, Imm(0 if mode == "UP" else WARP - 1)
    return b.gather([b.make(sass.Shfl, word, lane, bound, modifiers=(mode,)) for word in b.words(b.plain(x))])


def _combine(b: Arithmetic, scan: str, name: str, t: Scalar, x: Source, is_whole: bool) -> Source:
    """It combines in the same order as the PTX back end, so floats round alike."""
    if is_whole and not scan:
        for step in _STEPS:
            x = b.compute(name, t, x, _shuffle(b, "BFLY", x, Imm(step)))
        return x
    # Each step doubles the run of lanes that `x` covers, and `link` is the lane before that run, or negative.
    own, link = b.special("LANEID"), b.compute("msb", U32, _below(b))
    is_first, previous = b.test("LT", I32, link, ZERO), link
    for step in _STEPS:
        is_linked = b.test("GE", I32, link, ZERO)
        source = b.select(U32, is_linked, link, own)
        x = b.select(t, is_linked, b.compute(name, t, _shuffle(b, "IDX", x, source), x), x)
        link = b.compute("sub", I32, link, Imm(step)) if is_whole else _shuffle(b, "IDX", link, source)
    if scan == "inclusive":
        return x
    if not scan:
        return _shuffle(b, "IDX", x, b.compute("msb", U32, b.make(sass.Vote, TRUE)))
    earlier = _shuffle(b, "IDX", x, b.select(U32, is_first, own, previous))
    return b.select(t, is_first, literal(t, int(name == "mul")), earlier)
