"""Straight-line code for the fabric, before it has physical registers and addresses."""

from __future__ import annotations

from typing import NamedTuple

from loomc.backends.fabric.contexts import WITHOUT_RESULT, Operation
from loomc.support.diagnostics import Span


class Register:
    """A virtual register."""


class Label:
    """A place in the code, which is also the operand of a jump to it."""


#: An `int` is 32 bits.
Operand = Register | Label | int


class Instruction(NamedTuple):
    operation: Operation
    target: Register | None
    operands: tuple[Operand, ...]
    span: Span | None


class Code:
    def __init__(self, span: Span | None) -> None:
        self.lines: list[Instruction | Label] = []
        #: Where in the source the next instructions come from.
        self.span = span

    def put(self, operation: Operation, *operands: Operand, target: Register | None = None) -> None:
        """A context has one immediate. It goes to the last operand that needs one, and the others get registers."""
        kept = next((each for each in reversed(operands) if not isinstance(each, Register)), None)
        legal = [x if isinstance(x, Register) or x == kept else self.do(Operation.MOVE, x) for x in operands]
        self.lines.append(Instruction(operation, target, tuple(legal), self.span))

    def do(self, operation: Operation, *operands: Operand) -> Register:
        assert operation not in WITHOUT_RESULT
        self.put(operation, *operands, target=(result := Register()))
        return result

    def move(self, target: Register, source: Operand) -> None:
        self.put(Operation.MOVE, source, target=target)

    def mark(self, label: Label) -> Label:
        """A jump straight to the label is dropped."""
        last = self.lines[-1] if self.lines else None
        if isinstance(last, Instruction) and (last.operation, last.operands) == (Operation.JUMP, (label,)):
            self.lines.pop()
        self.lines.append(label)
        return label

    def jump(self, label: Label) -> None:
        self.put(Operation.JUMP, label)
