"""Lowers the loads and stores of tiles. Where it can, it moves runs of elements whole, if their rows are aligned."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import partial

from loomc.dialects import arith, chunk, loom, tile
from loomc.dialects.arith import Add, And, Div, Le, Lt
from loomc.dialects.chunk import CHUNK
from loomc.dialects.tile import type_of
from loomc.ir import BOOL, U32, Value, constants
from loomc.ir.tiles import Tile
from loomc.ir.tiles import tile as tile_type
from loomc.passes.lower.lower_tiles import layouts, words
from loomc.passes.lower.lower_tiles.layouts import Layout, Slot
from loomc.passes.lower.lower_tiles.scratch import READ, UPDATE, WRITE
from loomc.passes.lower.lower_tiles.staging import Form, Staged
from loomc.passes.lower.lower_tiles.values import Tiles
from loomc.passes.lower.lower_tiles.workgroup import Coordinate, Held

#: How many loads an invocation has in flight while it copies rows that are not aligned.
_UNALIGNED_LOADS = 32

_At = list[Coordinate]


def _has_chunks(t: Tiles, op: tile.TransferOp) -> bool:
    array = op.args[0]
    is_buffer = isinstance(array.op, loom.GlobalOp) and loom.space_of(array) == "storage"
    return is_buffer and str(loom.pointee_of(array).part(0)) in t.resources.chunks


def _fills_with_zeros(op: tile.TransferOp) -> bool:
    return op.args[-1].constant is not None and not any(constants.to_bytes(op.args[-1].type, op.args[-1].constant))


class _Window:
    """Where a tile lies in an array."""

    def __init__(self, t: Tiles, args: Sequence[Value], held: Tile) -> None:
        """`args` are the operands of a load or a store."""
        self.t, self.held, self.array, middle = t, held, args[0], len(args) // 2
        self.offsets, self.extents = [*args[1:middle]], tuple(args[middle:-1])
        self.is_flat = tile.levels_of(loom.pointee_of(self.array))[0] == 1
        if self.is_flat:
            with t.hoisted(self.array, *self.extents):
                holds = tile.holds_extents(t.b, self.array, self.extents)
                self.extents = t.b.op(arith.Select, holds, self.extents[0], 0), *self.extents[1:]

    def _indices(self, at: _At) -> list[Value]:
        steps = [Coordinate()] * (len(self.offsets) - len(at)) + at
        return [self.t.b.op(Add, start, self.t.total(step)) for start, step in zip(self.offsets, steps, strict=True)]

    def contains(self, at: _At) -> Value:
        b = self.t.b
        return b.reduce(And, [b.op(Lt, *pair) for pair in zip(self._indices(at), self.extents, strict=True)])

    def index(self, at: _At, count: int = 1) -> Value:
        """In a flat array, by runs of so many elements."""
        b, row = self.t.b, self.t.b.zero(U32)
        for index, extent in zip(self._indices(at)[:-1], self.extents, strict=False):
            row = b.op(Add, b.op(arith.Mul, row, extent), index)
        start = b.op(Add, b.op(arith.Mul, row, b.op(Div, self.extents[-1], count)), b.op(Div, self.offsets[-1], count))
        return b.op(Add, start, self.t.total(self.t.divided(at[-1], count)[0]))

    def pointer(self, at: _At) -> Value:
        b, found = self.t.b, self.array
        if self.is_flat:
            return b.access(found, self.index(at), inbounds=True)
        for index in self._indices(at):
            found = b.access(found, index)
        return found

    def is_aligned(self, count: int) -> Value:
        """Whether every run of so many elements is aligned, and is wholly inside the array or wholly outside."""
        b, offset, extent, width = self.t.b, self.offsets[-1], self.extents[-1], self.held.shape[-1]
        if count == 1 or not self.t.resources.aligned:
            return b.constant(BOOL, count == 1)
        starts, ends = (b.op(arith.Eq, b.op(arith.Rem, each, count), 0) for each in (offset, extent))
        if len(self.extents) == 1:
            ends = b.op(arith.Or, ends, b.op(Le, b.op(Add, offset, width), extent))
        # A negative offset would not survive the division.
        return b.reduce(And, [starts, ends, b.op(Le, offset, U32.highest - width)])

    def load(self, at: _At, count: int) -> list[Value]:
        """The words of an aligned run, which are zeros outside the array."""
        b, size = self.t.b, count * self.held.element.size
        operands = self.array, self.index(at, count), self.contains(at)
        return words.split(b, b.add(chunk.LoadOp, operands, (chunk.words_of(size),), size=size).result)

    def assemble(self, at: _At, count: int) -> list[Value]:
        """The same for a run that may not be aligned."""
        b, bits, last = self.t.b, 8 * self.held.element.size, at[-1]
        found = [x for n in range(count) for x in self.load([*at[:-1], last._replace(offset=last.offset + n)], 1)]
        per = max(1, 32 // bits)
        shifted = [b.op(arith.Shl, each, n % per * bits) for n, each in enumerate(found)]
        return [b.reduce(arith.Or, shifted[n : n + per]) for n in range(0, len(shifted), per)]


def load(t: Tiles, op: tile.LoadOp, layout: Layout) -> Held | Callable[[], Held]:
    """Words are taken apart only where they are needed, so that nothing waits for them sooner."""
    b, held, fill = t.b, type_of(op.result), op.args[-1]
    window = _Window(t, op.args, held)
    t.scratch.mark(READ, window.array)
    if not _has_chunks(t, op):
        return {slot: _element(window, t.coordinates(layout, slot), fill) for slot in layout.slots()}
    count, has_zeros = layout.joined(held.element), _fills_with_zeros(op)
    runs = words.runs(layout.slots(), count)

    def every(read: Callable[[_At, int], list[Value]]) -> list[Value]:
        return [word for first in runs for word in read(t.coordinates(layout, first), count)]

    found = t.either(window.is_aligned(count), partial(every, window.load), partial(every, window.assemble))

    def unpacked() -> Held:
        made = words.unpack_slots(b, found, layout, held.element)
        for slot in () if has_zeros else made:
            made[slot] = b.op(arith.Select, window.contains(t.coordinates(layout, slot)), made[slot], fill)
        return made

    return unpacked


def _element(window: _Window, at: _At, fill: Value) -> Value:
    b = window.t.b
    guard = b.when(window.contains(at), [fill])
    with b.inside(guard.blocks[0]):
        b.add(loom.YieldOp, [b.load(window.pointer(at))])
    return guard.result


def store(t: Tiles, op: tile.StoreOp) -> None:
    b, given, layout = t.b, type_of(op.args[-1]), t.layouts.registers[op.args[-1]]
    is_wide = _has_chunks(t, op) and not op.adds
    held, window = t.get(op.args[-1], layout), _Window(t, op.args, given)

    def in_runs(layout: Layout, held: Held, count: int) -> list[Value]:
        runs = words.runs(held, count)

        def write(first: Slot) -> None:
            at = t.coordinates(layout, first)
            if is_wide:
                value = words.join(b, words.pack(b, [held[each] for each in runs[first]]))
                operands = window.array, window.index(at, count), window.contains(at), value
                b.add(chunk.StoreOp, operands, size=count * given.element.size)
                return
            with t.only_if(window.contains(at)):
                if op.adds:
                    b.atomic("add", window.pointer(at), held[first])
                else:
                    b.store(window.pointer(at), held[first])

        t.as_owner(layout, runs, write)
        return []

    def from_band(staged: Staged, band: range, layout: Layout, count: int) -> list[Value]:
        return in_runs(layout, t.gather_band(staged, band, layout), count)

    # No barrier of the bands below is for buffers.
    t.scratch.mark(UPDATE if op.adds else WRITE, window.array)
    if is_wide and given.element.size < 4 and {layouts.MMA_ROWS, layouts.MMA_COLUMNS} <= {*layout.digits}:
        # A subgroup would write only part of each sector, as it would if it wrote runs an element at a time.
        wide, single = (layouts.coalesced(given, t.size, runs=each) for each in (True, False))
        count = wide.joined(given.element)
        for band in t.bands(given.element, held, layout, wide):
            in_rows = partial(from_band, *band, wide, count), partial(from_band, *band, single, 1)
            t.either(window.is_aligned(count), *in_rows)
    else:
        count = layout.joined(given.element) if is_wide else 1
        t.either(window.is_aligned(count), partial(in_runs, layout, held, count), partial(in_runs, layout, held, 1))


def can_copy(t: Tiles, value: Value, form: Form) -> bool:
    """Whether a matrix can go from its array to workgroup memory asynchronously."""
    op, held = value.op, type_of(value)
    has_rows = form.chunked or (form.for_matrices and held.element.size == 8 and held.shape[1] % 2 == 0)
    return (
        t.resources.copies and has_rows and isinstance(op, tile.LoadOp) and _has_chunks(t, op) and _fills_with_zeros(op)
    )


def start_copy(t: Tiles, args: Sequence[Value], held: Tile, target: Staged) -> None:
    """Such a copy, for the operands of a load. It has no markers, and needs a `chunk.wait`."""
    window, count = _Window(t, args, held), CHUNK.size // held.element.size
    chunks = partial(_copy_runs, window, target, held, count)
    t.either(window.is_aligned(count), chunks, partial(_copy_words, window, target))


def _copy_runs(window: _Window, target: Staged, held: Tile, count: int) -> list[Value]:
    """Of a tile, or of a band of it."""
    t, size = window.t, count * held.element.size
    layout = layouts.coalesced(held, t.size, size)

    def start(first: Slot) -> None:
        at = t.coordinates(layout, first)
        operands = target.variable, *t.locate(target, at), window.array, window.index(at, count), window.contains(at)
        t.b.add(chunk.CopyOp, operands, size=size)

    t.as_owner(layout, words.runs(layout.slots(), count), start)
    return []


def _copy_words(window: _Window, target: Staged) -> list[Value]:
    """Where rows are not aligned. Less than a word cannot be copied, so narrow elements pass through registers."""
    t, b, element, (rows, columns) = window.t, window.t.b, target.element, window.held.shape
    if element.size >= 4:
        return _copy_runs(window, target, window.held, 1)
    # A band of a multiple of 8 rows keeps the swizzle in phase.
    heights = [each for each in range(8, rows, 8) if rows % each == 0] + [rows]
    height = max(heights[:1] + [each for each in heights if each * columns <= _UNALIGNED_LOADS * t.size])
    layout, count = layouts.coalesced(tile_type(element, (height, columns)), t.size, 4), 4 // element.size
    loop = b.loop([b.zero(U32)])
    loop.keep_rolled()
    (top,), band = loop.body.params, copy.copy(window)
    with b.inside(loop.body):
        b.exit_if(b.op(Le, rows, top), loom.BreakOp)
        band.offsets = [*window.offsets[:-2], b.op(Add, window.offsets[-2], top), window.offsets[-1]]
        target = t.moved(target, b.op(arith.Mul, top, target.strides[0]))
        found = {
            first: band.assemble(t.coordinates(layout, first), count) for first in words.runs(layout.slots(), count)
        }
        t.as_owner(layout, found, lambda first: t.store(target, t.coordinates(layout, first), found[first]))
        b.add(loom.ContinueOp, [b.op(Add, top, height)])
    return []


def copy_now(t: Tiles, op: tile.LoadOp, form: Form) -> Staged:
    held = type_of(op.result)
    target = t.reserve(held.element, held.shape, form)
    t.scratch.mark(READ, op.args[0])
    t.scratch.mark(WRITE, target.variable)
    start_copy(t, op.args, held, target)
    t.b.add(chunk.WaitOp)
    return target
