"""Arithmetic ops as WGSL expressions, with only the parentheses that they need."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from loomc.dialects import arith
from loomc.ir import U32

#: From the tightest to the loosest. WGSL lets no shift, comparison or bitwise operator mix with another.
PRIMARY, UNARY, PRODUCT, SUM, LOOSE = range(5)

# fmt: off
_INFIX = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%", "and": "&", "or": "|", "xor": "^",
    "shl": "<<", "shr": ">>", "eq": "==", "ne": "!=", "lt": "<", "le": "<=",
}
#: An op that is in neither table is a function of its own name.
_FUNCTIONS = {
    "rsqrt": "inverseSqrt", "popcount": "countOneBits", "reverse_bits": "reverseBits", "msb": "firstLeadingBit",
    "pack_halves": "pack2x16float", "unpack_halves": "unpack2x16float",
}
# fmt: on
_OPPOSITES = {"eq": "!=", "ne": "==", "lt": ">=", "le": ">"}


class Expression(NamedTuple):
    text: str
    level: int = PRIMARY
    #: A plainer way to write the negation of a bool.
    opposite: Expression | None = None

    def within(self, level: int) -> str:
        return self.text if self.level <= level else f"({self.text})"

    def negated(self) -> Expression:
        plain = self.opposite or Expression(f"!{self.within(PRIMARY)}", UNARY)
        return plain._replace(opposite=self._replace(opposite=None))


def call(function: str, *args: Expression) -> Expression:
    """`f(a < b, c > d)` would be read as a template."""
    texts = [each.within(SUM) for each in args[:-1]] + [each.text for each in args[-1:]]
    return Expression(f"{function}({', '.join(texts)})")


def infix(operator: str, x: Expression, y: Expression) -> Expression:
    if level := PRODUCT if operator in "*/%" else SUM if operator in "+-" else 0:
        return Expression(f"{x.within(level)} {operator} {y.within(level - 1)}", level)
    level = UNARY if operator in ("&", "|", "^", "<<", ">>") else SUM
    return Expression(f"{x.within(level)} {operator} {y.within(level)}", LOOSE)


def expression(op: arith.ArithOp, args: Sequence[Expression], result: str) -> Expression:
    """`result` is the name of its type."""
    name, kind = op.short, op.args[0].type.kind
    if isinstance(op, (arith.Convert, arith.Bitcast)):
        return call(result if isinstance(op, arith.Convert) else f"bitcast<{result}>", *args)
    if isinstance(op, (arith.Mantissa, arith.Exponent)):
        return Expression(f"{call('frexp', *args).text}.{'exp' if isinstance(op, arith.Exponent) else 'fract'}")
    if isinstance(op, arith.Not) and kind == "b":
        return args[0].negated()
    if isinstance(op, (arith.Not, arith.Neg)):
        return Expression(f"{'~' if isinstance(op, arith.Not) else '-'}{args[0].within(PRIMARY)}", UNARY)
    if isinstance(op, arith.Add) and op.result.type is U32 and (op.args[1].constant or 0) >> 24 == 0xFF:
        return infix("-", args[0], Expression(f"{2**32 - op.args[1].constant}u"))
    if name in _INFIX:
        opposite = infix(_OPPOSITES[name], *args) if name in _OPPOSITES and kind != "f" else None
        return infix("!=" if (name, kind) == ("xor", "b") else _INFIX[name], *args)._replace(opposite=opposite)
    return call(_FUNCTIONS.get(name, name), *(args[::-1] if isinstance(op, arith.Select) else args))
