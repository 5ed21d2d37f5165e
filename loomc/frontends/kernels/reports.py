"""Lowers `print`, and the failure of an `assert`. Each language first splits their messages into text and fields."""

from __future__ import annotations

from collections.abc import Sequence

from loomc.dialects import arith, loom
from loomc.frontends.kernels import nodes
from loomc.frontends.kernels.statements import Statements
from loomc.frontends.typed.complexes import is_complex
from loomc.frontends.typed.terms import ABSTRACT_FLOAT, Const, Term
from loomc.frontends.typed.tiles import is_tile
from loomc.ir import F32, U32, Struct, Value, promoted, vector
from loomc.support import logs
from loomc.support.diagnostics import Span

#: Calls under names that no program can spell. The arguments of the first two are strings and calls of the third.
PRINT, FAIL, _FIELD = "(print)", "(fail)", "(field)"


def report(span: Span, name: str, pieces: Sequence[nodes.Expression]) -> nodes.Call:
    return nodes.Call(span, nodes.Name(span, name), list(pieces))


def field(span: Span, value: nodes.Expression, conversion: str, spec: str = "") -> nodes.Call:
    """A value in a message. `conversion` and `spec` are as in an f-string, or else as `support/logs.py` says."""
    return report(span, _FIELD, [value, nodes.Literal(span, conversion), nodes.Literal(span, spec)])


def assertion(span: Span, test: nodes.Expression, text: str, message: Sequence[nodes.Expression]) -> nodes.If:
    """`text` is the source of the test. Only a failure computes the message."""
    opening = nodes.Literal(span, f"assertion '{text}' failed{': ' * bool(message)}")
    return nodes.If(test.span, [(nodes.Unary(test.span, "!", test), [report(span, FAIL, [opening, *message])])], [])


class _Message:
    def __init__(self) -> None:
        self.text, self.types, self.words = "", list[str](), list[Value]()
        self.numbers = 0


class Reporting(Statements):
    def call(self, node: nodes.Call, first: Sequence[Term] = ()) -> Term | None:
        if node.name not in (PRINT, FAIL):
            return super().call(node, first)
        b, message = self.b, _Message()
        for piece in node.args:
            if isinstance(piece, nodes.Call):
                value, *strings = piece.args
                term, b.span = self.term(value), piece.span
                self._value(message, term, *map(_text, strings))
            else:
                message.text += logs.escaped(_text(piece))
        b.span = node.span
        args = b.ir.builtin("global_invocation_id"), *message.words
        b.ir.add(loom.ReportOp, args, message=message.text, holds=tuple(message.types), fails=node.name == FAIL)
        return None

    def contents(self, term: Term) -> Term:
        """What to show for a value."""
        return term

    def punctuation(self, struct: Struct) -> tuple[str, list[str], str]:
        """What comes before a struct, before each of its members, and after it."""
        return f"{struct.title}(", [f"{each.name}: " for each in struct.members], ")"

    def _value(self, message: _Message, term: Term, conversion: str, spec: str) -> None:
        """A specification applies to each number of a vector or an aggregate."""
        term = self.contents(term)
        held = term.type
        if is_tile(term):
            raise self.b.error(
                f"a kernel cannot show a whole {held}", "show an element, or a reduction such as tile_sum"
            )
        if not held.count or is_complex(held):
            return self._number(message, term, conversion, spec)
        if spec and conversion not in ("", logs.AS_FLOW):
            raise self.b.error(f"a kernel cannot pad the text of a whole {held}", f"leave out !{conversion}")
        opener, labels, closer = self.punctuation(held) if isinstance(held, Struct) else ("[", [""] * held.count, "]")
        message.text += opener
        for index, label in enumerate(labels):
            message.text += ", " * bool(index) + label
            self._value(message, self.b.part(term, index), conversion or "s" * (not spec), spec)
        message.text += closer

    def _number(self, message: _Message, term: Term, conversion: str, spec: str) -> None:
        b, held = self.b, term.type
        parts = b.parts(term) if is_complex(held) else [term]
        if is_complex(held):
            name = "complex64" if held.part(0) is F32 else "complex128"
        elif held.abstract:
            name = "f64" if held is ABSTRACT_FLOAT else "i64"
        else:
            name = "float" if held is F32 and term in b.weak else str(held if held.kind == "f" else promoted(held))
        values = [each.value if isinstance(each, Const) else 0 for each in parts]
        try:
            text = logs.shown(complex(*values) if values[1:] else values[0], name, conversion, spec)
        except ValueError as error:
            raise b.error(f"cannot format {held} with '{spec}'", str(error)) from None
        if isinstance(term, Const):
            message.text += logs.escaped(text)
            return
        if "{" in spec or "}" in spec:
            raise b.error("a kernel cannot pad with braces")
        message.numbers += len(parts)
        if message.numbers > logs.MOST_VALUES:
            raise b.error(f"one message can have at most {logs.MOST_VALUES} numbers", "print them in a loop")
        message.text += f"{{{'!' * bool(conversion)}{conversion}{':' * bool(spec)}{spec}}}"
        message.types.append(name)
        message.words += [word for each in parts for word in self._words(b.value(each))]

    def _words(self, number: Value) -> Sequence[Value]:
        ir, held = self.b.ir, number.type
        wide = ir.convert(number, promoted(held))
        if held.size == 8:
            return ir.parts(ir.op(arith.Bitcast, wide, to=vector(U32, 2)))
        return [ir.op(arith.Bitcast, wide, to=U32) if held.kind == "f" else ir.convert(wide, U32)]


def _text(node: nodes.Expression) -> str:
    assert isinstance(node, nodes.Literal)
    return str(node.value)
