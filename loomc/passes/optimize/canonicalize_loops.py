"""Gives the spellings of a counted loop one form."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

from loomc.analysis.affine import combine, is_word
from loomc.analysis.induction import ExitTest, InductionAnalysis, conjuncts
from loomc.analysis.ranges import RangeAnalysis
from loomc.dialects import arith, loom
from loomc.dialects.arith import Le, Lt, Select, Sub
from loomc.dialects.builder import Builder
from loomc.ir import BOOL, U32, Op, Value, scalar_of
from loomc.passes.canonical.simplify import SimplifyPass
from loomc.passes.support import regions
from loomc.passes.support.base import FunctionPass, remark
from loomc.passes.support.folding import FoldingBuilder, FoldingCloner
from loomc.passes.support.preheader import Preheader

#: Rotating a loop copies its first iteration, which may have this many ops.
_MOST_PEELED = 64
#: Integers nearer to zero than this have sums and differences that do not wrap.
_SMALL = 1 << 30
#: A strided loop with more iterations than this gains little from being counted.
_MOST_STRIDES = 16


@dataclass(frozen=True)
class CanonicalizeLoopsPass(FunctionPass):
    """Rewrites a loop so that its one exit is a comparison at its top, which is the form that the tuning passes know.
    An early `continue` becomes a branch. A test at the bottom moves to the top, after a copy of the first iteration.
    Tests with `!=` or `&&`, and a `break` right after the test, become one bound that is computed before the loop.
    A loop over a window, such as from `y - 1` to `y + 1`, gets a count that constants decide. With `strided`, so does a
    short one that invocations share out, such as from a local id to a constant in steps of the workgroup's size.

        for (i = 0; i != n; i++) {               for (i = 0; i < min(n, max(m, j) - j); i++) {
            if j + i >= m { break; }      ->         if i != k { s += x[i]; }
            if i == k { continue; }              }
            s += x[i];
        }

    It needs SSA form. Results do not change.
    """

    name = "canonicalize-loops"
    strided: bool = False

    def run(self, function: loom.FuncOp) -> None:
        continuing = [loop for loop in function.body.find(loom.LoopOp) if regions.merge_continues(loop)]
        for loop in continuing:
            remark(loop, "turned `continue` into a branch")
        guards = [guard for op in function.body.find(loom.IfOp) if (guard := _as_guard(op))]
        if any([_split_short_circuit(FoldingBuilder(function), guard) for guard in guards]) or continuing:
            # This joins a loop's second block to its body, and resolves the branches that are now constant.
            SimplifyPass().run(function)
        b, ranges = FoldingBuilder(function), cache(partial(_ranges_in, function))
        for loop in reversed(function.body.find(loom.LoopOp)):
            if InductionAnalysis(loop).is_simple and not loop.nounroll:
                _rotate(b, InductionAnalysis(loop))
                _merge_tests(b, InductionAnalysis(loop))
                _count_from_zero(b, InductionAnalysis(loop), ranges, self.strided)


class _Guard(NamedTuple):
    """An `if` that does nothing but break."""

    op: Op
    exit: Op
    #: The value of its operand for which the loop goes on.
    onward: bool


def _as_guard(op: Op) -> _Guard | None:
    if isinstance(op, loom.IfOp) and not op.outputs:
        for onward, (staying, leaving) in (True, op.blocks), (False, op.blocks[::-1]):
            if isinstance(staying.first, loom.YieldOp) and isinstance(leaving.first, loom.BreakOp):
                return _Guard(op, leaving.first, onward)
    return None


def _split_short_circuit(b: Builder, guard: _Guard) -> bool:
    """Turn a guard on `a && b`, where `b` is computed in a branch on `a`, into a guard on each."""
    condition = guard.op.args[0]
    branch = condition.op
    if not isinstance(branch, loom.IfOp) or branch.block is not guard.op.block or len(loom.yields(branch)) < 2:
        return False
    rest = branch.rest()
    between = [branch, *rest[: rest.index(guard.op)]]
    if not all(op.pure for op in between[1:]) or any(each.op in between for each in guard.exit.args):
        return False
    for truth, block in zip((True, False), branch.blocks, strict=True):
        if block.first is block.terminator and block.terminator.args[condition.index].constant is (not guard.onward):
            b.before(branch)
            early = b.branch(branch.args[0])
            for side in early.blocks:
                leaves = side is early.chosen(truth)
                side.insert(loom.BreakOp(guard.exit.args, span=early.span) if leaves else loom.YieldOp(span=early.span))
            branch.set_args([b.constant(BOOL, not truth)])
            _split_short_circuit(b, _Guard(early, early.chosen(truth).terminator, not truth))
            return True
    return False


def _rotate(b: Builder, induction: InductionAnalysis) -> None:
    loop, edge = induction.loop, induction.loop.body.terminator
    work = [op for op in loop.body.contents()[:-1] if not op.pure]
    guard = _as_guard(work[-1]) if len(work) > 1 and len(induction.ops) <= _MOST_PEELED else None
    if not guard or loom.loop_exits(loop.body) != [guard.exit, edge] or loop.body.find(loom.ReturnOp, loom.LoopOp):
        return
    # At the top of the next iteration, the test and the results can be had only from the parameters.
    test, params = guard.op.args[0].op, dict(zip(edge.args, loop.body.params, strict=True))
    if not isinstance(test, (Lt, Le, arith.Eq, arith.Ne)) or induction.linear.isdisjoint(test.args):
        return
    if any(each in induction.varying and each not in params for each in (*test.args, *guard.exit.args)):
        return
    remark(loop, "moved the test from the bottom to the top")
    b.before(loop)
    first = FoldingCloner(b)
    first.bind(loop.body.params, loop.args)
    first.run(op for op in loop.body.contents() if op is not guard.op)
    loop.set_args(first.copies(edge.args))
    with b.inside(loop.body, loop.body.first):
        compared, results = ([params.get(x) or first.values.get(x, x) for x in op.args] for op in (test, guard.exit))
        onward = b.op(type(test), *compared)
        b.exit_if(b.op(arith.Not, onward) if guard.onward else onward, loom.BreakOp, results)
    guard.op.remove()


class _Test(NamedTuple):
    """A loop goes on only while `moving`, which changes by `step` of 1 or -1, has not reached or passed `bound`."""

    moving: Value
    bound: Value
    step: int
    #: `Lt`, `Le`, or `Ne` for one that only a value equal to the bound stops.
    kind: type[arith.ArithOp]


def _merge_tests(b: Builder, induction: InductionAnalysis) -> None:
    loop, guards = induction.loop, list[_Guard]()
    tests: list[_Test] = []
    invariants: list[tuple[Value, bool]] = []
    for op in loop.body.contents():
        if op.pure:
            continue
        if not (guard := _as_guard(op)) or (guards and guard.exit.args != guards[0].exit.args):
            break
        conditions = list(conjuncts(op.args[0], guard.onward))
        own = [_as_test(induction, *each) for each in conditions if each[0] in induction.varying]
        if None in own:
            break
        guards.append(guard)
        tests += filter(None, own)
        invariants += [each for each in conditions if each[0] not in induction.varying]
    # A test with `<=` may hold for every value, so only another is sure to fail within 2^32 iterations.
    main = min(tests, key=lambda test: (test.kind is Le, test.kind is arith.Ne), default=None)
    if main is None or main.kind is Le or (len(tests) + len(invariants) == 1 and main.kind is Lt):
        return
    remark(loop, "computed its bound before it")
    b.before(loop)
    before = Preheader(b, induction, [*(x for test in tests for x in test[:2]), *(each for each, _ in invariants)])
    start, bound = before.first(main.moving), before.first(main.bound)
    others = (
        test._replace(moving=before.first(test.moving), bound=before.first(test.bound))
        for test in tests
        if test is not main
    )
    counts = [_trip_count(b, each) for each in others]
    for condition, truth in invariants:
        choices = b.number(U32, U32.highest), b.zero(U32)
        counts.append(b.op(Select, before.first(condition), *choices[:: 1 if truth else -1]))
    trips = b.reduce(arith.Min, [_trip_count(b, main._replace(moving=start, bound=bound)), *counts])
    if main.kind is Lt:
        # In this form, the bound still tells the analysis of ranges what the first one did.
        end = b.op(arith.Add if main.step > 0 else Sub, start, b.convert(trips, start.type))
        bound = b.op(arith.Min if main.step > 0 else arith.Max, bound, end)
    b.before(guards[0].op)
    mover = FoldingCloner(b)
    mover.run(regions.backward_slice([main.moving], induction.ops))
    (moving,) = mover.copies([main.moving])
    pair = (moving, bound)[:: main.step] if main.kind is Lt else (_distance(b, start, moving, main.step), trips)
    b.exit_if(b.op(Le, *pair[::-1]), loom.BreakOp, guards[0].exit.args)
    for guard in guards:
        guard.op.remove()


def _as_test(induction: InductionAnalysis, condition: Value, truth: bool) -> _Test | None:
    op = condition.op
    if not isinstance(op, (Lt, Le, arith.Ne if truth else arith.Eq)) or not is_word(op.args[0]):
        return None
    small, large = op.args if truth else op.args[::-1]
    moving, bound = (small, large) if small in induction.varying else (large, small)
    if bound in induction.varying or moving not in induction.linear:
        return None
    terms = [(each, by) for each, by in induction.affine.of(moving).factors.items() if each in induction.varying]
    if not all(each in induction.steps for each, _ in terms):
        return None
    step = combine([(induction.steps[each], by) for each, by in terms])
    if step.factors or abs(step.constant) != 1:
        return None
    if not isinstance(op, (Lt, Le)):
        return _Test(moving, bound, step.constant, arith.Ne)
    approaches = (moving is small) == (step.constant > 0)
    return _Test(moving, bound, step.constant, Lt if isinstance(op, Lt) == truth else Le) if approaches else None


def _distance(b: Builder, start: Value, end: Value, step: int) -> Value:
    return b.op(Sub, *[b.convert(each, U32) for each in (end, start)][::step])


def _trip_count(b: Builder, test: _Test) -> Value:
    """How many iterations pass a test, given the first value of what moves, or the largest u32 if it is more."""
    start, bound, step, kind = test
    count = _distance(b, start, bound, step)
    if kind is arith.Ne:
        return count
    if kind is Le:
        last = scalar_of(bound.type).highest if step > 0 else scalar_of(bound.type).lowest
        count = b.op(Select, b.op(arith.Eq, bound, last), U32.highest, b.op(arith.Add, count, 1))
    return b.op(Select, b.op(kind, *(start, bound)[::step]), count, 0)


def _ranges_in(function: loom.FuncOp) -> RangeAnalysis:
    ranges = RangeAnalysis(function)
    ranges.walk(lambda op: None)
    return ranges


def _count_from_zero(
    b: Builder, induction: InductionAnalysis, ranges: Callable[[], RangeAnalysis], strided: bool
) -> None:
    loop, test = induction.loop, induction.exit_test()
    if isinstance(test, str) or test.moving is not test.small or not (step := induction.steps.get(test.small)):
        return
    first, affine = loop.args[test.small.index], induction.affine
    distance = combine([(affine.of(test.large), 1), (affine.of(first), -1)], -test.gap)
    if first.constant is not None or step.factors or not 0 < step.constant < _SMALL:
        return
    if distance.factors and not (strided and test.large.constant is not None):
        return
    if max(abs(end) for each in (first, test.large) for end in ranges().of(each)) >= _SMALL:
        return
    if not distance.factors:
        remark(loop, "its bounds are a constant apart")
        return _count(b, loop, test, max(distance.constant // step.constant + 1, 0))
    most, fewest = ((test.large.constant - test.gap - end) // step.constant + 1 for end in ranges().of(first))
    if 0 < most <= min(fewest + 1, _MOST_STRIDES) and regions.can_nest(loop, 1):
        remark(loop, f"no invocation has more than {most} iterations")
        if fewest < most:
            _skip_when_over(b, loop, test)
        _count(b, loop, test, most)


def _skip_when_over(b: Builder, loop: loom.LoopOp, test: ExitTest) -> None:
    """Make the iterations that the loop's test would not allow leave its parameters as they are."""
    *work, edge = test.guard.rest()
    b.before(edge)
    branch = b.when(b.op(Lt if test.gap else Le, test.small, test.large), loop.body.params)
    branch.blocks[0].take(work)
    branch.blocks[0].insert(loom.YieldOp(edge.args, span=edge.span))
    edge.set_args(branch.outputs)


def _count(b: Builder, loop: loom.LoopOp, test: ExitTest, iterations: int) -> None:
    loop.set_args([*loop.args, b.zero(U32)])
    done, edge = loop.body.add_param(U32), loop.body.terminator
    b.before(edge)
    edge.set_args([*edge.args, b.op(arith.Add, done, 1)])
    b.before(test.guard)
    goes_on = b.op(Lt, done, iterations)
    test.guard.set_args(
        [goes_on if isinstance(test.guard.blocks[0].terminator, loom.YieldOp) else b.op(arith.Not, goes_on)]
    )
