"""The kinds of field in an instruction's 128 bits. Each encodes, decodes and prints one operand or modifier."""

from __future__ import annotations

import struct
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any

from loomc.dialects.machine import Const, Imm, Label, Operand, Reg

#: The number of each file's constant register, which is all ones, and its names.
_LAST = {"R": 255, "U": 63, "P": 7, "B": 15}
_NAMES = {"R": ("R", "RZ"), "U": ("UR", "URZ"), "P": ("P", "PT"), "B": ("B", "")}
#: The registers that a value takes, by the modifier that names its type or its size.
_WIDTHS = {"64": 2, "U64": 2, "S64": 2, "F64": 2, "128": 4}


def kind_of(operand: Operand) -> str:
    """A register's file, or else Z for zero, I for another word, D for a literal whose lower word is zero, W for any
    other of two words, C for a constant and L for a label.
    """
    if type(operand) is Reg:
        return operand.file.upper()
    if type(operand) is Imm:
        return "Z" if not operand.value else "I" if operand.width == 1 else "W" if operand.value & 0xFFFFFFFF else "D"
    return "C" if type(operand) is Const else "L"


class Choice:
    """A modifier. Each name has its bits, and `NAME=TEXT` is one that NVIDIA's syntax spells otherwise or omits."""

    def __init__(self, at: int, names: str | dict[str, int]) -> None:
        """A string lists the names of 0, 1 and so on, with a dash for each number that has none."""
        values = (
            {name: value for value, name in enumerate(names.split()) if name != "-"}
            if isinstance(names, str)
            else names
        )
        self.bits = {name.partition("=")[0]: value << at for name, value in values.items()}
        self.spellings = {name.partition("=")[0]: name.rpartition("=")[2] for name in values}
        self.names = {bits: name for name, bits in self.bits.items()}
        self.mask = reduce(or_, self.bits.values())


class Field(ABC):
    #: The kinds of operand that it takes, as `kind_of` names them.
    kinds: str

    @property
    @abstractmethod
    def mask(self) -> int: ...

    @abstractmethod
    def encode(self, operand: Any) -> int: ...

    @abstractmethod
    def decode(self, word: int, modifiers: Sequence[str]) -> Operand: ...

    @abstractmethod
    def text(self, operand: Any) -> str: ...


@dataclass(frozen=True)
class _Modifiable(Field):
    at: int
    #: The registers that it takes. A string is the position of the modifier that says.
    width: int | str = 1
    #: Each modifier that it can have, with its bit.
    signs: tuple[tuple[str, int], ...] = ()

    def _width(self, modifiers: Sequence[str]) -> int:
        return self.width if isinstance(self.width, int) else _WIDTHS.get(modifiers[int(self.width)], 1)

    def _sign_bits(self, modifier: str) -> int:
        bits = dict(self.signs)
        return sum(1 << bits[each] for each in modifier)

    def _modifier(self, word: int) -> str:
        return "".join([name for name, bit in self.signs if word >> bit & 1])

    @staticmethod
    def _signed(name: str, modifier: str) -> str:
        return modifier + name + "|" * ("|" in modifier)


@dataclass(frozen=True)
class Register(_Modifiable):
    file: str = "R"

    @property
    def kinds(self) -> str:  # type: ignore[override]
        return {"R": "RZ", "P": "PZI"}.get(self.file, self.file)

    @property
    def mask(self) -> int:
        return _LAST[self.file] << self.at | sum(1 << bit for _, bit in self.signs)

    def encode(self, operand: Reg | Imm) -> int:
        if isinstance(operand, Imm):
            return _LAST[self.file] << self.at | self._sign_bits("!" * (self.file == "P" and not operand.value))
        assert operand.file == self.file and operand.number + operand.width <= _LAST[self.file] + (self.file == "B")
        return operand.number << self.at | (self._sign_bits(operand.modifier) if operand.modifier else 0)

    def decode(self, word: int, modifiers: Sequence[str]) -> Operand:
        number, modifier = word >> self.at & _LAST[self.file], self._modifier(word)
        if number == _LAST[self.file] and self.file != "B":
            return Imm(int(self.file == "P" and not modifier), self._width(modifiers))
        return Reg(self.file, number, self._width(modifiers), modifier)

    def text(self, operand: Reg | Imm) -> str:
        prefix, constant = _NAMES[self.file]
        if isinstance(operand, Imm):
            return "!" * (self.file == "P" and not operand.value) + constant
        return self._signed(f"{prefix}{operand.number}", operand.modifier)


