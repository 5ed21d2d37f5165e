"""The typed builder's control flow. Front ends pass each nested part as a function that builds it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import TypeVar

from loomc.dialects import loom
from loomc.frontends.typed.places import Places
from loomc.frontends.typed.pragmas import Bound
from loomc.frontends.typed.program import Program
from loomc.frontends.typed.terms import Const, Term
from loomc.ir import BOOL, Block, Op, Terminator, Value
from loomc.support import limits
from loomc.support.diagnostics import CompileError, FatalError, Note
from loomc.support.stack import recursive

_T = TypeVar("_T")
Build = Callable[[], object]
Clause = tuple[Callable[[], Term], Build]

#: How many clauses of an `else if` chain nest. A longer chain goes on beside them, under a flag.
_NESTED_CLAUSES = 32


class _Frame:
    """A loop, a switch or a continuing block, with the reachable exits made directly in it."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.breaks: list[Op] = []
        self.continues: list[Op] = []


class Body(Places):
    """Builds a function. Code that cannot be reached is checked like any other, and then dropped."""

    def __init__(self, program: Program, function: loom.FuncOp | None = None) -> None:
        super().__init__(program, function)
        self.reachable = True
        #: How to report a subgroup operation in non-uniform control flow.
        self.subgroup_severity = "error"
        self._exit: Op | None = None
        self._frames: list[_Frame] = []
        self._depth = 0
        #: If this is set, `attempt` gives it each error. The function is then fit only to be removed.
        self.on_error: Callable[[CompileError], None] | None = None

    def attempt(self, build: Callable[[], _T]) -> _T | None:
        """Build something, or give None if that fails and the function is to be checked further."""
        saved = self._exit, self.reachable, self._depth, self.unevaluated, self.subgroup_severity, self._frames[:]
        try:
            return build()
        except CompileError as error:
            if self.on_error is None or isinstance(error, FatalError):
                raise
            self._exit, self.reachable, self._depth, self.unevaluated, self.subgroup_severity, self._frames = saved
            self.on_error(error)
            return None

    def abandon(self) -> None:
        """Stand in for a statement that has failed and may have jumped, so that no missing exit is blamed on it."""
        self._terminate(loom.ReturnOp)

    def _terminate(self, kind: type[Terminator], args: Sequence[Value] = ()) -> Op:
        op = self.ir.add(kind, args)
        self._exit = self._exit or op
        self.reachable = False
        return op

    def _close(self, ending: type[Terminator]) -> None:
        if self._exit is None:
            self.ir.add(ending)
        else:
            for dead in self._exit.rest():
                dead.remove()

    @recursive
    def _fill(self, block: Block, build: Build | None, ending: type[Terminator] = loom.YieldOp) -> bool:
        """Build a nested block, and say whether control can reach its end."""
        if self._depth >= limits.REGION_DEPTH - 8:
            raise self.error("control flow is nested too deeply here")
        saved = self._exit, self.reachable, self.span
        self._exit = None
        self._depth += 1
        with self.ir.inside(block):
            if build:
                build()
            goes_on = self.reachable
            self.span = saved[2]
            self._close(ending)
        self._depth -= 1
        self._exit, self.reachable, self.span = saved
        return goes_on

    def _join(self, goes_on: bool) -> None:
        if self.reachable and not goes_on:
            self._terminate(loom.UnreachableOp)

    def finish(self) -> None:
        """End the function. One that returns a value must not be `reachable` here."""
        self._close(loom.ReturnOp)

    def condition(self, term: Term) -> Value:
        return self.value(self.coerce(term, BOOL, "a condition"))

    def branch(self, condition: Term, then: Build | None, otherwise: Build | None = None) -> None:
        op = self.ir.branch(self.condition(condition))
        self._join(self._fill(op.blocks[0], then) | self._fill(op.blocks[1], otherwise))

    def chain(self, clauses: Sequence[Clause], otherwise: Build | None) -> None:
        """`if`, any number of `else if`, and `else`."""
        ends = []

        def arm(build: Build | None) -> None:
            if build:
                build()
            ends.append(self.reachable)

        def nest(start: int, stop: int, last: Build) -> None:
            test, build = clauses[start]
            rest = partial(nest, start + 1, stop, last) if start + 1 < stop else last
            self.branch(test(), partial(arm, build), rest)

        if len(clauses) <= _NESTED_CLAUSES:
            nest(0, len(clauses), partial(arm, otherwise))
            return
        pending = self.variable(Const(BOOL, True), "pending")

        def group(start: int) -> None:
            stop = min(start + _NESTED_CLAUSES, len(clauses))
            self.store(pending, Const(BOOL, False))
            more = partial(self.store, pending, Const(BOOL, True))
            nest(start, stop, more if stop < len(clauses) else partial(arm, otherwise))

        for start in range(0, len(clauses), _NESTED_CLAUSES):
            self.branch(self.load(pending), partial(group, start))
        self._join(any(ends))

    def choose(self, condition: Term, then: Callable[[], Term], otherwise: Callable[[], Term]) -> Term:
        """One of two values, of which only the chosen one is computed."""
        span, terms = self.span, []
        condition = self.coerce(condition, BOOL, "a condition")
        known = condition.value if isinstance(condition, Const) else None
        blocks = (Block(), Block())

        def arm(build: Callable[[], Term], skipped: bool) -> None:
            saved, self.unevaluated = self.unevaluated, self.unevaluated or skipped
            terms.append(build())
            self.unevaluated = saved

        for block, build, skipped in zip(blocks, (then, otherwise), (known is False, known is True), strict=True):
            if self._builder is None:
                arm(build, skipped)
            else:
                self._fill(block, partial(arm, build, skipped))
        self.span = span
        type_ = self.common_type(terms)
        if type_ is None or not type_.constructible:
            raise self.error(f"the two values need one type, not {terms[0].type} and {terms[1].type}")
        if known is not None and all(isinstance(term, Const) for term in terms):
            return self.coerce(terms[not known], type_)
        op = self.ir.add(loom.IfOp, (self.value(condition),), blocks=blocks)
        for block, term in zip(blocks, terms, strict=True):
            with self.ir.inside(block, block.terminator):
                value = self.value(self.coerce(term, type_))
            block.terminator.set_args([value])
        return op.add_result(value.type)

    def short_circuit(self, operator: str, left: Term, right: Callable[[], Term]) -> Term:
        """`&&` or `||`."""
        span, role = self.span, f"each side of {operator}"

        def checked() -> Term:
            term = right()
            self.span = span
            return self.coerce(term, BOOL, role)

        left = self.coerce(left, BOOL, role)
        if operator == "&&":
            return self.choose(left, checked, lambda: Const(BOOL, False))
        return self.choose(left, lambda: Const(BOOL, True), checked)

    def return_(self, values: Sequence[Value]) -> Op:
        if any(frame.kind == "continuing" for frame in self._frames):
            raise self.error("cannot return from a continuing block")
        return self._terminate(loom.ReturnOp, values)

    def break_(self) -> None:
        if not self._frames or self._frames[-1].kind == "continuing":
            problem = "a continuing block can only end in 'break if'" if self._frames else "nothing to break out of"
            raise self.error(problem)
        exits = self._frames[-1].breaks if self.reachable else []
        exits.append(self._terminate(loom.BreakOp))

    def continue_(self) -> None:
        if next((frame.kind for frame in reversed(self._frames) if frame.kind != "switch"), None) != "loop":
            raise self.error("'continue' must be in the body of a loop")
        exits = self._frames[-1].continues if self.reachable else []
        exits.append(self._terminate(loom.ContinueOp))

    def break_unless(self, condition: Term) -> None:
        self.branch(condition, None, self.break_)

    def _within(self, frame: _Frame, build: Callable[[], Term | None]) -> Term | None:
        self._frames.append(frame)
        result = build()
        self._frames.pop()
        return result

    def bound(self, bound: Bound) -> None:
        """A region that a jump ends is closed before that jump, since what follows it is dropped."""
        self.span = bound.span
        with self.ir.inside(self._exit.block, self._exit) if self._exit else nullcontext():
            self.ir.add(loom.ScheduleMarkerOp, bound=bound.which)

    def loop(
        self, body: Callable[[], None], continuing: Callable[[], Term | None] | None = None, unroll: int | None = None
    ) -> None:
        """`continuing` runs after the body and may use its values. It gives a condition to break on, or None."""
        op, frame = self.ir.loop(), _Frame("loop")
        if unroll == 1:
            op.keep_rolled()
        elif unroll:
            op.unroll = unroll
        rest = continuing or (lambda: None)

        def whole_body() -> None:
            self._within(frame, body)
            # With no `continue` to skip it, the continuing block is just the end of the body.
            if not frame.continues and (done := self._within(_Frame("continuing"), rest)) is not None:
                self._within(frame, lambda: self.branch(done, self.break_))

        def second_block() -> None:
            done = self._within(_Frame("continuing"), rest)
            if done is not None:
                # Only the body may break, so it does that at the start of the next iteration.
                ir, stop = self.ir, self.condition(done)
                with ir.inside(op.block, op):
                    flag = ir.var(ir.zero(BOOL), "done")
                ir.store(flag, stop)
                with ir.inside(op.body, op.body.first):
                    frame.breaks.append(ir.exit_if(ir.load(flag), loom.BreakOp))

        self._fill(op.body, whole_body, loom.ContinueOp)
        if frame.continues and continuing:
            op.set_blocks([op.body, Block()])
            self._fill(op.blocks[1], second_block, loom.NextOp)
            _Sharer(self, op, frame.continues[0]).run()
        if self.reachable and not frame.breaks and not any(isinstance(o, loom.ReturnOp) for o in op.body.walk()):
            self.report.violation("this loop never ends", op.span)
        self._join(bool(frame.breaks))

    def switch(self, selector: Value, cases: Sequence[tuple[Sequence[int] | None, Build]]) -> None:
        """Each case has its selector values, or None if it is the default."""
        blocks = [Block() for _ in cases]
        ordered = sorted(zip(cases, blocks, strict=True), key=lambda pair: pair[0][0] is None)
        values_of = tuple([tuple(values) for (values, _), _ in ordered if values is not None])
        op = self.ir.add(loom.SwitchOp, (selector,), blocks=[block for _, block in ordered], cases=values_of)
        frame = _Frame("switch")
        self._frames.append(frame)
        goes_on = any([self._fill(block, build) for (_, build), block in zip(cases, blocks, strict=True)])
        self._frames.pop()
        if all(exit.block.parent_op() is op for exit in frame.breaks):
            for exit in frame.breaks:
                exit.block.insert(loom.YieldOp(span=exit.span))
                exit.remove()
            if frame.continues:
                self._frames[-1].continues += frame.continues
        else:
            self._break_through_loop(op, frame)
        self._join(goes_on or bool(frame.breaks))

    def _break_through_loop(self, switch: Op, frame: _Frame) -> None:
        """Only a loop can be broken out of, so wrap a switch in one. `continue` gets past it by a flag."""
        ir = self.ir
        flag = ir.var(ir.zero(BOOL), "continued") if frame.continues else None
        once = ir.loop()
        once.body.take([switch])
        once.body.insert(loom.BreakOp(span=switch.span))
        if flag is not None:
            for exit in frame.continues:
                with ir.inside(exit.block):
                    ir.store(flag, ir.constant(BOOL, True))
                    ir.add(loom.BreakOp)
                exit.remove()
            self.branch(ir.load(flag), self.continue_)


