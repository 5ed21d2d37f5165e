"""Adds the gradient of an element that a whole subgroup has read, with one atomic for the subgroup.

A sum across a subgroup of 32 takes five shuffles. But one shuffle serves two sums if half of the invocations go on with
each, so 32 sums take 31, and one atomic adds them all. A loop is unrolled to have that many at a time.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import BOOL, U32, Op, Reads, Struct, Type, Value, Writes, traits_def, types_of, vector
from loomc.passes.lower.differentiate.structure import differ, exit_of
from loomc.passes.support.folding import FoldingBuilder, FoldingCloner, number_of

_MOST_COPIES = 8
#: The ops that the copies of a loop's body may come to.
_MOST_OPS = 1024


class AddOp(Op):
    """Adds a gradient atomically, where a subgroup is likely to have one pointer. For a zero, it may point anywhere."""

    name = "differentiate.add"
    traits = traits_def(Reads(0), Writes(0))


class _Share(NamedTuple):
    """A scalar, and the indices of the place that it is to be added to."""

    indices: list[Value]
    value: Value


def lower(kernel: loom.FuncOp, size: int) -> None:
    """`size` is what a subgroup is likely to have. The results are right with any other."""
    b = FoldingBuilder(kernel)
    for parent in {op.block.parent_op(): None for op in kernel.body.find(AddOp)}:
        if isinstance(parent, loom.LoopOp):
            _unroll(b, parent, size)
    for op in kernel.body.find(AddOp):
        b.before(op)
        with b.only_if(differ(b, op.args[1:])):
            shares = _shares(b, op)
            agree = _across(b, "all", _is_first(b, [x for each in shares for x in each.indices]))
            totals = [x._replace(value=b.select(agree, _across(b, "add", x.value), x.value)) for x in shares]
            with b.only_if(b.op(arith.Or, _across(b, "elect"), b.op(arith.Not, agree))):
                for each in totals:
                    _add(b, loom.root_of(op.args[0]), each)
        op.remove()


def _unroll(b: FoldingBuilder, loop: loom.LoopOp, size: int) -> None:
    """Put a loop before a reverse one, which takes over its iterations several at a time if the subgroup is whole."""
    ops, leaving = loop.body.walk(), exit_of(loop)
    if not leaving or any(op.convergent or isinstance(op, loom.LoopOp) for op in ops):
        return
    guard = leaving.block.parent_op()
    test, copies = guard.args[0].op, max(min(_MOST_OPS // len(ops), _MOST_COPIES), 1)
    if not isinstance(test, arith.Le) or test.args[1] is not loop.body.params[0]:
        return
    b.before(loop)
    count = test.args[0]
    end = b.op(arith.Sub, count, b.op(arith.Rem, count, copies))
    end = b.op(arith.Select, _is_unanimous(b, [count], size), end, 0)
    main = b.loop(loop.args, types_of(loop.args))
    with b.inside(main.body):
        values: Sequence[Value] = main.body.params
        b.exit_if(b.op(arith.Le, end, values[0]), loom.BreakOp, values)
        for _ in range(copies):
            cloner = FoldingCloner(b)
            cloner.bind(loop.body.params, values)
            cloner.run([op for op in loop.body.contents() if op is not guard])
            values = cloner.copies(loop.body.terminator.args)
        _add_together(b, [op for op in main.body.contents() if isinstance(op, AddOp)], size)
        b.add(loom.ContinueOp, values)
    loop.set_args(main.outputs)


def _add_together(b: Builder, ops: Sequence[Op], size: int) -> None:
    # An invocation can choose among places that differ only in their indices into arrays and vectors.
    families = defaultdict[tuple[Value, tuple[int, ...]], list[_Share]](list)
    for op in ops:
        steps = loom.path_of(op.args[0])
        members = [step.args[1].constant for step in steps if isinstance(loom.pointee_of(step.args[0]), Struct)]
        families[loom.root_of(op.args[0]), tuple(members)] += _shares(b, op)
        op.remove()
    indices = [index for shares in families.values() for each in shares for index in each.indices]
    branch = b.branch(_is_unanimous(b, indices, size))
    for block in branch.blocks:
        with b.inside(block):
            for (root, _), shares in families.items():
                for each in _summed(b, shares, size) if block is branch.blocks[0] else shares:
                    with b.only_if(differ(b, [each.value])):
                        _add(b, root, each)
            b.add(loom.YieldOp)


def _summed(b: Builder, shares: list[_Share], size: int) -> list[_Share]:
    """Each sum across the subgroup ends in one invocation. Those that get none have a zero."""
    lane = b.builtin("subgroup_invocation_id")
    for bit in (1 << each for each in range(size.bit_length() - 1)):
        is_upper = b.op(arith.Ne, b.op(arith.And, lane, bit), 0)
        pairs, shares = zip_longest(shares[::2], shares[1::2]), []
        for lower, upper in pairs:
            upper = upper or lower._replace(value=b.zero(lower.value.type))
            kept, sent = (b.select(is_upper, x.value, y.value) for x, y in ((upper, lower), (lower, upper)))
            indices = [x if x is y else b.select(is_upper, x, y) for x, y in zip(upper[0], lower[0], strict=True)]
            shares.append(_Share(indices, b.op(arith.Add, kept, _across(b, "shuffle_xor", sent, b.constant(U32, bit)))))
    return shares


def _shares(b: Builder, op: Op) -> list[_Share]:
    place, d = op.args
    indices = [step.args[1] for step in loom.path_of(place)]
    lanes = [_Share([*indices, b.constant(U32, at)], each) for at, each in enumerate(b.parts(d))]
    return [each for each in lanes or [_Share(indices, d)] if number_of(each.value) != 0]


def _add(b: Builder, place: Value, share: _Share) -> None:
    for index in share.indices:
        place = b.access(place, index)
    b.atomic("add", place, share.value)


def _is_first(b: Builder, values: Sequence[Value]) -> Value:
    """Whether an invocation has the values that the subgroup's first one has."""
    tests = (b.op(arith.Eq, x, _across(b, "broadcast_first", x)) for x in dict.fromkeys(values) if x.constant is None)
    return b.reduce(arith.And, [b.constant(BOOL, True), *tests])


def _is_unanimous(b: Builder, values: Sequence[Value], size: int) -> Value:
    """Whether the subgroup has exactly `size` invocations, which are all here, and all have the same values."""
    votes = b.parts(_across(b, "ballot", _is_first(b, values), result=vector(U32, 4)))
    everyone = (1 << size) - 1
    return b.reduce(arith.And, [b.op(arith.Eq, x, everyone >> 32 * at & U32.highest) for at, x in enumerate(votes)])


def _across(b: Builder, operation: str, *args: Value, result: Type | None = None) -> Value:
    made = result or (args[0].type if args else BOOL)
    return b.add(loom.SubgroupOp, args, (made,), operation=operation, severity="off").result
