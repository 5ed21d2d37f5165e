"""Passes tiles through workgroup memory, which holds either their scalars or chunks of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from loomc.dialects import arith, loom, matrix
from loomc.dialects.arith import Add, Lt, Mul
from loomc.dialects.chunk import CHUNK
from loomc.ir import BOOL, U32, Scalar, Value, round_up
from loomc.passes.lower.lower_tiles import words
from loomc.passes.lower.lower_tiles.layouts import Layout, Slot, dense_strides
from loomc.passes.lower.lower_tiles.scratch import READ, WRITE, Scratch
from loomc.passes.lower.lower_tiles.workgroup import Coordinate, Held, Workgroup
from loomc.support.resources import Resources

#: Rows whose bytes are a multiple of this would start in few different banks, so they are padded.
_CROWDED_BYTES = 64
#: A larger exchange is made in parts, if the tile has them.
_EXCHANGE_BYTES = 16 << 10


class Form(NamedTuple):
    """How a tile is to lie in workgroup memory. It is in C order, unless it is swizzled."""

    chunked: bool = False
    #: Its rows are aligned for the loads and stores of fragments.
    for_matrices: bool = False
    #: It is in the panels of `matrix.group_multiply`.
    swizzled: bool = False


class Staged(NamedTuple):
    """Some or all of a tile in workgroup memory. Distances count the elements of the variable, which may be chunks."""

    variable: Value
    element: Scalar
    strides: tuple[int, ...]
    #: The index at which the tile's first element is, or would be.
    start: Value
    #: If it is swizzled, the distance from one panel to the next.
    panel: int = 0

    @property
    def per(self) -> int:
        """How many of the tile's elements are in one of the variable's."""
        return loom.pointee_of(self.variable).part(0).size // self.element.size


class Staging(Workgroup):
    def __init__(self, kernel: loom.FuncOp, resources: Resources, noalias: bool) -> None:
        super().__init__(kernel, resources)
        self.scratch = Scratch(self.b, noalias)
        self.exchange_bytes = min(_EXCHANGE_BYTES, resources.workgroup_bytes // 4)

    def footprint(self, element: Scalar, shape: Sequence[int], form: Form) -> int:
        """The bytes that a tile takes, with its padding."""
        pitch = shape[-1] * element.size
        if len(shape) > 1 and not form.swizzled:
            step = self.resources.row_alignment if form.for_matrices else CHUNK.size
            pitch = round_up(pitch, step) if form.for_matrices else pitch
            pitch += step * (pitch % (2 * step if form.chunked else _CROWDED_BYTES) == 0 and shape[-2] > 1)
        return math.prod(shape[:-1]) * pitch

    def reserve(self, element: Scalar, shape: Sequence[int], form: Form, copies: int = 1) -> Staged:
        """Room for some copies of a tile, of which this is the first."""
        unit, start = CHUNK if form.chunked else element, self.b.zero(U32)
        count = self.footprint(element, shape, form) // unit.size
        pitch = count // math.prod(shape[:-1])
        variable = self.scratch.allocate(unit, copies * count, matrix.PANEL_ALIGNMENT * form.swizzled)
        if form.swizzled:
            width = math.gcd(pitch, matrix.PANEL_CHUNKS)
            return Staged(variable, element, (width, 1), start, shape[0] * width)
        return Staged(variable, element, dense_strides((*shape[:-1], pitch)), start)

    def moved(self, staged: Staged, distance: Value | int) -> Staged:
        return staged._replace(start=self.b.op(Add, staged.start, distance))

    def locate(self, staged: Staged, at: Sequence[Coordinate]) -> tuple[Value, Value]:
        """The index in its variable, and the byte within what is there."""
        b, (column, within) = self.b, self.divided(at[-1], staged.per)
        terms = [b.op(Mul, self.total(each), stride) for each, stride in zip(at[:-1], staged.strides, strict=False)]
        if width := staged.panel and staged.strides[0]:
            panel, column = self.divided(column, width)
            phase = b.op(arith.Div, self.total(self.divided(at[0], 8)[1]), 8 // width)
            terms += [b.op(Mul, self.total(panel), staged.panel), b.op(arith.Xor, self.total(column), phase)]
        else:
            terms.append(self.total(column))
        return b.op(Add, b.reduce(Add, terms), staged.start), b.op(Mul, self.total(within), staged.element.size)

    def _pointers(self, staged: Staged, at: Sequence[Coordinate], count: int) -> tuple[list[Value], Value]:
        """To a chunk or a scalar, or else to the words that hold a run of elements. It gives the first byte too."""
        b, (index, byte) = self.b, self.locate(staged, at)
        whole = b.access(staged.variable, index, inbounds=True)
        if count == staged.per:
            return [whole], byte
        lanes = range(-(-count * staged.element.size // 4))
        return [b.access(whole, b.op(Add, b.op(arith.Div, byte, 4), lane), inbounds=True) for lane in lanes], byte

    def load(self, staged: Staged, at: Sequence[Coordinate], count: int = 1) -> list[Value]:
        """An aligned run of elements."""
        b, (pointers, byte) = self.b, self._pointers(staged, at, count)
        found = [each for pointer in pointers for each in words.split(b, b.load(pointer))]
        if staged.per == 1:
            return found
        if count * staged.element.size < 4:
            found = [b.op(arith.Shr, found[0], b.op(Mul, b.op(arith.Rem, byte, 4), 8))]
        return words.unpack(b, found, staged.element)[:count]

    def store(self, staged: Staged, at: Sequence[Coordinate], parts: Sequence[Value]) -> None:
        """A scalar, or in chunks, the words of an aligned run."""
        count = 1 if staged.per == 1 else 4 * len(parts) // staged.element.size
        pointers, _ = self._pointers(staged, at, count)
        for pointer, value in zip(pointers, parts if pointers[1:] else [words.join(self.b, parts)], strict=True):
            self.b.store(pointer, value)

    def gather(self, staged: Staged, layout: Layout, slots: Iterable[Slot]) -> Held:
        """Read slots, without a marker."""
        if layout.fragment:
            places = {slot: (staged.variable, self.locate(staged, self.coordinates(layout, slot))[0]) for slot in slots}
            made, stride = (layout.fragment,), staged.strides[0]
            return {slot: self.b.add(matrix.LoadOp, each, made, stride=stride).result for slot, each in places.items()}
        count, held = min(layout.joined(staged.element), staged.per), Held()
        for first, run in words.runs(slots, count).items():
            held.update(zip(run, self.load(staged, self.coordinates(layout, first), count), strict=True))
        return held

    def scatter(self, staged: Staged, layout: Layout, held: Held) -> None:
        """Write slots, without a marker. For chunks, the layout must be one that `has_words`."""
        runs = words.runs(held, 1 if layout.fragment else min(layout.joined(staged.element), staged.per))

        def store(slot: Slot) -> None:
            at, values = self.coordinates(layout, slot), [held[each] for each in runs[slot]]
            if layout.fragment:
                operands = staged.variable, self.locate(staged, at)[0], *values
                self.b.add(matrix.StoreOp, operands, stride=staged.strides[0])
            else:
                self.store(staged, at, words.pack(self.b, values) if staged.per > 1 else values)

        self.as_owner(layout, runs, store)

    def read(self, staged: Staged, layout: Layout, slots: Iterable[Slot]) -> Held:
        self.scratch.mark(READ, staged.variable)
        return self.gather(staged, layout, slots)

    def write(self, staged: Staged, layout: Layout, held: Held) -> None:
        self.scratch.mark(WRITE, staged.variable)
        self.scatter(staged, layout, held)

    def bands(self, element: Scalar, held: Held, source: Layout, target: Layout) -> Iterator[tuple[Staged, range]]:
        """Stage a tile for reading, a band of rows at a time. Each band has whole periods of both layouts."""
        (rows, *rest), period = source.shape, math.lcm(source.axes[0].period, target.axes[0].period)
        height = period * max(1, self.exchange_bytes // (period * math.prod(rest) * element.size))
        has_chunks = (
            str(element) in self.resources.chunks and len(rest) == 1 and not rest[0] * element.size % CHUNK.size
        )
        chunked = has_chunks and has_words(source, element) and has_words(target, element)
        for top in range(0, rows, height):
            band = range(top, min(top + height, rows))
            staged = self.reserve(element, (len(band), *rest), Form(chunked, bool(source.fragment or target.fragment)))
            staged = self.moved(staged, -top * staged.strides[0])
            self.write(staged, source, {slot: each for slot, each in held.items() if slot[0] in band})
            self.scratch.mark(READ, staged.variable)
            yield staged, band

    def gather_band(self, staged: Staged, band: range, layout: Layout) -> Held:
        return self.gather(staged, layout, [slot for slot in layout.slots() if slot[0] in band])

    def exchange(self, element: Scalar, held: Held, source: Layout, target: Layout) -> Held:
        """Move a tile to another layout."""
        moved = Held()
        for staged, band in self.bands(element, held, source, target):
            moved |= self.gather_band(staged, band, target)
        return moved

    def publish(self, values: Sequence[Value], layout: Layout) -> Callable[[int, Value], Value]:
        """Let the other invocations see some values. What this returns reads one, by its position and an index.

        It has a place for each index up to the layout's last lane. The invocations beyond those are copies.
        """
        b, index, count = self.b, self.index(layout), self.reach(layout)
        variable = self.scratch.allocate(values[0].type, len(values) * count)

        def place(at: int, other: Value) -> Value:
            return b.access(variable, b.op(Add, other, at * count), inbounds=True)

        self.scratch.mark(WRITE, variable)
        with self.only_if(b.op(Lt, index, count) if count < self.size else b.constant(BOOL, True)):
            for at, value in enumerate(values):
                b.store(place(at, index), value)
        self.scratch.mark(READ, variable)
        return lambda at, other: b.load(place(at, other))


def has_words(layout: Layout, element: Scalar) -> bool:
    """Whether no two of its accesses to chunks would share a word."""
    if layout.fragment:
        return element.size >= 4 and layout.fragment.shape[1] * element.size % CHUNK.size == 0
    return layout.joined(element) * element.size >= 4
