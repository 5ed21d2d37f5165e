"""How a Python kernel shows its values, in messages and to the reference device."""

from __future__ import annotations

from collections.abc import Sequence

from loomc.dialects import loom
from loomc.frontends.kernels import nodes
from loomc.frontends.kernels.reports import Reporting
from loomc.frontends.python.attributes import named_by
from loomc.frontends.python.indexing import TUPLE_TITLE
from loomc.frontends.python.rows import Rows
from loomc.frontends.typed.terms import Const, Ref, Term
from loomc.ir import I64, Sequential, Struct


class Debugging(Reporting, Rows):
    def contents(self, term: Term) -> Term:
        if self.array_of(term) or named_by(term):
            raise self.b.error(f"a kernel cannot show {term.type}")
        self.refuse_methods(term.type, "__format__", "__str__", "__repr__")
        return self.b.load(self.b.follow(term))

    def punctuation(self, struct: Struct) -> tuple[str, list[str], str]:
        if struct.title == TUPLE_TITLE:
            return "(", [""] * struct.count, ",)" if struct.count == 1 else ")"
        # A class whose name is taken has a number after it.
        return f"{struct.title.partition('#')[0]}(", [f"{each.name}=" for each in struct.members], ")"

    def subscripted(self, node: nodes.Index, array: Term | Ref, indices: Sequence[Term]) -> None:
        b = self.b
        if not b.program.names_subscripts or not (isinstance(array.type, Sequential) or self.array_of(array)):
            return
        terms = [*indices, *self.shape(array)]
        if len(terms) >= 2 * len(indices) and not all(isinstance(each, Const) for each in terms):
            args = [b.value(b.cast(each, I64) if each.type.abstract else each) for each in terms]
            b.ir.add(loom.SubscriptOp, args, array=node.base.span.text, indices=len(indices))
