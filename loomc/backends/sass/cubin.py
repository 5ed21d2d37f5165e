"""Writes the ELF file that CUDA's driver loads, and reads one that this has written."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from loomc.backends.sass.architectures import ARCHITECTURES, STATIC_BYTES, TABLES, Architecture
from loomc.backends.sass.encoder import SIZE, encode
from loomc.dialects import sass
from loomc.dialects.machine import JumpOp, Label, LabelOp
from loomc.ir import round_up

_HEADER, _SECTION = struct.Struct("<16sHHIQQQIHHHHHH"), struct.Struct("<IIQQQQIIQQ")
_SEGMENT, _SYMBOL = struct.Struct("<IIQQQQQQ"), struct.Struct("<IBBHQQ")
#: 64 bits, little-endian, and version 7 of CUDA's ABI, which every driver from CUDA 11 on reads.
_IDENTITY, _EXECUTABLE, _CUDA = b"\x7fELF\x02\x01\x01\x33\x07", 2, 190
#: The oldest toolkit that has each architecture, which a driver must be as new as.
_TOOLKITS = {70: 110, 80: 110, 90: 120}
#: Unified textures and 64-bit addresses.
_FLAGS = 0x500
_PROGBITS, _SYMTAB, _STRTAB, _RELA, _NOBITS, _REL, _INFO = 1, 2, 3, 4, 8, 9, 0x70000000
_WRITE, _ALLOC, _EXECUTE, _LINKED, _ONE_BARRIER = 1, 2, 4, 0x40, 1 << 20
_OBJECT, _SECTION_SYMBOL, _GLOBAL_FUNCTION, _ENTRY = 1, 3, 0x12, 0x10
_ADDRESS_RELOCATION = 2
# The attributes of `.nv.info`.
_PARAMETER_BANK, _WORKGROUP_SIZE, _FRAME, _STACK, _PARAMETER, _PARAMETER_BYTES = 0x0A, 0x10, 0x11, 0x12, 0x17, 0x19
_MOST_REGISTERS, _EXITS, _REGISTERS, _WORKAROUNDS, _VERSION = 0x1B, 0x1C, 0x2F, 0x36, 0x37
#: The bits that ptxas sets there.
_WORKAROUND_BITS = {70: 1, 80: 0, 90: 8}
_OPCODES = {"exit": 0x94D, "bar": 0xB1D}


class Kernel(NamedTuple):
    name: str
    code: bytes
    registers: int
    workgroup_size: tuple[int, ...]
    #: Its workgroup memory. The file has it only up to `STATIC_BYTES`, and otherwise 0, for the launch to provide it.
    workgroup_bytes: int
    frame_bytes: int
    #: The size of each parameter.
    parameters: tuple[int, ...]


class Cubin(NamedTuple):
    architecture: Architecture
    kernels: Sequence[Kernel]
    #: The constants that are in memory.
    tables: bytes = b""


@dataclass
class _Section:
    name: str
    type: int
    data: bytes = b""
    flags: int = 0
    align: int = 4
    link: int = 0
    info: int = 0
    entry_size: int = 0
    offset: int = 0


def _attribute(number: int, *words: int) -> bytes:
    return struct.pack(f"<BBH{len(words)}I", 4, number, 4 * len(words), *words)


def _short_attribute(number: int, value: int) -> bytes:
    return struct.pack("<BBH", 3, number, value)


def _offsets_of(code: bytes, opcode: str) -> list[int]:
    return [at for at in range(0, len(code), SIZE) if (code[at] | code[at + 1] << 8) & 0xFFF == _OPCODES[opcode]]


def _kernel_info(architecture: Architecture, kernel: Kernel, bank_symbol: int) -> bytes:
    total, sm = sum(kernel.parameters), architecture.number
    found = _attribute(_VERSION, _TOOLKITS[sm])
    offsets = accumulate(kernel.parameters, initial=0)
    for index, (size, offset) in reversed(list(enumerate(zip(kernel.parameters, offsets, strict=False)))):
        found += _attribute(_PARAMETER, 0, index | offset << 16, size << 18 | 0x1F000)
    found += _short_attribute(_MOST_REGISTERS, 255) + _attribute(_WORKGROUP_SIZE, *kernel.workgroup_size)
    if exits := _offsets_of(kernel.code, "exit")[: 0xFFFF // 4]:
        found += _attribute(_EXITS, *exits)
    if total:
        found += _short_attribute(_PARAMETER_BYTES, total)
        found += _attribute(_PARAMETER_BANK, bank_symbol, architecture.parameters | total << 16)
    return found + _attribute(_WORKAROUNDS, _WORKAROUND_BITS[sm]) * bool(_WORKAROUND_BITS[sm])


def _ending(sm: int) -> bytes:
    """A jump to itself, which nothing reaches."""
    return encode(sm, [LabelOp.of((), [Label(0)]), JumpOp.of((), [Label(0)])])


def _padded(sm: int, code: bytes) -> bytes:
    """The hardware fetches past the last instruction."""
    code += _ending(sm)
    return code + encode(sm, [sass.Nop.of()]) * ((round_up(len(code), 128) + 128 - len(code)) // SIZE)


def write(cubin: Cubin) -> bytes:
    architecture, kernels, tables = cubin
    sm = architecture.number
    sections = {each.name: each for each in _sections(cubin)}
    index = {name: number for number, name in enumerate(sections)}
    symbols = [("", 0, 0, 0, 0)]
    symbols += [(name, _SECTION_SYMBOL, 0, index[name], 0) for name, each in sections.items() if each.flags & _ALLOC]
    symbols += [("$tables", _OBJECT, 0, index[".nv.global.init"], len(tables))] if tables else []
    sections[".symtab"].info = len(symbols)
    for each in kernels:
        text = f".text.{each.name}"
        symbols.append((each.name, _GLOBAL_FUNCTION, _ENTRY, index[text], len(sections[text].data)))
    numbers = {symbol[0]: number for number, symbol in enumerate(symbols)}
    for each in kernels:
        own, text = numbers[each.name], f".text.{each.name}"
        sections[text].info = own | (each.registers << 24 if sm < 90 else 0)
        for prefix in (".nv.info", ".nv.constant0", ".nv.shared"):
            if section := sections.get(f"{prefix}.{each.name}"):
                section.info = index[text]
        sections[f".nv.info.{each.name}"].data = _kernel_info(architecture, each, numbers[f".nv.constant0.{each.name}"])
        for number, value in (_REGISTERS, each.registers), (_FRAME, each.frame_bytes), (_STACK, each.frame_bytes):
            sections[".nv.info"].data += _attribute(number, own, value)
    for section in sections.values():
        if section.type in (_REL, _RELA):
            section.data = struct.pack("<QIIQ", 0, _ADDRESS_RELOCATION, numbers["$tables"], 0)[: section.entry_size]
            section.info = index[f".nv.constant{TABLES}"]
    sections[".strtab"].data, starts = _strings([symbol[0] for symbol in symbols])
    sections[".symtab"].data = b"".join(_SYMBOL.pack(starts[name], *rest, 0, size) for name, *rest, size in symbols)
    return _laid_out(sm, list(sections.values()))


def _sections(cubin: Cubin) -> Iterator[_Section]:
    """In the order of their segments. What refers to symbols is filled in later."""
    architecture, kernels, tables = cubin
    yield _Section("", 0, align=0)
    yield _Section(".shstrtab", _STRTAB, align=1)
    yield _Section(".strtab", _STRTAB, align=1)
    yield _Section(".symtab", _SYMTAB, align=8, link=2, entry_size=_SYMBOL.size)
    yield _Section(".nv.info", _INFO, link=3)
    for each in kernels:
        yield _Section(f".nv.info.{each.name}", _INFO, flags=_LINKED, link=3)
    if tables:
        prefix, type_, size = (".rela", _RELA, 24) if architecture.number >= 90 else (".rel", _REL, 16)
        yield _Section(f"{prefix}.nv.constant{TABLES}", type_, flags=_LINKED, align=8, link=3, entry_size=size)
        yield _Section(f".nv.constant{TABLES}", _PROGBITS, bytes(8), _ALLOC, 8)
    for each in kernels:
        bank = bytes(architecture.parameters + sum(each.parameters))
        yield _Section(f".nv.constant0.{each.name}", _PROGBITS, bank, _ALLOC | _LINKED)
    for each in kernels:
        flags = _ALLOC | _EXECUTE | _ONE_BARRIER * bool(_offsets_of(each.code, "bar"))
        yield _Section(f".text.{each.name}", _PROGBITS, _padded(architecture.number, each.code), flags, 128, 3)
    if tables:
        yield _Section(".nv.global.init", _PROGBITS, tables, _WRITE | _ALLOC, 16)
    for each in kernels:
        if each.workgroup_bytes:
            size = architecture.shared_start + each.workgroup_bytes * (each.workgroup_bytes <= STATIC_BYTES)
            yield _Section(f".nv.shared.{each.name}", _NOBITS, bytes(size), _WRITE | _ALLOC | _LINKED, 16)


def _strings(names: Sequence[str]) -> tuple[bytes, dict[str, int]]:
    starts = accumulate((len(each) + 1 for each in names), initial=0)
    return "".join(f"{each}\0" for each in names).encode(), dict(zip(names, starts, strict=False))


def _laid_out(sm: int, sections: Sequence[_Section]) -> bytes:
    sections[1].data, names = _strings([each.name for each in sections])
    body = bytearray(_HEADER.size)
    for each in sections[1:]:
        body += bytes(-len(body) % each.align)
        each.offset = len(body)
        body += each.data * (each.type != _NOBITS)
    body += bytes(-len(body) % 8)
    section_table = len(body)
    for each in sections:
        place = each.offset, len(each.data), each.link, each.info, each.align, each.entry_size
        body += _SECTION.pack(names[each.name], each.type, each.flags, 0, *place)
    loads = []
    for is_writable, permissions in (False, 5), (True, 6):
        if own := [each for each in sections if each.flags & _ALLOC and bool(each.flags & _WRITE) == is_writable]:
            stored = max([each.offset + len(each.data) * (each.type != _NOBITS) for each in own]) - own[0].offset
            empty = sum(len(each.data) for each in own if each.type == _NOBITS)
            loads.append((1, permissions, own[0].offset, 0, 0, stored, stored + empty, 8))
    segment_table, size = len(body), (len(loads) + 2) * _SEGMENT.size
    itself = 5, segment_table, 0, 0, size, size, 8
    segments = [(6, *itself), *loads, (1, *itself)]
    sizes = _HEADER.size, _SEGMENT.size, len(segments), _SECTION.size, len(sections), 1
    flags = sm | _FLAGS | sm << 16
    _HEADER.pack_into(
        body, 0, _IDENTITY, _EXECUTABLE, _CUDA, _TOOLKITS[sm], 0, segment_table, section_table, flags, *sizes
    )
    return bytes(body) + b"".join(_SEGMENT.pack(*each) for each in segments)


def _attributes(raw: bytes) -> Iterator[tuple[int, tuple[int, ...]]]:
    at = 0
    while at < len(raw):
        form, number, size = struct.unpack_from("<BBH", raw, at)
        count = size // 4 if form == 4 else 0
        yield number, struct.unpack_from(f"<{count}I", raw, at + 4)
        at += 4 + 4 * count


def read(raw: bytes) -> Cubin:
    *_, section_table, flags, _, _, _, _, count, _ = _HEADER.unpack_from(raw)
    architecture = ARCHITECTURES[f"sm_{flags & 0xFF}"]
    rows = [_SECTION.unpack_from(raw, section_table + k * _SECTION.size) for k in range(count)]
    named = {raw[rows[1][4] + row[0] : raw.index(0, rows[1][4] + row[0])].decode(): row for row in rows}

    def data(name: str) -> bytes:
        return raw[named[name][4] :][: named[name][5]] if name in named else b""

    counts = {(number, symbol): value for number, (symbol, value) in _attributes(data(".nv.info"))}
    kernels = []
    for name in (each.removeprefix(".text.") for each in named if each.startswith(".text.")):
        text, symbol, own = (
            data(f".text.{name}"),
            named[f".text.{name}"][7] & 0xFFFFFF,
            [*_attributes(data(f".nv.info.{name}"))],
        )
        parameters = tuple([words[2] >> 18 for number, words in reversed(own) if number == _PARAMETER])
        shared = named[f".nv.shared.{name}"][5] - architecture.shared_start if f".nv.shared.{name}" in named else 0
        code, size = text[: text.rindex(_ending(architecture.number))], dict(own)[_WORKGROUP_SIZE]
        kernels.append(Kernel(name, code, counts[_REGISTERS, symbol], size, shared, counts[_FRAME, symbol], parameters))
    return Cubin(architecture, kernels, data(".nv.global.init"))
