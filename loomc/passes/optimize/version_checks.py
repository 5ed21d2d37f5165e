"""Tests many indices at once, and gives the code that uses them a version without checks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from loomc.analysis.affine import AffineAnalysis, offset_by, signed
from loomc.analysis.induction import ExitTest, InductionAnalysis
from loomc.dialects import arith, loom
from loomc.dialects.arith import And, Div, Le, Lt, Sub
from loomc.ir import BOOL, U32, Block, Op, Value, scalar_of, types_of
from loomc.passes.canonical.cse import CsePass
from loomc.passes.canonical.dce import DcePass
from loomc.passes.optimize.elide_checks import ElideChecksPass
from loomc.passes.support.base import FunctionPass, remark
from loomc.passes.support.checks import has_checks, is_check
from loomc.passes.support.folding import FoldingBuilder, FoldingCloner
from loomc.passes.support.lengths import Family, families, near
from loomc.passes.support.preheader import Preheader
from loomc.passes.support.regions import backward_slice, can_nest, is_movable
from loomc.support.stack import recursive

#: Straight-line code is copied if some of its indices are neighbours, or if that saves this many ops of checks.
_FEWEST_SAVED = 16
#: It may have this many ops for each that is saved.
_OPS_PER_CHECK = 24


@dataclass(frozen=True)
class VersionChecksPass(FunctionPass):
    """Puts a counted loop, or a run of straight-line code, under one test that all the indices which are known before
    it lie between 0 and their lengths. There they need no wrap and no check, so that they are affine again for the
    passes that unroll and vectorise. The other side of the branch keeps the code as it was.

        for k in range(n):              if 0 <= first and first + n <= len(x):
            j = wrap_index(first + k)       for k in range(n): total += x[first + k]
            require(j < len(x))    ->   else:
            total += x[j]                   the loop as it was, not to be unrolled

    Invocations may go different ways, so convergent ops stay outside. The copies may come to `growth` ops.
    It needs calls inlined, and bounds not yet checked. Results do not change.
    """

    name = "version-checks"
    growth: int = 20_000

    def run(self, function: loom.FuncOp) -> None:
        if has_checks(function):
            _Versioner(function, self.growth).block(function.body)
            for each in (ElideChecksPass(), CsePass(), DcePass()):
                each.run(function)


class _Assumption(NamedTuple):
    """That a subscript, taken as a u32, is below a length. Then `op`, a wrap or a comparison, is not needed."""

    op: Op
    subscript: Value
    length: Value


def _assumptions(ops: Iterable[Op]) -> list[_Assumption]:
    found = []
    for op in ops:
        if isinstance(op, loom.WrapIndexOp):
            found.append(_Assumption(op, *op.args))
        elif isinstance(op, Lt) and op.args[0].type is U32:
            wrap, length = op.args[0].op, op.args[1]
            if isinstance(wrap, loom.WrapIndexOp) and wrap.args[1] is length:
                found.append(_Assumption(op, *wrap.args))
            elif is_check(op):
                found.append(_Assumption(op, *op.args))
    return found


class _Assuming(FoldingCloner):
    """Copies ops as they are when some assumptions hold."""

    def __init__(self, b: FoldingBuilder, assumptions: Sequence[_Assumption], marks: bool) -> None:
        """With `marks`, an access by such an index is marked `inbounds`."""
        super().__init__(b)
        self._assumed = dict.fromkeys(each.op for each in assumptions)
        # Some of these may come before the ops to copy.
        self.values |= {op.result: b.constant(BOOL, True) for op in self._assumed if isinstance(op, Lt)}
        #: The lengths that each value is below.
        self._below: defaultdict[Value, list[Value]] = defaultdict(list)
        for op, _, length in assumptions if marks else ():
            self._below[op.args[0] if isinstance(op, Lt) else op.result].append(length)

    def clone(self, op: Op, args: list[Value]) -> Op | None:
        if op in self._assumed:
            if isinstance(op, loom.WrapIndexOp):
                self.values[op.result] = self.builder.convert(args[0], U32)
        elif isinstance(op, loom.AccessOp) and self._is_inbounds(op):
            self.values[op.result] = self.builder.access(args[0], args[1], inbounds=True)
        elif not (isinstance(op, loom.RequireOp) and op.args[0].op in self._assumed):
            return super().clone(op, args)
        return None

    def _is_inbounds(self, access: Op) -> bool:
        array, index = access.args
        count = loom.length_of(array)
        return any(
            length.constant == count if count else isinstance(length.op, loom.LengthOp) and length.op.args[0] is array
            for length in self._below.get(index, ())
        )


class _Versioner:
    def __init__(self, function: loom.FuncOp, room: int) -> None:
        self.b, self.room = FoldingBuilder(function), room
        #: The blocks that keep their checks.
        self.checked: set[Block] = set()

    @recursive
    def block(self, block: Block) -> None:
        for run in _runs(block):
            self.straight(run)
        for op in block.contents():
            for inner in (self.loop(op) if isinstance(op, loom.LoopOp) else op).blocks:
                if inner not in self.checked:
                    self.block(inner)

    def loop(self, loop: loom.LoopOp) -> Op:
        """Gives the version in which to look further."""
        b, induction = self.b, InductionAnalysis(loop)
        test, ops = induction.exit_test(), induction.ops
        if isinstance(test, str) or any(op.convergent for op in ops) or len(ops) > self.room or not can_nest(loop, 4):
            return loop
        body = loop.body.contents()
        # What is computed before the loop can be tested there too.
        earlier = [op.args[0].op for op in body if isinstance(op, loom.RequireOp) and op.args[0].op not in body]
        wanted = _assumptions([*filter(None, earlier), *body])
        regular = [each for each in wanted if induction.is_regular(each.subscript)]
        assumptions = [each for each in regular if each.length not in induction.varying]
        if not assumptions:
            return loop
        self.room -= len(ops)
        remark(loop, f"one test before the loop stands for {len(assumptions)} ops of checks")
        b.before(loop)
        holds = _always_inbounds(b, induction, test, _families(assumptions, induction.affine))
        branch = self.fork(holds, [loop], loop.outputs, assumptions, marks=False)
        loop.keep_rolled()
        loop.fallback = True
        return next(op for op in branch.blocks[0].contents() if isinstance(op, loom.LoopOp))

    def straight(self, run: list[Op]) -> None:
        b, late = self.b, set[Value]()
        for op in run:
            if not op.pure or isinstance(op, loom.WrapIndexOp) or not late.isdisjoint(op.args):
                late.update(op.outputs)
        assumptions = [each for each in _assumptions(run) if late.isdisjoint((each.subscript, each.length))]
        if not assumptions:
            return
        assumed = {each.op for each in assumptions}
        saved = len(assumed) + sum(isinstance(op, loom.RequireOp) and op.args[0].op in assumed for op in run)
        size = sum(1 + len(op.nested_ops()) for op in run)
        found = _families(assumptions, AffineAnalysis())
        gains = saved >= _FEWEST_SAVED or any(each.low < each.high for each in found)
        if not gains or size > min(self.room, saved * _OPS_PER_CHECK):
            return
        if not all(can_nest(op, 4) for op in (run[0], *(op for op in run if op.blocks))):
            return
        self.room -= size
        remark(assumptions[0].op, f"one test stands for {saved} ops of checks")
        tested = [value for each in assumptions for value in (each.subscript, each.length)]
        # What the test or later code needs stays in sight, rather than come out of the branch as an unknown value.
        needed = [*tested, *(each for each in _escaping(run) if each not in late)]
        early = backward_slice(needed, run)
        moved = set(early)
        run = [op for op in run if op not in moved]
        run[0].block.take(early, run[0])
        _repeat_accesses(b, run)
        b.before(run[0])
        tests = [each.has_room(b, b.convert(each.member, U32)) for each in found]
        self.fork(b.reduce(And, tests), run, _escaping(run), assumptions, marks=True)

    def fork(
        self, test: Value, ops: list[Op], results: Sequence[Value], assumptions: Sequence[_Assumption], marks: bool
    ) -> Op:
        b = self.b
        branch = b.branch(test, types_of(results))
        with b.inside(branch.blocks[0]):
            cloner = _Assuming(b, assumptions, marks)
            cloner.run(ops)
            b.add(loom.YieldOp, cloner.copies(results))
        branch.blocks[1].take(ops)
        self.checked.add(branch.blocks[1])
        own = set(branch.nested_ops())
        for old, new in zip(results, branch.outputs, strict=True):
            for user in old.users():
                if user not in own:
                    user.replace_arg(old, new)
        branch.blocks[1].insert(loom.YieldOp(results, span=branch.span))
        return branch


@recursive
def _is_straight(op: Op) -> bool:
    if isinstance(op, loom.BranchOp):
        inner = (each for block in op.blocks for each in block.contents())
        return all(isinstance(each, loom.YieldOp) or _is_straight(each) for each in inner)
    return is_movable(op) or is_check(op)


def _runs(block: Block) -> list[list[Op]]:
    """The runs of straight-line code that start at a check, and end at the last of the checks and accesses that
    follow each other closely.
    """
    found: list[list[Op]] = []
    pending: list[Op] | None = None
    for op in block.contents():
        if not _is_straight(op) or (pending and len(pending) > 2 * _OPS_PER_CHECK):
            pending = None
        if pending is None and is_check(op):
            found.append([])
            pending = []
        if pending is not None:
            pending.append(op)
            if is_check(op) or op.accesses_memory:
                found[-1] += pending
                pending = []
    return found


def _escaping(run: list[Op]) -> list[Value]:
    own = {each for op in run for each in (op, *op.nested_ops())}
    return [value for op in run for value in op.outputs if not own.issuperset(value.users())]


def _repeat_accesses(b: FoldingBuilder, run: list[Op]) -> None:
    """A pointer cannot leave a branch, so one that later code needs is made again there."""
    own, place = {each for op in run for each in (op, *op.nested_ops())}, run[-1].following
    for op in reversed(run):
        if isinstance(op, loom.AccessOp) and (users := [each for each in op.result.users() if each not in own]):
            assert place is not None
            b.before(place)
            place = b.add(loom.AccessOp, op.args, (op.result.type,), op.props)
            for user in users:
                user.replace_arg(op.result, place.result)


def _families(assumptions: Sequence[_Assumption], affine: AffineAnalysis) -> list[Family]:
    return families(((each.length, each.subscript) for each in assumptions), affine, near)


def _always_inbounds(b: FoldingBuilder, induction: InductionAnalysis, test: ExitTest, found: list[Family]) -> Value:
    """Whether some families of indices are in bounds in every iteration of a loop, as a value before it."""
    preheader = Preheader(b, induction, [test.small, test.large, *(value for each in found for value in each[:2])])
    small, large = (b.convert(preheader.first(each), U32) for each in (test.small, test.large))
    distance = b.op(Sub, b.op(Sub, large, small), test.gap)
    step = b.op(Sub, preheader.stride(test.small), preheader.stride(test.large))
    # The count of iterations is right only if the induction variable moves, and its last step does not wrap.
    scalar = scalar_of(test.small.type)
    headroom = b.op(Sub, scalar.highest, large) if test.moving is test.small else b.op(Sub, small, scalar.lowest)
    tests = [b.op(arith.Ne, step, 0), b.op(Le, b.op(Sub, step, test.gap), headroom)]
    for family in found:
        family = family._replace(length=preheader.first(family.length))
        first, stride = b.convert(preheader.first(family.member), U32), preheader.stride(family.member)
        tests.append(family.has_room(b, first))
        if stride.constant == 0:
            continue
        room = b.op(Sub, b.op(Sub, family.length, offset_by(b, first, family.high)), 1)
        if stride.constant is not None and signed(stride.constant) < 0:
            stride, room = b.op(Sub, 0, stride), offset_by(b, first, family.low)
        if stride is step and step.constant is None and family.low == family.high:
            # As in a grid-stride loop, which is often too short to pay for two divisions.
            tests.append(b.op(Le, distance, room))
        else:
            tests.append(b.op(Le, b.op(Div, distance, step), b.op(Div, room, stride)))
    return b.reduce(And, tests)