class _Sharer:
    """Passes what a loop's body defines to its second block, through variables outside the loop."""

    def __init__(self, body: Body, loop: loom.LoopOp, first_continue: Op) -> None:
        self.ir, self.loop, self.first_continue = body.ir, loop, first_continue
        ancestor = first_continue
        while ancestor.block is not loop.body:
            ancestor = ancestor.block.parent_op()
        self.skipped = set(ancestor.rest())
        self.shared: dict[Value, Value] = {}
        self.start = loop.blocks[1].first

    def run(self) -> None:
        for op in self.loop.blocks[1].walk():
            args = [self.share(arg, op) for arg in op.args]
            if args != list(op.args):
                op.set_args(args)

    def share(self, value: Value, user: Op) -> Value:
        ir, source = self.ir, value.op
        if value in self.shared:
            return self.shared[value]
        if source is None or source.parent not in (self.loop.body, None):
            return value
        if source.parent is None or source in self.skipped:
            note = Note("this 'continue' skips its declaration", self.first_continue.span)
            raise CompileError("the continuing block uses a value that may not exist yet", user.span, note)
        if isinstance(source, loom.AccessOp):
            base, index = (self.share(arg, user) for arg in source.args)
            with ir.inside(self.loop.blocks[1], self.start):
                shared = ir.access(base, index)
        else:
            held = source.args[0] if isinstance(source, loom.VarOp) else value
            with ir.inside(self.loop.block, self.loop):
                shared = ir.var(ir.zero(held.type), value.label)
            with ir.inside(self.loop.body, source.following):
                ir.store(shared, held)
            if isinstance(source, loom.VarOp):
                source.replace_with(shared)
            else:
                with ir.inside(self.loop.blocks[1], self.start):
                    shared = ir.load(shared)
        self.shared[value] = shared
        return shared
