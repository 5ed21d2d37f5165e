"""Makes a kernel resumable, for a driver that limits the iterations of loops."""

from __future__ import annotations

import math
from dataclasses import dataclass

from loomc.analysis.trip_counts import TripCounts
from loomc.dialects import arith, loom
from loomc.dialects.builder import Builder
from loomc.ir import I32, SHARED_SPACES, U32, Field, Op, Value, types
from loomc.passes.canonical.localize_privates import LocalizePrivatesPass
from loomc.passes.canonical.split_aggregates import MOST_LEAVES
from loomc.passes.support.base import FunctionPass
from loomc.passes.support.interface import add_buffer
from loomc.passes.support.reentry import FINISHED, SUSPENDED, Reentry
from loomc.passes.support.relocation import copy, relocate, with_words
from loomc.support.diagnostics import UnsuitedError

#: The words of the header that the runtime reads and writes: where each of its fields starts, and their number.
_SUSPENDED, _RESUMES, _ORIGIN, _GRID, _HEADER_WORDS = 0, 1, 2, 5, 8
#: The most invocations that share one count of iterations. The idle lanes of a subgroup run loops too.
_LANES = 16
_GRID_BUILTINS = ("workgroup_id", "global_invocation_id", "num_workgroups")


@dataclass(frozen=True)
class SuspendLoopsPass(FunctionPass):
    """lavapipe before Mesa 26 gives all the loops of a subgroup 65,535 iterations between them, and then silently
    ends each after one. If a kernel may need more than `iterations`, each invocation now counts its own. Before it has
    too many, it saves its variables in one more storage buffer and returns, and the runtime dispatches it again:

        loop {                 at, x = resumes ? state : 0;
            x = f(x);    ->    loop {
        }                          if at == 0 { x = f(x); }
                                   if at == 1 { at = 0; }
                                   if --fuel < 0 { at = 1 | SUSPENDED; break; }
                               }
                               if at & SUSPENDED { state = at, x; }

    The rest of its workgroup then stops at the next barrier or subgroup operation. Workgroup memory and large
    variables lie in that buffer throughout. A kernel with a large variable is rewritten even if its loops are short,
    since that driver takes minutes over the zeros that wgpu starts one with.

    It comes last, and is for kernels that loomc's runtime loads. Results do not change.
    """

    name = "suspend-loops"
    iterations: int = 65_535

    def run(self, function: loom.FuncOp) -> None:
        ops = function.body.walk()
        is_large = any(isinstance(op, loom.VarOp) and _is_large(op.result) for op in ops)
        if not function.is_kernel or not (is_large or any(isinstance(op, loom.LoopOp) for op in ops)):
            return
        trips = TripCounts(function)
        if is_large or trips.within(function.body) >= self.iterations:
            LocalizePrivatesPass().run(function)
            _Suspender(function, trips).run(self.iterations)


def _is_large(variable: Value) -> bool:
    return loom.pointee_of(variable).leaves > MOST_LEAVES


def _fields(prefix: str, variables: list[Value]) -> list[Field]:
    return [Field(f"{prefix}{index}", with_words(loom.pointee_of(each))) for index, each in enumerate(variables)]


def _is_invariant(op: Op, known: set[Value]) -> bool:
    """Whether it gives the same in every dispatch, and can run before its turn."""
    reads_scalars = isinstance(op, loom.LoadOp) and loom.space_of(op.args[0]) == "immediate"
    is_fixed = (each in known or isinstance(each.op, loom.GlobalOp) for each in op.args)
    return (op.pure or reads_scalars) and all(is_fixed) and not any(map(_is_workgroup, op.args))


def _is_workgroup(value: Value) -> bool:
    return isinstance(value.type, types.Pointer) and value.type.space == "workgroup"


