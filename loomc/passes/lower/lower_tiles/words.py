"""Adjacent elements of a tile as the 32-bit words that hold their bits."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from loomc.dialects.arith import Bitcast
from loomc.dialects.builder import Builder
from loomc.ir import U32, Scalar, Value, vector
from loomc.passes.lower.lower_tiles.layouts import Layout, Slot


def pack(b: Builder, elements: Sequence[Value]) -> list[Value]:
    """Zeros fill up a word."""
    element = elements[0].type
    assert isinstance(element, Scalar)
    if element.size == 8:
        return [word for each in elements for word in b.parts(b.op(Bitcast, each, to=vector(U32, 2)))]
    count = 4 // element.size
    filled = [*elements, *[b.zero(element)] * (-len(elements) % count)]
    return [b.op(Bitcast, join(b, filled[at : at + count]), to=U32) for at in range(0, len(filled), count)]


def unpack(b: Builder, words: Sequence[Value], element: Scalar) -> list[Value]:
    if element.size == 8:
        return [b.op(Bitcast, join(b, words[at : at + 2]), to=element) for at in range(0, len(words), 2)]
    whole = vector(element, 4 // element.size) if element.size < 4 else element
    return [part for each in words for part in split(b, b.op(Bitcast, each, to=whole))]


def join(b: Builder, parts: Sequence[Value]) -> Value:
    """A vector, or the one scalar."""
    assert isinstance(parts[0].type, Scalar)
    return b.construct(vector(parts[0].type, len(parts)), parts) if len(parts) > 1 else parts[0]


def split(b: Builder, whole: Value) -> list[Value]:
    return b.parts(whole) or [whole]


def runs(slots: Iterable[Slot], count: int) -> dict[Slot, list[Slot]]:
    """The slots that each access takes, by the first of them."""
    return {slot: [(*slot[:-1], slot[-1] + at) for at in range(count)] for slot in slots if slot[-1] % count == 0}


def pack_slots(b: Builder, held: dict[Slot, Value], layout: Layout, element: Scalar) -> list[Value]:
    """A whole tile. Each run starts a word."""
    every = runs(layout.slots(), layout.joined(element)).values()
    return [word for run in every for word in pack(b, [held[slot] for slot in run])]


def count_of(layout: Layout, element: Scalar) -> int:
    """How many words that takes."""
    count = layout.joined(element)
    return len(layout.slots()) // count * -(-count * element.size // 4)


def unpack_slots(b: Builder, words: Sequence[Value], layout: Layout, element: Scalar) -> dict[Slot, Value]:
    every, held = runs(layout.slots(), layout.joined(element)).values(), dict[Slot, Value]()
    size = len(words) // len(every)
    for at, run in zip(range(0, len(words), size), every, strict=True):
        held.update(zip(run, unpack(b, words[at : at + size], element), strict=False))
    return held
