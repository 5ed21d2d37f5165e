"""Thread coarsening: makes one invocation do the work of several."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from loomc.analysis import coarsening
from loomc.dialects import arith, loom
from loomc.dialects.arith import Add, Div, Lt, Mul, Rem
from loomc.ir import BOOL, U32, Array, Block, Value
from loomc.passes.support import versions
from loomc.passes.support.base import FunctionPass, remark
from loomc.passes.support.folding import FoldingBuilder
from loomc.passes.support.ids import IDS, replace_ids
from loomc.passes.support.lengths import Lengths
from loomc.support.plans import ONES, Plan

#: A grid that would be left with fewer invocations than this cannot fill a large GPU, and runs as it was.
_FEWEST_INVOCATIONS = 1 << 16


@dataclass(frozen=True)
class CoarsenPass(FunctionPass):
    """Wraps a kernel's body in `parallel` loops over the invocations that it now stands for, and computes their ids.
    `jam` then interleaves them. The options are those of a `Plan`.

        i = global_id; y[i] = x[i]      ->      for c in parallel range(4): i = 4 * global_id + c; y[i] = x[i]

    A kernel whose invocations work together keeps its workgroup size, and takes only `strided` factors and `rounds`.
    If the kernel's `grid` is known, it becomes the smaller one that is now needed. Otherwise the host's dispatch stays
    as it is: only those two apply, and the workgroups that are left without work end at once. With `elements`, that
    is done only where no buffer has more than so many for each workgroup.

    It needs calls inlined, and workgroup memory zeroed. Results do not change.
    """

    name = "coarsen"
    adjacent: tuple[int, ...] = ONES
    strided: tuple[int, ...] = ONES
    size: tuple[int, ...] = ()
    rounds: int = 1
    elements: int = 0

    def run(self, function: loom.FuncOp) -> None:
        if not function.is_kernel:
            return
        if obstacle := coarsening.obstacle(function):
            return remark(function, f"not coarsened: {obstacle}")
        (ax, ay, az), (sx, sy, sz) = self.adjacent, self.strided
        plan = Plan((ax, ay, az), (sx, sy, sz), self.size, self.rounds)
        if not function.grid or coarsening.cooperates(function):
            plan = Plan(strided=plan.strided, rounds=plan.rounds)
        if plan != Plan():
            remark(function, str(plan))
        if function.grid or plan != Plan():
            versions.single_exit(function)
            _Coarsener(function, plan, self.elements).run()


class _Coarsener:
    def __init__(self, kernel: loom.FuncOp, plan: Plan, elements: int) -> None:
        self.kernel, self.plan, self.elements, self.b = kernel, plan, elements, FoldingBuilder(kernel)
        self.old_size, self.size = kernel.workgroup_size, plan.size or kernel.workgroup_size
        self.cooperates = coarsening.cooperates(kernel)
        #: How many of the new workgroups' shares each one takes, on each axis.
        self.shares = (plan.strided[0] * plan.rounds, *plan.strided[1:])

    def run(self) -> None:
        kernel, fallback = self.kernel, loom.fallback_of(self.kernel)
        is_apart = fallback and not any(isinstance(op, loom.BuiltinOp) for op in kernel.body.contents())
        for position, block in enumerate(fallback.blocks if fallback and is_apart else [kernel.body]):
            if kernel.grid:
                self.wrap(block, position == 0)
            elif position == 0 and versions.work_in(block) and max(self.shares) > 1:
                self.wrap(self.where_large(block), True)
        if kernel.grid:
            axes = zip(kernel.grid, self.old_size, self.size, self.shares, self.plan.adjacent, strict=True)
            kernel.grid = tuple([-(-groups * old // (new * shares * run)) for groups, old, new, shares, run in axes])
            kernel.workgroup_size = self.size

    def counts(self) -> list[Value]:
        """The source's numbers of workgroups."""
        b, grid = self.b, self.kernel.grid
        return [b.constant(U32, each) for each in grid] or b.parts(b.builtin("num_workgroups"))

    def lengths(self) -> list[Value]:
        """Those of the buffers that are arrays."""
        buffers = loom.globals_used(self.kernel, "storage")
        return [Lengths(self.b).of(each) for each in buffers if isinstance(loom.pointee_of(each), Array)]

    def where_large(self, block: Block) -> Block:
        """Version a block by the size of the grid, and return the part that a workgroup with work runs."""
        b, ops = self.b, versions.work_in(block)
        b.before(ops[0])
        counts, shares = self.counts(), self.shares
        needed = [b.op(Div, b.op(Add, count, share - 1), share) for count, share in zip(counts, shares, strict=True)]
        fewest = _FEWEST_INVOCATIONS // (self.size[0] * self.size[1] * self.size[2])
        # The product may wrap, which only costs speed. An axis that is shorter than its factor would waste work.
        tests = [b.op(arith.Le, fewest, b.reduce(Mul, needed))]
        axes = [axis for axis, share in enumerate(shares) if share > 1]
        tests += [b.op(arith.Le, 2 * shares[axis] - 1, counts[axis]) for axis in axes]
        for length in self.lengths() if self.elements else ():
            tests.append(b.op(arith.Le, b.op(Div, length, self.elements), b.reduce(Mul, counts)))
        large = versions.duplicate(b, b.reduce(arith.And, tests), ops).blocks[0]
        b.before(ops[0])
        ids = b.parts(b.builtin("workgroup_id"))
        has_work = b.when(b.reduce(arith.And, [b.op(Lt, ids[axis], needed[axis]) for axis in axes]))
        assert has_work.block is large
        has_work.blocks[0].take(ops)
        has_work.blocks[0].insert(loom.YieldOp(span=has_work.span))
        return has_work.blocks[0]

    def wrap(self, block: Block, interleaves: bool) -> None:
        b, plan, ops = self.b, self.plan, versions.work_in(block)
        builtins = block.find(loom.BuiltinOp)
        b.before(block.terminator)
        b.span = self.kernel.span
        own = list(zip(*[b.parts(b.builtin(name)) for name in IDS], strict=True))
        counts = self.counts()
        with ExitStack() as loops:
            turn = self.repeat(loops, plan.rounds, False)
            # The copies along x are the innermost, so that their accesses come out side by side.
            shares = [self.repeat(loops, each, interleaves) for each in plan.strided[::-1]][::-1]
            neighbours = [self.repeat(loops, each, interleaves) for each in plan.adjacent[::-1]][::-1]
            shares[0] = b.op(Add, b.op(Mul, turn, plan.strided[0]), shares[0])
            axes = [self.ids(axis, own[axis], shares[axis], neighbours[axis]) for axis in range(3)]
            replace_ids(b, builtins, axes, self.old_size)
            with b.only_if(self.exists(axes, counts)):
                b.block.take([op for op in ops if op.parent is not None])
            if loom.globals_used(self.kernel, "workgroup") and plan != Plan():
                # The next iteration has the same workgroup memory.
                b.barrier()

    def repeat(self, loops: ExitStack, count: int, parallel: bool) -> Value:
        """Go on building in a loop until `loops` is closed, and return its induction variable."""
        b = self.b
        if count == 1:
            return b.zero(U32)
        loop = b.loop([b.zero(U32)], props=loom.LoopOp.props_of(nounroll=True, parallel=count * parallel))
        (index,) = loop.body.params
        loops.enter_context(b.inside(loop.body))
        b.exit_if(b.op(arith.Le, count, index), loom.BreakOp)
        loops.callback(lambda: b.add(loom.ContinueOp, [b.op(Add, index, 1)]))
        return index

    def keeps_workgroups(self, axis: int) -> bool:
        """Whether each of the source's workgroups is one share of a new one, on an axis."""
        is_alike = self.plan.adjacent[axis] == 1 and self.size[axis] == self.old_size[axis]
        return is_alike and (self.cooperates or self.shares[axis] > 1)

    def ids(self, axis: int, own: Sequence[Value], share: Value, neighbour: Value) -> tuple[Value, Value, Value]:
        """The source's global, workgroup and local id on an axis, from the new ones."""
        b, (position, group, local), old = self.b, own, self.old_size[axis]
        if self.keeps_workgroups(axis) or self.shares[axis] > 1:
            group = b.op(Add, b.op(Mul, group, self.shares[axis]), share)
            position = b.op(Add, b.op(Mul, group, self.size[axis]), local)
        if self.keeps_workgroups(axis) or not self.kernel.grid:
            return position, group, local
        position = b.op(Add, b.op(Mul, position, self.plan.adjacent[axis]), neighbour)
        return position, b.op(Div, position, old), b.op(Rem, position, old)

    def exists(self, axes: Sequence[tuple[Value, Value, Value]], counts: Sequence[Value]) -> Value:
        """Whether the source's grid has an invocation, since the new one is rounded up."""
        b = self.b
        found = b.constant(BOOL, True)
        for axis, ((position, group, _), count) in enumerate(zip(axes, counts, strict=True)):
            if self.keeps_workgroups(axis):
                found = b.op(arith.And, b.op(Lt, group, count), found) if self.shares[axis] > 1 else found
            elif self.kernel.grid:
                found = b.op(arith.And, b.op(Lt, position, b.op(Mul, count, self.old_size[axis])), found)
        return found
