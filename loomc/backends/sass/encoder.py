"""From instructions to their 16 bytes each, and back."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from loomc.backends.sass.encodings import GUARD, Form, form_for, forms
from loomc.backends.sass.fields import kind_of
from loomc.dialects import sass
from loomc.dialects.machine import Imm, Instruction, Label, LabelOp, Reg

SIZE = 16
#: Where the schedule starts: 4 bits of stall, 1 that keeps the warp's turn, 3 for each scoreboard that it sets, 6 for
#: those that it waits for, and 4 of reuse.
_SCHEDULE = 105
_NO_BOARD = 7
#: A stall of 0 lasts until every pipeline is empty.
_DRAINED = 15


def form_of(sm: int, op: Instruction) -> Form:
    found = form_for(sm, type(op), op.modifiers, "".join(map(kind_of, op.sources)))
    assert found, f"sm_{sm} has no {op.name} {op.assembly()}"
    return found


def encode(sm: int, code: Sequence[Instruction]) -> bytes:
    real: list[Instruction] = []
    labels: dict[Label, int] = {}
    for op in code:
        if type(op) is LabelOp:
            labels[op.label] = len(real)
        else:
            real.append(op)
    words = []
    for following, op in enumerate(real, 1):
        form = form_of(sm, op)
        word = form.bits | GUARD.encode(op.guard or Imm(1)) | _schedule(op) << _SCHEDULE
        for field, operand in zip((*form.defs, *form.sources), (*op.defs, *op.sources), strict=True):
            word |= field.encode(Label(labels[operand] - following) if type(operand) is Label else operand)
        for choice, name in zip(form.modifiers, op.modifiers, strict=True):
            word |= choice.bits[name]
        words.append(word.to_bytes(SIZE, "little"))
    return b"".join(words)


def _schedule(op: Instruction) -> int:
    """A warp keeps its turn over a short stall, and must if it is to reuse an operand."""
    stall = 0 if type(op) is sass.Errbar else op.stall
    keeps_turn = 0 < stall <= (11 if op.unit in ("branch", "fence") or op.reuse else 2)
    written, read = (_NO_BOARD if each is None else each for each in (op.write_board, op.read_board))
    return stall | keeps_turn << 4 | written << 5 | read << 8 | op.waits << 11 | op.reuse << 17


@cache
def _by_opcode(sm: int) -> dict[int, list[tuple[int, Form]]]:
    """Each form, with a mask of the bits that are fixed in it. A narrower form comes before one that includes it."""
    found = defaultdict(list)
    for form in forms(sm):
        fixed = (1 << _SCHEDULE) - 1
        for mask in [each.mask for each in (GUARD, *form.defs, *form.sources)] + [each.mask for each in form.modifiers]:
            fixed &= ~mask
        found[form.bits & 0xFFF].append((fixed, form))
    return {opcode: sorted(rows, key=lambda row: -row[0].bit_count()) for opcode, rows in found.items()}


def _decoded(sm: int, raw: bytes) -> Iterator[tuple[Form, Instruction]]:
    """A label's number is that of the instruction which it stands before."""
    for number in range(len(raw) // SIZE):
        word = int.from_bytes(raw[number * SIZE : (number + 1) * SIZE], "little")
        for fixed, form in _by_opcode(sm).get(word & 0xFFF, ()):
            if word & fixed == form.bits and all(word & each.mask in each.names for each in form.modifiers):
                break
        else:
            raise ValueError(f"instruction {number} is not one that loomc writes")
        modifiers = tuple([each.names[word & each.mask] for each in form.modifiers])
        defs: list[Any] = [each.decode(word, modifiers) for each in form.defs]
        sources = [each.decode(word, modifiers) for each in form.sources]
        sources = [Label(number + 1 + each.number) if type(each) is Label else each for each in sources]
        guard, schedule = GUARD.decode(word, ()), word >> _SCHEDULE
        op = form.kind.of(defs, sources, modifiers, guard if isinstance(guard, Reg) else None)
        op.stall, op.waits, op.reuse, op.merges = (
            schedule & 15 or _DRAINED,
            schedule >> 11 & 63,
            schedule >> 17,
            bool(op.guard),
        )
        op.write_board, op.read_board = (
            None if each == _NO_BOARD else each for each in (schedule >> 5 & 7, schedule >> 8 & 7)
        )
        yield form, op


def decode(sm: int, raw: bytes) -> list[Instruction]:
    real = [op for _, op in _decoded(sm, raw)]
    labels = {each for op in real for each in op.sources if type(each) is Label}
    code: list[Instruction] = []
    for number, op in enumerate(real):
        code += [LabelOp.of((), [Label(number)]), op] if Label(number) in labels else [op]
    return code


def text_of(form: Form, op: Instruction) -> str:
    """In NVIDIA's syntax."""
    operands = [
        field.text(each) for field, each in zip((*form.defs, *form.sources), (*op.defs, *op.sources), strict=True)
    ]
    for slot in range(op.reuse.bit_length()):
        operands[len(op.defs) + slot] += ".reuse" * (op.reuse >> slot & 1)
    spellings = (choice.spellings[name] for choice, name in zip(form.modifiers, op.modifiers, strict=True))
    text = form.syntax.format(*operands, m="".join(f".{each}" for each in spellings if each))
    # An indexed constant is one address, and an address leaves out what is zero.
    text = re.sub(r"(c\[\w+\])\[(\w+)\]\[(\w+)\]", r"\1[\3+\2]", text).replace("+0x0]", "]").replace("[RZ+", "[")
    return (f"@{GUARD.text(op.guard)} " if op.guard else "") + text.replace("SR.", "SR_")


def listing(sm: int, raw: bytes) -> Iterator[str]:
    """A line for each instruction, with its address and its schedule."""
    for number, (form, op) in enumerate(_decoded(sm, raw)):
        notes = [f"stall {op.stall}"]
        notes += [
            f"{name} sb{board}"
            for name, board in (("writes", op.write_board), ("reads", op.read_board))
            if board is not None
        ]
        awaited = [f"sb{board}" for board in range(op.waits.bit_length()) if op.waits >> board & 1]
        notes += [f"waits {' '.join(awaited)}"] * bool(awaited)
        yield f"/*{number * SIZE:04x}*/  {text_of(form, op) + ' ;':64} // {', '.join(notes)}"
