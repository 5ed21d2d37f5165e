"""The builtins that mean something else at the top level than in a `kernel fn`.

Top-level names, streams and pipelines go through the kernels' front end, but must get what the interpreter would.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from loomc.dialects import arith
from loomc.frontends.flow.pipelines import Piping
from loomc.frontends.kernels import expressions, nodes
from loomc.frontends.kernels.tiles import Tiles
from loomc.frontends.typed.terms import ABSTRACT_FLOAT, ABSTRACT_INT, Const, Term
from loomc.support.diagnostics import Span

_ROUNDINGS = ("floor", "ceil", "trunc", "round")


class Module(expressions.Module, Protocol):
    #: Whether what is being lowered was reached from the top level, and not from a `kernel fn`.
    at_top_level: bool
    #: The integer constants that the interpreter holds as floats, such as `pow(2, 10)`.
    whole_floats: set[Term]


class TopLevel(Tiles, Piping):
    module: Module

    def call(self, node: nodes.Call, first: Sequence[Term] = ()) -> Term | None:
        result = super().call(node, first)
        if node.name in ("pow", "sign") and node.name not in self.module.definitions and result:
            self._note_whole_float(result)
        return result

    def builtin(self, node: nodes.Call, name: str, args: list[Term]) -> Term | None:
        b, kinds = self.b, [each.type.kind for each in args]
        if not self.module.at_top_level:
            return super().builtin(node, name, args)
        if name in _ROUNDINGS and kinds in (["i"], ["u"]):
            return args[0]
        if node.name == "lerp" and len(args) == 3 and "f" in kinds:
            start, end, share = args
            return b.binary("+", start, b.binary("*", b.binary("-", end, start), share))
        if name == "round" and kinds == ["f"]:
            (x,), whole = args, b.op(arith.Trunc, args[0])
            away = b.op(arith.Select, b.op(arith.Lt, x, 0), b.op(arith.Floor, x), b.op(arith.Ceil, x))
            return b.op(arith.Select, b.op(arith.Le, 0.5, b.op(arith.Abs, b.op(arith.Sub, x, whole))), away, whole)
        return super().builtin(node, name, args)

    def operate(self, operator: str, left: Term, right: Term, span: Span, sides: Sequence[Span] = ()) -> Term:
        """A whole float stays an integer, which suits lengths and counts, until it is divided with a remainder."""
        floats = self.module.at_top_level and not self.module.whole_floats.isdisjoint((left, right))
        if floats and operator == "/" and _leaves_remainder(left, right):
            left = self.b.cast(left, ABSTRACT_FLOAT)
        result = super().operate(operator, left, right, span, sides)
        if floats:
            self._note_whole_float(result)
        return result

    def _note_whole_float(self, term: Term) -> None:
        if self.module.at_top_level and term.type is ABSTRACT_INT:
            self.module.whole_floats.add(term)


def _leaves_remainder(a: Term, b: Term) -> bool:
    return isinstance(a, Const) and isinstance(b, Const) and a.type is b.type and bool(b.value and a.value % b.value)
