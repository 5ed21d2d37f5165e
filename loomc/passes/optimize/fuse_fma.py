"""Fuses multiplications into the additions that use them."""

from __future__ import annotations

from loomc.dialects import arith, loom
from loomc.dialects.arith import Neg
from loomc.ir import Op, Value
from loomc.passes.support.base import FunctionPass, remark
from loomc.passes.support.folding import FoldingBuilder, number_of

_STEPS = (Neg, loom.ExtractOp)


class FuseFmaPass(FunctionPass):
    """Turns `a * b + c`, `a * b - c` and `c - a * b` into `fma`, where the product is only ever added and neither op
    is exact. It may be negated or taken from a vector on the way. Drivers are told to fuse nothing themselves.

    This changes results: the product is no longer rounded, on devices that fuse.
    """

    name = "fuse-fma"

    def run(self, function: loom.FuncOp) -> None:
        b, body = FoldingBuilder(function), function.body
        products = set[Op](op for op in body.find(arith.Mul) if not op.props and _is_only_added(op))
        for op in filter(_is_sum, body.find(arith.Add, arith.Sub)) if products else ():
            _fuse(b, op, products)


def _fuse(b: FoldingBuilder, op: Op, products: set[Op]) -> None:
    chains = [_chain(each) for each in op.args]
    sides = [side for side, chain in enumerate(chains) if chain and chain[-1] in products]
    if not sides:
        return _sink_zero(b, op, products)
    remark(op, "fused a multiplication into an addition")
    # A product with no other user is sure to be saved.
    side = max(sides, key=lambda side: all(each.result.has_one_use() for each in chains[side]))
    b.before(op)
    (x, y), addend = chains[side][-1].args, op.args[1 - side]
    for step in chains[side][-2::-1]:
        if isinstance(step, loom.ExtractOp):
            x, y = b.extract(x, step.index), b.extract(y, step.index)
        else:
            y = b.op(Neg, y)
    if isinstance(op, arith.Sub):
        y, addend = (b.op(Neg, y), addend) if side else (y, b.op(Neg, addend))
    op.replace_with(b.op(arith.Fma, x, y, addend))
    for step in chains[side]:
        if not step.result.users():
            step.remove()


def _sink_zero(b: FoldingBuilder, op: Op, products: set[Op]) -> None:
    """`a * b + c * d + 0`, the first term of many a sum, takes two `fma`. The zero only makes -0 positive."""
    inner, zero = op.args[0].op, op.args[1]
    if not isinstance(op, arith.Add) or number_of(zero) != 0 or not isinstance(inner, arith.Fma) or inner.props:
        return
    chain = _chain(inner.args[2])
    if inner.result.has_one_use() and inner.block is op.block and chain and chain[-1] in products:
        b.before(inner)
        addition = b.add(arith.Add, (inner.args[2], zero), (zero.type,))
        inner.set_args([*inner.args[:2], addition.result])
        op.replace_with(inner.result)
        _fuse(b, addition, products)


def _is_sum(op: Op) -> bool:
    return isinstance(op, (arith.Add, arith.Sub)) and not op.props and op.result.type.kind == "f"


def _is_only_added(op: Op) -> bool:
    """In its own block, and never to itself."""
    return all(
        user.block is op.block
        and (_is_only_added(user) if isinstance(user, _STEPS) else _is_sum(user) and user.args[0] is not user.args[1])
        for user in op.result.users()
    )


def _chain(value: Value) -> list[Op]:
    """The negations and extractions that lead back from a value, and then the op that they start from."""
    if value.op is None:
        return []
    return [value.op, *(_chain(value.op.args[0]) if isinstance(value.op, _STEPS) else ())]
