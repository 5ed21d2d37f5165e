"""Lowers calls of the host's functions."""

from __future__ import annotations

import math
from collections.abc import Sequence

from loomc.dialects import arith
from loomc.dialects.types import BOOL, F32, F64, U32, U64, with_scalar
from loomc.frontends.kernels import intrinsics, nodes
from loomc.frontends.kernels.statements import Statements
from loomc.frontends.python.arithmetic import Promoting
from loomc.frontends.python.functions.table import CLASSIFIERS, FLOAT, NAN
from loomc.frontends.typed.builtins.bits import bitcast
from loomc.frontends.typed.terms import Const, Term


class Lowering(Statements):
    b: Promoting

    def call(self, node: nodes.Call, first: Sequence[Term] = ()) -> Term | None:
        b, name = self.b, node.name
        if name not in (FLOAT, NAN, "pow", "int", *CLASSIFIERS):
            return super().call(node, first)
        args = [self.term(each) for each in node.args]
        b.span = node.span
        if name == NAN:
            raise b.error("a kernel cannot have the constant nan")
        if name == "int":
            self.expect(node, len(args), 1)
            return args[0] if args[0].type.kind in "iu" else intrinsics.OWN[name][1](b, args[0])
        if name == "pow":
            self.expect(node, len(args), 2)
            return self.operate("**", args[0], args[1], node.span)
        self.expect(node._replace(callee=nodes.Name(node.span, name[1:-1])), len(args), 1)
        number = b.as_float(args[0], node.span)
        return number if name == FLOAT else classify(b, name[1:-1], number)


def classify(b: Promoting, test: str, number: Term) -> Term:
    """isnan, isinf or isfinite. It reads the bits, since a driver may take `x != x` to be false."""
    if number.type.kind != "f":
        raise b.error(f"{test} needs a number, not {number.type}")
    if isinstance(number, Const) and not number.type.count:
        return Const(BOOL, getattr(math, test)(number.value))
    wide = number.type.scalar is F64
    scalar, infinity = (U64, 0x7FF << 52) if wide else (U32, 0xFF << 23)
    bits = bitcast(b, with_scalar(number.type, scalar), number if wide else b.cast(number, F32))
    magnitude = b.op(arith.And, bits, scalar.highest >> 1)
    return b.binary({"isnan": ">", "isinf": "==", "isfinite": "<"}[test], magnitude, Const(scalar, infinity))
