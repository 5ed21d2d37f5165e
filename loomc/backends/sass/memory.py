"""The instructions that load, store and update memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from loomc.backends.ptx.memory import leaves, numbers
from loomc.backends.sass.architectures import STACK_POINTER, TABLES, ZERO, Architecture
from loomc.backends.sass.arithmetic import Arithmetic, Unsupported, literal, width_of
from loomc.backends.sass.builder import WORD
from loomc.backends.sass.fields import kind_of
from loomc.dialects import sass
from loomc.dialects.machine import Const, Imm, Reg, Source
from loomc.ir import BOOL, I32, U32, U64, Scalar, Type, constants, round_up, scalar_of

WIDEST = 16
#: A constant with more scalars and vectors than this is stored by a loop.
_MOST_STORES = 64
#: Every value is held in registers, so code grows with its scalars and vectors.
_MOST_LEAVES = 4096
#: An instruction holds an offset of less than this.
_REACH = 1 << 23
_LOADS = {"global": sass.Ldg, "constant": sass.LdgConstant, "shared": sass.Lds, "local": sass.Ldl}
_STORES = {"global": sass.Stg, "shared": sass.Sts, "local": sass.Stl}
#: Any other atomic update treats its operands as unsigned.
_TYPED_UPDATES = {("f", "add"): "F", ("i", "min"): "S", ("i", "max"): "S"}


class Place(NamedTuple):
    #: "global", "constant" for a buffer that nothing writes, "shared", "local" or "parameter".
    space: str
    #: It has two words in the first two spaces.
    base: Source
    offset: int = 0

    def after(self, distance: int) -> Place:
        return Place(self.space, self.base, self.offset + distance)


def scalars(type_: Type) -> list[Scalar]:
    if isinstance(type_, Scalar):
        return [type_]
    _check_size(type_)
    return [scalar_of(leaf) for leaf, _ in leaves(type_) for _ in range(leaf.count or 1)]


def _check_size(type_: Type) -> None:
    if type_.leaves > _MOST_LEAVES:
        raise Unsupported(f"a whole value of more than {_MOST_LEAVES} scalars and vectors")


def literals(type_: Type, value: Any) -> list[Source]:
    _check_size(type_)
    return [literal(scalar, number) for scalar, number, _ in numbers(type_, value)]


class Tables:
    """A module's constants that are in memory."""

    def __init__(self) -> None:
        self.raw = bytearray()
        self._offsets: dict[tuple[Type, object], int] = {}

    def offset_of(self, type_: Type, value: Any) -> int:
        key = type_, constants.key(value)
        if key not in self._offsets:
            start = self._offsets[key] = len(self.raw)
            self.raw += bytes(round_up(type_.size, WIDEST))
            for scalar, number, at in numbers(type_, value, start) if value != constants.ZERO else ():
                self.raw[at : at + scalar.size] = constants.to_bytes(U32 if scalar is BOOL else scalar, number)
        return self._offsets[key]


def _size_name(scalar: Scalar, count: int = 1) -> tuple[str]:
    return (f"{'S' if scalar.kind == 'i' else 'U'}{scalar.bits}" if scalar.bits < 32 else str(scalar.bits * count),)


