"""Instruction selection: a kernel's regions become labels, jumps and scopes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.context import Context
from xdsl.passes import ModulePass

from loomc.backends.ptx.kernel import symbol
from loomc.backends.sass.addresses import adjacent_loads
from loomc.backends.sass.architectures import (
    ARCHITECTURES,
    LARGEST_WORKGROUP,
    MOST_INVOCATIONS,
    MOST_PARAMETER_BYTES,
    ZERO,
    Architecture,
)
from loomc.backends.sass.arithmetic import Unsupported, inverted, literal, width_of
from loomc.backends.sass.instructions import INSTEAD, InstructionSelector, refusal
from loomc.backends.sass.memory import Tables, scalars
from loomc.dialects import loom, machine
from loomc.dialects.machine import Label, Reg, Source, units_of
from loomc.ir import BOOL, Block, ModuleOp, Op, Terminator, Value, scalar_of, top_level
from loomc.support.diagnostics import UnsuitedError
from loomc.support.stack import recursive

#: The memory for live ranges grows with the square of this.
_MOST_INSTRUCTIONS = 100_000


@dataclass(frozen=True)
class SelectPass(ModulePass):
    """Replaces each kernel by a `machine.func` with virtual registers. It needs legalised IR, after `sass-link`."""

    name = "sass-select"
    isa: str = "sm_90"

    def __post_init__(self) -> None:
        if self.isa not in ARCHITECTURES:
            raise ValueError(f"there is no architecture '{self.isa}'")

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        tables = Tables()
        for kernel in loom.kernels(op):
            top_level(op).insert(select(kernel, ARCHITECTURES[self.isa], tables), kernel)
            kernel.remove()


def select(kernel: loom.FuncOp, architecture: Architecture, tables: Tables, aligned: bool = True) -> machine.FuncOp:
    """It leaves the kernel as it is."""
    selector = _Selector(kernel, architecture, tables, aligned)
    _check_launch(kernel, architecture, selector.workgroup_bytes, sum(selector.parameters))
    selector.block(kernel.body, {})
    if len(code := selector.b.finished()) > _MOST_INSTRUCTIONS:
        problem = f"kernel '{kernel.symbol}' has more than the {_MOST_INSTRUCTIONS:,} instructions"
        raise UnsuitedError(f"{problem} that the sass back end can take", kernel.span, INSTEAD)
    return machine.FuncOp.of(
        code,
        kernel.span,
        symbol=symbol(kernel),
        isa=architecture.name,
        workgroup_size=kernel.workgroup_size,
        workgroup_bytes=selector.workgroup_bytes,
        frame_bytes=selector.b.frame_bytes,
        parameters=tuple(selector.parameters),
    )


def _check_launch(kernel: loom.FuncOp, architecture: Architecture, workgroup_bytes: int, parameter_bytes: int) -> None:
    """A cubin is for one architecture, so what that cannot launch is known here."""
    axes = zip(kernel.workgroup_size, LARGEST_WORKGROUP, "xyz", strict=True)
    for needed, most, what in (
        *((size, most, f"invocations along {axis}") for size, most, axis in axes),
        (math.prod(kernel.workgroup_size), MOST_INVOCATIONS, "invocations in a workgroup"),
        (workgroup_bytes, architecture.most_workgroup_bytes, "bytes of workgroup memory"),
        (parameter_bytes, MOST_PARAMETER_BYTES, "bytes of parameters, with 16 for each buffer"),
    ):
        if needed > most:
            problem = f"kernel '{kernel.symbol}' needs {needed:,} {what}, and {architecture.name} allows {most:,}"
            raise UnsuitedError(problem, kernel.span)


class _Exit(NamedTuple):
    label: Label
    #: The registers of the values that it passes on.
    targets: Sequence[Reg]


#: Where each kind of terminator goes.
_Exits = dict[type[Op], _Exit]


class _Selector(InstructionSelector):
    @recursive
    def block(self, block: Block, exits: _Exits) -> None:
        ops = block.contents()
        runs = adjacent_loads(ops, self.starts) if self.starts else {}
        for op in ops:
            try:
                if isinstance(op, Terminator):
                    self._leave(op, exits)
                elif isinstance(op, loom.LoopOp):
                    self._loop(op, exits)
                elif isinstance(op, loom.BranchOp):
                    self._branch(op, exits)
                elif op not in runs:
                    self.instruction(op)
                elif op.result not in self.values:
                    self.load_together(runs[op])
            except Unsupported as reason:
                raise refusal(op, str(reason)) from None

    def _registers(self, values: Sequence[Value]) -> list[Reg]:
        return [self.b.fresh(width_of(t), "p" if t is BOOL else "r") for each in values for t in scalars(each.type)]

    def _define(self, values: Sequence[Value], registers: Sequence[Reg]) -> None:
        rest = iter(registers)
        self.values |= {value: [next(rest) for _ in scalars(value.type)] for value in values}

    def _pass(self, targets: Sequence[Reg], values: Sequence[Value]) -> None:
        """A loop's parameters may be among the sources of their own next values."""
        b, written = self.b, set(units_of(targets))
        sources = [b.plain(lane) for each in values for lane in self.lanes(each)]
        moves = [(target, source) for target, source in zip(targets, sources, strict=True) if target != source]
        saved = [each if written.isdisjoint(units_of([each])) else b.varying(each) for _, each in moves]
        for (target, _), source in zip(moves, saved, strict=True):
            b.copy(target, source)

    def _leave(self, op: Op, exits: _Exits) -> None:
        if isinstance(op, (loom.ReturnOp, loom.UnreachableOp)):
            self.b.append(machine.ExitOp.of())
        else:
            self._pass(exits[type(op)].targets, op.args)
            self.b.jump(exits[type(op)].label)

    def _condition(self, op: Op, arm: int) -> Source:
        """That an arm runs, if no earlier one does."""
        selector, t = self.scalar(op.args[0]), scalar_of(op.args[0].type)
        if not isinstance(op, loom.SwitchOp):
            return selector
        found: Source = ZERO
        for value in op.cases[arm]:
            found = self.b.test("EQ", t, selector, literal(t, value), "OR", found)
        return found

    def _branch(self, op: Op, exits: _Exits) -> None:
        b, results = self.b, self._registers(op.outputs)
        *arms, last = op.blocks
        is_uniform = op.args[0] not in self.uniformity.varying
        # If the selector has been delayed, this keeps it available after the branch.
        self.scalar(op.args[0])
        # Under a bounds check, the address is worked out before the branch, where its neighbours can share it.
        if pointer := _checked_pointer(op.blocks[0]):
            b.resolved(self.place(pointer))
        # A load that replaces a default need not wait for it, as a default that replaces a load would.
        has_default = isinstance(last.first, loom.YieldOp)
        if has_default:
            self._pass(results, last.terminator.args)
        with b.region("plain"), b.scope() as end:
            inner = exits | {loom.YieldOp: _Exit(end, results)}
            for number, arm in enumerate(arms):
                following = end if has_default and arm is arms[-1] else b.label()
                with b.region():
                    b.jump(following, inverted(self._condition(op, number)), is_uniform)
                    self.block(arm, inner)
                if following != end:
                    b.mark(following)
            if not has_default:
                with b.region():
                    self.block(last, inner)
        self._define(op.outputs, results)

    def _loop(self, op: loom.LoopOp, exits: _Exits) -> None:
        b, results, carried = self.b, self._registers(op.outputs), self._registers(op.body.params)
        self._pass(carried, op.args)
        with b.loop() as (top, end):
            b.changes(carried)
            self._define(op.body.params, carried)
            is_plain = len(op.blocks) == 1
            passed = carried if is_plain else self._registers(op.blocks[1].params)
            # Lanes that continue early wait for the others before the next iteration.
            waits = not is_plain or any(each is not op.body.terminator for each in loom.back_edges(op))
            with b.scope() if waits else nullcontext(top) as bottom:
                inner = exits | {loom.BreakOp: _Exit(end, results), loom.ContinueOp: _Exit(bottom, passed)}
                with nullcontext() if is_plain else b.region():
                    self.block(op.body, inner)
            if not is_plain:
                self._define(op.blocks[1].params, passed)
                self.block(op.blocks[1], {loom.NextOp: _Exit(top, carried)})
            elif waits:
                b.jump(top)
        self._define(op.outputs, results)


def _checked_pointer(arm: Block) -> Value | None:
    """That of the one load or store in a short arm, if its root and its indices come from outside."""
    work = [each for each in arm.contents()[:8] if not each.pure]
    if len(work) != 2 or not isinstance(work[0], (loom.LoadOp, loom.StoreOp)):
        return None
    pointer = work[0].args[0]
    inputs = [loom.root_of(pointer), *(step.args[1] for step in loom.path_of(pointer))]
    return pointer if all(each.op is None or each.op.block is not arm for each in inputs) else None
