"""Lowers reductions and scans: first within each invocation, and then across the lanes of the axis."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate

from loomc.dialects import arith, loom, tile
from loomc.dialects.arith import Add, Mul, Select, Sub
from loomc.dialects.tile import type_of
from loomc.ir import U32, Value
from loomc.passes.lower.lower_tiles import layouts
from loomc.passes.lower.lower_tiles.layouts import Layout, Slot
from loomc.passes.lower.lower_tiles.values import Tiles
from loomc.passes.lower.lower_tiles.workgroup import Held

#: How many lanes are combined in one pass through workgroup memory.
_RADIX = 16


def _lines(t: Tiles, op: tile.ReduceOp | tile.ScanOp, layout: Layout) -> dict[Slot, dict[Slot, Value]]:
    """An invocation's part of each line along the axis, by its first slot. A repeated element counts for nothing."""
    lines: dict[Slot, dict[Slot, Value]] = {}
    for slot, value in sorted(t.get(op.args[0], layout).items()):
        if op.operation in ("add", "mul"):
            value = t.b.op(Select, t.is_within(layout, op.axis, slot[op.axis]), value, _identity(op))
        lines.setdefault((*slot[: op.axis], 0, *slot[op.axis + 1 :]), {})[slot] = value
    return lines


def _identity(op: tile.ReduceOp | tile.ScanOp) -> float:
    return 1 if op.operation == "mul" else -0.0 if type_of(op.result).element.kind == "f" else 0


def _batches(t: Tiles, values: Sequence[Value], layout: Layout) -> Iterator[Sequence[Value]]:
    """As many at a time as one exchange has room for."""
    count = max(1, t.exchange_bytes // (t.reach(layout) * values[0].type.size))
    return (values[start : start + count] for start in range(0, len(values), count))


def reduce(t: Tiles, op: tile.ReduceOp) -> tuple[Layout, Held]:
    """Every lane combines the same values in the same order, so all end with the same bits."""
    b, layout, kind = t.b, t.layouts.registers[op.args[0]], tile.REDUCTIONS[op.operation]
    lines, subgroup = _lines(t, op, layout), t.resources.subgroup_size
    totals = [b.reduce(kind, line.values()) for line in lines.values()]
    shuffles = t.resources.shuffles and t.size % subgroup == 0 and type_of(op.result).element.size >= 4
    for lanes, stride, _ in layout.axes[op.axis].digits:
        while lanes > 1 and shuffles and stride < subgroup:
            shuffle = partial(b.add, loom.SubgroupOp, operation="shuffle_xor", severity="off")
            totals = [b.op(kind, x, shuffle((x, b.constant(U32, stride)), (x.type,)).result) for x in totals]
            lanes, stride = lanes // 2, stride * 2
        while lanes > 1:
            count, index = min(lanes, t.radix or _RADIX), b.op(arith.Rem, t.index(layout), t.reach(layout))
            first = b.op(Sub, index, b.op(Mul, b.op(arith.Rem, b.op(arith.Div, index, stride), count), stride))
            others, batches = [b.op(Add, first, n * stride) for n in range(count)], _batches(t, totals, layout)
            totals = []
            for batch in batches:
                read = t.publish(batch, layout)
                totals += [b.reduce(kind, [read(at, other) for other in others]) for at in range(len(batch))]
            lanes, stride = lanes // count, stride * count
    return layout.collapsed(type_of(op.result).shape), dict(zip(lines, totals, strict=True))


def scan(t: Tiles, op: tile.ScanOp) -> tuple[Layout, Held]:
    b, wanted, kind = t.b, t.layouts.registers[op.result], tile.REDUCTIONS[op.operation]
    simple = layouts.coalesced(type_of(op.result), t.size) if wanted.axes[op.axis].digits[1:] else wanted
    layout, combine = layouts.contiguous(simple, op.axis), partial(b.op, kind)
    axis, lines = layout.axes[op.axis], _lines(t, op, layout)
    (own,) = axis.digits or [layouts.Digit(1, 1, 1)]
    running = [dict(zip(line, accumulate(line.values(), combine), strict=True)) for line in lines.values()]
    # After each pass, a lane's totals cover `distance` lanes up to itself, and its prefixes those before itself.
    totals, prefixes = [[*line.values()][-1] for line in running], [list[Value]() for _ in running]
    distance, lane = 1, t.lane(layout, own)
    while distance < own.lanes:
        index, steps = b.op(arith.Rem, t.index(layout), t.reach(layout)), range(distance, own.lanes, distance)
        exists = {step: b.op(arith.Le, step, lane) for step in reversed(steps[: _RADIX - 1])}
        others = {step: b.op(Select, exists[step], b.op(Sub, index, step * own.stride), index) for step in exists}
        earlier = []
        for batch in _batches(t, totals, layout):
            read = t.publish(batch, layout)
            for at in range(len(batch)):
                terms = [b.op(Select, exists[step], read(at, others[step]), _identity(op)) for step in exists]
                earlier.append(b.reduce(kind, terms))
        totals = [*map(combine, earlier, totals)]
        prefixes = [[b.reduce(kind, [new, *old])] for new, old in zip(earlier, prefixes, strict=True)]
        distance *= _RADIX
    held = {
        slot: b.reduce(kind, [*prefix, value])
        for prefix, line in zip(prefixes, running, strict=True)
        for slot, value in line.items()
    }
    if axis.extent % axis.period:
        # The slots past the end have the last total, but perhaps not its very bits.
        return wanted, t.exchange(type_of(op.result).element, held, layout, wanted)
    return layout, held
