"""Reverse-mode automatic differentiation."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.passes import ModulePass

from loomc.dialects import loom, tile
from loomc.ir import ModuleOp
from loomc.support.differentiation import ADJOINT, MEASURE


@dataclass(frozen=True)
class DifferentiatePass(ModulePass):
    """Replaces each kernel by its adjoint, which runs on the same grid, with the buffers as the kernel found them.

    Each of the `active` buffers, given by position and by default all, gains a buffer of the same shape. That holds the
    gradient by what the kernel left there, and the adjoint turns it into the gradient by what the kernel found there.

        y[i] = x[i] * x[i]      ->      d = dy[i]; dy[i] = 0; dx[i] += d * x[i] + d * x[i]

    The adjoint first repeats as much of the kernel as it needs the values of, and then goes through it backwards, with
    its barriers. It recomputes pure ops and the loads of memory that does not change. In a loop it saves other values
    on a stack in a buffer, and with `measure` the result is instead a kernel that finds how deep that stack gets.
    A gradient is added atomically, unless the indices show that one invocation owns the element. With a
    `subgroup_size`, a subgroup whose invocations all add to one element first sums their shares. The gradients that
    start `zeroed` need not be read, and those that are `discarded` afterwards need not be written.

    The push constants come after the last buffer, and `scalars` has the offsets of their active floats. The integers of
    an `encoded` buffer have the bits of active floats. `aliases` has the first position of each buffer, for a launch
    that binds one twice, and `axes` are those along which a launch may have several workgroups.

    It needs calls inlined, tiles lowered but for deferred products, and a kernel without data races. It is an error if
    the gradient would pass through an op that has no derivative, or would depend on the order of atomics.
    """

    name = "differentiate"
    active: tuple[int, ...] | None = None
    scalars: tuple[int, ...] | None = None
    encoded: tuple[int, ...] = ()
    aliases: tuple[int, ...] = ()
    axes: tuple[int, ...] = (0, 1, 2)
    subgroup_size: int = 0
    zeroed: tuple[int, ...] = ()
    discarded: tuple[int, ...] = ()
    measure: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        # Most compilations do not differentiate, and need not wait for these to load.
        from loomc.passes.lower.differentiate import activity, broadcasts, preparation, reverse, rules, stack, sweeps

        for kernel in loom.kernels(op):
            preparation.prepare(kernel)
            memory = activity.Memory(kernel, self.aliases)
            found = activity.Activity(memory, self.active, self.scalars, self.encoded)
            reverser = reverse.Reverser(found, self.axes, bool(self.subgroup_size), self.zeroed, self.discarded)
            reverser.run()
            sweeps.prune(memory, reverser.forward)
            slots = [each for each in reverser.primals.stacked if each.restore.parent]
            if self.measure:
                stack.measure(kernel, slots, reverser.forward)
                sweeps.prune(memory, reverser.forward)
                stack.name_depth(kernel)
            else:
                if slots:
                    stack.lower(kernel, slots, reverser.forward)
                broadcasts.lower(kernel, self.subgroup_size)
                # This builds SSA form, which would leave a slot that is still a variable with only its last value.
                rules.inline(ctx, op, kernel, reverser.rules)
            if tile.used_in(kernel):
                # The products that are still to be lowered must see which of their operands a loop changes.
                preparation.clean(kernel)
            sweeps.drop_unused_buffers(kernel)
            kernel.export = f"{kernel.exported}_{MEASURE if self.measure else ADJOINT}"


@dataclass(frozen=True)
class IsolateKernelPass(ModulePass):
    """Leaves only the kernel that is to be differentiated, and marks the calls of the helpers that have their own rule.

    It must come before calls are inlined.
    """

    name = "isolate-kernel"
    kernel: str = ""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        from loomc.passes.lower.differentiate import rules

        for each in loom.kernels(op):
            if each.symbol != self.kernel:
                each.remove()
        rules.mark(op)
