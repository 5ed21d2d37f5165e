"""Results that are integers in Python, of any size, and so have to be either a float or a fixed-width integer here.

`math.floor(x)` and its kin stay floats, which have the range, unless the function that they are in needs an integer.
Then they are integers, as `10 ** n` always is. Where such an integer is converted to a float, it is computed as one,
so `x * 10 ** n` does not wrap.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from loomc.dialects import arith
from loomc.frontends.kernels import nodes
from loomc.frontends.python.indexing import Indexing
from loomc.frontends.typed.terms import Ref, Term
from loomc.ir.core import Value
from loomc.ir.types import I32, Scalar, scalar_of
from loomc.support.diagnostics import CompileError


class _Unbounded(NamedTuple):
    integer: Value
    as_float: Callable[[Scalar], Term]
    check: Callable[[], None]


class Wholes(Indexing):
    def function(self, node: nodes.Function, args: Sequence[Term | Ref]) -> None:
        self._unbounded: list[_Unbounded] = []
        self._kept_float = False
        try:
            super().function(node, args)
        except CompileError:
            if self._kept_float:
                # A new hint has the function built again, and a true error comes back.
                self.b.hints["whole", node.span] = I32
            raise

    def rounds_to_float(self) -> bool:
        """Whether `math.floor` and its kin give floats in this function."""
        self._kept_float = ("whole", self.node.span) not in self.b.hints
        return self._kept_float

    def unbounded(self, integer: Term, as_float: Callable[[Scalar], Term], check: Callable[[], None]) -> Term:
        """`as_float` builds it anew for each conversion. `check` is built only if it has some other use."""
        assert isinstance(integer, Value)
        self._unbounded.append(_Unbounded(integer, as_float, check))
        return integer

    def is_unbounded(self, integer: Term) -> bool:
        return any(each.integer is integer for each in self._unbounded)

    def finish(self) -> Term | None:
        result, b = super().finish(), self.b
        for integer, as_float, check in self._unbounded:
            if integer.op is None or integer.op.parent is None:
                continue
            b.span = integer.op.span
            for user in integer.users():
                if isinstance(user, arith.Convert) and user.result.type.kind == "f":
                    with b.ir.inside(user.block, user):
                        scalar = scalar_of(user.result.type)
                        user.set_args([b.value(as_float(scalar))])
            if integer.users():
                with b.ir.inside(integer.op.block, integer.op):
                    check()
        return result
