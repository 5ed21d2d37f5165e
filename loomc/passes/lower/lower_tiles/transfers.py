"""Lowers the loads and stores of tiles. Where it can, it moves runs of elements whole, if their rows are aligned."""

from __future__ import annotations

import copy
from collections.abc import Callable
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

    def __init__(self, t: Tiles, args: tuple[Value, ...], held: Tile) -> None:
        """`args` are the operands of a load or a store."""
        self.t, self.held, self.array, middle = t, held, args[0], len(args) // 2
        self.offsets, self.extents = [*args[1:middle]], args[middle:-1]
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

    def load(self, at: _At, count: int, mask: Value | None = None) -> list[Value]:
        """The words of an aligned run, which are zeros outside the array."""
        b, size = self.t.b, count * self.held.element.size
        operands = self.array, self.index(at, count), b.op(And, self.contains(at), mask or True)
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
        made, size = Held(), len(found) // len(runs)
        for at, run in zip(range(0, len(found), size), runs.values(), strict=True):
            made.update(zip(run, words.unpack(b, found[at : at + size], held.element), strict=False))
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


_EPILOGUE = True


def store(t: Tiles, op: tile.StoreOp) -> None:
    b, given, layout = t.b, type_of(op.args[-1]), t.layouts.registers[op.args[-1]]
    is_wide = _has_chunks(t, op) and not op.adds
    if _EPILOGUE and is_wide and given.element.size < 4 and layouts.MMA_COLUMNS in layout.axes[-1].digits:
        # A subgroup would write less than a sector of each row.
        t.get(op.args[-1], layout)
        layout = layouts.coalesced(given, t.size) if layouts.MMA_ROWS in layout.digits else layout
    held, window = t.get(op.args[-1], layout), _Window(t, op.args, given)

    def in_runs(count: int) -> list[Value]:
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

    t.scratch.mark(UPDATE if op.adds else WRITE, window.array)
    count = layout.joined(given.element) if is_wide else 1
    t.either(window.is_aligned(count), partial(in_runs, count), partial(in_runs, 1))


def can_copy(t: Tiles, value: Value, form: Form) -> bool:
    """Whether a tile can go from its array to workgroup memory as it is."""
    op = value.op
    return form.chunked and isinstance(op, tile.LoadOp) and _has_chunks(t, op) and _fills_with_zeros(op)


class Copy:
    """Such a copy of a matrix, without markers. An asynchronous one needs a `chunk.wait`, and has nothing to finish."""

    def __init__(self, t: Tiles, args: tuple[Value, ...], held: Tile, target: Staged, is_async: bool) -> None:
        self._t, self._window, self._target, self._is_async = t, _Window(t, args, held), target, is_async
        self._layout = layouts.coalesced(held, t.size, CHUNK.size)
        self._aligned, runs = self._window.is_aligned(target.per), words.runs(self._layout.slots(), target.per)
        #: The words of each chunk, if they pass through registers.
        self._loaded: dict[Slot, list[Value]] = {first: [] for first in runs}
        if is_async:
            t.either(self._aligned, self._by_chunks, self._by_words)
        elif self._aligned.constant is not False:
            for first in runs:
                self._loaded[first] = self._window.load(t.coordinates(self._layout, first), target.per, self._aligned)

    def finish(self) -> None:
        if not self._is_async:
            self._t.either(self._aligned, self._by_chunks, self._by_words)

    def _start(self, window: _Window, target: Staged, at: _At, count: int) -> None:
        operands = target.variable, *self._t.locate(target, at), window.array, window.index(at, count)
        self._t.b.add(chunk.CopyOp, (*operands, window.contains(at)), size=count * target.element.size)

    def _by_chunks(self) -> list[Value]:
        def move(first: Slot) -> None:
            at = self._t.coordinates(self._layout, first)
            if self._is_async:
                self._start(self._window, self._target, at, self._target.per)
            else:
                self._t.store(self._target, at, self._loaded[first])

        self._t.as_owner(self._layout, self._loaded, move)
        return []

    def _by_words(self) -> list[Value]:
        """Neighbours take neighbouring words, in a loop over bands of rows. A band keeps the swizzle in phase."""
        t, b, element, (rows, columns) = self._t, self._t.b, self._target.element, self._window.held.shape
        heights = [each for each in range(8, rows, 8) if rows % each == 0] + [rows]
        height = max(heights[:1] + [each for each in heights if each * columns <= _UNALIGNED_LOADS * t.size])
        count = max(1, 4 // element.size)
        layout = layouts.coalesced(tile_type(element, (height, columns)), t.size, count * element.size)
        runs = words.runs(layout.slots(), count)

        def band(top: Value) -> None:
            window, target = (
                copy.copy(self._window),
                t.moved(self._target, b.op(arith.Mul, top, self._target.strides[0])),
            )
            window.offsets = [*window.offsets[:-2], b.op(Add, window.offsets[-2], top), window.offsets[-1]]
            if self._is_async and count == 1:
                t.as_owner(layout, runs, lambda first: self._start(window, target, t.coordinates(layout, first), 1))
                return
            found = {first: window.assemble(t.coordinates(layout, first), count) for first in runs}
            t.as_owner(layout, runs, lambda first: t.store(target, t.coordinates(layout, first), found[first]))

        if height == rows:
            band(b.zero(U32))
        else:
            b.count(b.zero(U32), rows, height, band)
            loop = b.anchor.prev_op if b.anchor else b.block.terminator
            assert isinstance(loop, loom.LoopOp)
            loop.keep_rolled()
        return []


def copy_now(t: Tiles, op: tile.LoadOp, form: Form) -> Staged:
    held = type_of(op.result)
    target = t.reserve(held.element, held.shape, form)
    t.scratch.mark(READ, op.args[0])
    t.scratch.mark(WRITE, target.variable)
    Copy(t, op.args, held, target, t.resources.copies).finish()
    if t.resources.copies:
        t.b.add(chunk.WaitOp)
    return target
