"""Builds instructions: it fits their operands to a form, shares what is computed twice, and hoists out of loops."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from loomc.backends.sass.architectures import ZERO, Architecture
from loomc.backends.sass.encodings import Kind, form_for
from loomc.backends.sass.fields import kind_of
from loomc.dialects import sass
from loomc.dialects.machine import (
    Const,
    CopyOp,
    Imm,
    Instruction,
    JumpOp,
    Label,
    LabelOp,
    Reg,
    ScopeOp,
    Source,
    reg_of,
    units_of,
)

WORD = 0xFFFFFFFF
#: Their first two sources may change places.
_COMMUTATIVE = {sass.Iadd3, sass.Iadd3Carry, sass.Iadd3X, sass.Imad, sass.ImadWide, sass.Imnmx, sass.Fadd, sass.Fmul}
_COMMUTATIVE |= {sass.Ffma, sass.Fmnmx, sass.Dadd, sass.Dmul, sass.Dfma}
#: The registers that may be kept through a loop for what is hoisted out of it.
_HOISTED = 16
#: The first uniform register that is free, and how many literals leave for parameters.
_FIRST_UNIFORM, _KEPT_UNIFORMS = 4, 12


@dataclass
class _Region:
    """Code that runs from its start, so that what it has computed can be used in the rest of it."""

    kind: str
    code: list[Instruction] = field(default_factory=list)
    #: What it has added to `Builder.known`.
    keys: list[Hashable] = field(default_factory=list)
    room: int = _HOISTED


class Builder:
    def __init__(self, architecture: Architecture) -> None:
        self.architecture = architecture
        #: The results that are available here, by what they are the results of.
        self.known: dict[Hashable, Any] = {}
        self._entry, self._regions = _Region("entry"), [_Region("body")]
        #: For each register, how deep the region is that sets it.
        self._depths: dict[int, int] = {}
        self._hoisted: set[Source] = set()
        #: The words that each tuple was gathered from.
        self._words: dict[Reg, Sequence[Source]] = {}
        self._registers = self._labels = 0
        self._uniforms = _FIRST_UNIFORM

    def finished(self) -> list[Instruction]:
        return [*self._entry.code, *self._regions[0].code]

    # Control flow.

    @contextmanager
    def region(self, kind: str = "arm") -> Iterator[None]:
        """Its `kind` is "loop", "arm" if it may be skipped, or "plain"."""
        self._regions.append(_Region(kind))
        yield
        done = self._regions.pop()
        self._regions[-1].code += done.code
        for key in done.keys:
            self.known.pop(key, None)

    @contextmanager
    def scope(self) -> Iterator[Label]:
        """Code after which a warp converges, and the label of its end."""
        end = self.label()
        self.append(ScopeOp.of((), [end]))
        yield end
        self.mark(end)

    @contextmanager
    def loop(self) -> Iterator[tuple[Label, Label]]:
        """The labels of a loop's start and of what follows it."""
        with self.region("loop"), self.scope() as end:
            self.mark(top := self.label())
            yield top, end

    def label(self) -> Label:
        self._labels += 1
        return Label(self._labels)

    def mark(self, label: Label) -> None:
        self.append(LabelOp.of((), [label]))

    def jump(self, label: Label, condition: Source | None = None, uniform: bool = False) -> None:
        if isinstance(condition, Reg):
            self.append(JumpOp.of((), [label], ("uniform",) * uniform, condition))
        elif condition != ZERO:
            self.append(JumpOp.of((), [label]))

    # Instructions.

    def append(self, op: Instruction) -> None:
        self._regions[-1].code.append(op)

    def remember(self, key: Hashable, value: object, depth: int = -1) -> None:
        self.known[key] = value
        self._regions[depth].keys.append(key)

    def fresh(self, width: int = 1, file: str = "r", depth: int | None = None) -> Reg:
        number = self._registers + -self._registers % width
        self._registers = number + width
        made = Reg(file, number, width)
        for unit in range(made.unit, made.unit + width):
            self._depths[unit] = len(self._regions) - 1 if depth is None else depth
        return made

    def changes(self, registers: Sequence[Reg]) -> None:
        """Says that the innermost loop writes some registers from before it, so that their uses stay in it."""
        self._depths |= dict.fromkeys(units_of(registers), len(self._regions) - 1)

    def emit(self, kind: Kind, defs: Sequence[Reg], *sources: Source, modifiers: tuple[str, ...] = ()) -> None:
        self.append(kind.of(defs, self._fitted(kind, sources, modifiers), modifiers))

    def make(
        self, kind: Kind, *sources: Source, modifiers: tuple[str, ...] = (), width: int = 1, file: str = "r"
    ) -> Reg:
        """The result of an instruction."""
        if not kind.is_speculatable:
            self.emit(kind, [made := self.fresh(width, file)], *sources, modifiers=modifiers)
            return made
        key = kind, sources, modifiers
        if key not in self.known:
            fitted = self._fitted(kind, sources, modifiers)
            depth, made = self._place(key, fitted, width, file)
            self._regions[depth].code.append(kind.of([made], fitted, modifiers))
        found: Reg = self.known[key]
        return found

    def _place(self, key: Hashable, sources: Sequence[Source], width: int, file: str) -> tuple[int, Reg]:
        """The region for a computation, which is outside the loops that have room for it, and its result."""
        regions, depth = self._regions, len(self._regions) - 1
        if regions[depth].kind == "loop" and file == "r":
            inputs = max([self._depths.get(unit, 0) for unit in units_of(sources)], default=0)
            # A source that was hoisted is likely to be needed no further.
            growth = width - sum(each.width for each in sources if each in self._hoisted)
            while depth > inputs and regions[depth].kind == "loop" and regions[depth].room >= growth:
                regions[depth].room -= growth
                depth -= 1
        made = self.fresh(width, file, depth)
        if depth < len(regions) - 1:
            self._hoisted.difference_update(sources)
            self._hoisted.add(made)
        self.remember(key, made, depth)
        return depth, made

    def _fitted(self, kind: Kind, given: Sequence[Source], modifiers: tuple[str, ...]) -> Sequence[Source]:
        """Puts as few sources in registers as it takes for some form to have them."""

        def fits(sources: Sequence[Source]) -> bool:
            return form_for(self.architecture.number, kind, modifiers, "".join(map(kind_of, sources))) is not None

        if fits(given):
            return given
        sources = [self._uniform_literal(each) if kind_of(each) == "W" else each for each in given]
        if kind in _COMMUTATIVE and kind_of(sources[0]) not in "RZ":
            sources[:2] = sources[1::-1]
        others = [at for at, each in enumerate(sources) if kind_of(each) not in "RZP"]
        for moved in sorted(range(1 << len(others)), key=int.bit_count):
            chosen = [at for bit, at in enumerate(others) if moved >> bit & 1]
            if fits([Reg("r", 0) if at in chosen else each for at, each in enumerate(sources)]):
                return [self.register(each) if at in chosen else each for at, each in enumerate(sources)]
        raise AssertionError(f"{kind.name} {modifiers} has no form for {given}")

    # Operands.

    def register(self, source: Source) -> Reg:
        if isinstance(source, Reg) and source.file != "U":
            return source
        if isinstance(source, Imm):
            return self._copied(self.words(source))
        return self._copied(self.words(source._replace(modifier="")))._replace(modifier=source.modifier)

    def words(self, source: Source) -> Sequence[Source]:
        if source.width == 1:
            return [source]
        if isinstance(source, Imm):
            return [Imm(source.value >> 32 * k & WORD) for k in range(source.width)]
        assert not source.modifier
        if isinstance(source, Const):
            return [Const(source.bank, source.offset + 4 * k) for k in range(source.width)]
        return self._words.get(source) or [source.part(k) for k in range(source.width)]

    def gather(self, words: Sequence[Source]) -> Source:
        """Some words as one operand."""
        first, width = words[0], len(words)
        if width == 1:
            return first
        literals = [each.value for each in words if isinstance(each, Imm)]
        if len(literals) == width:
            return Imm(sum(value << 32 * k for k, value in enumerate(literals)), width)
        if isinstance(first, Reg) and first.number % width == 0 and list(words) == [*map(first.part, range(width))]:
            return first.part(0, width)
        return self._copied(words)

    def _copied(self, words: Sequence[Source]) -> Reg:
        key = CopyOp, tuple(words)
        if key not in self.known:
            depth, made = self._place(key, words, len(words), "r")
            self._regions[depth].code += [CopyOp.of([made.part(k)], [each]) for k, each in enumerate(words)]
            self._words[made] = words
        found: Reg = self.known[key]
        return found

    def copy(self, target: Reg, source: Source) -> None:
        """`source` has no modifier, unless it is a predicate."""
        # A tuple is copied from itself, since the words that it was gathered from may have changed.
        is_tuple = isinstance(source, Reg) and source.width > 1
        parts = [reg_of(unit) for unit in units_of([source])] if is_tuple else self.words(source)
        for k, word in enumerate(parts):
            self.append(CopyOp.of([target.part(k)], [word]))

    # What is the same throughout a kernel.

    def _at_entry(self, key: Hashable, kind: Kind, made: Reg, *sources: Source, modifiers: tuple[str, ...] = ()) -> Reg:
        self._entry.code.append(kind.of([made], sources, modifiers))
        self.known[key] = made
        return made

    def _new_uniform(self, width: int, kept: int = 0) -> Reg | None:
        number = self._uniforms + -self._uniforms % width
        if number + width + kept > self.architecture.uniform_registers:
            return None
        self._uniforms = number + width
        return Reg("U", number, width)

    def special(self, name: str) -> Reg:
        return self.known.get(name) or self._at_entry(name, sass.S2r, self.fresh(depth=0), modifiers=(name,))

    def uniform(self, constant: Const) -> Reg | None:
        """A constant in uniform registers, if there are any left."""
        if constant not in self.known and (made := self._new_uniform(constant.width)):
            self._at_entry(constant, sass.Uldc, made, constant, modifiers=(str(32 * constant.width),))
        return self.known.get(constant)

    def constant(self, constant: Const) -> Source:
        if self.architecture.reads_constants:
            return constant
        size = (str(32 * constant.width),)
        return self.uniform(constant) or self.make(sass.Ldc, constant, ZERO, modifiers=size, width=constant.width)

    def shifted_constant(self, constant: Const, distance: int) -> Reg | None:
        """The lower word of a constant of two, after a shift to the right, if uniform registers can hold it."""
        key = constant, distance
        if key not in self.known and (whole := self.uniform(constant)) and (made := self._new_uniform(1)):
            self._at_entry(key, sass.Ushf, made, whole.part(0), Imm(distance), whole.part(1))
        return self.known.get(key)

    def _uniform_literal(self, literal: Source) -> Source:
        if literal.width == 2 and literal not in self.known and (made := self._new_uniform(2, _KEPT_UNIFORMS)):
            self._entry.code += [sass.Umov.of([made.part(k)], [word]) for k, word in enumerate(self.words(literal))]
            self.known[literal] = made
        if literal in self.known:
            found: Reg = self.known[literal]
            return found
        # Setting it again for each use is cheaper than keeping it.
        self.copy(made := self.fresh(literal.width), literal)
        return made
