"""A kernel as a PTX entry: its regions become labels and branches.

A warp's invocations need not run in step, so a subgroup op must name those that take part. Where only some may reach
one, they are tracked: an exit then sets `left` and goes to the end of its own branch or loop body, where all that
entered vote on who goes on.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from loomc.analysis.uniformity import UniformityAnalysis
from loomc.backends.ptx import subgroups
from loomc.backends.ptx.matrices import MatrixWriter
from loomc.backends.ptx.memory import Held, is_large
from loomc.backends.ptx.subgroups import Warp
from loomc.dialects import loom
from loomc.ir import U32, Block, Op, Scalar, Terminator, Value, scalar_of
from loomc.support import limits
from loomc.support.diagnostics import CompileError
from loomc.support.stack import recursive

_RESERVED = ("_", "A7", "WARP_SZ", "function_name", "inlined_at")
#: What `left` holds. It is 0 for an invocation that is on no way out.
_LEFT: dict[type[Op], int] = {loom.ContinueOp: 1, loom.BreakOp: 2, loom.ReturnOp: 3}


class _Exit(NamedTuple):
    label: str
    targets: Sequence[Value]


class _Scope(NamedTuple):
    #: Where the block's `yield` or `next` goes.
    end: _Exit
    #: Where a `break`, a `continue` and a `return` go.
    exits: dict[type[Op], _Exit]
    tracked: bool


class KernelWriter(MatrixWriter):
    def write(self) -> str:
        c, kernel = self.c, self.kernel
        mask, end, tracked = subgroups.EVERYONE, _Exit(c.label(), ()), False
        if self._voting:
            mask = subgroups.launched(c, kernel.workgroup_size, *self.builtin("local_invocation_index"))
            tracked = any(map(_votes, UniformityAnalysis(kernel, within_subgroup=True).divergent))
        self._left = c.logic("mov", U32, 0) if tracked else ""
        self._block(kernel.body, _Scope(end, {loom.ReturnOp: end}, tracked), mask)
        c.mark(end.label)
        c.put("ret")
        if self.memory.local_bytes > limits.PTX_LOCAL_BYTES:
            problem = f"kernel '{kernel.symbol}' needs {self.memory.local_bytes} bytes of local memory"
            raise CompileError(f"{problem}, and PTX allows {limits.PTX_LOCAL_BYTES}", kernel.span)
        parameters = ",".join(f"\n  {each}" for each in self.parameters)
        size = ", ".join(map(str, kernel.workgroup_size))
        size += f"\n.minnctapersm {kernel.resident}" * (kernel.resident > 1)
        head = f"// Dynamic shared memory: {self.dynamic_bytes}\n" * bool(self.dynamic_bytes)
        return f"{head}.visible .entry {symbol(kernel)}({parameters})\n.reqntid {size}\n{{\n{c.text()}\n}}\n"

    @cached_property
    def _voting(self) -> set[Op]:
        """The ops that need the mask, and those that hold one."""
        found: set[Op] = set()
        for op in filter(_votes, self.kernel.body.walk()):
            while op is not self.kernel and op not in found:
                found.add(op)
                op = op.block.parent_op()
        return found

    @cached_property
    def _leaving(self) -> set[Op]:
        """The branches and loops that may be left for somewhere further out."""
        found: set[Op] = set()
        for op in self.kernel.body.find(*_LEFT):
            passed = (loom.BranchOp, loom.LoopOp) if isinstance(op, loom.ReturnOp) else loom.BranchOp
            while isinstance(op := op.block.parent_op(), passed):
                found.add(op)
        return found

    def _receive(self, values: Sequence[Value]) -> None:
        self.values |= {value: self.memory.fresh(value.type) for value in values}

    def _pass(self, targets: Sequence[Value], sources: Sequence[Value]) -> None:
        """A loop's parameters may be among the sources of their own next values."""
        # Sums that a `wgmma` is still adding to are where they belong, and must not be touched.
        moved = [pair for pair in zip(targets, sources, strict=True) if self.tied.get(pair[1]) is not pair[0]]
        targets, sources = [each for each, _ in moved], [each for _, each in moved]
        given = [self.held(each) for each in sources]
        if targets and targets[0].op is None:
            given = [self._copy(each, held) for each, held in zip(sources, given, strict=True)]
        for target, held in zip(targets, given, strict=True):
            self.memory.assign(target.type, self.values[target], held)

    def _copy(self, value: Value, held: Held) -> Held:
        if value.constant is not None or isinstance(value.op, loom.LoadOp):
            return held
        copy = self.memory.fresh(value.type)
        self.memory.assign(value.type, copy, held)
        return copy

    @recursive
    def _block(self, block: Block, scope: _Scope, mask: str) -> None:
        for op in block.contents():
            if isinstance(op, Terminator):
                self._exit(op, scope)
            elif not op.blocks:
                self.instruction(op, mask)
            else:
                self._receive(op.outputs)
                leaves = scope.tracked and op in self._leaving
                inner = scope._replace(tracked=leaves or (scope.tracked and op in self._voting))
                if isinstance(op, loom.LoopOp):
                    self._loop(op, inner, mask)
                elif not self._predicate(op):
                    self._branch(op, inner, mask)
                if leaves:
                    stays = self.c.test("eq", U32, self._left, 0)
                    mask = Warp(self.c, mask).ballot(stays)
                    self.c.put("bra", scope.end.label, guard=f"!{stays}")

    def _exit(self, op: Op, scope: _Scope) -> None:
        label, targets = scope.exits.get(type(op), scope.end)
        if not isinstance(op, loom.UnreachableOp):
            self._pass(targets, op.args)
        if scope.tracked and type(op) in _LEFT:
            self.c.move(U32, self._left, _LEFT[type(op)])
            label = scope.end.label
        self.c.put("bra", label)

    def _predicate(self, op: Op) -> bool:
        """Write an `if` around one load or store, as a bounds check is, without a branch."""
        if not isinstance(op, loom.IfOp) or not isinstance(otherwise := op.blocks[1].first, loom.YieldOp):
            return False
        *work, end = [each for each in op.blocks[0].contents() if not isinstance(each, loom.AccessOp)]
        if len(work) != 1 or not isinstance(access := work[0], (loom.LoadOp, loom.StoreOp)):
            return False
        type_ = loom.pointee_of(access.args[0])
        if not isinstance(end, loom.YieldOp) or end.args != access.outputs or is_large(type_):
            return False
        if type_.has_bool:
            # ptxas 13.0 lets a guarded load and test of a word stand for a later load of it that has no guard.
            return False
        place, guard = self.place(access.args[0]), self.scalar(op.args[0])
        if isinstance(access, loom.StoreOp):
            self.memory.store(type_, place, self.lanes(access.args[1]), guard)
        else:
            self._pass(op.outputs, otherwise.args)
            self.memory.load_into(self.lanes(op.result), type_, place, guard)
        return True

    def _branch(self, op: Op, scope: _Scope, mask: str) -> None:
        c, selector, t = self.c, self.scalar(op.args[0]), scalar_of(op.args[0].type)
        merge, labels = _Exit(c.label(), op.outputs), [c.label() for _ in op.blocks]
        if not isinstance(op, loom.SwitchOp):
            taken = Warp(c, mask).ballot(selector) if scope.tracked else mask
            masks = [taken, c.logic("xor", U32, mask, taken) if scope.tracked else mask]
            c.put("bra", labels[1], guard=f"!{selector}")
        else:
            runs = _runs(op.cases, t)
            if scope.tracked:
                chosen = c.logic("mov", U32, runs[0][1])
                for start, arm in runs[1:]:
                    chosen = c.select(U32, c.test("ge", t, selector, start), arm, chosen)
                mask = c.make("match.any.sync.b32", U32, chosen, mask)
            masks = [mask] * len(labels)
            self._bisect(selector, t, [(start, labels[arm]) for start, arm in runs])
        for block, label, own in zip(op.blocks, labels, masks, strict=True):
            c.mark(label)
            self._block(block, scope._replace(end=merge), own)
        c.mark(merge.label)

    def _bisect(self, selector: str, t: Scalar, runs: Sequence[tuple[int, str]]) -> None:
        """Go to the label of the last run that starts at or below the selector."""
        c = self.c
        while half := len(runs) // 2:
            upper = c.label()
            c.put("bra", upper, guard=c.test("ge", t, selector, runs[half][0]))
            self._bisect(selector, t, runs[:half])
            c.mark(upper)
            runs = runs[half:]
        c.put("bra", runs[0][1])

    def _loop(self, op: loom.LoopOp, scope: _Scope, mask: str) -> None:
        c, params = self.c, op.body.params
        top, after = _Exit(c.label(), params), _Exit(c.label(), op.outputs)
        bottom = _Exit(c.label(), op.blocks[-1].params)
        for block in op.blocks:
            self._receive(block.params)
        self._pass(params, op.args)
        if scope.tracked:
            mask = c.logic("mov", U32, mask)
        c.mark(top.label)
        if op.nounroll:
            c.put('.pragma "nounroll"')
        exits = scope.exits | {loom.BreakOp: after, loom.ContinueOp: bottom}
        self._block(op.body, _Scope(bottom, exits, scope.tracked), mask)
        c.mark(bottom.label)
        if scope.tracked:
            again = c.test("eq", U32, self._left, _LEFT[loom.ContinueOp])
            c.move(U32, mask, Warp(c, mask).ballot(again))
            c.move(U32, self._left, 0, guard=c.test("ne", U32, self._left, _LEFT[loom.ReturnOp]))
            c.put("bra", after.label, guard=f"!{again}")
        if len(op.blocks) == 2:
            self._block(op.blocks[1], scope._replace(end=top), mask)
        else:
            c.put("bra", top.label)
        c.mark(after.label)


def symbol(kernel: loom.FuncOp) -> str:
    """Its entry's name. PTX has ASCII names only, and reserves a few."""
    name = re.sub(r"[^A-Za-z0-9_]", lambda found: f"${ord(found[0]):x}$", kernel.exported)
    return f"${name}$" if name in _RESERVED or name[0].isdigit() else name


def _runs(cases: Sequence[Sequence[int]], t: Scalar) -> list[tuple[int, int]]:
    """All of a selector's values, as runs that take one arm: where each starts, and its arm."""
    arms = {value: arm for arm, case in enumerate(cases) for value in case}
    starts = sorted({t.lowest, *arms, *(value + 1 for value in arms if value < t.highest)})
    return [(next(run), arm) for arm, run in groupby(starts, lambda start: arms.get(start, len(cases)))]


def _votes(op: Op) -> bool:
    return op.convergence_scope() == "subgroup"
