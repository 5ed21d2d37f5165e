"""Finds the accesses whose indices show that no two invocations reach the same element.

An index is read as a number in mixed radix. If every access has each coordinate of the invocation in the same digit,
the invocation is a function of the element. Indices that wrap around 2^32 and land in bounds are not allowed for.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import combinations

from loomc.analysis.affine import AffineAnalysis, AffineExpr, combine
from loomc.analysis.aliasing import AliasAnalysis
from loomc.analysis.induction import orderings
from loomc.analysis.ranges import RangeAnalysis
from loomc.dialects import arith, loom
from loomc.ir import SHARED_SPACES, U32, Block, Op, Value
from loomc.passes.lower.differentiate.activity import Memory
from loomc.passes.lower.differentiate.structure import exit_of

#: A coordinate, such as ("local", 0), and then the steps that recover it from an element's indices.
_Digit = tuple[object, ...]
_Fact = tuple[Value, Value, int]
#: A larger factor is likelier to be a hash's than a stride, and to wrap.
_LARGEST_RADIX = 1 << 16
_DEPTH = 16


def launch_constants(memory: Memory) -> set[Value]:
    """The values that are the same in every invocation of a launch, and in every iteration."""
    found = {op.result for op in memory.kernel.block.contents() if isinstance(op, loom.GlobalOp)}
    for op in memory.kernel.body.walk():
        is_id = isinstance(op, loom.BuiltinOp) and op.builtin != "num_workgroups"
        if (op.pure or memory.is_fixed(op)) and not is_id and found.issuperset(op.args):
            found.add(op.result)
    return found


class Ownership:
    def __init__(self, memory: Memory, axes: Collection[int]) -> None:
        self._kernel, self._size, self._axes = memory.kernel, memory.kernel.workgroup_size, axes
        self._constants, self._affine = launch_constants(memory), AffineAnalysis()
        self._ranges = RangeAnalysis(memory.kernel)
        self._digits: dict[Op, set[_Digit]] = {}
        self._ranges.walk(self._visit)

    def is_owned(self, accesses: Sequence[Op]) -> bool:
        """Of some accesses to one variable."""
        space, roots = loom.space_of(accesses[0].args[0]), {loom.root_of(each.args[0]) for each in accesses}
        if space not in SHARED_SPACES or len(set(map(loom.pointee_of, roots))) > 1:
            return space == "function"
        needed = {("local", axis) for axis in range(3) if self._size[axis] > 1}
        needed |= {("group", axis) for axis in self._axes if space == "storage"}
        return needed <= {digit[0] for digit in set.intersection(*(self._digits[each] for each in accesses))}

    def is_once(self, sites: Sequence[tuple[Op, Value]]) -> bool:
        """Whether an invocation reaches no element twice, if each of some ops stands for an access to one variable."""
        aliases = AliasAnalysis(self._kernel)
        found = []
        for op, pointer in sites:
            address = aliases.address(pointer)
            # Each masked access computes its own products.
            parts = Counter((x.op.args if isinstance(x.op, arith.Mul) else x, by) for x, by in address.terms)
            found.append((_arms_around(op), {*parts.items()}, address))
        for (arms, terms, one), (other_arms, other_terms, other) in combinations(found, 2):
            may_alias = terms != other_terms or one.overlaps(other)
            if may_alias and all(other_arms.get(branch, arm) is arm for branch, arm in arms.items()):
                return False
        return not any(loom.loops_around(op) for op, _ in sites)

    def _visit(self, op: Op) -> None:
        if op.accesses_memory and loom.space_of(op.args[0]) in SHARED_SPACES:
            facts, found = [*_facts_at(op)], self._digits.setdefault(op, set())
            for level, step in enumerate(loom.path_of(op.args[0])):
                found.update(self._decode(self._affine.of(step.args[1]), (level,), facts))

    def _decode(self, index: AffineExpr, path: _Digit, facts: list[_Fact]) -> Iterator[_Digit]:
        of = self._affine.of
        if len(path) > _DEPTH:
            return
        for term in (term for term, by in index.factors.items() if by == 1 and isinstance(term.op, arith.Mul)):
            assert term.op
            low = combine([(index, 1), (AffineExpr({term: 1}, 0), -1)])
            for high, radix in term.op.args, term.op.args[::-1]:
                if radix in self._constants and self._is_below(low, radix, facts):
                    key = of(radix).terms, of(radix).constant
                    yield from self._decode(of(high), (*path, ("div", key)), facts)
                    yield from self._decode(low, (*path, ("mod", key)), facts)
                    return
        moving = {term: by for term, by in index.factors.items() if term not in self._constants}
        if base := index.terms.difference(moving.items()):
            path = (*path, base)
        if [*moving.values()] in ([1], [-1]):
            yield from self._decode_term(*next(iter(moving.items())), index.constant, path, facts)
            return
        for factor in sorted({abs(by) for by in moving.values() if 1 < abs(by) <= _LARGEST_RADIX}, reverse=True):
            rest = {term: by for term, by in moving.items() if by % factor}
            least, most = (end // factor for end in self._ends(AffineExpr(rest, index.constant)))
            if least == most:
                upper = {term: by // factor for term, by in moving.items() if term not in rest}
                yield from self._decode(AffineExpr(upper, least), (*path, ("div", factor)), facts)
                lower = AffineExpr(rest, index.constant - least * factor)
                yield from self._decode(lower, (*path, ("mod", factor)), facts)
                return

    def _decode_term(self, term: Value, sign: int, offset: int, path: _Digit, facts: list[_Fact]) -> Iterator[_Digit]:
        (builtin, axis), size, is_whole = _builtin_of(term), self._size, (len(path), sign, offset) == (1, 1, 0)
        if builtin == "local_invocation_index":
            offset %= size[0] * size[1] * size[2]
            yield from ((("local", each), *path, builtin, sign, offset) for each in range(3))
        elif builtin == "local_invocation_id":
            yield ("local", axis), *path, builtin, sign, offset % size[axis]
        elif builtin in ("workgroup_id", "global_invocation_id"):
            kinds = ["group"] if builtin == "workgroup_id" else ["group", "local"]
            yield from (((kind, axis), *path, builtin, sign, offset) for kind in kinds)
        elif isinstance(op := term.op, loom.WrapIndexOp) and (sign, offset) == (1, 0) and self._is_natural(op.args[0]):
            yield from self._decode(self._affine.of(op.args[0]), path, facts)
        elif isinstance(op, arith.Select) and op.args[2].constant == U32.highest and is_whole:
            # A front end chooses an index that reaches nothing, where one of several is out of range.
            yield from self._decode(self._affine.of(op.args[1]), path, [*facts, *orderings(op.args[0], True)])

    def _is_natural(self, index: Value, depth: int = 4) -> bool:
        """Whether only an overflow could make it negative."""
        if self._ranges.of(index)[0] >= 0:
            return True
        parts = index.op.args if depth and isinstance(index.op, (arith.Add, arith.Mul)) else ()
        return bool(parts) and all(self._is_natural(each, depth - 1) for each in parts)

    def _is_below(self, low: AffineExpr, radix: Value, facts: list[_Fact]) -> bool:
        of = self._affine.of
        if not low.constant and [*low.factors.values()] == [1]:
            builtin, axis = _builtin_of(next(iter(low.factors)))
            if builtin == "workgroup_id" and _builtin_of(radix) == ("num_workgroups", axis):
                return True
        tests = [each for each in facts if each[0].type.size == 4 and self._ranges.of(each[0])[0] >= 0]
        below = [of(small) for small, large, gap in tests if gap and of(large) == of(radix)]
        # A test such as `count <= radix - start` shows that a whole range is below it, if `start` is.
        for count, room, gap in (each for each in tests if each[0].constant is not None and each[1].type is U32):
            start = combine([(of(radix), 1), (of(room), -1)])
            least, most = self._ends(combine([(low, 1), (start, -1)]))
            if (start in below or start == AffineExpr({}, 0)) and least >= 0 and most < count.constant + gap:
                return True
        return low in below

    def _ends(self, index: AffineExpr) -> list[int]:
        ends = [sorted(end * by for end in self._ranges.of(term)) for term, by in index.factors.items()]
        return [index.constant + sum(each[side] for each in ends) for side in (0, 1)]


def _builtin_of(value: Value) -> tuple[str, int]:
    """The builtin that a value is a lane of, or "", and the lane."""
    op, axis = value.op, 0
    while isinstance(op, loom.ExtractOp) or (isinstance(op, arith.Convert) and _is_words(op.result)):
        op, axis = op.args[0].op, op.index if isinstance(op, loom.ExtractOp) else axis
    return op.builtin if isinstance(op, loom.BuiltinOp) else "", axis


def _is_words(value: Value) -> bool:
    return value.type.kind in "iu" and value.type.size == 4 * (value.type.count or 1)


def _arms_around(op: Op) -> dict[Op, Block]:
    found = {}
    while not (parent := op.block.parent_op()).is_top_level:
        found[parent], op = op.block, parent
    return found


def _facts_at(op: Op) -> Iterator[_Fact]:
    """What the branches and the loops around an op have tested."""
    while not (parent := op.block.parent_op()).is_top_level:
        if isinstance(parent, loom.IfOp):
            yield from orderings(parent.args[0], op.block is parent.blocks[0])
        elif isinstance(parent, loom.LoopOp) and (leaving := exit_of(parent)):
            guard = leaving.block.parent_op()
            yield from orderings(guard.args[0], leaving.block is guard.blocks[1])
        op = parent
