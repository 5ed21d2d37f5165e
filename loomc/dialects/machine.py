"""The `machine` dialect: what the instructions of every instruction set have in common.

A function is one flat list of instructions with labels, and is not in SSA form, so an instruction names its registers
in a property rather than as xDSL operands. Its text is a line of assembly:

    sass.ldg<"@!p3? .64 r4:2 = r2:2, U4:2, 0x10 ; stall=1 writes=2 waits=5">

That is a guard, the modifiers, the results, the sources and the schedule, less the parts that it lacks. The question
mark says that the results keep their old values where the guard is false. Without it they are undefined there.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

from loomc.ir import Block, Op, Property, Props, Terminator, VerifyException
from loomc.support.diagnostics import Span


class Reg(NamedTuple):
    """Some adjacent registers, which start at a multiple of their count.

    The file is one letter, and is virtual if that is in lower case. A virtual file has no end, but is otherwise like
    a physical one, so `r5` is the upper half of `r4:2`.
    """

    file: str
    number: int
    width: int = 1
    #: How a source is changed as it is read: "-", "|" for its magnitude, "-|", "~", or "!" for a predicate.
    modifier: str = ""

    def __str__(self) -> str:
        return f"{self.modifier}{self.file}{self.number}{_width_text(self.width)}"

    def part(self, start: int, width: int = 1) -> Reg:
        return Reg(self.file, self.number + start, width)

    def inverted(self) -> Reg:
        return Reg(self.file, self.number, 1, "" if self.modifier else "!")

    @property
    def unit(self) -> int:
        """A number for its first register that no other file has. Analyses work on these."""
        return ord(self.file) << 24 | self.number


class Imm(NamedTuple):
    """A literal, as unsigned bits. A predicate's is 0 or 1."""

    value: int
    width: int = 1

    def __str__(self) -> str:
        return f"{self.value:#x}{_width_text(self.width)}"


class Const(NamedTuple):
    """Words of a bank of constants, at an offset in bytes."""

    bank: int
    offset: int
    width: int = 1
    modifier: str = ""

    def __str__(self) -> str:
        return f"{self.modifier}c[{self.bank}][{self.offset:#x}]{_width_text(self.width)}"


class Label(NamedTuple):
    number: int

    def __str__(self) -> str:
        return f"${self.number}"


Source = Reg | Imm | Const
Operand = Source | Label


def reg_of(unit: int, width: int = 1, modifier: str = "") -> Reg:
    return Reg(chr(unit >> 24), unit & 0xFFFFFF, width, modifier)


def units_of(operands: Iterable[Operand]) -> list[int]:
    found: list[int] = []
    for each in operands:
        if type(each) is Reg:
            first = ord(each[0]) << 24 | each[1]
            found += (first,) if each[2] == 1 else range(first, first + each[2])
    return found


def _width_text(width: int) -> str:
    return f":{width}" * (width > 1)


_LINE = re.compile(r"(?:@(!?\w+)(\?)? ?)?((?:\.\w+)*) ?(?:([^=;]+) = ?)?([^;]*?)(?: ?; (.*))?")
_OPERAND = re.compile(r"(-?\|?|~|!)(?:([A-Za-z])(\d+)|c\[(\d+)\]\[(0x[0-9a-f]+)\]|(0x[0-9a-f]+|\d+))(?::([124]))?")
#: The fields of a schedule, by their names in the text.
_SCHEDULE = {"stall": "stall", "writes": "write_board", "reads": "read_board", "waits": "waits", "reuse": "reuse"}


def _parse_operand(text: str) -> Operand:
    if re.fullmatch(r"\$\d+", text):
        return Label(int(text[1:]))
    if not (found := _OPERAND.fullmatch(text)):
        raise ValueError(text)
    modifier, file, number, bank, offset, literal, width = found.groups()
    if file:
        return Reg(file, int(number), int(width or 1), modifier)
    if bank:
        return Const(int(bank), int(offset, 0), int(width or 1), modifier)
    return Imm(int(literal, 0), int(width or 1))


