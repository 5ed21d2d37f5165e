"""Finds data races between invocations, in workgroup memory and in buffers.

Each scalar remembers a few of its accesses, as who made them and when. A race is reported only for two accesses that
really happened and that nothing orders, so what is forgotten can hide a race but never make one up.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from loomc.backends.reference import values
from loomc.backends.reference.subgroups import SUBGROUP_SIZE
from loomc.backends.reference.values import Array
from loomc.dialects import loom
from loomc.ir import Op, Scalar, Type, Value, component_types

#: Which earlier accesses each kind races with. A "change" is a write that leaves other bits than it found.
_CONFLICTS = {
    "read": ("change", "update"),
    "atomic read": ("change",),
    "write": ("write", "update", "read", "atomic read"),
    "update": ("write", "read"),
}
#: An access is kept as one integer, with its invocation above its time. 0 stands for none.
_WHO, _WHEN = 32, (1 << 32) - 1
#: Through how many ops the parts of a loaded value are followed.
_MOST_DEPTH = 6


class Race(NamedTuple):
    #: The two invocations, as `Order` numbers them, and the scalar's offset in bytes.
    later: int
    earlier: int
    offset: int
    #: The earlier access.
    kind: str
    op: Op


class Order:
    """What orders the accesses of a launch. Its invocations are numbered through, with `lanes` in each workgroup.

    Barriers order those of one workgroup or subgroup. Any two workgroups may also hand a buffer's contents on through
    atomics: that is assumed once the first has written one, and the second has then used the result of one.
    """

    def __init__(self, groups: int, lanes: int) -> None:
        self.invocations, self._widths = groups * lanes, {"workgroup": lanes, "subgroup": SUBGROUP_SIZE}
        #: The op at each time. The first stands for no access.
        self.ops: list[Op] = [loom.UnreachableOp()]
        #: By scope and address space, when each workgroup or subgroup last met at a barrier. The space "" is any.
        self._barriers: dict[tuple[str, str], Array] = {}
        self._released, self._acquired = np.zeros((2, groups), np.int64)
        #: The bytes of its value that each op touches.
        self.footprints: dict[Op, Array] = {}

    def barrier(self, op: loom.BarrierOp, who: Array) -> None:
        width = self._widths[op.scope]
        for key in [(op.scope, space) for space in (*op.spaces, "")]:
            if key not in self._barriers:
                self._barriers[key] = np.zeros(self.invocations // width, np.int64)
            self._barriers[key][who // width] = len(self.ops)

    def atomic(self, op: loom.AtomicOp, who: Array) -> None:
        if "storage" in op.ordered_spaces():
            if op.pointers_written():
                self._released[who // self._widths["workgroup"]] = len(self.ops)
            if any(each.first_use for each in op.outputs):
                self._acquired[who // self._widths["workgroup"]] = len(self.ops)

    def precedes(self, earlier: Array, who: Array, space: str) -> Array:
        """Whether some accesses by others come before what these invocations do now."""
        other, when, found = earlier >> _WHO, earlier & _WHEN, np.zeros(who.shape, bool)
        for scope, width in self._widths.items():
            if (met := self._barriers.get((scope, space))) is not None:
                found |= (other // width == who // width) & (met[who // width] > when)
        if space != "workgroup":
            width = self._widths["workgroup"]
            found |= (self._released[other // width] > when) & (self._acquired[who // width] > when)
        return found


class Shadow:
    """The accesses to one variable or buffer, which is seen as the types `held`."""

    def __init__(self, order: Order, space: str, raw: Array, held: Iterable[Type]) -> None:
        self.space, self._order = space, order
        sizes = [each.size for type_ in held for each in component_types(type_) if isinstance(each, Scalar)]
        self._cell = cell = min(sizes, default=4)
        self._contents = contents = raw[: raw.size // cell * cell].view(f"u{cell}")
        #: By kind, the latest access to each scalar, and one by another invocation.
        self._seen: dict[str, Array] = defaultdict(lambda: np.zeros((2, contents.size), np.int64))
        #: When each invocation last wrote any of it.
        self._wrote = np.zeros(order.invocations, np.uint32)

    def touch(self, op: Op, type_: Type, offsets: Array, who: Array, stored: Array | None) -> Race | None:
        """Record an access, before it is made. `who` is in rising order, and `stored` has the bytes of a store."""
        order, cell, now = self._order, self._cell, len(self._order.ops)
        order.ops.append(op)
        if op not in order.footprints:
            is_load = isinstance(op, loom.LoadOp)
            used = _used_bytes(op.result) if is_load else values.filled_bytes(type_)
            order.footprints[op] = np.unique(used // cell)
        rows = order.footprints[op]
        cells, everyone = (offsets // cell + rows[:, None]).reshape(-1), np.tile(who, len(rows))
        accesses = everyone << _WHO | now
        if stored is None:
            kind = "update" if op.pointers_written() else "atomic read" if isinstance(op, loom.AtomicOp) else "read"
            race = self._conflict(kind, cells, everyone)
            self._record(kind, cells, accesses)
            return race
        new = np.ascontiguousarray(stored.T).view(self._contents.dtype).T[rows].reshape(-1)
        changes = new != self._contents[cells]
        race = self._conflict("write", cells[changes], everyone[changes])
        self._seen["change"][0, cells[changes]] = accesses[changes]
        self._wrote[who] = now
        kept = self._record("write", cells, accesses)
        if race is None and (kept != accesses).any():
            # Invocations that store to one place at once race too, unless they store the same.
            winners = np.arange(cells.size) // who.size * who.size + np.searchsorted(who, kept >> _WHO)
            if (lost := np.flatnonzero(new != new[winners])).size:
                return self._race("write", cells[lost[0]], everyone[lost[0]], kept[lost[0]])
        return race

    def _record(self, kind: str, cells: Array, accesses: Array) -> Array:
        """Returns the access that is now the latest to each cell."""
        latest, other = self._seen[kind]
        old = latest[cells]
        latest[cells] = accesses
        kept: Array = latest[cells]
        displaced = (old != 0) & (old >> _WHO != kept >> _WHO)
        other[cells[displaced]] = old[displaced]
        # The lowest and the highest invocation are the likeliest to be in different workgroups.
        beaten = np.flatnonzero(kept != accesses)[::-1]
        other[cells[beaten]] = accesses[beaten]
        return kept

    def _conflict(self, kind: str, cells: Array, who: Array) -> Race | None:
        for other in filter(self._seen.__contains__, _CONFLICTS[kind]):
            for seen in self._seen[other][: 1 if other == "change" else 2]:
                earlier = seen[cells]
                at = np.flatnonzero((earlier != 0) & (earlier >> _WHO != who))
                if not at.size:
                    continue
                # A read of a buffer is over once its invocation is at a barrier, whatever memory that is for.
                space = "" if self.space == "storage" and other.endswith("read") else self.space
                at = at[~self._order.precedes(earlier[at], who[at], space)]
                if other == "change":
                    # If several have written this value, the reader may be one of them.
                    when, writers = earlier[at] & _WHEN, self._seen["write"][:, cells[at]]
                    at = at[(writers & _WHEN < when).any(0) | (self._wrote[who[at]] < when)]
                if at.size:
                    return self._race("write" if other == "change" else other, cells[at[0]], who[at[0]], earlier[at[0]])
        return None

    def _race(self, kind: str, cell: int, who: int, earlier: int) -> Race:
        return Race(int(who), int(earlier >> _WHO), int(cell) * self._cell, kind, self._order.ops[earlier & _WHEN])


def _used_bytes(value: Value, depth: int = 0) -> Array:
    """A struct that is loaded for the sake of one member does not race with writes to the others."""
    held, found = value.type, [np.zeros(0, np.int64)]
    if depth > _MOST_DEPTH:
        return values.filled_bytes(held)
    for user in value.users():
        if isinstance(user, loom.ExtractOp):
            found.append(held.offset(user.index) + _used_bytes(user.result, depth + 1))
        elif isinstance(user, loom.ConstructOp) and user.result.type.is_aggregate and user.args.count(value) == 1:
            own = _used_bytes(user.result, depth + 1) - user.result.type.offset(user.args.index(value))
            found.append(own[(own >= 0) & (own < held.size)])
        else:
            return values.filled_bytes(held)
    return np.concatenate(found)
