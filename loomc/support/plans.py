"""What a specialised build may count on, and how it shares out the work of its grid."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

Triple = tuple[int, int, int]
ONES: Triple = (1, 1, 1)


class Launch(NamedTuple):
    """Facts that the host checks before each dispatch of a build, so that the kernel need not."""

    #: The name and the value of some integers among the push constants.
    scalars: tuple[tuple[str, int], ...] = ()
    #: The name of some storage buffers, and their size in bytes.
    sizes: tuple[tuple[str, int], ...] = ()
    #: The number of workgroups on each axis, and of invocations if the grid ends within a workgroup.
    groups: tuple[int, ...] = ()
    threads: tuple[int, ...] = ()


class Plan(NamedTuple):
    """A way to coarsen a kernel, so that one invocation does the work of several of the source's."""

    #: How many neighbouring invocations one stands for on each axis.
    adjacent: Triple = ONES
    #: How many times that is repeated on each axis, a workgroup apart.
    strided: Triple = ONES
    #: The new workgroup size, if it changes.
    size: tuple[int, ...] = ()
    #: How many times all that is repeated along x, one after the other rather than interleaved.
    rounds: int = 1
    #: How many iterations of its innermost loops run at a time, or 0 to leave that to `partial-unroll`.
    unroll: int = 0

    @classmethod
    def from_json(cls, parts: Sequence[Any]) -> Plan:
        return cls._make(tuple(each) if isinstance(each, list) else each for each in parts)

    @property
    def interleaved(self) -> int:
        return math.prod(self.adjacent) * math.prod(self.strided)

    def __str__(self) -> str:
        def shape(counts: tuple[int, ...]) -> str:
            return " x ".join(map(str, counts)).removesuffix(" x 1").removesuffix(" x 1")

        parts = [f"{shape(self.adjacent)} neighbours"] * (self.adjacent != ONES)
        parts += [f"{shape(self.strided)} workgroups"] * (self.strided != ONES)
        parts += [f"{self.rounds} rounds"] * (self.rounds > 1)
        text = f"coarsened by {' and '.join(parts)}" if parts else "not coarsened"
        text += f", in workgroups of {shape(self.size)}" if self.size else ""
        return text + (f", with loops unrolled {self.unroll} times" if self.unroll else "")
