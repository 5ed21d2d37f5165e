"""What an op may do beside computing its results, as xDSL traits.

An op lists its effects in `traits`, as in `traits = traits_def(Reads(0), Writes(1))`. Passes ask the op, through
`pure`, `pointers_read()` and the methods beside them, and xDSL's own passes get the same facts from `get_effects`.

An op that declares nothing is *opaque*: it may read and write all memory, act as a barrier, and be convergent.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, ClassVar

from xdsl.ir import Operation
from xdsl.irdl import traits_def
from xdsl.traits import EffectInstance, MemoryEffect, MemoryEffectKind, NoMemoryEffect, Pure, RecursiveMemoryEffect

__all__ = ["Allocates", "Barrier", "Convergent", "Observable", "Pure", "Reads", "Writes", "traits_def"]

#: The address spaces that several invocations can write.
SHARED_SPACES = ("storage", "workgroup")


@dataclass(frozen=True)
class _Effect(MemoryEffect):
    #: What xDSL takes it for. It has only reads, writes and allocations.
    kind: ClassVar[MemoryEffectKind]

    def get_effects(self, op: Operation) -> set[EffectInstance]:  # type: ignore[override]
        return {EffectInstance(self.kind)}


@dataclass(frozen=True)
class _Access(_Effect):
    operand: int = 0
    #: Says whether an op has the effect, where that depends on its properties.
    when: Callable[[Any], bool] | None = None

    def get_effects(self, op: Operation) -> set[EffectInstance]:  # type: ignore[override]
        return {EffectInstance(self.kind, op.operands[self.operand])} if not self.when or self.when(op) else set()


class Reads(_Access):
    """It may read any part of what one of its operands points to."""

    kind = MemoryEffectKind.READ


class Writes(_Access):
    """It may write any part of what one of its operands points to."""

    kind = MemoryEffectKind.WRITE


class Allocates(_Effect):
    """Its result is new memory, so two such ops are never the same."""

    def get_effects(self, op: Operation) -> set[EffectInstance]:  # type: ignore[override]
        return {EffectInstance(MemoryEffectKind.ALLOC, op.results[0])}


@dataclass(frozen=True)
class Barrier(_Effect):
    """After it, other invocations' writes to some address spaces may be visible, so no access to those crosses it."""

    kind = MemoryEffectKind.WRITE
    spaces: Callable[[Any], Collection[str]] = lambda op: SHARED_SPACES


@dataclass(frozen=True)
class Convergent(_Effect):
    """The invocations of a "workgroup" or a "subgroup" take part in it together, so it stays under its branches.

    It reads which invocations are active, which is how xDSL knows not to merge two in different blocks.
    """

    kind = MemoryEffectKind.READ
    scope: Callable[[Any], str] = lambda op: "workgroup"


class Observable(_Effect):
    """It touches no memory of the kernel, but must run even if nothing uses its results, as a check or an exit must."""

    kind = MemoryEffectKind.WRITE


#: An op with any other trait of memory effects counts as opaque.
UNDERSTOOD = (_Effect, NoMemoryEffect, RecursiveMemoryEffect)
