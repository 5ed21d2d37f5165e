"""Works out the constants that give sizes in another compiler's SPIR-V."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping

from loomc.support.diagnostics import CompileError

_EXTRACT = 81


def _quotient(left: int, right: int) -> int:
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


#: What a specialisation constant may be computed with, by opcode. These read their operands as unsigned.
_UNSIGNED: dict[int, Callable[..., int]] = {
    113: operator.pos,
    126: operator.neg,
    128: operator.add,
    130: operator.sub,
    132: operator.mul,
    134: operator.floordiv,
    137: operator.mod,
    164: operator.eq,
    165: operator.ne,
    166: operator.or_,
    167: operator.and_,
    168: operator.not_,
    169: lambda test, yes, no: yes if test else no,
    170: operator.eq,
    171: operator.ne,
    172: operator.gt,
    174: operator.ge,
    176: operator.lt,
    178: operator.le,
    194: operator.rshift,
    196: lambda value, count: value << min(count, 64),
    197: operator.or_,
    198: operator.xor,
    199: operator.and_,
    200: operator.invert,
}
_SIGNED: dict[int, Callable[..., int]] = {
    114: operator.pos,
    135: _quotient,
    138: lambda left, right: left - _quotient(left, right) * right,
    139: operator.mod,
    173: operator.gt,
    175: operator.ge,
    177: operator.lt,
    179: operator.le,
    195: operator.rshift,
}


class Constants:
    def __init__(self, name: str, definitions: Mapping[int, tuple[str, tuple[int, ...]]]) -> None:
        """`definitions` has the instruction and the operands of each type and constant, by its id."""
        self._name, self._definitions = name, definitions
        #: The type of each constant, which the reader fills in.
        self.types: dict[int, int] = {}
        self._numbers: dict[int, int] = {}

    def number(self, constant: int) -> int:
        """An integer or a bool as unsigned, with every specialisation constant at its default."""
        if constant not in self._numbers:
            self._numbers[constant] = self._evaluate(*self._definitions[constant]) % (1 << self._bits(constant))
        return self._numbers[constant]

    def _bits(self, constant: int) -> int:
        kind, operands = self._definitions[self.types[constant]]
        return min(operands[0], 64) if kind == "OpTypeInt" else 1

    def _evaluate(self, kind: str, operands: tuple[int, ...]) -> int:
        if kind != "OpConstantOp":
            return int(kind == "OpConstantTrue") + sum(word << 32 * at for at, word in enumerate(operands))
        opcode, *args = operands
        if opcode == _EXTRACT:
            part, *path = args
            while path and self._definitions[part][0] == "OpConstantComposite":
                part = self._definitions[part][1][path.pop(0)]
            if not path:
                return self.number(part)
        elif opcode in _UNSIGNED:
            return _UNSIGNED[opcode](*map(self.number, args))
        elif opcode in _SIGNED:
            signs = [1 << self._bits(each) - 1 for each in args]
            return _SIGNED[opcode](*[(self.number(each) ^ sign) - sign for each, sign in zip(args, signs, strict=True)])
        problem = "a size is computed from specialisation constants in a way that loomc cannot follow"
        raise CompileError(problem, self._name)
