"""Turns run-time checks into arithmetic, and them and `print` into what the host reads."""

from __future__ import annotations

from loomc.analysis.induction import ExitTest, InductionAnalysis
from loomc.analysis.trip_counts import is_given
from loomc.dialects import arith, loom
from loomc.ir import BOOL, U32, Op, Value, types
from loomc.passes.canonical.build_ssa import BuildSsaPass
from loomc.passes.canonical.dce import DcePass
from loomc.passes.canonical.simplify import SimplifyPass
from loomc.passes.support.base import FunctionPass
from loomc.passes.support.checks import requires_in
from loomc.passes.support.folding import FoldingBuilder
from loomc.passes.support.interface import add_binding, add_global, add_immediate
from loomc.passes.support.regions import can_nest, loops_in
from loomc.support import logs

#: A loop that constants end within this many iterations needs no other way out.
_SHORT = 64
#: A workgroup asks whether any of it has failed once in this many iterations, since that takes barriers.
_VOTE_PERIOD = 256


class LowerChecksPass(FunctionPass):
    """Writes out each `wrap_index`, and makes each `require` a select, which keeps in a register the number of the
    first check that the invocation has failed. So a check is no branch, and loads still overlap across it.

        require(%ok)      ->   %failed2 = select(%ok or %failed != 0, %failed, 3)
        return            ->   if %failed2 != 0 and status == 0 { status = first_check + %failed2 }; return

    The kernel gains the buffer `loom.STATUS` and the push constant `loom.FIRST_CHECK`, and lists its `checks`, each as
    (error, message, file, line, column). A loop that might not end on the zeros that a failure leaves gets an exit
    for invocations that have failed.

    A `report` appends a record to a log, unless its invocation has failed. The kernel gains a buffer for the log of a
    failed assertion, and then one for what it prints, if it has such reports.

    It needs calls inlined. The results of a launch that does not fail do not change.
    """

    name = "lower-checks"

    def run(self, function: loom.FuncOp) -> None:
        found: list[Op] = function.body.find(loom.RequireOp, loom.ReportOp, loom.WrapIndexOp)
        if not found:
            return
        b, wraps = FoldingBuilder(function), [op for op in found if isinstance(op, loom.WrapIndexOp)]
        for op in wraps:
            b.before(op)
            index, position = op.args[0], b.convert(op.args[0], U32)
            from_end = b.op(arith.Add, position, op.args[1])
            op.replace_with(b.op(arith.Select, b.op(arith.Lt, index, 0), from_end, position))
        if function.is_kernel and len(wraps) < len(found):
            _Reporter(b).run()
            for each in (BuildSsaPass(), SimplifyPass(), DcePass()):
                each.run(function)


