"""Decodes a binary, and sorts its instructions into annotations, declarations and functions."""

from __future__ import annotations

import struct
from collections import defaultdict
from types import TracebackType
from typing import NamedTuple

from loomc.backends.spirv import numbers
from loomc.frontends.spirv import names
from loomc.frontends.typed.terms import Unsupported
from loomc.support.diagnostics import CompileError, Place, Source, Span
from loomc.support.spirv_words import instructions, string, words_of

#: The first operand of each decoration, or 1 if it has none, by the decoration's name.
Marks = dict[str, int]

_IGNORED = {"Nop", "SourceContinued", "Source", "Extension", "MemoryModel", "ModuleProcessed", "DecorationGroup"}
_IGNORED |= {"DecorateId", "DecorateString", "MemberDecorateString"}
_MISREAD = (LookupError, ValueError, TypeError, AttributeError, AssertionError, ArithmeticError, struct.error)


class Instruction(NamedTuple):
    """Its operands are taken on trust, so they are read in a `with` on it. That turns a misfit into a located error."""

    #: Without "Op". An unknown one has its opcode, and one of GLSL.std.450 has that set's name for it.
    name: str
    #: The ids of its result's type and of its result, or zeros.
    type: int
    id: int
    operands: tuple[int, ...]
    span: Span

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, _MISREAD):
            raise damaged(f"{self.title} has the wrong operands", self.span) from error

    @property
    def title(self) -> str:
        if self.name.isdigit():
            return f"the instruction with the opcode {self.name}"
        return self.name if "." in self.name else f"Op{self.name}"


def expect(condition: object) -> None:
    """A rule of SPIR-V for the instruction that is being read."""
    if not condition:
        raise ValueError


def damaged(problem: str, where: Span | str | None) -> CompileError:
    return CompileError(f"this SPIR-V is damaged: {problem}", where)


def unsupported(what: str, where: Span | str | None) -> Unsupported:
    return Unsupported(f"loomc cannot compile {what}", where)


class _Listing(Source):
    """A binary as `spirv-dis --no-header` shows it, with one instruction on each line."""

    def position(self, offset: int) -> tuple[int, int]:
        return offset, 1


class Binary:
    def __init__(self, source: Source) -> None:
        """`source` has a character for each byte."""
        self.name = source.name
        words = tuple(words_of(source.text.encode("latin-1", errors="replace")))
        if not words:
            raise CompileError("this is not a SPIR-V binary", self.name)
        self.capabilities: set[int] = set()
        self.source_extensions: set[str] = set()
        #: The function of each compute entry point, by its name.
        self.entries: dict[str, int] = {}
        self.modes: defaultdict[int, list[Instruction]] = defaultdict(list)
        #: These two are keyed by an id, or by a struct's id and a member's index.
        self.names: dict[object, str] = {}
        self.marks: defaultdict[object, Marks] = defaultdict(dict)
        self.declarations: list[Instruction] = []
        #: Each starts with its OpFunction.
        self.functions: dict[int, list[Instruction]] = {}
        self.definitions: dict[int, Instruction] = {}
        self._strings: dict[int, str] = {}
        self._line: Span | None = None
        self._section = self.declarations
        listing = _Listing(self.name, "")
        for number, (opcode, start, end) in enumerate(found := instructions(words), 1):
            name, span = names.OPCODES.get(opcode) or str(opcode), self._line or Span(listing, number, number)
            with (each := Instruction(name, 0, 0, words[start:end], span)):
                self._read(self._defined(each, opcode in names.WITH_RESULT, words[3]))
        if not found or self._section is not self.declarations:
            raise CompileError("this SPIR-V is cut short or damaged", self.name)
        if not self.entries:
            raise CompileError("this SPIR-V has no compute entry point", self.name)
        if not self.functions.keys() >= set(self.entries.values()):
            raise damaged("an entry point has no function", self.name)

    def _defined(self, each: Instruction, is_typed: bool, bound: int) -> Instruction:
        name, _, _, operands, span = each
        if is_typed:
            each = Instruction(name, operands[0], operands[1], operands[2:], span)
        elif name in ("Label", "String", "ExtInstImport") or (name.startswith("Type") and "Forward" not in name):
            each = Instruction(name, 0, operands[0], operands[1:], span)
        else:
            return each
        if not 0 < each.id < bound or self.definitions.setdefault(each.id, each) is not each:
            raise damaged(f"the id %{each.id} is out of range, or is defined twice", span)
        return each

    def _read(self, each: Instruction) -> None:
        name, operands = each.name, each.operands
        if name in ("Name", "MemberName", "Decorate", "MemberDecorate"):
            target, rest = (
                ((operands[0], operands[1]), operands[2:]) if "Member" in name else (operands[0], operands[1:])
            )
            if "Name" in name:
                self.names[target] = string(rest)
            else:
                self.marks[target][names.DECORATIONS.get(rest[0], "")] = rest[1] if rest[1:] else 1
        elif name in ("GroupDecorate", "GroupMemberDecorate"):
            for member in zip(operands[1::2], operands[2::2], strict=True) if "Member" in name else operands[1:]:
                self.marks[member] |= self.marks[operands[0]]
        elif name in ("String", "ExtInstImport"):
            self._strings[each.id] = string(operands)
        elif name in ("Line", "NoLine"):
            self._line = Span(Place(self._strings[operands[0]], *operands[1:]), 0, 0) if operands else None
        elif name == "Capability":
            self.capabilities.add(operands[0])
        elif name == "SourceExtension":
            self.source_extensions.add(string(operands))
        elif name == "EntryPoint":
            if operands[0] == numbers.GL_COMPUTE:
                expect(string(operands[2:]) not in self.entries)
                self.entries[string(operands[2:])] = operands[1]
        elif name in ("ExecutionMode", "ExecutionModeId"):
            mode = names.EXECUTION_MODES.get(operands[1]) or str(operands[1])
            self.modes[operands[0]].append(each._replace(name=mode, operands=operands[2:]))
        elif name in ("Function", "FunctionEnd"):
            expect((self._section is self.declarations) == (name == "Function"))
            self._section = self.functions.setdefault(each.id, [each]) if each.id else self.declarations
            self._line = None
        elif name == "ExtInst":
            if not (group := self._strings[operands[0]]).startswith("NonSemantic."):
                own = names.GLSL.get(operands[1]) if group == "GLSL.std.450" else None
                title = f"GLSL.{own}" if own else f"{group}.{operands[1]}"
                self._section.append(each._replace(name=title, operands=operands[2:]))
        elif name not in _IGNORED:
            self._section.append(each)

    def identifier(self, key: object) -> str | None:
        """A debug name, if it is fit for the IR. glslang puts a function's parameters after its name."""
        name = self.names.get(key, "").partition("(")[0][:200]
        return name if name.isidentifier() else None