class _Suspender:
    def __init__(self, kernel: loom.FuncOp, trips: TripCounts) -> None:
        self.kernel, self.trips = kernel, trips
        self.ops = kernel.body.walk()
        for op in reversed(self.ops):
            if isinstance(op, loom.ConstantOp) and op is not kernel.body.first:
                kernel.body.take([op], kernel.body.first)
        self.b = Builder(kernel)

    def run(self, iterations: int) -> None:
        b, kernel = self.b, self.kernel
        shared, start = loom.globals_used(kernel, "workgroup"), self.hoist_invariants()
        reentry = Reentry(b, self.trips)
        reentry.rewrite(start)
        large = [op.result for op in kernel.body.find(loom.VarOp) if _is_large(op.result)]
        saved = [each for each in reentry.variables if each not in large]
        state = self.add_state(shared, [reentry.at, *saved, *large])

        with b.at_top():
            header, (workgroup, own) = b.access(state, 0), self.places(state)
            self.shift_grid(header)
            places = {each: b.access(workgroup, 1 + index) for index, each in enumerate(shared)}
            places |= {each: b.access(own, 1 + len(saved) + index) for index, each in enumerate(large)}
        with b.inside(kernel.body, self.first_use_of(reentry.at)):
            with b.only_if(b.op(arith.Ne, b.load(b.access(header, _RESUMES)), 0)):
                # An idle lane loads zeros, and so counts as finished.
                label = b.load(b.access(own, 0))
                b.store(reentry.at, b.op(arith.Select, b.op(arith.Eq, label, 0), FINISHED, label))
                for index, each in enumerate(saved, 1):
                    copy(b, each, b.access(own, index))
            b.store(b.access(own, 0), b.zero(U32))
            b.store(reentry.fuel, b.number(I32, self.fuel(iterations, reentry, saved)))
        at = b.load(reentry.at)
        with b.only_if(b.op(arith.Le, SUSPENDED, at)):
            b.store(b.access(header, _SUSPENDED), b.number(U32, 1))
            b.store(b.access(own, 0), b.op(arith.Xor, at, SUSPENDED))
            for index, each in enumerate(saved, 1):
                copy(b, b.access(own, index), each)
        b.add(loom.ReturnOp)

        declarations = [each.op for each in large if isinstance(each.op, loom.VarOp)]
        for op in declarations:
            if not op.uninitialized:
                b.after(op)
                b.store(op.result, op.args[0])
        relocate(b, places)
        for barrier in kernel.body.find(loom.BarrierOp) if shared else ():
            barrier.spaces = SHARED_SPACES if "workgroup" in barrier.spaces else barrier.spaces
        for op in declarations:
            op.remove()

    def hoist_invariants(self) -> Op:
        """Move to the top what is quicker to work out again than to save, and give the first op after that."""
        body, known = self.kernel.body, set[Value]()
        start = None
        for op in body.contents():
            if not _is_invariant(op, known):
                start = start or op
                continue
            known.add(op.result)
            if start:
                body.take([op], start)
        assert start is not None
        return start

    def first_use_of(self, variable: Value) -> Op | None:
        """The first op of the body that is, or holds, a user of the variable."""
        users = set(variable.users())
        return next((op for op in self.kernel.body.contents() if not users.isdisjoint([op, *op.nested_ops()])), None)

    def add_state(self, shared: list[Value], own: list[Value]) -> Value:
        invocation = types.struct("Invocation", _fields("own", own))
        invocations = types.array(invocation, math.prod(self.kernel.workgroup_size))
        workgroup = types.struct("Workgroup", [Field("invocations", invocations), *_fields("shared", shared)])
        workgroups = types.array(workgroup)
        whole = types.struct("State", [Field("header", types.array(U32, _HEADER_WORDS)), Field("groups", workgroups)])
        return add_buffer(self.kernel, "state", whole, True, offset=whole.offset(1), stride=workgroups.stride)

    def places(self, state: Value) -> tuple[Value, Value]:
        """Where the workgroup's part of the state is, and the invocation's."""
        b = self.b
        (x, y, z), (width, height, _) = b.parts(b.builtin("workgroup_id")), b.parts(b.builtin("num_workgroups"))
        row = b.op(arith.Add, b.op(arith.Mul, z, height), y)
        workgroup = b.access(b.access(state, 1), b.op(arith.Add, b.op(arith.Mul, row, width), x))
        return workgroup, b.access(b.access(workgroup, 0), b.builtin("local_invocation_index"))

    def shift_grid(self, header: Value) -> None:
        """A dispatch may be one part of the grid, since the state of all of it could be too large."""
        b, triple = self.b, types.vector(U32, 3)
        reads = [op for op in self.ops if isinstance(op, loom.BuiltinOp) and op.builtin in _GRID_BUILTINS]
        found = {}
        for name in dict.fromkeys(op.builtin for op in reads):
            first = _GRID if name == "num_workgroups" else _ORIGIN
            found[name] = b.construct(triple, [b.load(b.access(header, first + axis)) for axis in range(3)])
            if name == "global_invocation_id":
                found[name] = b.op(arith.Mul, found[name], b.constant(triple, tuple(self.kernel.workgroup_size)))
            if name != "num_workgroups":
                found[name] = b.op(arith.Add, found[name], b.builtin(name))
        for op in reads:
            op.replace_with(found[op.builtin])

    def fuel(self, iterations: int, reentry: Reentry, saved: list[Value]) -> int:
        """Each invocation of a subgroup may spend its iterations while the others wait."""
        copying = 8 * sum(loom.pointee_of(each).leaves for each in saved)
        fuel = (iterations - copying) // _LANES - reentry.uncharged
        if fuel < 1:
            problem = f"this kernel has too many loops for a driver that allows {iterations:,} iterations in all"
            raise UnsuitedError(problem, self.kernel.span, "use the lavapipe of Mesa 26 or later, or another device")
        return fuel
