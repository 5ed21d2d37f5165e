"""Where values live, and the loads and stores that move them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from loomc.backends.ptx.code import BITS, NARROW, Code, braced
from loomc.ir import BOOL, F16, U32, U64, Scalar, Struct, Type, constants, scalar_of
from loomc.ir.tiles import Fragment

#: An aggregate with more scalars and vectors than this stays in memory, so that code does not grow with it.
_MOST_LEAVES = 64
WIDEST = 16


class Place(NamedTuple):
    #: "global", "global.nc", "param", "shared" or "local". Addresses in the last two have 32 bits.
    space: str
    #: A register or a variable's name.
    base: str
    offset: int = 0

    def __str__(self) -> str:
        return f"[{self.base}+{self.offset}]" if self.offset else f"[{self.base}]"

    def after(self, distance: int) -> Place:
        return Place(self.space, self.base, self.offset + distance)

    @property
    def width(self) -> Scalar:
        return U32 if self.space in ("shared", "local") else U64


#: A value: the operands that hold its scalars in order, or if it is large, the memory that does.
Held = list[str] | Place


def is_large(type_: Type) -> bool:
    return type_.leaves > _MOST_LEAVES


def leaves(type_: Type, offset: int = 0) -> Iterator[tuple[Type, int]]:
    """Its scalars and vectors, with their offsets."""
    if type_.is_aggregate:
        for index in range(type_.count):
            yield from leaves(type_.part(index), offset + type_.offset(index))
    else:
        yield type_, offset


def scalars(type_: Type) -> list[Scalar]:
    if isinstance(type_, Scalar):
        return [type_]
    if isinstance(type_, Fragment):
        # An operand of f16 has the registers that Volta needs for holding each element twice.
        word, is_doubled = U64 if type_.element.size == 8 else U32, type_.element is F16 and type_.role != "accumulator"
        return [word] * (8 if is_doubled else type_.size // word.size)
    return [scalar_of(leaf) for leaf, _ in leaves(type_) for _ in range(leaf.count or 1)]


def numbers(type_: Type, value: Any, offset: int = 0) -> Iterator[tuple[Scalar, Any, int]]:
    """The scalars of a constant, with their offsets."""
    if isinstance(type_, Scalar):
        yield type_, value, offset
    else:
        for index in range(type_.count):
            yield from numbers(type_.part(index), constants.part(type_, value, index), offset + type_.offset(index))


class Tables:
    """A module's constants that are in memory."""

    def __init__(self) -> None:
        self.declarations: list[str] = []
        self._places: dict[tuple[Type, object], Place] = {}

    def declare(self, declaration: str) -> None:
        if declaration not in self.declarations:
            self.declarations.append(declaration)

    def place(self, type_: Type, value: Any) -> Place:
        """They are global, since invocations that read different addresses of `.const` take turns."""
        key = type_, constants.key(value)
        if key not in self._places:
            name, raw = f"$table{len(self._places)}", bytearray(-(-type_.size // 4) * 4)
            for scalar, number, at in numbers(type_, value) if value != constants.ZERO else ():
                raw[at : at + scalar.size] = constants.to_bytes(U32 if scalar is BOOL else scalar, number)
            words = f" = {{{', '.join(map(str, memoryview(raw).cast('I')))}}}" if any(raw) else ""
            self.declarations.append(f".global .align {WIDEST} .u32 {name}[{len(raw) // 4}]{words};\n")
            self._places[key] = Place("global.nc", name)
        return self._places[key]


class Memory:
    def __init__(self, c: Code, tables: Tables, aligned: bool) -> None:
        self.c, self.tables, self._aligned = c, tables, aligned
        self.local_bytes = 0

    def variable(self, space: str, type_: Type, align: int = 0) -> Place:
        name = self.c.name(f"${space}")
        self.c.declarations.append(f"  .{space} .align {max(WIDEST, align)} .b8 {name}[{type_.size}];")
        self.local_bytes += type_.size * (space == "local")
        return Place(space, name)

    def fresh(self, type_: Type) -> Held:
        return self.variable("local", type_) if is_large(type_) else [self.c.register(t) for t in scalars(type_)]

    def constant(self, type_: Type, value: Any) -> Held:
        if is_large(type_):
            return self.tables.place(type_, value)
        if isinstance(type_, Fragment):
            return [self.c.once(f"mov.{BITS[each]}", each, "0") for each in scalars(type_)]
        return [self.c.constant(scalar, number) for scalar, number, _ in numbers(type_, value)]

    def part(self, type_: Type, whole: Held, index: int) -> Held:
        part = type_.part(index)
        if isinstance(whole, Place):
            place = whole.after(type_.offset(index))
            return place if is_large(part) else self.load(part, place)
        count = len(scalars(part))
        start = sum(len(scalars(type_.part(i))) for i in range(index)) if isinstance(type_, Struct) else index * count
        return whole[start : start + count]

    def join(self, type_: Type, parts: Sequence[Held]) -> Held:
        if not is_large(type_):
            return [operand for part in parts if not isinstance(part, Place) for operand in part]
        place = self.variable("local", type_)
        for index, part in enumerate(parts):
            self.store(type_.part(index), place.after(type_.offset(index)), part)
        return place

    def assign(self, type_: Type, target: Held, source: Held) -> None:
        if isinstance(target, Place):
            self.store(type_, target, source)
        else:
            assert not isinstance(source, Place)
            for scalar, register, operand in zip(scalars(type_), target, source, strict=True):
                self.c.move(scalar, register, operand)

    def load(self, type_: Type, place: Place) -> Held:
        found = self.fresh(type_)
        if isinstance(found, Place):
            self.store(type_, found, place)
        else:
            self.load_into(found, type_, place)
        return found

    def load_into(self, registers: list[str], type_: Type, place: Place, guard: str | None = None) -> None:
        c = self.c
        for scalar, suffix, at, lanes in self._runs(type_, place, registers):
            words = [c.register(U32) for _ in lanes] if scalar is BOOL else lanes
            c.put(f"ld.{suffix}", braced(words), str(at), guard=guard)
            for flag, word in zip(lanes, words, strict=True) if scalar is BOOL else ():
                c.put("setp.ne.u32", flag, word, 0)

    def store(self, type_: Type, place: Place, value: Held, guard: str | None = None) -> None:
        c = self.c
        if isinstance(value, Place):
            self._repeat(type_, place, value)
            return
        for scalar, suffix, at, lanes in self._runs(type_, place, value):
            words = [c.select(U32, flag, 1, 0) for flag in lanes] if scalar is BOOL else lanes
            c.put(f"st.{suffix}", str(at), braced(words), guard=guard)

    def initialize(self, type_: Type, place: Place, value: Any) -> None:
        if is_large(type_) and not value:
            self._repeat(type_, place, None)
        else:
            self.store(type_, place, self.constant(type_, value))

    def address(self, place: Place) -> str:
        """A register with its base."""
        named = not place.base.startswith("%")
        return self.c.once(f"mov.u{place.width.bits}", place.width, place.base) if named else place.base

    def _runs(self, type_: Type, place: Place, operands: list[str]) -> Iterator[tuple[Scalar, str, Place, list[str]]]:
        """The accesses that cover a value: each one's scalar, the end of its instruction, its place and its lanes."""
        rest = iter(operands)
        joined = self._aligned or not place.space.startswith("global")
        for leaf, offset in leaves(type_):
            scalar, left = scalar_of(leaf), leaf.count or 1
            name = NARROW.get(scalar) or BITS[U32 if scalar is BOOL else scalar]
            while left:
                count = min(2 if left == 3 else left, WIDEST // scalar.size) if joined else 1
                suffix = f"{place.space}{f'.v{count}' * (count > 1)}.{name}"
                yield scalar, suffix, place.after(offset), list(islice(rest, count))
                left, offset = left - count, offset + count * scalar.size

    def _repeat(self, type_: Type, target: Place, source: Place | None) -> None:
        """A loop that copies a value's bytes, or zeroes them. Only scalars and vectors go to and from buffers."""
        c, step, top = self.c, min(type_.align, WIDEST), self.c.label()
        lanes, bits = max(1, step // 4), min(step, 4) * 8
        suffix = f"{f'.v{lanes}' * (lanes > 1)}.b{bits}"
        done = c.logic("mov", U32, 0)
        c.mark(top)

        def at(place: Place) -> str:
            distance = done if place.width is U32 else c.make("cvt.u64.u32", U64, done)
            return str(place._replace(base=c.do("add", place.width, self.address(place), distance)))

        words = braced([c.logic("mov", U32, 0) for _ in range(lanes)])
        if source:
            c.put(f"ld.{source.space}{suffix}", words, at(source))
        c.put(f"st.{target.space}{suffix}", at(target), words)
        c.put("add.u32", done, done, step)
        c.put("bra", top, guard=c.test("lt", U32, done, type_.size))