class Instruction(Op):
    """One instruction. Its class says all that the passes over machine code need to know of its meaning."""

    text: Property[str] = Property(str, "", positional=True)

    #: The functional unit that runs it, which is its row in a table of latencies.
    unit: ClassVar[str] = "alu"
    #: The kinds of memory, or other state, that it reads, and those that it writes.
    loads: ClassVar[tuple[str, ...]] = ()
    stores: ClassVar[tuple[str, ...]] = ()
    #: Whether its effect depends on which invocations of a subgroup run it together.
    is_collective: ClassVar[bool] = False
    #: Whether it may run where the source would not have run it.
    is_speculatable: ClassVar[bool] = False

    defs: tuple[Reg, ...] = ()
    sources: tuple[Operand, ...] = ()
    modifiers: tuple[str, ...] = ()
    guard: Reg | None = None
    #: Whether its results keep their old values where its guard is false.
    merges = False
    #: The units of its guard and its sources, and those of its results.
    reads: Sequence[int] = ()
    writes: Sequence[int] = ()

    #: The cycles until the next instruction may issue. It is 0 until the code is scheduled.
    stall = 0
    #: The scoreboards that stay busy until it has written its results, and until it has read its sources.
    write_board: int | None = None
    read_board: int | None = None
    #: A bit for each scoreboard that it waits for, and one for each source that stays in the operand cache.
    waits = 0
    reuse = 0

    @classmethod
    def of(
        cls,
        defs: Sequence[Reg] = (),
        sources: Sequence[Operand] = (),
        modifiers: tuple[str, ...] = (),
        guard: Reg | None = None,
    ) -> Instruction:
        made = cls()
        made.modifiers = modifiers
        made.set_operands(defs, sources, guard)
        return made

    def set_operands(self, defs: Sequence[Reg], sources: Sequence[Operand], guard: Reg | None) -> None:
        self.defs, self.sources, self.guard = tuple(defs), tuple(sources), guard
        self.reads, self.writes = units_of((*sources, guard) if guard else sources), units_of(defs)

    def rename(self, units: dict[int, int]) -> None:
        """Replace some registers. All those of one operand must stay adjacent."""

        def renamed(operand: Any) -> Any:
            if type(operand) is Reg and (new := units.get(ord(operand[0]) << 24 | operand[1])):
                return Reg(chr(new >> 24), new & 0xFFFFFF, operand[2], operand[3])
            return operand

        self.set_operands([*map(renamed, self.defs)], [*map(renamed, self.sources)], renamed(self.guard))

    @property
    def label(self) -> Label:
        """The one that it names or goes to."""
        found = self.sources[-1]
        assert isinstance(found, Label)
        return found

    def assembly(self) -> str:
        words = [f"@{self.guard}{'?' * self.merges}"] if self.guard else []
        words += ["".join(f".{each}" for each in self.modifiers)]
        words += [", ".join(map(str, self.defs)) + " ="] if self.defs else []
        words += [", ".join(map(str, self.sources))]
        fields = ((key, getattr(self, name), getattr(Instruction, name)) for key, name in _SCHEDULE.items())
        schedule = [f"{key}={value}" for key, value, default in fields if value != default]
        return " ".join(filter(None, [*words, *([";", *schedule] if schedule else [])]))

    @property
    def props(self) -> Props:
        return (text,) if (text := self.assembly()) else ()

    @props.setter
    def props(self, new: Props) -> None:
        if not new:
            return
        if not (found := _LINE.fullmatch(new[0])):
            raise ValueError(new[0])
        guard, merges, modifiers, defs, sources, schedule = found.groups("")
        parsed: list[Any] = [
            [*map(_parse_operand, each.split(", "))] if each else [] for each in (defs, sources, guard)
        ]
        self.set_operands(parsed[0], parsed[1], parsed[2][0] if guard else None)
        self.modifiers, self.merges = tuple(modifiers.split(".")[1:]), bool(merges)
        for key, value in (each.split("=") for each in schedule.split()):
            setattr(self, _SCHEDULE[key], int(value))

    def check(self) -> None:
        self.expect_types([], [])
        self.expect(all(isinstance(each, Reg) for each in (*self.defs, *filter(None, [self.guard]))), "needs registers")
        for each in (*self.defs, *self.sources):
            if isinstance(each, Reg) and each.number % each.width:
                raise VerifyException(f"has the misaligned registers {each}")


class LabelOp(Instruction):
    """A place that jumps go to."""

    name = "machine.label"


class ScopeOp(Instruction):
    """The invocations that are together here are to be together again at a label, but for those that jump past it.

    Scopes nest, and no jump enters one.
    """

    name = "machine.scope"


class JumpOp(Instruction):
    """Goes to a label. The modifier `uniform` says that its guard is the same throughout a subgroup."""

    name = "machine.jump"
    unit = "branch"


class ExitOp(Instruction):
    """Ends the invocation."""

    name = "machine.exit"
    unit = "branch"


class CopyOp(Instruction):
    """Sets one register, of any file."""

    name = "machine.copy"
    is_speculatable = True


class EndOp(Terminator):
    """Stands after a function's last instruction."""

    name = "machine.end"


class FuncOp(Op):
    """A kernel as machine code."""

    name = "machine.func"
    is_top_level = has_regions = True
    symbol: Property[str] = Property(str, key="name")
    #: The name of its instruction set.
    isa: Property[str] = Property(str)
    workgroup_size: Property[tuple[int, ...]] = Property(tuple, (1, 1, 1))
    workgroup_bytes: Property[int] = Property(int, 0)
    #: The memory that each invocation has to itself, for arrays and for spills.
    frame_bytes: Property[int] = Property(int, 0)
    #: The size of each parameter of its launch.
    parameters: Property[tuple[int, ...]] = Property(tuple, ())
    #: The registers that the scheduler has planned for, and after allocation, those that it uses.
    registers: Property[int] = Property(int, 0)

    _next_register = 0

    @classmethod
    def of(cls, code: Iterable[Instruction], span: Span | None = None, **properties: Any) -> FuncOp:
        made = cls(props=cls.props_of(**properties), blocks=[Block()], span=span)
        made.code = list(code)
        return made

    @property
    def code(self) -> list[Instruction]:
        found: list[Any] = self.blocks[0].contents()
        return found[:-1]

    @code.setter
    def code(self, new: list[Instruction]) -> None:
        self.set_blocks([block := Block()])
        for each in (*new, EndOp()):
            block.insert(each)

    def fresh(self, file: str, width: int = 1) -> Reg:
        """Virtual registers that its code does not use yet."""
        if not self._next_register:
            used = (unit & 0xFFFFFF for each in self.code for unit in (*each.reads, *each.writes))
            self._next_register = (max(used, default=0) | 3) + 1
        number = self._next_register + -self._next_register % width
        self._next_register = number + width
        return Reg(file, number, width)

    def check(self) -> None:
        self.expect(len(self.blocks) == 1, "needs one region")
        self.expect(all(isinstance(each, Instruction) for each in self.code), "can hold only instructions")
        labels = [each.sources for each in self.code if isinstance(each, LabelOp)]
        self.expect(len(set(labels)) == len(labels), "has a label twice")
        named = {each.sources for each in self.code if isinstance(each, (JumpOp, ScopeOp))}
        self.expect(named.issubset(labels), "lacks a label that it names")


OPS: tuple[type[Op], ...] = (LabelOp, ScopeOp, JumpOp, ExitOp, CopyOp, EndOp, FuncOp)
