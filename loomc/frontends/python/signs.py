"""Which signed integers cannot be negative, and so can stand beside unsigned ones or be stored among them."""

from __future__ import annotations

from loomc.dialects import arith, loom
from loomc.frontends.kernels.inference import Hints
from loomc.frontends.typed.terms import Const, Term
from loomc.ir import I32, Op, Value, constants
from loomc.support.stack import recursive

#: The operands that must be natural for the result to be.
_NEEDED: dict[type[Op], slice] = {
    **dict.fromkeys((arith.Add, arith.Mul, arith.Div, arith.Min, arith.Or, arith.Xor), slice(None)),
    **dict.fromkeys((loom.ConstructOp, loom.ExtractOp), slice(None)),
    **dict.fromkeys((arith.Shl, arith.Shr, arith.Rem), slice(1)),
    arith.Select: slice(1, None),
    arith.Abs: slice(0),
}


class Signs:
    """A natural is an id, a length, a constant from 0 up, or a sum, product or the like of those. Overflow aside, it
    is never negative.

    A variable is taken to hold only naturals until `settle` finds otherwise, and leaves a hint for the next round.
    """

    def __init__(self, hints: Hints, settled: bool) -> None:
        self._hints, self._settled = hints, settled
        self._known: dict[Value, bool] = {}
        self._assumed: list[Value] = []

    def mark(self, term: Term) -> Term:
        """Note that a value is natural."""
        if isinstance(term, Value) and term.constant is None:
            self._known[term] = True
        return term

    @recursive
    def is_natural(self, term: Term) -> bool:
        if term.type.kind != "i":
            return term.type.kind in "ub"
        value = term.value if isinstance(term, Const) else term.constant
        if value is not None or isinstance(term, Const):
            return all(lane >= 0 for lane in constants.lanes(value))
        if term.type.has_narrow:
            # Here overflow is the rule.
            return False
        if term not in self._known:
            self._known[term] = self._derive(term)
        return self._known[term]

    def _derive(self, value: Value) -> bool:
        op = value.op
        if isinstance(op, loom.LoadOp):
            return self.holds_naturals(op.args[0])
        if isinstance(op, loom.IfOp):
            return all(self.is_natural(each.args[value.index]) for each in loom.yields(op))
        if isinstance(op, arith.Convert):
            source = op.args[0].type
            keeps = source.kind == "b" or source.size + (source.kind == "u") <= value.type.size
            return keeps and self.is_natural(op.args[0])
        if isinstance(op, (arith.Max, arith.And)):
            return any(map(self.is_natural, op.args))
        return op is not None and type(op) in _NEEDED and all(map(self.is_natural, op.args[_NEEDED[type(op)]]))

    def holds_naturals(self, pointer: Value) -> bool:
        variable = pointer.op
        if not isinstance(variable, loom.VarOp) or self._settled or variable.span is None:
            return False
        if pointer not in self._assumed:
            self._assumed.append(pointer)
        return ("negative", variable.span) not in self._hints

    def settle(self) -> None:
        """Check what was assumed of variables, now that every store to them is built."""
        for pointer in self._assumed:
            variable = pointer.op
            assert variable is not None and variable.span is not None
            stored = [each.args[1] for each in pointer.users() if isinstance(each, loom.StoreOp)]
            escapes = not all(isinstance(each, (loom.LoadOp, loom.StoreOp)) for each in pointer.users())
            if escapes or not all(map(self.is_natural, [*variable.args, *stored])):
                self._hints["negative", variable.span] = I32
