"""The lines, registers and labels of one PTX function."""

from __future__ import annotations

from collections import Counter
from typing import Any

from loomc.ir import BOOL, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, Scalar, constants

#: A register's name, or a number.
Operand = str | int

#: The type that arithmetic on each scalar names.
SUFFIX = {BOOL: "pred", I32: "s32", U32: "u32", I64: "s64", U64: "u64", F16: "f16", F32: "f32", F64: "f64"}
#: The type of the registers that hold each, which moves and logic name too.
BITS = {scalar: f"b{scalar.bits}" for scalar in SUFFIX} | {BOOL: "pred"}
#: The narrow integers, which a load extends to a whole register and a store cuts short, and what those two name.
NARROW = {I8: "s8", U8: "u8", I16: "s16", U16: "u16"}
BITS |= dict.fromkeys(NARROW, "b32")
_PREFIXES = {"pred": "%p", "b16": "%h", "b32": "%r", "b64": "%rd"}


class Code:
    """Registers are untyped, so a value keeps its register through a change of sign or a bit cast."""

    def __init__(self) -> None:
        self.declarations: list[str] = []
        self._prologue: list[str] = []
        self._lines: list[str] = []
        self._counts: Counter[str] = Counter()
        self._held: dict[tuple[str, str], str] = {}

    def name(self, prefix: str) -> str:
        self._counts[prefix] += 1
        return f"{prefix}{self._counts[prefix] - 1}"

    def register(self, scalar: Scalar) -> str:
        return self.name(_PREFIXES[BITS[scalar]])

    def label(self) -> str:
        return self.name("$L")

    def mark(self, label: str) -> None:
        self._lines.append(f"{label}:")

    def put(self, instruction: str, *operands: Operand, guard: str | None = None) -> None:
        """`guard` is a predicate, or one after an exclamation mark."""
        head = f"  @{guard} {instruction}" if guard else f"  {instruction}"
        self._lines.append(f"{head} {', '.join(map(str, operands))};" if operands else f"{head};")

    def make(self, instruction: str, result: Scalar, *operands: Operand) -> str:
        made = self.register(result)
        self.put(instruction, made, *operands)
        return made

    def do(self, name: str, scalar: Scalar, *operands: Operand) -> str:
        """Arithmetic whose result is of its own type."""
        return self.make(f"{name}.{SUFFIX[scalar]}", scalar, *operands)

    def logic(self, name: str, scalar: Scalar, *operands: Operand) -> str:
        return self.make(f"{name}.{BITS[scalar]}", scalar, *operands)

    def test(self, comparison: str, scalar: Scalar, x: Operand, y: Operand) -> str:
        """Where a branch shows that `x == 3`, ptxas 13.0 puts 3 for `~x` and for the upper half of `x` too. It draws
        no such conclusion from `x - 3 < 1`, so that is how integers are tested for equality.
        """
        if comparison in ("eq", "ne") and scalar.kind != "f":
            comparison, scalar = "lt" if comparison == "eq" else "ge", U64 if scalar.bits == 64 else U32
            x, y = x if str(y) == "0" else self.do("sub", scalar, x, y), 1
        return self.make(f"setp.{comparison}.{SUFFIX[scalar]}", BOOL, x, y)

    def select(self, scalar: Scalar, condition: str, x: Operand, y: Operand) -> str:
        if scalar is not BOOL:
            return self.logic("selp", scalar, x, y, condition)
        return self.logic("xor", BOOL, y, self.logic("and", BOOL, condition, self.logic("xor", BOOL, x, y)))

    def move(self, scalar: Scalar, target: str, source: Operand, guard: str | None = None) -> None:
        self.put(f"mov.{BITS[scalar]}", target, source, guard=guard)

    def once(self, instruction: str, scalar: Scalar, operand: str) -> str:
        """A register that is set at the start of the function."""
        if (instruction, operand) not in self._held:
            made = self._held[instruction, operand] = self.register(scalar)
            self._prologue.append(f"  {instruction} {made}, {operand};")
        return self._held[instruction, operand]

    def constant(self, scalar: Scalar, value: Any) -> str:
        """Instructions take no literal of a float's bits where they expect an integer, and none of f16 at all."""
        if scalar.kind in "iu":
            return str(value)
        bits = int(value) if scalar is BOOL else int.from_bytes(constants.to_bytes(scalar, value), "little")
        return self.once(f"mov.{BITS[scalar]}", scalar, hex(bits))

    def text(self) -> str:
        registers = [f"  .reg .{kind} {prefix}<{self._counts[prefix] + 1}>;" for kind, prefix in _PREFIXES.items()]
        return "\n".join([*registers, *self.declarations, *self._prologue, *self._lines])


def braced(operands: list[str]) -> str:
    return operands[0] if len(operands) == 1 else f"{{{', '.join(operands)}}}"