class Memory(Arithmetic):
    def __init__(self, architecture: Architecture, tables: Tables, aligned: bool) -> None:
        """`aligned` says that buffers start at multiples of 16 bytes."""
        super().__init__(architecture)
        self._tables, self._aligned = tables, aligned
        self.frame_bytes = 0
        self._descriptor = (self.uniform(Const(0, at, 2)) if (at := architecture.descriptor) else None) or ZERO

    def variable(self, type_: Type) -> Place:
        place = Place("local", STACK_POINTER, self.frame_bytes)
        self.frame_bytes += round_up(type_.size, WIDEST)
        return place

    def table(self, type_: Type, value: Any) -> Place:
        """It is a buffer, since lanes that read different addresses of a bank take turns."""
        return Place("constant", Const(TABLES, 0, 2), self._tables.offset_of(type_, value))

    def indexed(self, place: Place, index: Source, stride: int, signed: bool = False) -> Place:
        if place.base.width == 1:
            return place._replace(base=self.multiply_add(index, Imm(stride), place.base))
        return place._replace(base=self.wide_product(I32 if signed else U32, index, Imm(stride), self._base(place)))

    def _base(self, place: Place) -> Source:
        return self.constant(place.base) if isinstance(place.base, Const) else place.base

    def resolved(self, place: Place) -> Place:
        """With a base that an instruction can take."""
        if not -_REACH < place.offset < _REACH - WIDEST:
            t = U64 if place.base.width == 2 else U32
            place = Place(place.space, self.compute("add", t, self._base(place), literal(t, place.offset)))
        return place if place.base == ZERO else place._replace(base=self.register(self._base(place)))

    def _address(self, place: Place, described: bool = True) -> list[Source]:
        _, base, offset = self.resolved(place)
        return [base, *[self._descriptor] * (base.width == 2 and described), Imm(offset & WORD)]

    def _runs(self, type_: Type, place: Place) -> Iterator[tuple[Scalar, int, Place]]:
        """The accesses that cover a value: the scalar of each, how many of those it has, and its place."""
        _check_size(type_)
        joined = place.space != "parameter" and (self._aligned or place.base.width == 1)
        for leaf, offset in leaves(type_):
            scalar, left = scalar_of(leaf), leaf.count or 1
            while left:
                count = min(2 if left == 3 else left, WIDEST // scalar.size) if joined and scalar.bits >= 32 else 1
                yield scalar, count, place.after(offset)
                left, offset = left - count, offset + count * scalar.size

    def load(self, type_: Type, place: Place) -> list[Source]:
        found: list[Source] = []
        for scalar, count, at in self._runs(type_, place):
            width, size = width_of(scalar), _size_name(scalar, count)
            lanes: list[Source]
            if place.space != "parameter":
                whole = self.make(_LOADS[place.space], *self._address(at), modifiers=size, width=width * count)
                lanes = [whole.part(k * width, width) for k in range(count)]
            elif at.base == ZERO and scalar.bits >= 32:
                lanes = [self.constant(Const(0, at.offset, width))]
            else:
                index, start = (
                    (at.base, at.offset) if 0 <= at.offset < 1 << 15 else (self.add(at.base, Imm(at.offset & WORD)), 0)
                )
                lanes = [self.make(sass.Ldc, Const(0, start, width), index, modifiers=size, width=width)]
            found += [self.test("NE", U32, each, ZERO) for each in lanes] if scalar is BOOL else lanes
        return found

    def store(self, type_: Type, place: Place, value: Sequence[Source]) -> None:
        rest = iter(value)
        for scalar, count, at in self._runs(type_, place):
            lanes = [
                self.select(U32, each, Imm(1), ZERO) if scalar is BOOL else self.plain(each)
                for each in islice(rest, count)
            ]
            data = lanes[0] if count == 1 else self.gather([word for each in lanes for word in self.words(each)])
            self.emit(
                _STORES[place.space], [], *self._address(at), self._data(data), modifiers=_size_name(scalar, count)
            )

    def _data(self, data: Source) -> Source:
        return data if data == Imm(0, data.width) else self.register(self.plain(data))

    def initialize(self, type_: Type, place: Place, value: Any) -> None:
        if type_.leaves <= _MOST_STORES:
            self.store(type_, place, literals(type_, value))
            return
        step = min(type_.align, WIDEST if self._aligned or place.base.width == 1 else 4)
        size, width = (f"U{8 * step}" if step < 4 else str(8 * step),), max(step // 4, 1)
        self.copy(start := self.fresh(), ZERO)
        with self.loop() as (top, _):
            done = self.varying(start)
            data: Source = Imm(0, width)
            if value:
                source = self._address(self.indexed(self.table(type_, value), done, 1))
                data = self.make(sass.LdgConstant, *source, modifiers=size, width=width)
            self.emit(_STORES[place.space], [], *self._address(self.indexed(place, done, 1)), data, modifiers=size)
            following = self.add(done, Imm(step))
            goes_on = self.test("LT", U32, following, Imm(type_.size))
            self.copy(start, following)
            self.jump(top, goes_on, uniform=True)

    def varying(self, variable: Source) -> Reg:
        """The value that a register has in this iteration of a loop which changes it."""
        self.copy(made := self.fresh(variable.width, "p" if kind_of(variable) == "P" else "r"), variable)
        return made

    def fence(self, scope: str) -> None:
        self.emit(sass.Membar, [], modifiers=("GPU" if scope == "device" else "CTA",))
        if scope == "device":
            for kind in (sass.Errbar, *[sass.Cgaerrbar] * (self.architecture.number >= 90), sass.Cctl):
                self.emit(kind, [])

    def atomic(
        self, operation: str, t: Scalar, place: Place, operands: Sequence[Source], is_used: bool
    ) -> list[Source]:
        """A relaxed one. It gives the old value, if that `is_used`."""
        is_shared, width, size = place.space == "shared", width_of(t), _size_name(t)
        if operation == "sub":
            operation, operands = "add", [self.compute("neg", t, *operands)]
        data = [*map(self._data, operands)]
        if operation == "load":
            kind = sass.LdsStrong if is_shared else sass.LdgStrong
            self.append(kind.of([loaded := self.fresh(width)], self._address(place), size))
            return [loaded]
        if operation == "store":
            self.emit(sass.Sts if is_shared else sass.StgStrong, [], *self._address(place), *data, modifiers=size)
            return []
        if operation == "compare_exchange":
            kind = sass.AtomsCas if is_shared else sass.AtomgCas
            return [self.make(kind, *self._address(place, described=False), *data, modifiers=size, width=width)]
        if t.bits < 32 or (t.kind == "f" and operation not in ("add", "exchange")):
            raise Unsupported
        if is_shared and operation != "exchange" and (t.kind == "f" or width == 2):
            return [self._by_exchanges(operation, t, place, data[0])]
        letter = _TYPED_UPDATES.get((t.kind, operation), "U")
        modifiers = "EXCH" if operation == "exchange" else operation.upper(), f"{letter}{t.bits}"
        if is_used or operation == "exchange":
            kind = sass.Atoms if is_shared else sass.Atomg
            return [self.make(kind, *self._address(place), *data, modifiers=modifiers, width=width)]
        self.emit(sass.Reds if is_shared else sass.Red, [], *self._address(place), *data, modifiers=modifiers)
        return [Imm(0, width)]

    def _by_exchanges(self, operation: str, t: Scalar, place: Place, operand: Source) -> Source:
        """In each iteration some lane succeeds, so the loop ends."""
        self.copy(seen := self.fresh(width_of(t)), *self.atomic("load", t, place, [], True))
        with self.loop() as (top, _):
            expected = self.varying(seen)
            (old,) = self.atomic(
                "compare_exchange", t, place, [expected, self.compute(operation, t, expected, operand)], True
            )
            has_failed = self.test("NE", U64 if t.bits == 64 else U32, old, expected)
            self.copy(seen, old)
            self.jump(top, has_failed)
        return seen