@dataclass(frozen=True)
class Constant(_Modifiable):
    kinds = "C"

    @property
    def mask(self) -> int:
        return (1 << 21) - 1 << self.at | sum(1 << bit for _, bit in self.signs)

    def encode(self, operand: Const) -> int:
        assert 0 <= operand.offset < 1 << 16
        return (operand.bank << 16 | operand.offset) << self.at | self._sign_bits(operand.modifier)

    def decode(self, word: int, modifiers: Sequence[str]) -> Operand:
        return Const(word >> self.at + 16 & 31, word >> self.at & 0xFFFF, self._width(modifiers), self._modifier(word))

    def text(self, operand: Const) -> str:
        return self._signed(f"c[{operand.bank:#x}][{operand.offset:#x}]", operand.modifier)


@dataclass(frozen=True)
class Literal(Field):
    """A word, in runs of bits that each have a position and a size, from the lowest. An f64 has only its upper word."""

    runs: tuple[tuple[int, int], ...]
    type: str = "unsigned"

    @property
    def kinds(self) -> str:  # type: ignore[override]
        return "DZ" if self.type == "f64" else "IZ"

    @property
    def mask(self) -> int:
        return sum((1 << size) - 1 << at for at, size in self.runs)

    def _scattered(self, value: int) -> int:
        word = 0
        for at, size in self.runs:
            word |= (value & (1 << size) - 1) << at
            value >>= size
        return word

    def _gathered(self, word: int) -> int:
        value = bits = 0
        for at, size in self.runs:
            value |= (word >> at & (1 << size) - 1) << bits
            bits += size
        return value - (value >> bits - 1 << bits) if self.type == "signed" else value

    def encode(self, operand: Imm) -> int:
        value = operand.value >> 32 if self.type == "f64" else operand.value
        word = self._scattered(value)
        assert self._gathered(word) & 0xFFFFFFFF == value, f"{operand} does not fit its field"
        return word

    def decode(self, word: int, modifiers: Sequence[str]) -> Operand:
        value = self._gathered(word) & 0xFFFFFFFF
        return Imm(value << 32, 2) if self.type == "f64" else Imm(value)

    def text(self, operand: Imm) -> str:
        if self.type in ("f32", "f64"):
            number = struct.unpack(
                "<f" if self.type == "f32" else "<d", operand.value.to_bytes(int(self.type[1:]) // 8, "little")
            )
            return repr(number[0])
        return hex(operand.value - (operand.value >> 31 << 32) * (self.type == "signed"))


@dataclass(frozen=True)
class Distance(Literal):
    """The words of 32 bits from the next instruction to a label. Here the label's number counts whole instructions."""

    type: str = "signed"
    kinds = "L"

    def encode(self, operand: Any) -> int:
        return self._scattered(4 * operand.number)

    def decode(self, word: int, modifiers: Sequence[str]) -> Operand:
        return Label(self._gathered(word) // 4)

    def text(self, operand: Any) -> str:
        return hex(16 * operand.number)


class Absent(Field):
    """Stands for an operand that an architecture does not have, which is given as zero."""

    kinds, mask = "Z", 0

    def encode(self, operand: Any) -> int:
        return 0

    def decode(self, word: int, modifiers: Sequence[str]) -> Operand:
        return Imm(0)

    def text(self, operand: Any) -> str:
        return ""