class _Reporter:
    def __init__(self, b: FoldingBuilder) -> None:
        self.b, self.kernel = b, b.function
        self.ops = self.kernel.body.walk()
        b.span = self.kernel.span
        self.first_check = add_immediate(b, loom.FIRST_CHECK)
        self.status = add_binding(self.kernel, loom.STATUS, types.pointer("storage", U32))
        kinds = {op.fails for op in self.ops if isinstance(op, loom.ReportOp)}
        #: By whether it is for a failure.
        self.logs = {
            fails: add_binding(self.kernel, name, types.pointer("storage", types.array(U32)))
            for fails, name in ((True, "loomc.failure"), (False, "loomc.output"))
            if fails in kinds
        }
        with b.at_top():
            self.failed = b.var(b.zero(U32), "failed")
        self._ballot_box: Value | None = None

    def run(self) -> None:
        b, checks = self.b, loom.checks_of(self.kernel)
        numbers = {check: number for number, check in enumerate(checks, 1)}
        self.kernel.checks = checks
        for loop in loops_in(self.ops) if any(check[0] for check in checks) else ():
            self.bound(loop)
        for op in self.ops:
            if isinstance(op, loom.RequireOp):
                b.before(op)
                so_far = b.load(self.failed)
                keeps = b.op(arith.Or, op.args[0], b.op(arith.Ne, so_far, 0))
                b.store(self.failed, b.op(arith.Select, keeps, so_far, numbers[op.failure]))
                op.remove()
            elif isinstance(op, loom.ReportOp):
                self.record(op, numbers[op.failure])
            elif isinstance(op, loom.ReturnOp):
                self.report(op)

    def has_failed(self) -> Value:
        return self.b.op(arith.Ne, self.b.load(self.failed), 0)

    def record(self, op: loom.ReportOp, number: int) -> None:
        """The count stops growing soon after the log is full, so that it never wraps."""
        b, log, capacity = self.b, self.logs[op.fails], logs.FAILURE if op.fails else logs.OUTPUT
        b.before(op)
        size = b.constant(U32, logs.RECORD_WORDS + len(op.args) - 1)
        with b.only_if(b.op(arith.Not, self.has_failed())):
            count = b.access(log, logs.COUNT, inbounds=True)
            launch = b.atomic("load", b.access(log, logs.LAUNCH, inbounds=True)).result
            has_room = b.op(arith.Lt, b.atomic("load", count).result, 2 * capacity)
            with b.only_if(b.op(arith.And, b.op(arith.Ne, launch, 0), has_room)):
                start = b.atomic("add", count, size).result
                with b.only_if(b.op(arith.Lt, start, capacity)):
                    check = b.op(arith.Add, self.first_check, number)
                    for at, word in enumerate([size, check, launch, *b.parts(op.args[0]), *op.args[1:]]):
                        b.store(b.access(log, b.op(arith.Add, start, logs.HEADER_WORDS + at), inbounds=True), word)
            if op.fails:
                b.store(self.failed, b.constant(U32, number))
        op.remove()

    def report(self, exit: Op) -> None:
        """An earlier launch's failure stays. The word may be in host memory, which need not have other atomics."""
        b = self.b
        b.before(exit)
        with b.only_if(self.has_failed()):
            earlier = b.atomic("load", self.status).result
            with b.only_if(b.op(arith.Eq, earlier, 0)):
                b.atomic("store", self.status, b.op(arith.Add, self.first_check, b.load(self.failed)))

    def bound(self, loop: loom.LoopOp) -> None:
        """Exits where no check can have failed yet fold away."""
        b, induction = self.b, InductionAnalysis(loop)
        if not loom.back_edges(loop) or induction.trip_count(_SHORT, _SHORT):
            return
        test, scopes = induction.exit_test(), {op.convergence_scope() for op in loop.nested_ops()}
        is_finite = not isinstance(test, str) and _is_finite(induction, test)
        if "workgroup" in scopes:
            if not is_finite:
                self.vote(loop)
        # The checked version of a loop runs when an index is known to go out of range.
        elif isinstance(test, str) or (loop.fallback and requires_in(loop)):
            self.leave(loop, "subgroup" in scopes)
        elif not (is_finite and is_given([test.small, test.large, *(loop.args[i.index] for i in induction.steps)])):
            if "subgroup" in scopes or not can_nest(loop, 1):
                self.leave(loop, "subgroup" in scopes)
            else:
                # Nothing within it can change how long it runs, and a second exit would keep it from being unrolled.
                b.before(loop)
                b.guard(b.op(arith.Not, self.has_failed()), loop)

    def leave(self, loop: loom.LoopOp, together: bool) -> None:
        b = self.b
        b.span = loop.span
        with b.inside(loop.body, loop.body.first):
            stop = self.has_failed()
            if together:
                stop = b.add(loom.SubgroupOp, (stop,), (BOOL,), operation="any", severity="off").result
            b.exit_if(stop, loom.BreakOp, [b.zero(each.type) for each in loop.outputs])

    def vote(self, loop: loom.LoopOp) -> None:
        """A loop with barriers must be left by the whole workgroup at once."""
        b = self.b
        if self._ballot_box is None:
            self._ballot_box = add_global(self.kernel, types.pointer("workgroup", U32), symbol="failed")
        b.before(loop)
        iterations = b.var(b.zero(U32), "iterations")
        with b.inside(loop.body, loop.body.first):
            count = b.op(arith.Add, b.load(iterations), 1)
            b.store(iterations, count)
            with b.only_if(b.op(arith.Eq, b.op(arith.Rem, count, _VOTE_PERIOD), 0)):
                for voters, word in ((b.constant(BOOL, True), 0), (self.has_failed(), 1)):
                    b.barrier()
                    with b.only_if(voters):
                        b.atomic("store", self._ballot_box, b.constant(U32, word))
                b.barrier()
                seen = b.atomic("load", self._ballot_box).result
                stop = b.op(arith.Ne, b.pure(loom.UniformOp, (seen,), U32), 0)
                b.exit_if(stop, loom.BreakOp, [b.zero(each.type) for each in loop.outputs])


def _is_finite(induction: InductionAnalysis, test: ExitTest) -> bool:
    """Whether it ends whatever its bounds are, but for an induction variable that steps over the end of its type."""
    terms = induction.affine.of(test.moving).factors
    steps = [induction.steps.get(term) for term in terms if term in induction.varying]
    return all(step and step.constant and not step.factors for step in steps)
